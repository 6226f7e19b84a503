"""One-to-one matching of predicted cells with ground-truth outlines and points."""

from itertools import compress

import numpy as np
from pycocotools import mask as rle
from scipy.optimize import linear_sum_assignment

from spcnet.annotations import Labels, Mask
from spcnet.geometry import Array

MATCH_IOU = 0.7 / 1.3
"""The IoU at which Dice is 0.7."""
LOOSE_IOU = 0.3
"""The IoU above which nuclei match, and above which a predicted cell at the border is evaluated."""
BORDER_PX = 3
POINT_RADIUS_UM = 6
"""A predicted nucleus matches a point label within this distance."""


def compute_mask_ious(rows: list[Mask], columns: list[Mask], divide_by_row_area: bool = False) -> Array:
    """(rows, columns). `divide_by_row_area` replaces the union with the row's area."""
    if not rows or not columns:
        return np.zeros((len(rows), len(columns)))
    return np.asarray(rle.iou(rows, columns, [divide_by_row_area] * len(columns)))


def compute_mask_areas(masks: list[Mask]) -> Array:
    return np.array([rle.area(mask) for mask in masks], float)


def match_instances(iou: Array, threshold: float) -> tuple[Array, Array]:
    """Row and column indices of the largest one-to-one matching above `threshold`. `iou` breaks ties."""
    is_allowed = iou > threshold
    rows, columns = linear_sum_assignment(is_allowed * (min(iou.shape) + iou), maximize=True)
    return rows[is_allowed[rows, columns]], columns[is_allowed[rows, columns]]


def compute_boxes_xywh(masks: list[Mask]) -> Array:
    return np.array([rle.toBbox(mask) for mask in masks]).reshape(-1, 4)


def is_clear_of_border(labels: Labels) -> Array:
    """(cells,): whether each cell is more than `BORDER_PX` from the image's border."""
    boxes = compute_boxes_xywh(labels.cells)
    border_distances = np.hstack([boxes[:, :2], np.array(labels.shape[::-1]) - boxes[:, :2] - boxes[:, 2:]])
    return border_distances.min(1) > BORDER_PX


def is_in_ignored_region(ground_truth: Labels, predicted: Labels) -> Array:
    """(cells,): whether over half of each predicted cell lies in an ignored region of `ground_truth`."""
    fractions = compute_mask_ious(predicted.cells, ground_truth.ignored_regions, divide_by_row_area=True)
    return (fractions > 0.5).any(1)


def is_evaluated(ground_truth: Labels, predicted: Labels) -> Array:
    """False for a predicted cell that matches nothing and lies in an ignored region or at the border.

    Labels often omit cut cells, but an image without cell outlines has no such exception.
    """
    is_inside = is_clear_of_border(predicted) | (not ground_truth.cells)
    return (is_inside & ~is_in_ignored_region(ground_truth, predicted)) | (
        compute_mask_ious(predicted.cells, ground_truth.cells) > LOOSE_IOU
    ).any(1)


def match_points(ground_truth: Labels, predicted: Labels, pixel_size_um: float) -> tuple[Array, Array]:
    """Whether each point label is matched, and whether each predicted nucleus is a false positive.

    An unmatched nucleus of a cell at the border is ignored. Without nuclei, cell centres are matched.
    """
    boxes = compute_boxes_xywh(predicted.nuclei or predicted.cells)
    positions = np.array([(point.x, point.y) for point in ground_truth.points]).reshape(-1, 1, 2)
    distances_um = np.linalg.norm(positions - boxes[:, :2] - boxes[:, 2:] / 2, axis=2) * pixel_size_um
    rows, columns = match_instances(1 - distances_um / POINT_RADIUS_UM, 0)
    is_false_positive = (is_clear_of_border(predicted) & ~is_in_ignored_region(ground_truth, predicted))[
        np.array(predicted.nucleus_cells) if predicted.nuclei else np.s_[:]
    ]
    is_false_positive[columns] = False
    return np.isin(np.arange(len(positions)), rows), is_false_positive


def find_unmatched_cells(ground_truth: Labels, predicted: Labels) -> tuple[Array, Array]:
    """The indices of the false negatives and of the false positives, as `fno` and `fdo` count them."""
    rows, columns = match_instances(compute_mask_ious(ground_truth.cells, predicted.cells), MATCH_IOU)
    evaluated_indices = np.flatnonzero(is_evaluated(ground_truth, predicted))
    return np.setdiff1d(np.arange(len(ground_truth.cells)), rows), np.setdiff1d(evaluated_indices, columns)


def drop_ignored_predictions(ground_truth: Labels, predicted: Labels) -> Labels:
    """Remove the cells that are not evaluated, and those of their nuclei that match no ground truth."""
    if not (ground_truth.cells or ground_truth.ignored_regions) or not predicted.cells:
        return predicted
    is_kept = is_evaluated(ground_truth, predicted)
    is_matched = compute_mask_ious(predicted.nuclei, ground_truth.nuclei).max(1, initial=0) > LOOSE_IOU
    new_indices: dict[int | None, int] = {int(old): new for new, old in enumerate(np.flatnonzero(is_kept))}
    nucleus_indices = [
        k
        for k, cell_index in enumerate(predicted.nucleus_cells)
        if is_matched[k] or cell_index in new_indices
    ]
    return Labels(
        predicted.shape,
        list(compress(predicted.cells, is_kept)),
        [predicted.nuclei[k] for k in nucleus_indices],
        [new_indices.get(predicted.nucleus_cells[k]) for k in nucleus_indices],
    )
