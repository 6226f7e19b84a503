"""Non-maximum suppression (NMS) on exact polygon IoU, and the paper's polygon-based adaptive NMS (PA-NMS).

In Algorithm 1, the best remaining polygon M suppresses each polygon p with IoU(M, p) ≥ N_M. Plain NMS has
N_M = N_t, and PA-NMS has N_M = max(N_t, d_M), where d_M is the crowd density at M.
"""

from collections.abc import Callable

import numpy as np
import shapely

from spcnet.errors import SPCNetError
from spcnet.geometry import Array, compute_shape_ious

SAME_CELL_IOU = 0.8
"""Outlines with this IoU or more are one cell, even if two nuclei propose them. It caps the crowd density."""
CROWD_DENSITY_MARGIN = 0.01
"""Suppression is at IoU ≥ crowd density, so the neighbour that sets it needs a margin to be kept."""
MAX_KEPT_PER_PEAK = 8
MIN_VECTORISED_COUNT = 8
"""GEOS is faster than `compute_star_intersections` on fewer polygons."""

Overlaps = tuple[Array, Array, Array]
"""Indices i < j and IoU of the polygons that intersect, as `geometry.find_overlapping_pairs` returns them."""
OverlapQuery = Callable[[int, float, Array], Array]
"""Takes (index, threshold, is_remaining), and returns the indices of the remaining polygons whose IoU with
polygon `index` is at least `threshold`."""


def compute_crowd_densities(overlaps: Overlaps, is_certain: Array) -> Array:
    """Return d_M: each polygon's largest IoU with another for which `is_certain` holds, plus the margin.

    This is Adaptive-NMS's density, computed from the predicted polygons.
    """
    first, second, iou = overlaps
    crowd_densities = np.zeros(len(is_certain))
    for own, other in ((first, second), (second, first)):
        is_counted = is_certain[other] & (iou < SAME_CELL_IOU)
        np.maximum.at(crowd_densities, own[is_counted], iou[is_counted] + CROWD_DENSITY_MARGIN)
    return np.minimum(crowd_densities, SAME_CELL_IOU)


def suppress_polygons(query_overlaps: OverlapQuery, thresholds: Array, is_peak: Array | None = None) -> Array:
    """Return the index of the polygon that suppresses each polygon, or its own index if it is kept.

    Polygons are in descending order of score, and `thresholds` holds N_M for each. Disjoint polygons never
    suppress each other, even at a threshold of 0. With `is_peak`, this raises as soon as it has kept far more
    polygons than it has passed peaks: the time to compare and measure those grows with their square.
    """
    peak_counts = np.cumsum(np.ones(len(thresholds)) if is_peak is None else is_peak)
    kept_count, max_kept_counts = 0, MAX_KEPT_PER_PEAK * (peak_counts + 5)
    suppressor_indices, is_remaining = np.arange(len(thresholds)), np.ones(len(thresholds), bool)
    for index, threshold in enumerate(thresholds.tolist()):
        if is_remaining[index]:
            if (kept_count := kept_count + 1) > max_kept_counts[index]:
                raise SPCNetError(
                    f"an nms_threshold of {threshold:.3g} keeps over {MAX_KEPT_PER_PEAK} outlines "
                    "of each cell with this model; lower it"
                )
            is_remaining[index] = False
            suppressed = query_overlaps(index, max(threshold, 1e-12), is_remaining)
            suppressor_indices[suppressed], is_remaining[suppressed] = index, False
    return suppressor_indices


def build_cached_overlap_query(
    overlaps: Overlaps, cached_count: int, fallback_query: OverlapQuery
) -> OverlapQuery:
    """Use `overlaps` for the first `cached_count` polygons, and `fallback_query` for the rest."""
    order = np.argsort(overlaps[0], kind="stable")
    first, second, iou = (column[order] for column in overlaps)
    starts = first.searchsorted(np.arange(cached_count + 1)).tolist()

    def query_overlaps(index: int, threshold: float, is_remaining: Array) -> Array:
        if index >= cached_count:
            return fallback_query(index, threshold, is_remaining)
        rows = slice(starts[index], starts[index + 1])
        return second[rows][is_remaining[second[rows]] & (iou[rows] >= threshold)]

    return query_overlaps


