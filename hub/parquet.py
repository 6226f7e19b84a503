"""Conversion between COCO directories and Parquet tables for `datasets`, with one mask per instance."""

import io
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from shutil import copyfile
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from huggingface_hub import cached_assets_path, snapshot_download

from spcnet.annotations import (
    DATASET_FILE,
    SPLITS,
    LabelledImage,
    Labels,
    get_rle_counts,
    write_labelled_images,
)
from spcnet.errors import SPCNetError
from spcnet.io.hub_errors import translate_hub_errors
from spcnet.pretrained import DisabledProgressBar


def import_datasets() -> ModuleType:
    try:
        import datasets
    except ImportError as error:
        raise SPCNetError(
            'images on the Hub need the datasets library; install "spcnet[datasets]"'
        ) from error
    datasets.disable_progress_bars()
    return datasets


def convert_image_to_row(image: LabelledImage) -> dict[str, Any]:
    labels = image.labels
    return {
        "image": {"bytes": image.path.read_bytes(), "path": image.path.name},
        "height": labels.shape[0],
        "width": labels.shape[1],
        "pixel_size_um": image.pixel_size_um,
        "fully_labelled": sorted(image.fully_labelled_categories),
        "cells": [get_rle_counts(mask) for mask in labels.cells],
        "cell_sources": labels.sources,
        "nuclei": [get_rle_counts(mask) for mask in labels.nuclei],
        "nucleus_cells": labels.nucleus_cells,
    }


def encode_parquet(images: list[LabelledImage]) -> bytes:
    datasets = import_datasets()
    string_list, integer = datasets.List(datasets.Value("string")), datasets.Value("int32")
    features = {
        "image": datasets.Image(),
        "height": integer,
        "width": integer,
        "pixel_size_um": datasets.Value("float64"),
        "fully_labelled": string_list,
        "cells": string_list,
        "cell_sources": string_list,
        "nuclei": string_list,
        "nucleus_cells": datasets.List(integer),
    }
    rows = [convert_image_to_row(image) for image in images]
    datasets.Dataset.from_list(rows, datasets.Features(features)).to_parquet(file := io.BytesIO())
    return file.getvalue()


def write_split(rows: Iterable[dict[str, Any]], directory: Path) -> None:
    directory.mkdir()
    images = []
    for row in rows:
        (path := directory / Path(row["image"]["path"]).name).write_bytes(row["image"]["bytes"])
        shape = row["height"], row["width"]
        cells, nuclei = (
            [{"size": list(shape), "counts": counts} for counts in row[category]]
            for category in ("cells", "nuclei")
        )
        labels = Labels(shape, cells, nuclei, row["nucleus_cells"], row["cell_sources"])
        images.append(LabelledImage(path, labels, frozenset(row["fully_labelled"]), row["pixel_size_um"]))
    write_labelled_images(images, directory)


def fetch_dataset(name: str) -> Path:
    """Download the dataset USER/REPO[@REVISION], and return its COCO directories' parent in the Hub cache."""
    repo, _, revision = name.partition("@")
    required_files = [DATASET_FILE, *(f"data/{split}.parquet" for split in SPLITS)]
    with translate_hub_errors(name):
        snapshot = Path(
            snapshot_download(
                repo,
                repo_type="dataset",
                revision=revision or None,
                allow_patterns=required_files,
                tqdm_class=DisabledProgressBar,
            )
        )
    if not all((snapshot / file).exists() for file in required_files):
        raise SPCNetError(
            f"{name} holds no SPCNet images; push it with `spcnet publish dataset --with-images`"
        )
    directory = cached_assets_path("spcnet", "datasets", snapshot.name) / repo.partition("/")[2]
    if not directory.exists():
        datasets = import_datasets()
        with TemporaryDirectory(dir=directory.parent) as temporary_directory:
            (staging_directory := Path(temporary_directory, "dataset")).mkdir()
            copyfile(snapshot / DATASET_FILE, staging_directory / DATASET_FILE)
            for split, file in zip(SPLITS, required_files[1:], strict=True):
                table = datasets.Dataset.from_parquet(
                    str(snapshot / file), cache_dir=temporary_directory, keep_in_memory=True
                )
                write_split(
                    table.cast_column("image", datasets.Image(decode=False)), staging_directory / split
                )
            with suppress(OSError):  # Another process of the same run created it first.
                staging_directory.rename(directory)
    return directory
