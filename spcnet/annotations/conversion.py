"""Converting one image's annotations to `Labels`: categories, validation and rasterisation."""

import re
import unicodedata
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import shapely
from pycocotools import mask as rle

from spcnet.annotations.classes import (
    CYTOPLASM_NAMES,
    DEFAULT_CLASS_MAP,
    IGNORE,
    ClassMap,
    UnknownClassError,
    normalise_class_name,
)
from spcnet.annotations.document import IGNORED_REGION, UNCLASSIFIED, Annotation, Document
from spcnet.annotations.labels import NORMAL_CLASS, Labels, NucleusPoint, assign_parent_cells
from spcnet.annotations.masks import (
    MIN_COMPONENT_FRACTION,
    Mask,
    compute_largest_component_fraction,
    decode_box_mask,
    encode_box_mask,
    encode_segmentation,
    fill_holes,
)
from spcnet.annotations.regions import build_geometry, drop_regions
from spcnet.errors import SPCNetError
from spcnet.geometry import Array

POINT = "point"
MIN_REPEAT_IOU = 0.8
NORMAL_CLASS_NAMES = ("nilm", "negative", "normal")
"""A point's class is `NORMAL_CLASS` if its first word is one of these."""
ABNORMAL_CLASSES = {
    name.replace("-", "").lower(): name for name in ("ASC-US", "ASC-H", "LSIL", "HSIL", "SCC")
}


def find_category(annotation: Annotation, class_map: ClassMap) -> str | None:
    """None for an unknown class. A point marks a nucleus whatever its class, unless that is ignored."""
    name = normalise_class_name(annotation.class_name)
    category = class_map.get(name) or DEFAULT_CLASS_MAP.get(name) or annotation.default_category
    return POINT if annotation.point is not None and category not in (IGNORE, IGNORED_REGION) else category


def check_class_names(documents: list[Document], class_map: ClassMap) -> None:
    """Raise one error for the unknown class names of all `documents`."""
    names: dict[str, str] = {}
    unknown_paths: dict[str, Path] = {}
    for document in documents:
        for annotation in document.annotations:
            name = names.setdefault(
                normalise_class_name(annotation.class_name), annotation.class_name.strip()
            )
            if find_category(annotation, class_map) is None:
                unknown_paths.setdefault(name, document.path)
    if unknown_paths:
        first_path = next(iter(unknown_paths.values()))
        raise UnknownClassError(first_path, sorted(unknown_paths), sorted(names.values()))


def check_annotations(
    annotations: Iterable[Annotation], shape: tuple[int, int], class_map: ClassMap, is_shape_stated: bool
) -> None:
    """Unless the file states the image's size, an outline centred outside it shows that the sizes differ."""
    size = np.array(shape[::-1])
    for annotation in annotations:
        if find_category(annotation, class_map) == IGNORE:
            continue
        if annotation.problem:
            raise SPCNetError(f"{annotation.location} {annotation.problem}")
        if any(len(part) < 3 or not np.isfinite(part).all() for part in annotation.polygons):
            raise SPCNetError(f"{annotation.location} has no usable outline: it needs 3 finite vertices")
        if annotation.mask is not None:
            continue
        vertices = np.vstack(annotation.polygons if annotation.point is None else [annotation.point])
        low, high = vertices.min(0), vertices.max(0)
        is_centre_inside = ((low + high >= 0) & (low + high <= 2 * size)).all()
        # Rasterisation takes time and memory in proportion to the outline's length.
        is_near = (np.abs(vertices) < 10 * size.max()).all()
        if not (is_near and (is_centre_inside or (is_shape_stated and annotation.point is None))):
            raise SPCNetError(f"{annotation.location} lies outside the {shape[1]}×{shape[0]} image")


def convert_annotations(annotations: list[Annotation], shape: tuple[int, int], class_map: ClassMap) -> Labels:
    """`annotations` must have passed `check_class_names` and `check_annotations`."""
    groups: dict[str | None, list[Annotation]] = {
        category: [] for category in ("cell", "nucleus", POINT, IGNORED_REGION, IGNORE)
    }
    for annotation in annotations:
        name = normalise_class_name(annotation.class_name)
        is_named = name in class_map or name in DEFAULT_CLASS_MAP
        groups[find_category(annotation, class_map)].append(
            replace(annotation, may_be_region=False) if is_named and annotation.may_be_region else annotation
        )
    labels = Labels(
        shape,
        points=[convert_point(annotation) for annotation in groups[POINT]],
        ignored_regions=[rasterise_annotation(annotation, shape) for annotation in groups[IGNORED_REGION]],
    )
    cell_indices: dict[Hashable, int | None] = {}
    for cell in drop_regions(drop_repeated_cytoplasms(groups["cell"], shape), shape):
        if cell.key is not None:  # A key that several cells share links no nucleus.
            cell_indices[cell.key] = None if cell.key in cell_indices else len(labels.cells)
        add_cell(labels, cell)
    ignored_keys = {annotation.key for annotation in groups[IGNORE]} - {None} - cell_indices.keys()
    nuclei = list(split_parts(item for item in groups["nucleus"] if item.parent_key not in ignored_keys))
    labels.nuclei = [rasterise_annotation(nucleus, shape) for nucleus in nuclei]
    labels.nucleus_polygons = [get_single_polygon(nucleus) for nucleus in nuclei]
    labels.nucleus_cells = [cell_indices.get(nucleus.parent_key) for nucleus in nuclei]
    assign_parent_cells(labels)
    return labels


