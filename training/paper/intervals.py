"""Bootstrap confidence intervals that resample source cells, since each is in many test images."""

from collections import defaultdict

import numpy as np

from spcnet.annotations import LabelledImage, Labels
from spcnet.evaluation.matching import compute_mask_ious
from spcnet.evaluation.metrics import MetricAccumulator
from spcnet.geometry import Array

METRICS = {"DC": "dc", "TPp": "tpp", "FPp": "fpp", "FN": "fno", "AP": "ap70"}
RESAMPLE_COUNT = 1000


def accumulate_by_source(images: list[LabelledImage], predictions: list[Labels]) -> list[MetricAccumulator]:
    """One accumulator for each source cell.

    A predicted cell is assigned to the ground truth cell that it overlaps most. Those never overlap in TCC.
    """
    accumulators: dict[str, MetricAccumulator] = defaultdict(MetricAccumulator)
    for image, predicted in zip(images, predictions, strict=True):
        labels = image.labels
        assignments = compute_mask_ious(predicted.cells, labels.cells).argmax(1)
        for cell_index, (cell, source) in enumerate(zip(labels.cells, labels.sources, strict=True)):
            masks = [predicted.cells[index] for index in np.flatnonzero(assignments == cell_index)]
            accumulators[str(source)].update(Labels(labels.shape, [cell]), Labels(labels.shape, masks))
    return [accumulators[source] for source in sorted(accumulators)]


def bootstrap_metrics(accumulators: list[MetricAccumulator]) -> Array:
    """METRICS in percent, (1 + RESAMPLE_COUNT, 5). The first row is of the test split without resampling.

    The resamples are the same for every model, so differences between models are paired.
    """
    source_count, rows = len(accumulators), []
    resamples = np.random.default_rng(0).integers(source_count, size=(RESAMPLE_COUNT, source_count))
    for indices in [np.arange(source_count), *resamples]:
        merged = MetricAccumulator.merge([accumulators[index] for index in indices])
        metrics = merged.compute_metrics(frozenset({"cell"}))
        rows.append([metrics[name] for name in METRICS.values()])
    return 100 * np.array(rows)


def format_with_interval(values: Array, sign: str = "") -> str:
    """A column of `bootstrap_metrics` with its 95% interval. `sign` is the format specifier's sign option."""
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return f"{values[0]:{sign}.2f} ({low:{sign}.1f} to {high:{sign}.1f})"
