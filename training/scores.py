"""A model's scores on validation images, as `spcnet evaluate` measures them, with one value for each cell."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.stats import binomtest

from spcnet.annotations import Labels
from spcnet.evaluation.evaluate import segment_labelled_images
from spcnet.evaluation.matching import (
    LOOSE_IOU,
    compute_mask_ious,
    drop_ignored_predictions,
    match_instances,
    match_points,
)
from spcnet.evaluation.metrics import ImageResult, MetricAccumulator, compute_pooled_metrics
from spcnet.geometry import Array
from spcnet.model import SPCNet

from .data.datasets import DatasetSplit, subsample_images
from .intervals import estimate_mean

type ScoresByDataset = dict[str, DatasetScores]


@dataclass(frozen=True)
class DatasetScores:
    metrics: dict[str, float]
    metric_name: str
    """The name of the mean of `values`: mean_dice, point_recall or nucleus_recall."""
    image_count: int
    image_indices: Array
    """This and the following arrays have an entry for each labelled cell."""
    values: Array
    false_positive_fractions: Array
    """The false positives of the cell's image, divided equally among its cells."""

    @property
    def net_values(self) -> Array:
        """What models are compared by. A false positive costs as much as a missed cell."""
        return self.values - self.false_positive_fractions

    def describe_mean(self) -> dict[str, Any]:
        """The mean of `values` and its 95% interval, as training.json stores them."""
        value, margin = estimate_mean(self.values, self.image_indices)
        if margin is None:
            return {"value": round(value, 4), "interval": None}
        low, high = max(0, value - margin), min(1, value + margin)
        if np.isin(self.values, (0, 1)).all():  # Student's interval has no width if all cells are matched.
            binomial = binomtest(int(self.values.sum()), len(self.values)).proportion_ci(method="wilson")
            low, high = min(low, binomial.low), max(high, binomial.high)
        return {"value": round(value, 4), "interval": [round(float(low), 4), round(float(high), 4)]}


def score_model(model: SPCNet, datasets: list[DatasetSplit]) -> ScoresByDataset:
    """The scores of each dataset that has labels in its validation images."""
    scores = {}
    for dataset in datasets:
        if dataset.is_validated:
            images = subsample_images(dataset.validation)
            results = list(segment_labelled_images(model, images, {}))
            scores[dataset.name] = score_results([image.labels for image in images], results)
    return scores


def score_results(all_labels: list[Labels], results: list[ImageResult]) -> DatasetScores:
    """`all_labels` has the nuclei that `results` omits for a model that predicts none."""
    cell_count, point_count = np.sum([(len(labels.cells), len(labels.points)) for labels in all_labels], 0)
    metric_name = (
        "point_recall" if point_count > cell_count else "mean_dice" if cell_count else "nucleus_recall"
    )
    values, fractions = [], []
    for labels, (_, predicted, pixel_size_um, categories) in zip(all_labels, results, strict=True):
        values.append(score_cells(metric_name, labels, predicted, pixel_size_um))
        count = count_false_positives(metric_name, (labels, predicted, pixel_size_um, categories))
        fractions.append(np.full(len(values[-1]), count / max(1, len(values[-1]))))
    image_indices = np.repeat(np.arange(len(values)), list(map(len, values)))
    return DatasetScores(
        compute_pooled_metrics(results),
        metric_name,
        len(results),
        image_indices,
        np.concatenate(values),
        np.concatenate(fractions),
    )


def score_cells(metric_name: str, labels: Labels, predicted: Labels, pixel_size_um: float) -> Array:
    """The Dice of each labelled cell, or 1 for each matched point or nucleus."""
    if metric_name == "point_recall":
        return match_points(labels, predicted, pixel_size_um)[0].astype(float)
    if metric_name == "nucleus_recall":
        rows, _ = match_instances(compute_mask_ious(labels.nuclei, predicted.nuclei), LOOSE_IOU)
        return np.isin(np.arange(len(labels.nuclei)), rows).astype(float)
    ious = compute_mask_ious(labels.cells, drop_ignored_predictions(labels, predicted).cells)
    rows, columns = linear_sum_assignment(ious, maximize=True)
    matched_ious = np.bincount(rows, ious[rows, columns], len(labels.cells))
    return 2 * matched_ious / (1 + matched_ious)


def count_false_positives(metric_name: str, result: ImageResult) -> int:
    """In a partly labelled image, only a second outline inside a labelled cell is known to be false."""
    labels, predicted, pixel_size_um, categories = result
    counts = MetricAccumulator()
    counts.update(labels, predicted, pixel_size_um)
    if metric_name == "mean_dice" and "cell" in categories:
        return counts.predicted_cell_count - len(counts.dice_scores)
    if metric_name == "mean_dice" or "nucleus" not in categories:
        return counts.extra_cell_count
    if metric_name == "point_recall":
        return counts.false_positive_point_count
    return counts.predicted_nucleus_count - counts.matched_nucleus_count
