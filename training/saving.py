"""Saving a run's checkpoint, and the weights and thresholds that validation selects."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tqdm import tqdm

from spcnet.model import SPCNet

from .data.datasets import DatasetSplit
from .record import describe_stage, write_record
from .scores import ScoresByDataset, score_model
from .selection import Selection, select_weights
from .trainer import CHECKPOINT_FILE, Trainer
from .validation import ValidationResult, validate_model


@dataclass
class ModelSaver:
    trainer: Trainer
    output_directory: Path
    datasets: list[DatasetSplit]
    """As they were read. training.json counts their labels."""
    completed_datasets: list[DatasetSplit]
    previous_stages: list[dict[str, Any]]
    teacher: SPCNet | None
    initial_model: SPCNet | None
    """The starting weights, if they are a candidate."""

    trained_model: SPCNet = field(init=False)
    """This and the following fields are the results of the latest `save_progress`."""
    validation: ValidationResult = field(init=False)
    selection: Selection = field(init=False)

    @cached_property
    def scored_datasets(self) -> list[DatasetSplit]:
        """The validation images with their detected completeness, and without a teacher's pixel sizes."""
        return [
            replace(
                dataset,
                validation=[
                    replace(image, fully_labelled_categories=completed_image.fully_labelled_categories)
                    for image, completed_image in zip(dataset.validation, completed.validation, strict=True)
                ],
            )
            for dataset, completed in zip(self.datasets, self.completed_datasets, strict=True)
        ]

    @cached_property
    def initial_scores(self) -> ScoresByDataset:
        return score_model(self.initial_model, self.scored_datasets) if self.initial_model else {}

    def save_progress(self) -> None:
        """Write the checkpoint, the model and training.json, and complete the last entry of the history."""
        trainer, directory = self.trainer, self.output_directory
        trainer.save_checkpoint(directory / CHECKPOINT_FILE)
        self.validate_and_select()
        saved_model = self.initial_model if self.selection.outcome == "kept_initial" else self.trained_model
        assert saved_model
        saved_model.save_pretrained(directory)
        stage = describe_stage(trainer, self.datasets, self.completed_datasets, self.teacher) | {
            "validation": {name: scores.metrics for name, scores in self.selection.saved.items()},
            "scores": self.selection.describe_scores(),
            "outcome": self.selection.outcome,
            "conclusion": self.selection.conclusion,
            "thresholds_tuned": self.validation.is_tuned and saved_model is self.trained_model,
        }
        write_record(directory, [*self.previous_stages, stage])
        trainer.save_checkpoint(directory / CHECKPOINT_FILE)
        score = self.validation.selection_score
        summary = "no image to validate on" if score is None else f"validation {score:.3f}"
        tqdm.write(f"step {trainer.step}: loss {trainer.history[-1]['loss']:.3f}, {summary}")

    def validate_and_select(self) -> None:
        trainer, training_config = self.trainer, self.trainer.training_config
        with TemporaryDirectory() as directory:  # Reloading validates the weights as they are stored.
            trainer.ema_model.save_pretrained(directory)
            model = SPCNet.from_pretrained(directory, device=trainer.context.device)
        names = (dataset.name for dataset in self.datasets)
        weights = dict(zip(names, training_config.weights, strict=True))
        result = validate_model(model, self.completed_datasets, weights, bool(training_config.start_from))
        thresholds = model.config.prob_threshold, model.config.nms_threshold
        is_changed = thresholds != (result.prob_threshold, result.nms_threshold)
        untuned = score_model(model, self.scored_datasets) if is_changed and self.initial_model else None
        model.config = replace(
            model.config, prob_threshold=result.prob_threshold, nms_threshold=result.nms_threshold
        )
        trainer.history[-1] |= {
            "prob_threshold": result.prob_threshold,
            "nms_threshold": result.nms_threshold,
            "merit": result.selection_score,
        }
        self.trained_model, self.validation = model, result
        self.selection = select_weights(
            score_model(model, self.scored_datasets),
            self.initial_scores,
            weights,
            training_config.keep,
            untuned,
        )
