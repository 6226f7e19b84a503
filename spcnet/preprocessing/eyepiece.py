"""The circular field of a photograph through an eyepiece, despite vignetting, glare and a blurred edge."""

import cv2
import numpy as np
import shapely

from spcnet.geometry import Array

MAX_SURROUND_LEVEL = 0.45
"""At least two corners of the frame are below this fraction of the brightest region."""
THRESHOLD_FRACTIONS = (0.25, 0.12)
"""The field is outlined at these fractions of the range from the surround to the brightest region."""
MIN_RADIUS_PX = 30
MIN_ARC_FRACTION = 0.15
"""The outline follows the circle for this fraction of the frame's perimeter, or else for half the circle."""
RADIUS_TOLERANCE = 0.025
RANSAC_ITERATION_COUNT = 100
MAX_OUTSIDE_RATIO = 0.6
"""Nothing outside the blurred edge is brighter than this fraction of the empty slide just inside it."""
EDGE_SLOPE_FRACTION = 0.25
"""The blurred edge spans the radii at which intensity falls at this fraction of its steepest slope."""


def find_eyepiece_field(grey: Array, white: float) -> shapely.Geometry | None:
    """The disc inside the blurred edge. `grey` is a float32 overview, and `white` its brightest region."""
    surround = sorted(
        corner.mean() for corner in (grey[:3, :3], grey[:3, -3:], grey[-3:, :3], grey[-3:, -3:])
    )[1]
    if surround >= MAX_SURROUND_LEVEL * white:
        return None
    smoothed = cv2.blur(grey, (3, 3))
    for fraction in THRESHOLD_FRACTIONS:
        circle = fit_circle(smoothed > surround + fraction * (white - surround))
        if circle and (radius := find_inner_radius(grey, *circle)):
            return shapely.Point(circle[0] + 0.5).buffer(radius, quad_segs=64)
    return None


def fit_circle(is_field: Array) -> tuple[Array, float] | None:
    """The centre (x, y) and radius of the mask's outline, by RANSAC, since dark cells indent it."""
    contours = cv2.findContours(is_field.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    if not contours:
        return None
    size, points = np.array(is_field.shape[::-1]), max(contours, key=cv2.contourArea)[:, 0].astype(float)
    points = points[((points > 0) & (points < size - 1)).all(1)]
    if len(points) < MIN_RADIUS_PX:
        return None
    # x² + y² = 2 a x + 2 b y + c is linear in the centre (a, b).
    terms, squares = np.column_stack([2 * points, np.ones(len(points))]), (points**2).sum(1)
    triples = np.random.default_rng(0).integers(len(points), size=(RANSAC_ITERATION_COUNT, 3))
    centres = (np.linalg.pinv(terms[triples]) @ squares[triples, None])[:, :2, 0]
    distances = np.linalg.norm(points - centres[:, None], axis=2)
    radii = np.take_along_axis(distances, triples[:, :1], 1)
    is_inlier = np.abs(distances - radii) <= RADIUS_TOLERANCE * np.minimum(radii, size.min() / 2)
    is_inlier = is_inlier[is_inlier.sum(1).argmax()]
    centre = np.linalg.lstsq(terms[is_inlier], squares[is_inlier])[0][:2]
    radius = float(np.linalg.norm(points[is_inlier] - centre, axis=1).mean())
    arc_length = (shapely.Point(centre).buffer(radius).boundary & shapely.box(0, 0, *size)).length
    min_length = max(arc_length / 2, min(MIN_ARC_FRACTION * 2 * size.sum(), np.pi * radius))
    is_plausible = radius >= MIN_RADIUS_PX and ((centre > 0) & (centre < size)).all()
    return (centre, radius) if is_plausible and is_inlier.sum() >= min_length else None


def find_inner_radius(grey: Array, centre: Array, radius: float) -> float | None:
    """The radius at which the edge near `radius` starts, or None if no dark surround lies outside it."""
    rows, columns = np.indices(grey.shape)
    distances = np.hypot(columns - centre[0], rows - centre[1]).round()
    radii = np.arange(int(0.75 * radius), min(int(1.25 * radius), int(distances.max()) - 1))
    # Cells only darken, so the empty slide is a high percentile of each ring.
    rings = (grey[distances == ring_radius] for ring_radius in radii)
    profile = np.array([np.sort(ring)[int(0.85 * len(ring))] for ring in rings])
    slopes = profile[:-2] - profile[2:]
    steepest = int(slopes.argmax())
    flat_indices = np.flatnonzero(slopes < EDGE_SLOPE_FRACTION * slopes[steepest])
    inner = max(flat_indices[flat_indices < steepest], default=-1) + 1
    outer = min(flat_indices[flat_indices > steepest], default=len(slopes)) + 1
    # A rectangle's corners are bright, however small they are.
    outside = cv2.medianBlur(grey, 5)[distances >= radii[outer]]
    is_dark = np.percentile(outside, 99) < MAX_OUTSIDE_RATIO * profile[inner]
    return float(radii[inner]) if is_dark else None
