"""Export formats, one module each. All coordinates are in the original image's pixels."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

type OutputOpener = Callable[[str], AbstractContextManager[Path]]
"""Takes an output's file name, and yields the path to write it to."""

# A format writes either one file per image, named by a suffix, or one file per run.
IMAGE_FILE_SUFFIXES = {
    "crops": ".crops.zip",
    "features": ".features.csv",
    "geojson": ".geojson",
    "imagej": ".rois.zip",
    "labels": ".labels.tif",
    "masks": ".cell-masks.tif",
    "nuclei": ".nucleus-labels.tif",
    "numbered": ".numbered.overlay.jpg",
    "overlay": ".overlay.jpg",
}
RUN_FILES = {"coco": "annotations.json", "csv": "cells.csv"}
RUN_RECORD = "run.json"
FORMATS = sorted([*IMAGE_FILE_SUFFIXES, *RUN_FILES])
FORMAT_DESCRIPTIONS = {
    "coco": "COCO annotations",
    "crops": "A crop of each cell, with masks",
    "csv": "Table of measurements",
    "features": "Table with shape, density and texture features",
    "geojson": "QuPath GeoJSON",
    "imagej": "ImageJ ROIs",
    "labels": "Cell label image",
    "masks": "Whole masks of overlapping cells",
    "nuclei": "Nucleus label image",
    "numbered": "Overlay with cell numbers",
    "overlay": "Overlay",
}


def is_output(path: Path) -> bool:
    return path.name.endswith(tuple(IMAGE_FILE_SUFFIXES.values()))