def compute_star_intersections(star: Array, polygons: Array) -> Array:
    """The area that each of `polygons` shares with `star`, which is star-convex about the origin.

    Each edge spans a signed triangle with the origin. The rays of `star` cut it into sectors, where
    both outlines are straight. Points are complex numbers here.
    """

    def compute_cross(first: Array, second: Array) -> Array:
        return first.real * second.imag - first.imag * second.real

    corners, starts = (array[..., 0] + 1j * array[..., 1].astype(float) for array in (star, polygons))
    if not corners.all():
        return np.full(len(polygons), np.nan)
    corners = corners[np.argsort(np.angle(corners))]
    ray_angles = (np.angle(corners) + 2 * np.pi * np.arange(-1, 3)[:, None]).ravel()
    corners, ends, starts = np.tile(corners, 4), np.roll(starts, -1, 1).ravel(), starts.ravel()
    is_forward = compute_cross(starts, ends) >= 0
    starts, ends = np.where(is_forward, starts, ends), np.where(is_forward, ends, starts)
    start_angles = np.angle(starts)
    firsts = ray_angles.searchsorted(start_angles, "right") - 1
    lasts = ray_angles.searchsorted(start_angles + np.abs(np.angle(ends * starts.conj())), "right") - 1
    counts = np.where(compute_cross(starts, ends) > 0, lasts - firsts + 1, 0)
    edges = np.repeat(np.arange(len(counts)), counts)
    sectors = np.arange(len(edges)) + (firsts - counts.cumsum() + counts)[edges]
    edge, side = (starts[edges], ends[edges]), (corners[sectors], corners[sectors + 1])
    left = np.where(sectors == firsts[edges], edge[0], side[0])
    right = np.where(sectors == lasts[edges], edge[1], side[1])
    with np.errstate(all="ignore"):
        # Where each line meets the sector's two bounds, in units of `left` and `right`.
        (a0, a1), (b0, b1) = (
            [compute_cross(start, end) / compute_cross(bound, end - start) for bound in (left, right)]
            for start, end in (edge, side)
        )
        near0, near1, far0, far1 = (
            pick(*pair) for pick in (np.minimum, np.maximum) for pair in ((a0, b0), (a1, b1))
        )
        crossing_factors = (far0 * (far1 - near1) + far1 * (far0 - near0)) / (far0 * far1 - near0 * near1)
        factors = np.where((a0 - b0) * (a1 - b1) < 0, crossing_factors, 1)
        areas = near0 * near1 * factors * compute_cross(left, right) / 2
    signed_areas = np.where(is_forward[edges], areas, -areas)
    return np.abs(np.bincount(edges // polygons.shape[1], signed_areas, len(polygons)))


def build_lazy_overlap_query(centres: Array, polygons: Array) -> OverlapQuery:
    """Compute IoU on demand, since low-scoring polygons can form too many pairs to precompute.

    Bounding boxes and `compute_star_intersections` decide most pairs without GEOS.
    """
    shapes = shapely.polygons(polygons)
    tree, areas, boxes = shapely.STRtree(shapes), shapely.area(shapes), shapely.bounds(shapes)

    def query_overlaps(index: int, threshold: float, is_remaining: Array) -> Array:
        candidates = tree.query(shapes[index])
        candidates = candidates[is_remaining[candidates]]
        area_fraction = threshold / (1 + threshold)
        min_intersections = area_fraction * (areas[index] + areas[candidates])
        lows = np.maximum(boxes[candidates, :2], boxes[index, :2])
        highs = np.minimum(boxes[candidates, 2:], boxes[index, 2:])
        upper_bounds = np.minimum((highs - lows).prod(1), np.minimum(areas[index], areas[candidates]))
        may_overlap = upper_bounds >= min_intersections * (1 - 1e-9)
        candidates, min_intersections = candidates[may_overlap], min_intersections[may_overlap]
        if not len(candidates):
            return candidates
        if len(candidates) < MIN_VECTORISED_COUNT:
            return candidates[compute_shape_ious(shapes[index], shapes[candidates]) >= threshold]
        intersections = compute_star_intersections(
            polygons[index] - centres[index], polygons[candidates] - centres[index]
        )
        is_suppressed = intersections >= min_intersections
        # GEOS decides ties, and the degenerate pairs that give NaN.
        is_undecided = ~(np.abs(intersections - min_intersections) > 1e-4 * min_intersections)
        is_suppressed[is_undecided] = (
            compute_shape_ious(shapes[index], shapes[candidates[is_undecided]]) >= threshold
        )
        return candidates[is_suppressed]

    return query_overlaps
