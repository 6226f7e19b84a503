"""training.json: how the weights beside it were trained. It holds no path, because it is published."""

import json
import os
import platform
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from spcnet.model import SPCNet
from spcnet.pretrained import RECORD_FILE, compute_files_digest, find_model_directory

from .data.datasets import DatasetSplit
from .trainer import Trainer

OMITTED_FIELDS = ("data", "weights", "start_from", "teacher")
"""The fields of `TrainingConfig` that may hold paths, or that a stage records elsewhere."""


def read_stages(model_name: str | Path | None) -> list[dict[str, Any]]:
    if model_name and (path := find_model_directory(model_name) / RECORD_FILE).exists():
        return list(json.loads(path.read_bytes())["stages"])
    return []


def describe_stage(
    trainer: Trainer,
    datasets: list[DatasetSplit],
    completed_datasets: list[DatasetSplit],
    teacher: SPCNet | None,
) -> dict[str, Any]:
    """The fields of a stage that do not depend on validation."""
    settings, context = asdict(trainer.training_config), trainer.context
    dataset_entries = [
        {
            "name": dataset.name,
            "sources": dataset.sources,
            "hub_id": None if Path(source).exists() else source.partition("@")[0],
            "weight": weight,
            "images": len(dataset.training),
            "cells": sum(len(image.labels.cells) for image in dataset.training),
            "nuclei": sum(len(image.labels.nuclei) for image in dataset.training),
            "points": sum(len(image.labels.points) for image in dataset.training),
            "validation_images": len(dataset.validation),
            "partly_labelled_images": sum(
                not image.fully_labelled_categories for image in completed.training
            ),
        }
        for dataset, completed, source, weight in zip(
            datasets, completed_datasets, settings["data"], settings["weights"], strict=True
        )
    ]
    on_gpu = context.device.type == "cuda"
    device_name = (
        torch.cuda.get_device_name(context.device)
        if on_gpu
        else f"{context.device.type}, {platform.machine()}"
    )
    return {
        "recipe": {name: value for name, value in settings.items() if name not in OMITTED_FIELDS},
        "teacher": teacher and {"name": teacher.name, "model_digest": teacher.digest},
        "data": dataset_entries,
        "hardware": {"device": device_name, "cores": os.cpu_count(), "processes": context.world_size},
        "torch": torch.__version__,
        "steps": trainer.step,
        "minutes": round(trainer.elapsed_s / 60, 1),
        "history": [{key: entry.get(key) for key in ("step", "loss", "merit")} for entry in trainer.history],
    }


def write_record(model_directory: Path, stages: list[dict[str, Any]]) -> None:
    record = {"files_digest": compute_files_digest(model_directory), "stages": stages}
    (model_directory / RECORD_FILE).write_text(json.dumps(record, indent=1) + "\n")
