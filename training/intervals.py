"""Confidence intervals for a mean over cells."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from spcnet.geometry import Array

MIN_CLUSTER_COUNT = 5
"""Cells of one image are correlated, so images are the sampling units if there are this many."""


class Estimate(NamedTuple):
    value: float
    margin: float | None
    """Half the width of the 95% interval. None for a single cell."""

    @property
    def is_positive(self) -> bool:
        """Whether the whole interval is above 0."""
        return self.margin is not None and self.value > self.margin


def estimate_mean(values: Array, image_indices: Array, weights: Array | None = None) -> Estimate:
    """The mean of one value for each cell, with Student's interval from the cluster-robust standard error."""
    weights = np.ones(len(values)) if weights is None else weights
    mean = float(np.average(values, weights=weights))
    residuals = (values - mean) * weights / weights.sum()
    unique_indices, clusters = np.unique(image_indices, return_inverse=True)
    if len(unique_indices) >= MIN_CLUSTER_COUNT:
        residuals = np.bincount(clusters, residuals)
    if (unit_count := len(residuals)) == 1:
        return Estimate(mean, None)
    standard_error = np.sqrt(np.square(residuals).sum() * unit_count / (unit_count - 1))
    return Estimate(mean, float(stdtrit(unit_count - 1, 0.975) * standard_error))
