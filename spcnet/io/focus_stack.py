"""Merging a focus stack into one sharp image (extended depth of field)."""

from itertools import pairwise

import cv2
import numpy as np

from spcnet.geometry import Array
from spcnet.io.pixels import convert_to_grey, resize_image

SHARPNESS_SIGMA_PX = 4
MIN_CORRELATION = 0.6


def is_focus_stack(planes: list[Array]) -> bool:
    """Whether each non-blank plane correlates with the next, in thumbnails too small to show defocus.

    ImageJ stores unrelated images as slices too.
    """
    thumbnails = [
        resize_image(convert_to_grey(plane).astype(np.float32), min(1, 48 / max(plane.shape))).ravel()
        for plane in planes
    ]
    non_blank = [plane for plane in thumbnails if plane.std() > 0.01 * plane.mean()]
    return all(np.corrcoef(first, second)[0, 1] > MIN_CORRELATION for first, second in pairwise(non_blank))


def merge_focus_stack(planes: list[Array]) -> Array:
    """Average `planes` per pixel, weighted so that the one with the highest local sharpness dominates."""
    sharpness = []
    for plane in planes:
        smoothed = cv2.GaussianBlur(convert_to_grey(plane).astype(np.float32), (0, 0), 1)
        sharpness.append(cv2.GaussianBlur(cv2.Laplacian(smoothed, -1) ** 2, (0, 0), SHARPNESS_SIGMA_PX))
    max_sharpness = np.maximum(np.max(sharpness, 0), 1e-30)
    weights = [np.atleast_3d((value / max_sharpness) ** 4 + 1e-6) for value in sharpness]
    merged = sum(weight * np.atleast_3d(plane) for weight, plane in zip(weights, planes, strict=True))
    return np.asarray(merged / sum(weights), np.float32)