def is_cytoplasm(annotation: Annotation) -> bool:
    return normalise_class_name(annotation.class_name) in CYTOPLASM_NAMES


def rasterise_cell(cell: Annotation, shape: tuple[int, int]) -> Mask:
    if cell.mask is not None and is_cytoplasm(cell):  # A cytoplasm mask may leave out the nucleus.
        box_mask, box = decode_box_mask(cell.mask)
        return encode_box_mask(fill_holes(box_mask), box, shape)
    return rasterise_annotation(cell, shape)


def drop_repeated_cytoplasms(cells: list[Annotation], shape: tuple[int, int]) -> list[Annotation]:
    """A cell that is outlined both as "cell" and as "cytoplasm" counts once."""
    others = [cell for cell in cells if not is_cytoplasm(cell)]
    if len(others) in (0, len(cells)):
        return cells
    masks = [rasterise_annotation(cell, shape) for cell in others]
    return [
        cell
        for cell in cells
        if not is_cytoplasm(cell)
        or rle.iou([rasterise_cell(cell, shape)], masks, [False] * len(masks)).max() < MIN_REPEAT_IOU
    ]


def add_cell(labels: Labels, cell: Annotation) -> None:
    if len(cell.polygons) > 1:
        areas = shapely.area(shapely.get_parts(build_geometry(cell)))
        if areas.max() < MIN_COMPONENT_FRACTION * areas.sum():
            raise SPCNetError(f"{cell.location} has several components; give each cell its own object")
    labels.cells.append(rasterise_cell(cell, labels.shape))
    labels.sources.append(cell.source)
    labels.cell_polygons.append(get_single_polygon(cell))
    labels.cell_numbers.append(cell.number)
    labels.cell_scores.append(cell.score)
    labels.edited.append(cell.is_edited)


def is_semantic_mask(masks: list[Mask]) -> bool:
    """Whether one mask covers several objects. Splitting it instead would merge the cells that touch."""
    if len(masks) != 1:
        return False
    box_mask, _ = decode_box_mask(masks[0])
    return bool(box_mask.size) and compute_largest_component_fraction(box_mask) < MIN_COMPONENT_FRACTION


def split_parts(annotations: Iterable[Annotation]) -> Iterator[Annotation]:
    for annotation in annotations:
        if len(annotation.polygons) > 1:
            yield from (replace(annotation, polygons=[part]) for part in annotation.polygons)
        else:
            yield annotation


def rasterise_annotation(annotation: Annotation, shape: tuple[int, int]) -> Mask:
    if annotation.mask is not None:
        return annotation.mask
    return encode_segmentation([part.ravel().tolist() for part in annotation.polygons], shape)


def get_single_polygon(annotation: Annotation) -> Array | None:
    """Without a last vertex that repeats the first. None for a mask or for several parts."""
    if len(annotation.polygons) != 1:
        return None
    (polygon,) = annotation.polygons
    return polygon[:-1] if len(polygon) > 3 and (polygon[0] == polygon[-1]).all() else polygon


def convert_point(annotation: Annotation) -> NucleusPoint:
    assert annotation.point is not None
    x, y = annotation.point.tolist()
    return NucleusPoint(x, y, normalise_point_class(annotation.class_name))


def normalise_point_class(class_name: str) -> str | None:
    """Bethesda classes get their standard spelling. A name such as "nucleus" is no class."""
    name = normalise_class_name(class_name)
    words = re.findall(r"\w+", name)
    if not words or name in DEFAULT_CLASS_MAP or name == UNCLASSIFIED:
        return None
    if words[0] in NORMAL_CLASS_NAMES:
        return NORMAL_CLASS
    return ABNORMAL_CLASSES.get("".join(words), unicodedata.normalize("NFC", class_name.strip()))
