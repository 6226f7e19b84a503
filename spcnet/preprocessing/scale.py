"""An image's `Scale`, and pooling the scales of images that were captured together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from spcnet.config import Config

type ScaleSource = Literal["given", "metadata", "estimated", "pooled", "outlier", "uncertain", "fallback"]

FALLBACK_ZOOM = 0.4
"""For an image that shows no cell at any scale: a common camera behind a 20× objective."""
MIN_CONFIDENCE = 0.8
POOLING_OCTAVES = 0.5
"""Estimates within this log2 distance share a magnification. Adjacent objectives differ by about 1."""
MAX_CONFIDENT_ERROR, MAX_DOUBTFUL_ERROR = 1.7, 3
"""A confident estimate, and any other, is seldom wrong by more than this factor."""
SCALE_WARNINGS: dict[ScaleSource, str] = {
    "outlier": "the scale differs from that of the other images of this size, so it keeps its own",
    "uncertain": "the scale is uncertain",
    "fallback": "no cell shows the scale, so that of a 20× objective is assumed",
}


@dataclass(frozen=True)
class Scale:
    zoom: float
    """The factor that resizes the image to the working scale."""
    source: ScaleSource
    confidence: float = 1
    """The estimated probability that `zoom` is within 25% of the true value."""


def contradicts_pixel_size(scale: Scale, pixel_size_um: float, config: Config) -> bool:
    """Whether `scale` clearly disagrees with a file's `pixel_size_um`."""
    if scale.source == "fallback":
        return False
    # The search of a model without a scale network has no known confidence.
    is_doubtful = scale.source == "uncertain" or not (config.scale_widths or scale.source == "given")
    is_placeholder = pixel_size_um == 1
    ratio = scale.zoom * config.pixel_size_um / pixel_size_um
    return max(ratio, 1 / ratio) > (
        MAX_DOUBTFUL_ERROR if is_doubtful and not is_placeholder else MAX_CONFIDENT_ERROR
    )


def pool_scales(scales: Sequence[Scale], shapes: Sequence[tuple[int, int]]) -> list[Scale]:
    """Pool the estimates of images of equal size, in either orientation. `shapes` are (height, width)."""
    groups, pooled = defaultdict(list), list(scales)
    for index, (scale, shape) in enumerate(zip(scales, shapes, strict=True)):
        if scale.source not in ("given", "metadata"):
            groups[min(shape), max(shape)].append(index)
    for indices in groups.values():
        for index, scale in zip(indices, pool_scale_group([scales[index] for index in indices]), strict=True):
            pooled[index] = scale
    return pooled


def pool_scale_group(scales: list[Scale]) -> list[Scale]:
    """Give the images the median of the dominant cluster of estimates, which vote with their confidence.

    Nothing is pooled unless that cluster has most of the votes and at least one confident estimate.
    """
    voters = sorted((scale for scale in scales if scale.source != "fallback"), key=lambda scale: scale.zoom)
    if len(scales) == 1 or not voters:
        return scales
    log_zooms = np.log2([scale.zoom for scale in voters])
    cumulative_votes = np.cumsum([0, *(scale.confidence for scale in voters)])
    starts = log_zooms.searchsorted(log_zooms - POOLING_OCTAVES)
    stops = log_zooms.searchsorted(log_zooms + POOLING_OCTAVES, "right")
    votes = cumulative_votes[stops] - cumulative_votes[starts]
    cluster = voters[starts[votes.argmax()] : stops[votes.argmax()]]
    if 2 * votes.max() <= cumulative_votes[-1] or all(scale.source != "estimated" for scale in cluster):
        return scales
    median_zoom = float(np.median([scale.zoom for scale in cluster]))
    return [apply_pooled_zoom(scale, median_zoom) for scale in scales]


def apply_pooled_zoom(scale: Scale, pooled_zoom: float) -> Scale:
    """An estimate that disagrees is kept if it is confident, and stays "uncertain" if it is replaced."""
    if scale.source == "fallback" or abs(np.log2(scale.zoom / pooled_zoom)) <= POOLING_OCTAVES:
        return Scale(pooled_zoom, "pooled")
    if scale.source == "estimated":
        return Scale(scale.zoom, "outlier", scale.confidence)
    return Scale(pooled_zoom, "uncertain", scale.confidence)
