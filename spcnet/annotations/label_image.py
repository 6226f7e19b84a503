"""Label images, in which each cell has a unique value or colour."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import tifffile
from PIL import Image

from spcnet.annotations.document import COORDINATES_MARKER, Annotation, Document, Format, Frame
from spcnet.annotations.file_names import LABEL_IMAGE_NAME, NUCLEUS_IMAGE_NAME
from spcnet.annotations.masks import (
    MIN_COMPONENT_FRACTION,
    compute_largest_component_fraction,
    encode_box_mask,
    fill_holes,
)
from spcnet.errors import SPCNetError
from spcnet.geometry import Array
from spcnet.io import is_tiff, read_image

WHITE_VALUES = (2**8 - 1, 2**16 - 1)
MIN_CELL_SOLIDITY = 0.85
"""A region that fills less of its convex hull is not taken for a tightly cropped cell."""


def read_documents(paths: list[Path]) -> Iterator[Document]:
    for path in paths:
        nucleus_match = NUCLEUS_IMAGE_NAME.fullmatch(path.name)
        match = nucleus_match or LABEL_IMAGE_NAME.fullmatch(path.name)
        file_format = Format.NUCLEUS_IMAGE if nucleus_match else Format.LABEL_IMAGE
        yield create_document(path, file_format, match[1] if match else path.stem)


def create_document(path: Path, file_format: Format, image_name: str) -> Document:
    # SPCNet keeps the smear's suffix, as in smear.png.labels.tif.
    is_export = bool(Path(image_name).suffix) and path.name.endswith((".labels.tif", ".nucleus-labels.tif"))
    image_names = (image_name, f"{image_name}_img")  # Cellpose pairs 000_masks.png with 000_img.png.
    document = Document(path, file_format, image_names, frame=Frame.UNKNOWN, is_export=is_export)
    return replace(document, load=partial(decode_document, document))


def decode_document(document: Document) -> Document:
    stored, frame, metadata = read_stored_values(document.path)
    shape = (stored.shape[0], stored.shape[1])
    if frame == Frame.STORED or (frame == Frame.UPRIGHT and document.is_export):  # Values are cell numbers.
        numbers = np.unique(stored[stored > 0]).tolist()
        instances = find_instances(np.searchsorted(numbers, stored[..., 0], "right"))
    else:
        instances, frame = split_instances(stored, document.path), Frame.UNKNOWN
        numbers = [None] * len(instances)
    class_name = "nucleus" if document.format == Format.NUCLEUS_IMAGE else "cell"
    edited_numbers = set(metadata.get("edited", ()))
    annotations = [
        Annotation(
            f"object {index}",
            class_name,
            mask=encode_box_mask(box_mask, box, shape),
            key=number,
            parent_key=number if document.is_export else None,
            number=number,
            is_edited=number in edited_numbers,
        )
        for index, (number, (box, box_mask)) in enumerate(zip(numbers, instances, strict=True), 1)
    ]
    is_reviewed = bool(metadata.get("is_reviewed"))
    return replace(
        document, annotations=annotations, shape=shape, frame=frame, is_reviewed=is_reviewed, load=None
    )


def read_stored_values(path: Path) -> tuple[Array, Frame, dict[str, Any]]:
    """(height, width, channels) without a palette applied, and the frame and metadata of an SPCNet export."""
    shape = read_image(path).shape  # This raises a specific error for a damaged or oversized file.
    frame, metadata = Frame.UNKNOWN, {}
    if is_tiff(path):
        with tifffile.TiffFile(path) as tiff:
            values, software = tiff.asarray(), tiff.pages.first.software
            if software == COORDINATES_MARKER:
                frame, metadata = Frame.STORED, (tiff.shaped_metadata or [{}])[0]
            elif software == "tifffile.py" and values.dtype == np.int32:  # As version 1 wrote it.
                frame = Frame.UPRIGHT
    else:
        with Image.open(path) as image:
            values = np.asarray(image)
    stored = np.atleast_3d(values.astype(np.int64))
    if stored.shape[:2] != shape:
        raise SPCNetError(f"{path}: a label image must be one plane of shape {shape}, got {stored.shape[:2]}")
    return stored, frame, metadata


def find_instances(labels: Array) -> list[tuple[tuple[slice, slice], Array]]:
    """The bounding box of each of the consecutive `labels`, and its mask within that box."""
    from scipy import ndimage  # Slow to import, and `spcnet segment` does not need it.

    return [(box, labels[box] == number) for number, box in enumerate(ndimage.find_objects(labels), 1)]


def split_instances(stored: Array, path: Path) -> list[tuple[tuple[slice, slice], Array]]:
    """A mask with only one foreground value is split into its connected components."""
    from scipy import ndimage

    codes = compute_pixel_codes(stored)
    values = np.unique(codes)
    labels = (
        ndimage.label(codes)[0] if len(values) == 2 else np.searchsorted(values[values > 0], codes, "right")
    )
    scattered_error = SPCNetError(
        f"{path}: its values are scattered, as in a photograph, a JPEG or a mask of classes; "
        "give each cell a unique value, and save it as PNG or TIFF"
    )
    if is_speckled(labels):
        raise scattered_error
    instances = find_instances(labels)
    fractions = [compute_largest_component_fraction(box_mask) for _, box_mask in instances]
    if instances and np.median(fractions) < MIN_COMPONENT_FRACTION:
        raise scattered_error
    if len(values) == 3 and any(labels[box][fill_holes(mask) & ~mask].any() for box, mask in instances):
        raise SPCNetError(f"{path}: one value lies inside the other; give nuclei a separate label image")
    return instances


def is_speckled(labels: Array) -> bool:
    """Whether most labels have under 4 pixels, or most pixels differ from their neighbour. It is cheap."""
    if not (sizes := np.bincount(labels.ravel())[1:]).size:
        return False
    equal_neighbour_count = np.count_nonzero((labels[:, 1:] == labels[:, :-1]) & (labels[:, 1:] > 0))
    return bool(np.median(sizes) < 4 or equal_neighbour_count < sizes.sum() / 3)


def compute_pixel_codes(stored: Array) -> Array:
    """An integer for each pixel of `stored` (height, width, channels), 0 on the background."""
    codes = np.maximum(stored, 0) @ 256 ** np.arange(stored.shape[2])
    if stored.shape[2] in (2, 4):
        codes *= stored[..., -1] > 0
    is_numbered = stored.shape[2] == 1 and codes.min() == 0
    if is_numbered and len(np.unique(codes)) > 2:
        return codes
    background = find_background_code(codes, prefers_zero=is_numbered and codes.max() not in WHITE_VALUES)
    return (codes + 1) * (codes != background)


def find_background_code(codes: Array, prefers_zero: bool) -> int:
    """The commonest code on the border, unless that is a cell. `prefers_zero` is for a 0/1 mask."""
    border_code, border_fraction = find_commonest_value(np.concatenate([*codes[[0, -1]], *codes.T[[0, -1]]]))
    region = codes == border_code
    if prefers_zero:
        is_inverted = border_fraction > 0.9 and (fill_holes(region) & ~region).any()
        return border_code if is_inverted else 0
    # A tightly cropped cell covers most of the border, but not the corners.
    corner_code, corner_fraction = find_commonest_value(codes[[0, 0, -1, -1], [0, -1, 0, -1]])
    if corner_code == border_code or corner_fraction < 0.75:
        return border_code
    hull_area = cv2.contourArea(cv2.convexHull(cv2.findNonZero(region.astype(np.uint8))))
    is_convex = region.sum() > MIN_CELL_SOLIDITY * hull_area
    has_several_holes = cv2.connectedComponents((fill_holes(region) & ~region).astype(np.uint8))[0] > 2
    return corner_code if is_convex and not has_several_holes else border_code


def find_commonest_value(values: Array) -> tuple[int, float]:
    """The value, and its fraction of `values`."""
    unique_values, counts = np.unique(values, return_counts=True)
    return int(unique_values[counts.argmax()]), counts.max() / len(values)
