"""Choosing between the trained weights and the starting weights, by their validation scores."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .intervals import Estimate, estimate_mean
from .scores import ScoresByDataset

type Outcome = Literal["trained", "improved", "inconclusive", "kept_initial"]

MIN_COMPARISON_CELLS = 30
"""On fewer validation cells, the trained weights win only if the interval of their gain is above 0."""
NO_VALIDATION_CONCLUSION = (
    "No image was available for validation, so the trained weights are saved without a score. "
    "They may be worse than the starting weights."
)


@dataclass(frozen=True)
class Selection:
    outcome: Outcome
    conclusion: str
    """A statement of the outcome, for the report and the model card."""
    trained: ScoresByDataset
    initial: ScoresByDataset
    """Empty if there are no starting weights to compare with."""

    @property
    def saved(self) -> ScoresByDataset:
        return self.initial if self.outcome == "kept_initial" else self.trained

    def describe_scores(self) -> list[dict[str, Any]]:
        """A stage's "scores" in training.json."""
        return [
            {
                "dataset": name,
                "metric": scores.metric_name,
                "images": scores.image_count,
                "cells": len(scores.values),
                "saved": self.saved[name].describe_mean(),
                "initial": self.initial[name].describe_mean() if self.initial else None,
                "trained": scores.describe_mean(),
            }
            for name, scores in self.trained.items()
        ]


def format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def estimate_gain(trained: ScoresByDataset, initial: ScoresByDataset, weights: dict[str, float]) -> Estimate:
    """The mean paired difference of `net_values`. A dataset with few cells gets a fraction of its weight."""
    differences, image_indices, cell_weights = [], [], []
    for dataset_index, (name, scores) in enumerate(trained.items()):
        cell_count = len(scores.values)
        differences.append(scores.net_values - initial[name].net_values)
        image_indices.append(scores.image_indices * len(trained) + dataset_index)
        cell_weights.append(np.full(cell_count, weights[name] / max(cell_count, MIN_COMPARISON_CELLS)))
    return estimate_mean(*(np.concatenate(arrays) for arrays in (differences, image_indices, cell_weights)))


def select_weights(
    trained: ScoresByDataset,
    initial: ScoresByDataset,
    weights: dict[str, float],
    keep: str,
    untuned: ScoresByDataset | None = None,
) -> Selection:
    """`weights` maps a dataset's name to its sampling weight, and `keep` is the value of --keep.

    `untuned` scores the trained weights at the starting thresholds, if tuning changed them. It gives the
    gain, which thresholds tuned on the same images would inflate.
    """
    if not trained:
        return Selection("trained", NO_VALIDATION_CONCLUSION, {}, {})
    if not initial:
        return Selection("trained", "", trained, {})
    gain, margin = estimate = estimate_gain(untuned or trained, initial, weights)
    cell_count = sum(len(scores.values) for scores in trained.values())
    interval = "" if margin is None else f", 95% interval {gain - margin:+.3f} to {gain + margin:+.3f}"
    evidence = f"a gain of {gain:+.3f} per cell{interval}, on {format_count(cell_count, 'validation cell')}"
    if estimate.is_positive:
        return Selection("improved", f"Training beat the starting weights ({evidence}).", trained, initial)
    if gain > 0:
        finding = f"Training did not beat the starting weights by more than chance ({evidence})."
    else:
        finding = f"Training did not beat the starting weights ({evidence})."
    if keep == "trained" or (gain > 0 and cell_count >= MIN_COMPARISON_CELLS):
        return Selection("inconclusive", f"{finding} The trained weights are saved.", trained, initial)
    return Selection(
        "kept_initial", f"{finding} The starting weights are saved, unchanged.", trained, initial
    )
