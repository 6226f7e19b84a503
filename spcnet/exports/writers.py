"""Dispatch from format names to writers, for the command line, the web app and `save_results`."""

from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from spcnet import __version__
from spcnet.cells import Cells
from spcnet.config import Config
from spcnet.exports import IMAGE_FILE_SUFFIXES, RUN_FILES, OutputOpener
from spcnet.exports.coco import write_coco
from spcnet.exports.crops import write_crops
from spcnet.exports.geojson import write_geojson
from spcnet.exports.imagej import write_imagej
from spcnet.exports.labels import write_labels, write_masks, write_nucleus_labels
from spcnet.exports.overlay import write_overlay
from spcnet.exports.table import write_csv, write_features
from spcnet.image_reference import format_page_suffix
from spcnet.io import ImageSource, read_image


class ModelMetadata(Protocol):
    """The attributes of `SPCNet` that exports record."""

    config: Config
    name: str
    revision: str | None

    @property
    def digest(self) -> str: ...


def build_run_info(model: ModelMetadata, options: dict[str, Any]) -> dict[str, Any]:
    """The provenance in run.json and in COCO's `info`. `options` are the keywords of `SPCNet.segment`."""
    defaults = {"prob_threshold": model.config.prob_threshold, "nms_threshold": model.config.nms_threshold}
    return {
        "software": "spcnet",
        "version": __version__,
        "model": model.name,
        "model_revision": model.revision,
        "model_digest": model.digest,
        "settings": defaults | {name: value for name, value in options.items() if value is not None},
    }


def write_image_files(
    open_output: OutputOpener,
    stem: str,
    cells: Cells,
    formats: Collection[str],
    read_source: Callable[[], ImageSource],
) -> None:
    """Write the per-image formats among `formats`. `read_source` is called once, if one needs the pixels.

    `stem` is the prefix of the file names: the image's name, followed by `format_page_suffix`.
    """
    name = stem.removesuffix(format_page_suffix(cells.page))
    get_image = cache(lambda: read_image(read_source()))
    writers: dict[str, Callable[[Cells, Path], None]] = {
        "crops": lambda cells, path: write_crops(cells, get_image(), path),
        "features": lambda cells, path: write_features(name, cells, get_image(), path),
        "geojson": write_geojson,
        "imagej": write_imagej,
        "labels": write_labels,
        "masks": write_masks,
        "nuclei": write_nucleus_labels,
        "numbered": lambda cells, path: write_overlay(cells, get_image().to_rgb8(), path, numbers=True),
        "overlay": lambda cells, path: write_overlay(cells, get_image().to_rgb8(), path),
    }
    for format_name in sorted(writers.keys() & formats):
        with open_output(stem + IMAGE_FILE_SUFFIXES[format_name]) as path:
            writers[format_name](cells, path)


def write_run_files(
    open_output: OutputOpener,
    iterate_results: Callable[[], Iterable[tuple[str, Cells]]],
    formats: Collection[str],
    info: dict[str, Any],
) -> None:
    """Write the per-run formats among `formats`. Each calls `iterate_results` for (name, cells) pairs."""
    if "coco" in formats:
        with open_output(RUN_FILES["coco"]) as path:
            write_coco(iterate_results(), path, info)
    if "csv" in formats:
        with open_output(RUN_FILES["csv"]) as path:
            write_csv(iterate_results(), path)
