"""The example images: synthetic smears, and the images of the `--examples` directory."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

from PIL import Image

from spcnet.annotations import is_smear
from spcnet.app.rendering import encode_data_url, encode_jpeg
from spcnet.errors import SPCNetError
from spcnet.io import read_image
from spcnet.io.discovery import find_images
from spcnet.synthetic.smear import draw_smear

SYNTHETIC_EXAMPLES: dict[str, dict[str, Any]] = {
    "overlapping": {"seed": 3, "cells": 34, "clumping": 0.8, "clutter_count": 14},
    "scattered": {"seed": 1, "cells": 20, "clumping": 0.2, "clutter_count": 10},
    "inflamed": {"seed": 2, "cells": 18, "clumping": 0.4, "clutter_count": 130},
}
"""The arguments of `draw_smear`, by example name."""
MAX_EXAMPLES = 24
THUMBNAIL_PX = 160


@dataclass(frozen=True)
class Example:
    path: Path
    label: str
    thumbnail_url: str

    @classmethod
    def from_file(cls, path: Path, label: str) -> Self:
        thumbnail = encode_jpeg(read_image(path).to_rgb8(), THUMBNAIL_PX)
        return cls(path, label, encode_data_url(thumbnail, "jpeg"))


def find_example_images(directory: Path) -> list[Path]:
    """The first `MAX_EXAMPLES` images at any depth, without hidden files and label images or overlays."""
    image_paths = filter(is_smear, find_images(directory))
    if not (paths := list(islice(image_paths, MAX_EXAMPLES))):
        raise SPCNetError(f"no images in {directory}")
    return paths


def load_examples(temporary_directory: Path, examples_directory: Path | None) -> list[Example]:
    """The synthetic examples are written to `temporary_directory`."""
    paths = find_example_images(examples_directory) if examples_directory else []
    examples = []
    for name, options in SYNTHETIC_EXAMPLES.items():
        path = temporary_directory / f"synthetic-{name}.png"
        Image.fromarray(draw_smear(**options).pixels).save(path, compress_level=1)
        examples.append(Example.from_file(path, f"Synthetic: {name}"))
    return examples + [Example.from_file(path, path.name) for path in paths]
