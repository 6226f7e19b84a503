"""Telling smears from label files and from SPCNet's other outputs, by name."""

import re
from pathlib import Path

from spcnet.io import is_image

MASK_SUFFIX = r"[._-](?:cp_)?(?:masks?|labels?)"
IMAGE_SUFFIX = r"(?:\.ome)?\.(?:png|tiff?|bmp|gif|webp|jpe?g)"
NUCLEUS_IMAGE_NAME = re.compile(
    rf"(.+?)[._-](?:nuclei(?:{MASK_SUFFIX})?|nucleus{MASK_SUFFIX}){IMAGE_SUFFIX}", re.IGNORECASE
)
LABEL_IMAGE_NAME = re.compile(rf"(.+?){MASK_SUFFIX}{IMAGE_SUFFIX}", re.IGNORECASE)
"""In both patterns, group 1 is the smear's name or stem."""
DERIVED_IMAGE_NAME = re.compile(
    r".*(\.overlay\.jpg|\.cell-masks\.tif|_(flows|dP)(_cp_masks)?\.tif|_(cp_output|outlines)(_cp_masks)?\.png)",
    re.IGNORECASE,
)
"""The other images that SPCNet and Cellpose write."""


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or "__MACOSX" in path.parts


def is_crop_directory(directory: Path) -> bool:
    """Whether `directory` is named as SPCNet's archive of cell crops is when it is unpacked."""
    return directory.name.endswith(".crops")


def is_excluded(path: Path) -> bool:
    """Whether `path` is neither a smear nor a label file, whatever its suffix."""
    is_derived = DERIVED_IMAGE_NAME.fullmatch(path.name) or any(map(is_crop_directory, path.parents))
    return is_hidden(path) or bool(is_derived)


def is_in_mask_directory(path: Path) -> bool:
    """Whether `path` is in masks/ or masks/SPLIT/, beside images/, as StarDist lays out a dataset."""
    return any(
        directory.name == "masks" and directory.with_name("images").is_dir() for directory in path.parents[:2]
    )


def is_label_image(path: Path) -> bool:
    has_label_name = LABEL_IMAGE_NAME.fullmatch(path.name) or NUCLEUS_IMAGE_NAME.fullmatch(path.name)
    return bool(has_label_name) or (is_in_mask_directory(path) and is_image(path))


def is_smear(path: Path) -> bool:
    """Whether `path` is an image to segment, and not a label image, an overlay, a crop or a hidden file."""
    return not (is_excluded(path) or is_label_image(path)) and is_image(path)
