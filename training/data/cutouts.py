"""Cutting cells, clumps and debris out of images, to be added to new scenes."""

from dataclasses import replace
from itertools import compress

import cv2
import numpy as np

from spcnet.geometry import Array, compute_areas, compute_diameters
from spcnet.io.pixels import convert_to_grey

from .patch import (
    UNKNOWN,
    Instance,
    Patch,
    dilate_mask,
    rasterise_cells,
    rasterise_outlines,
    trace_contour,
)
from .preprocessing import compute_stain_mask, subtract_background
from .pseudo_labels import CONFIDENT_WEIGHT

MIN_COMPONENT_AREA_PX, COMPONENT_PADDING_PX = 20, 7
MAX_DEBRIS_AREA_PX = 400
"""A larger component without a label is probably a cell whose nucleus was too faint to label."""
MAX_UNKNOWN_FRACTION = 0.2
"""The fraction of a component with cells that may be UNKNOWN, unless all cells are labelled."""
MIN_COMPONENT_IOU, VERIFIED_WEIGHT = 0.84, 0.8
"""Confident teacher outlines whose union has this IoU with their component get this weight."""
MIN_CYTOPLASM_OPTICAL_DENSITY = 0.12
MAX_SMALL_CELL_DIAMETER_PX, MIN_SMALL_CELL_NC_RATIO = 40, 0.08


def cut_patch(optical_density: Array, mask: Array, instances: list[Instance], zoom: float) -> Patch:
    """The region of `optical_density` under `mask`, with a soft edge."""
    x, y, width, height = cv2.boundingRect(dilate_mask(mask, 3))
    box = np.s_[y : y + height, x : x + width]
    alpha = cv2.GaussianBlur(mask[box].astype(np.float32), (0, 0), 0.7)
    if optical_density.ndim == 3:
        alpha = alpha[..., None]
    instances = [instance.translate_outlines(-np.array([x, y])) for instance in instances]
    return Patch(optical_density[box] * alpha, instances, zoom=zoom)


