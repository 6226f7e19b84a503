"""Pixel values that are not proportional to the transmitted light: inverted, negative or offset ones."""

import cv2
import numpy as np

from spcnet.geometry import Array
from spcnet.io.pixels import convert_to_grey

MIN_SIGNAL_TO_NOISE = 20
"""An image whose range is a smaller multiple of its noise is empty."""
MAX_INVERTED_BACKGROUND = 0.4
"""The smoothest regions of a smear are bright. An image may be inverted if they are below this fraction of
its range."""
MIN_OFFSET_FRACTION = 0.7
"""Nuclei are darker than this fraction of the background."""
NEGATIVE_PERCENTILE = 0.1
"""Fewer negative pixels than this percentage are outliers or noise, and count as black."""

INVERTED_WARNING = "the image seems inverted, with bright cells on a dark background; invert it"
OFFSET_WARNING = "no pixel is dark, so the values may have a black-level offset; subtract it"
NEGATIVE_WARNING = (
    "the values are negative in part, so black is assumed and the optical densities are relative"
)


def estimate_black_level(overview: Array, is_valid: Array) -> float:
    """0, unless values are negative: then -1 if they span at most -1 to 1, else the lowest."""
    if overview.dtype.kind == "u":
        return 0
    if (lowest := float(np.percentile(overview[is_valid], NEGATIVE_PERCENTILE))) >= 0:
        return 0
    return -1 if -1 <= lowest < -0.1 and overview.max() <= 1 else lowest


def check_intensities(overview: Array, is_valid: Array, pixels: Array | None = None) -> tuple[str, ...]:
    """Warnings about the part of `overview` that `is_valid`. `pixels` are the image at full resolution.

    `INVERTED_WARNING` is only a suspicion, since a dark, crowded field has the same statistics.
    """
    grey = convert_to_grey(overview).astype(np.float32)
    texture = cv2.blur(np.abs(grey - cv2.blur(grey, (9, 9))), (5, 5))[is_valid][::5]
    values = grey[is_valid][::5]
    darkest, brightest = np.percentile(values, [0.05, 99.95])
    noise = np.percentile(texture, 10)
    if brightest - darkest <= MIN_SIGNAL_TO_NOISE * noise:
        return ()
    if np.median(values[texture <= noise]) < darkest + MAX_INVERTED_BACKGROUND * (brightest - darkest):
        return (INVERTED_WARNING,)
    # 8 bits leave no room for an offset. The overview of a sparse field can miss every nucleus.
    if overview.dtype == np.uint8 or pixels is None or darkest <= MIN_OFFSET_FRACTION * brightest:
        return ()
    return (OFFSET_WARNING,) if pixels.min() > MIN_OFFSET_FRACTION * brightest else ()
