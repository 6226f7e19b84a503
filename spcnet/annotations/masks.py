"""Run-length encoded masks, and the conversion of polygons to masks and label images."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as rle

from spcnet.geometry import Array

type Mask = Any
"""A run-length encoded mask of pycocotools."""
MIN_COMPONENT_FRACTION = 0.8
"""A mask whose largest connected component is a smaller fraction of it counts as several objects."""


def encode_segmentation(segmentation: Any, shape: tuple[int, int]) -> Mask:
    """Encode a COCO `segmentation` (polygons, RLE or compressed RLE) for an image of `shape`."""
    if isinstance(segmentation, list):
        return rle.merge(rle.frPyObjects(segmentation, *shape))
    if tuple(segmentation["size"]) != shape:
        raise ValueError(f"the mask's size must be the image's {list(shape)}, got {segmentation['size']}")
    is_compressed = not isinstance(segmentation["counts"], list)
    lengths = decode_run_lengths(segmentation) if is_compressed else segmentation["counts"]
    if sum(lengths) > shape[0] * shape[1] or min(lengths) < 0:
        raise ValueError(f"the mask's run lengths do not fit the image's {shape[0] * shape[1]} pixels")
    return segmentation if is_compressed else rle.frPyObjects(segmentation, *shape)


def get_rle_counts(mask: Mask) -> str:
    return mask["counts"] if isinstance(mask["counts"], str) else mask["counts"].decode()


def compute_largest_component_fraction(mask: Array) -> float:
    areas = cv2.connectedComponentsWithStats(np.ascontiguousarray(mask, np.uint8))[2][1:, cv2.CC_STAT_AREA]
    return float(areas.max() / areas.sum()) if len(areas) else 1


def encode_polygon(polygon: Array, shape: tuple[int, int]) -> Mask:
    """The mask of `polygon` (vertices, 2) on an image of `shape` (height, width)."""
    return encode_segmentation([np.ravel(polygon).tolist()], shape)


def draw_label_image(
    polygons: Iterable[Array], centres: Array, values: Iterable[int], box_ltrb: tuple[int, int, int, int]
) -> Array:
    """An int32 image of `box_ltrb` with each polygon's value. An overlap goes to the nearest of `centres`."""
    left, top, right, bottom = box_ltrb
    labels = np.zeros((bottom - top, right - left), np.int32)
    nearest = np.full(labels.shape, np.inf, np.float32)
    xs, ys = np.arange(left, right, dtype=np.float32), np.arange(top, bottom, dtype=np.float32)
    for polygon, (centre_x, centre_y), value in zip(polygons, (centres - 0.5).tolist(), values, strict=True):
        x0, y0 = corner = np.floor(polygon.min(0)).astype(int).tolist()
        x1, y1 = np.ceil(polygon.max(0)).astype(int).tolist()
        if x1 <= left or y1 <= top or x0 >= right or y0 >= bottom:
            continue
        mask = rle.decode(encode_polygon(polygon - corner, (y1 - y0, x1 - x0)))
        visible = mask[max(top - y0, 0) : bottom - y0, max(left - x0, 0) : right - x0]
        rows, columns = region = np.s_[max(y0 - top, 0) : y1 - top, max(x0 - left, 0) : x1 - left]
        distance = (xs[columns] - centre_x) ** 2 + (ys[rows, None] - centre_y) ** 2
        is_nearest = np.ascontiguousarray(visible).view(bool) & (distance < nearest[region])
        np.copyto(nearest[region], distance, where=is_nearest)
        np.copyto(labels[region], value, where=is_nearest)
    return labels


def encode_box_mask(box_mask: Array, box: tuple[slice, slice], shape: tuple[int, int]) -> Mask:
    """Encode `box_mask`, at `box` of an image of `shape`, in time proportional to the box's area only."""
    columns, rows = np.nonzero(np.diff(np.pad(box_mask.T, ((0, 0), (1, 1)))))
    edges, edge_counts = np.unique(
        (columns + box[1].start) * shape[0] + rows + box[0].start, return_counts=True
    )
    counts = np.diff(edges[edge_counts == 1], prepend=0, append=shape[0] * shape[1])
    return rle.frPyObjects({"size": list(shape), "counts": counts.tolist()}, *shape)


def decode_run_lengths(mask: Mask) -> list[int]:
    """COCO stores lengths in 5-bit groups, from the fourth on as differences from the last but one."""
    lengths: list[int] = []
    value = shift = 0
    for character in get_rle_counts(mask).encode():
        code = character - ord("0")
        value, shift = value | (code & 0b11111) << shift, shift + 5
        if not code & 0b100000:  # The last group, whose top bit is the sign.
            value -= bool(code & 0b10000) << shift
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return lengths


def decode_box_mask(mask: Mask) -> tuple[Array, tuple[slice, slice]]:
    """The inverse of `encode_box_mask`, for the mask's bounding box and without decoding the whole image."""
    left, top, width, height = map(int, rle.toBbox(mask))
    edges = np.cumsum(decode_run_lengths(mask))
    columns, rows = np.divmod(edges[: len(edges) // 2 * 2], mask["size"][0])
    # Each run starts and ends at an edge. One that spans columns makes the box as tall as the image.
    offsets = np.clip(columns - left, 0, width) * height + np.clip(rows - top, 0, height)
    values = np.bincount(offsets, minlength=width * height).cumsum()[: width * height] % 2
    box_mask = values.reshape(width, height).T.astype(bool, order="C")
    return box_mask, np.s_[top : top + height, left : left + width]


def fill_holes(mask: Array) -> Array:
    components = cv2.connectedComponents(np.pad(~mask, 1, constant_values=True).view(np.uint8), None, 4)[1]
    return components[1:-1, 1:-1] != components[0, 0]


def trace_mask(mask: Mask) -> Array:
    """The outline (vertices, 2) of the mask's largest component, along its pixels' edges. Empty for none."""
    box_mask, (rows, columns) = decode_box_mask(mask)
    if not box_mask.any():
        return np.zeros((0, 2))
    # Contours run through pixel centres. At twice the size, rounding moves those to the pixels' corners.
    doubled = box_mask.repeat(2, 0).repeat(2, 1).view(np.uint8)
    contours, _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    vertices = (max(contours, key=cv2.contourArea)[:, 0] + 1) // 2
    is_distinct = (vertices != np.roll(vertices, 1, axis=0)).any(1)
    return vertices[is_distinct] + np.array([columns.start, rows.start], float)
