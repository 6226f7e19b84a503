"""The TCC dataset's upload: a card computed from the data, and on request the data itself."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import DatasetCardData

from spcnet.annotations import DATASET_FILE, SPLITS, LabelledImage, read_labelled_directory
from spcnet.errors import SPCNetError
from spcnet.evaluation.matching import compute_mask_areas
from spcnet.evaluation.metrics import compute_mask_nc_ratios

from .cards import LICENSE_FILES, LICENSE_METADATA, render_card
from .credits import collect_credits
from .parquet import encode_parquet
from .publishing import Upload, publish_upload


def format_median_and_range(values: Any, digits: int) -> str:
    return "{1:.{3}f} ({0:.{3}f} to {2:.{3}f})".format(*np.percentile(values, [0, 50, 100]), digits)


def compute_split_statistics(images: list[LabelledImage]) -> dict[str, Any]:
    labels = [image.labels for image in images]
    cell_areas, nucleus_areas = (
        compute_mask_areas([mask for image_labels in labels for mask in getattr(image_labels, category)])
        for category in ("cells", "nuclei")
    )
    return {
        "Images": len(images),
        "Cells": len(cell_areas),
        "Source cells": len({source for image_labels in labels for source in image_labels.sources if source}),
        "Cells per image": format_median_and_range([len(image_labels.cells) for image_labels in labels], 0),
        "Cell diameter (px)": format_median_and_range(2 * np.sqrt(cell_areas / np.pi), 0),
        "Nucleus diameter (px)": format_median_and_range(2 * np.sqrt(nucleus_areas / np.pi), 1),
        "N/C ratio": format_median_and_range(
            np.concatenate([compute_mask_nc_ratios(image_labels) for image_labels in labels]), 3
        ),
    }


def push_dataset(
    directory: Path, repo: str, with_images: bool, public: bool, dry_run_directory: Path | None
) -> None:
    if not (directory / DATASET_FILE).is_file():
        cause = f"no {DATASET_FILE} there" if directory.is_dir() else "no such directory"
        raise SPCNetError(
            f"{directory}: {cause}; give the directory that `python -m spcnet.training tcc` wrote"
        )
    files = {DATASET_FILE: (directory / DATASET_FILE).read_bytes()}
    provenance = json.loads(files[DATASET_FILE])
    splits = {split: read_labelled_directory(directory / split) for split in SPLITS}
    parquet_paths = {split: f"data/{split}.parquet" for split in splits if with_images}
    files |= {path: encode_parquet(splits[split]) for split, path in parquet_paths.items()}
    data_files = [{"split": split, "path": path} for split, path in parquet_paths.items()]
    metadata = DatasetCardData(
        pretty_name="TCC: touching cervical cells",
        task_categories=["image-segmentation"],
        tags=["cytology", "synthetic"],
        configs=[{"config_name": "default", "data_files": data_files}] if with_images else None,
        viewer=None if with_images else False,
        **LICENSE_METADATA,
    )
    files["README.md"] = render_card(
        "dataset.md",
        metadata,
        repo=repo,
        provenance=provenance,
        with_images=with_images,
        splits={split: compute_split_statistics(images) for split, images in splits.items()},
        credits=collect_credits(provenance["data"] + provenance["test_data"]),
    )
    upload = Upload(repo, "dataset", files, ["data/*.parquet"], DATASET_FILE, default_files=LICENSE_FILES)
    publish_upload(upload, public, dry_run_directory)