def cut_isolated_objects(image: Patch, fully_labelled_categories: frozenset[str]) -> list[Patch]:
    """Cut out each connected component of stain that can be trusted: a cell, a whole clump, or debris."""
    assert image.ignore_mask is not None
    has_all_cells = "cell" in fully_labelled_categories
    optical_density, (image_width, image_height) = subtract_background(image), image.size
    annotated = [instance for instance in image.instances if instance.weight == 1]
    stain_mask = cv2.morphologyEx(compute_stain_mask(image), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    foreground = stain_mask | rasterise_cells(annotated, stain_mask.shape)
    label_count, components, stats, _ = cv2.connectedComponentsWithStats(foreground)
    columns, rows = np.clip(image.centres, 0, image.size - 1).astype(int).T
    instance_components = components[rows, columns]

    patches = []
    for label in range(1, label_count):
        x, y, width, height, area_px = stats[label]
        touches_border = min(x, y, image_width - x - width, image_height - y - height) < 2
        if touches_border or area_px < MIN_COMPONENT_AREA_PX:
            continue
        left, top = corner = np.maximum([x - COMPONENT_PADDING_PX, y - COMPONENT_PADDING_PX], 0)
        box = np.s_[top : y + height + COMPONENT_PADDING_PX, left : x + width + COMPONENT_PADDING_PX]
        mask = (components[box] == label).astype(np.uint8)
        members = compress(image.instances, instance_components == label)
        instances = [instance.translate_outlines(-corner) for instance in members]
        unknown_fraction = (image.ignore_mask[box][mask > 0] == UNKNOWN).mean()
        if unknown_fraction > (MAX_UNKNOWN_FRACTION if instances and not has_all_cells else 0):
            continue
        if not has_all_cells:
            is_debris_size = area_px * image.zoom**2 <= MAX_DEBRIS_AREA_PX
            if not instances and not (fully_labelled_categories and is_debris_size):
                continue
        if any(instance.cell is None or instance.weight < 1 for instance in instances):
            instances = find_trusted_outlines(
                instances, mask, convert_to_grey(optical_density[box]), image.zoom
            )
            if not instances:
                continue
        patches.append(cut_patch(optical_density[box], dilate_mask(mask, 2), instances, image.zoom))
    return patches


def find_trusted_outlines(instances: list[Instance], mask: Array, grey: Array, zoom: float) -> list[Instance]:
    """Outlines for the component `mask`, whose `instances` lack annotated ones. Empty if none is reliable.

    A compact component with one nucleus is outlined by thresholding its optical density `grey`.
    Otherwise the teacher's outlines must fill it.
    """
    cell_mask = rasterise_cells(instances, mask.shape)
    iou = (cell_mask & mask).sum() / (cell_mask | mask).sum()
    if len(instances) == 1 and not instances[0].is_point:
        outline = threshold_single_cell(instances[0], mask, grey, zoom, iou)
        if outline is not None:
            return [Instance(outline, instances[0].nucleus)]
    is_confident = all(
        instance.cell is not None and instance.weight >= CONFIDENT_WEIGHT for instance in instances
    )
    if iou < MIN_COMPONENT_IOU or not is_confident:
        return []
    return [replace(instance, weight=max(instance.weight, VERIFIED_WEIGHT)) for instance in instances]


def threshold_single_cell(
    instance: Instance, mask: Array, grey: Array, zoom: float, teacher_iou: float
) -> Array | None:
    """The outline of the stained region of `mask`, or None if it is no plausible cell around `instance`."""
    stained = mask & (grey > 0.35 * np.median(grey[mask > 0]))
    if not stained.any():
        return None
    outline, area_px = trace_contour(stained), int(mask.sum())
    is_compact = area_px > 0.91 * cv2.contourArea(cv2.convexHull(outline))
    diameter_ratio = float(compute_diameters(outline) / compute_diameters(instance.anchor_outline))
    if instance.cell is None:
        is_plausible = 2 < diameter_ratio < 11
    else:
        is_small = area_px * zoom**2 < 900
        is_plausible = 1.15 < diameter_ratio < 11 and (teacher_iou > 0.75 or is_small)
    return outline if is_compact and is_plausible else None


def cut_labelled_cells(image: Patch) -> list[Patch]:
    """Cut each cell of `image` along its outline, so other cells may be unlabelled.

    A crop may show little background, which makes its optical density too low. Pale cells get an offset.
    """
    patches, grey = [], convert_to_grey(image.optical_density)
    for instance in image.instances:
        if instance.cell is not None:
            mask = rasterise_outlines([instance.cell], grey.shape)
            offset = max(0.0, MIN_CYTOPLASM_OPTICAL_DENSITY - float(np.percentile(grey[mask > 0], 20)))
            instances = [replace(instance, weight=1)]
            patches.append(cut_patch(image.optical_density + offset, mask, instances, image.zoom))
    return patches


def cut_small_cells(image: Patch) -> list[Patch]:
    """Small cells with large nuclei are seldom isolated, so they are cut along their outlines."""
    centres = image.centres.tolist()

    def is_whole_small_cell(instance: Instance) -> bool:
        cell = instance.cell
        if cell is None or instance.weight < CONFIDENT_WEIGHT:
            return False
        is_small = compute_diameters(cell) * image.zoom < MAX_SMALL_CELL_DIAMETER_PX
        has_large_nucleus = compute_areas(instance.anchor_outline) > MIN_SMALL_CELL_NC_RATIO * compute_areas(
            cell
        )
        if not (is_small and has_large_nucleus and image.compute_border_margin(cell) > 3):
            return False
        anchor_count = sum(cv2.pointPolygonTest(cell, centre, False) > 0 for centre in centres)
        return anchor_count == 1

    return cut_labelled_cells(replace(image, instances=list(filter(is_whole_small_cell, image.instances))))
