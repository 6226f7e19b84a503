"""Pixels without data: transparent, NaN, equal to a declared no-data value, or not scanned."""

from itertools import product

import cv2
import numpy as np

from spcnet.geometry import Array

MIN_OPAQUE_FRACTION = 0.8
"""In a transparency mask, at least this fraction of the non-zero values equal the maximum."""
MAX_UNSATURATED_BACKGROUND = 249
"""A brighter uint8 background cannot be told from a white fill."""
MAX_SAMPLE_PIXELS = 250_000


def is_transparency_mask(alpha: Array) -> bool:
    """Whether `alpha` (height, width) is distributed like a mask, and not like an image's intensities."""
    return bool(np.count_nonzero(alpha == alpha.max()) >= MIN_OPAQUE_FRACTION * np.count_nonzero(alpha))


def find_transparent_pixels(alpha: Array) -> Array:
    """Return a mask of the fully transparent pixels, and of the anti-aliased pixels next to them."""
    is_transparent = alpha == 0
    is_adjacent = cv2.dilate(is_transparent.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
    return is_transparent | (is_adjacent & (alpha < alpha.max()))


def repair_isolated_pixels(pixels: Array, is_missing: Array) -> None:
    """Copy a neighbour into missing pixels whose region is under 3 px wide. Modifies both arguments.

    A constant fill there would be an outlier within a cell, and not a margin.
    """
    is_wide = cv2.morphologyEx(is_missing.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    rows, columns = np.nonzero(is_missing & ~is_wide.view(bool))
    is_repaired = np.zeros(len(rows), bool)
    for row_offset, column_offset in product((0, -1, 1), repeat=2):
        neighbours = (
            np.clip(rows + row_offset, 0, is_missing.shape[0] - 1),
            np.clip(columns + column_offset, 0, is_missing.shape[1] - 1),
        )
        is_usable = ~is_missing[neighbours] & ~is_repaired
        pixels[rows[is_usable], columns[is_usable]] = pixels[neighbours][is_usable]
        is_repaired |= is_usable
    is_missing[rows[is_repaired], columns[is_repaired]] = False


def select_fill_value(pixels: Array, is_missing: Array) -> float:
    """Return white or black, whichever preprocessing can tell from the background of `pixels`.

    Deeper types get black: they have no known white level, as 12-bit data in uint16 shows.
    """
    step = 1 + int(np.sqrt(is_missing.size / MAX_SAMPLE_PIXELS))
    sample = pixels[::step, ::step][~is_missing[::step, ::step]]
    if pixels.dtype != np.uint8:
        return float(sample.min(initial=0))
    is_saturated = sample.size and np.percentile(sample, 95, axis=0).min() > MAX_UNSATURATED_BACKGROUND
    return 0 if is_saturated else 255
