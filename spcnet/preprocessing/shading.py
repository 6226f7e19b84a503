"""Uneven light: a smooth surface through the pixels of an image that show the empty slide."""

import cv2
import numpy as np

from spcnet.geometry import Array
from spcnet.io.pixels import convert_to_grey

BLOCK_COUNT, BLOCK_PX = 28, 7
"""The image is sampled as this many blocks a side, each of this many pixels a side."""
ITERATION_COUNT = 12
RIDGE = 1e-6 * np.eye(6)
BACKGROUND_TOLERANCE, RELATIVE_TOLERANCE = 0.02, 0.1
"""A block shows the empty slide if it is within this log intensity of the surface, or within this fraction
of the surface's range: strong shading is corrected even under mucus."""
MIN_BACKGROUND_FRACTION, MIN_BACKGROUND_SPAN = 0.25, 0.6
"""The fraction of blocks that must show the empty slide, and that their convex hull must cover."""
MAX_CONVEXITY = 0.2
"""Relative to the surface's range. Light does not dim towards a field's middle, but a large cell does."""
MIN_SHADING = 0.06
"""A smaller range of log intensity is not corrected."""


def estimate_shading(overview: Array, is_valid: Array) -> Array | None:
    """The relative intensity of the light, (BLOCK_COUNT, BLOCK_COUNT, channels), at most 1.

    `overview` is the image at `BLOCK_COUNT * BLOCK_PX` pixels a side, and `is_valid` excludes its margin.
    Returns None if the light is even, or if too little of the slide is empty to tell it from stain.
    """
    smoothed = cv2.blur(overview, (3, 3))
    kernel, centres = np.ones((BLOCK_PX, BLOCK_PX), np.uint8), np.s_[BLOCK_PX // 2 :: BLOCK_PX]
    brightest = np.atleast_3d(cv2.dilate(smoothed, kernel))[centres, centres].astype(np.float32)
    is_usable = cv2.erode(is_valid.view(np.uint8), np.ones((BLOCK_PX + 2,) * 2))[centres, centres] > 0
    is_usable &= (brightest > 0).all(2)
    if is_usable.sum() < BLOCK_COUNT**2 / 4:
        return None
    y, x = np.meshgrid(*[np.linspace(-1, 1, BLOCK_COUNT)] * 2, indexing="ij")
    all_terms = np.stack([np.ones_like(x), x, y, x * y, x * x, y * y], 2)
    terms = all_terms[is_usable]
    grey = convert_to_grey(np.ascontiguousarray(brightest).squeeze())
    is_background = find_background_blocks(terms, np.log(grey[is_usable]))
    positions = terms[:, 1:3].astype(np.float32)
    if is_background.mean() < MIN_BACKGROUND_FRACTION or (
        compute_hull_area(positions[is_background]) < MIN_BACKGROUND_SPAN * compute_hull_area(positions)
    ):
        return None
    coefficients = np.linalg.lstsq(terms[is_background], np.log(brightest[is_usable][is_background]))[0]
    observed = terms[is_background] @ coefficients
    observed_range, convexity = np.ptp(observed, axis=0).mean(), coefficients[4:].mean(1).sum()
    if observed_range < MIN_SHADING or convexity > MAX_CONVEXITY * observed_range:
        return None
    log_intensities = np.full(is_usable.shape, np.nan)
    log_intensities[is_usable] = np.where(is_background, np.log(grey[is_usable]), np.nan)
    if not has_matching_slopes(log_intensities, (all_terms @ coefficients).mean(2)):
        return None
    # Where cells hide the slide, the surface must not extrapolate far.
    highest, lowest = observed.max(0), observed.min(0)
    surface = np.clip(all_terms @ coefficients, lowest - 0.3 * (highest - lowest), highest)
    return np.exp(surface - highest).astype(np.float32)


def find_background_blocks(terms: Array, log_intensities: Array) -> Array:
    """(n,): whether each block lies on the upper envelope, a linear combination of `terms` (n, 6)."""
    weights = np.ones(len(terms))
    for width in np.geomspace(0.2, BACKGROUND_TOLERANCE / 2, ITERATION_COUNT):
        weighted_terms = terms.T * weights
        coefficients = np.linalg.solve(weighted_terms @ terms + RIDGE, weighted_terms @ log_intensities)
        residuals = log_intensities - terms @ coefficients
        # Stain only darkens, so blocks below the surface lose weight and those above it keep theirs.
        weights = 1 / (1 + (np.minimum(residuals, 0) / width) ** 2) ** 2
    surface_range = np.ptp(terms @ coefficients)
    return np.abs(residuals) < max(BACKGROUND_TOLERANCE, RELATIVE_TOLERANCE * surface_range)


def has_matching_slopes(observed: Array, surface: Array) -> bool:
    """Whether `observed`, where it is not NaN, slopes as `surface` does. A sheet of cells is a step."""
    observed_steps, expected_steps = (
        np.concatenate([(grid[2:] - grid[:-2]).ravel() for grid in (values, values.T)])
        for values in (observed, surface)
    )
    is_steep = np.isfinite(observed_steps) & (np.abs(expected_steps) > np.abs(expected_steps).mean())
    return bool(is_steep.any() and np.median(observed_steps[is_steep] / expected_steps[is_steep]) > 0.5)


def compute_hull_area(points: Array) -> float:
    return cv2.contourArea(cv2.convexHull(points))
