"""Setting up a training run, from labelled directories to a model directory that `from_pretrained` opens."""

import copy
from dataclasses import replace
from pathlib import Path

import torch

from spcnet.devices import select_device
from spcnet.errors import SPCNetError
from spcnet.model import SPCNet
from spcnet.pretrained import CONFIG_FILE, RECORD_FILE, WEIGHTS_FILE, read_config

from .config import FINE_TUNING_LEARNING_RATE, LEARNING_RATES, TrainingConfig
from .data.batches import create_sampler
from .data.datasets import (
    DatasetSplit,
    check_images,
    compute_labels_digest,
    drop_validation_copies,
    enlarge_validation,
    read_datasets,
)
from .data.label_completion import complete_dataset
from .distributed import DistributedContext
from .loop import run_training_loop
from .presets import PRESETS
from .record import read_stages
from .report import write_report
from .saving import ModelSaver
from .selection import MIN_COMPARISON_CELLS
from .trainer import CHECKPOINT_FILE, Trainer, read_checkpoint


def train_model(
    training_config: TrainingConfig, output_directory: Path, device: str | None, save_interval_steps: int
) -> bool:
    """Train within the budget of `training_config`, resuming from a checkpoint in `output_directory`.

    Returns whether this process wrote the model: in a distributed run, only the main process does.
    """
    check_output_directory(output_directory)
    context = DistributedContext(select_device(device))
    if training_config.batch % (divisor := context.world_size * training_config.views):
        raise SPCNetError(
            f"--batch must be a multiple of {divisor} (processes × views), got {training_config.batch}"
        )
    checkpoint_path = output_directory / CHECKPOINT_FILE
    checkpoint = read_checkpoint(checkpoint_path) if checkpoint_path.exists() else None
    # A checkpoint of version 0.1.0 does not identify its --from model, which an upgrade may have replaced.
    are_models_known = checkpoint is None or checkpoint.get("models") is not None
    is_initial_candidate = are_models_known and bool(training_config.start_from)

    datasets = read_datasets(training_config.data, training_config.classes)
    check_images(datasets)
    labels_digest = compute_labels_digest(datasets)
    if is_initial_candidate:
        datasets = enlarge_validation(datasets, MIN_COMPARISON_CELLS)
    datasets = list(map(drop_validation_copies, datasets))
    is_resuming = (output_directory / RECORD_FILE).exists()
    previous_stages = (
        read_stages(output_directory)[:-1] if is_resuming else read_stages(training_config.start_from)
    )
    initial_model = create_initial_model(training_config).to(context.device)
    teacher = load_teacher(training_config, initial_model, context.device)
    is_anchored = initial_model.config.anchored
    if not is_anchored and any(image.labels.points for dataset in datasets for image in dataset.training):
        raise SPCNetError("the paper's network cannot train on point labels; use --preset default")
    completed_datasets = [
        complete_dataset(dataset, training_config.get_fully_labelled(index), teacher, context.is_main_process)
        for index, dataset in enumerate(datasets)
    ]

    # A checkpoint resumes with the network that wrote it, which an earlier release's preset may have built.
    if (output_directory / CONFIG_FILE).exists() and not is_initial_candidate:
        model = SPCNet(read_config(output_directory, str(output_directory)))
    else:
        model = copy.deepcopy(initial_model)
    model.config = replace(
        model.config, nuclei=is_anchored and has_nucleus_labels(completed_datasets, teacher)
    )
    if context.is_main_process and is_anchored and not model.config.nuclei:
        print("No nuclei are labelled or known, so this model will report none.")
    model_digests = (
        collect_model_digests(training_config, initial_model, teacher) if are_models_known else None
    )
    trainer = Trainer(model, training_config, context, labels_digest, model_digests=model_digests)
    if checkpoint:
        trainer.restore_checkpoint(checkpoint, checkpoint_path)
    output_directory.mkdir(parents=True, exist_ok=True)

    candidate = initial_model if is_initial_candidate else None
    saver = ModelSaver(
        trainer, output_directory, datasets, completed_datasets, previous_stages, teacher, candidate
    )
    if trainer.progress < 1:
        sampler = create_sampler(completed_datasets, training_config, model.config, context, teacher)
        run_training_loop(trainer, sampler, save_interval_steps, saver.save_progress)
    elif context.is_main_process:
        saver.save_progress()
    context.close()
    if context.is_main_process:
        write_report(saver)
    return context.is_main_process


def get_default_learning_rate(output_directory: Path, optimiser: str, start_from: str | None) -> float:
    """A run resumes at the rate of its checkpoint, which may be another release's default."""
    if (path := output_directory / CHECKPOINT_FILE).exists():
        return float(read_checkpoint(path)["recipe"]["learning_rate"])
    return FINE_TUNING_LEARNING_RATE if start_from else LEARNING_RATES[optimiser]


def collect_model_digests(
    training_config: TrainingConfig, initial_model: SPCNet, teacher: SPCNet | None
) -> dict[str, str]:
    digests = {"--from": initial_model.digest} if training_config.start_from else {}
    return digests | ({"--teacher": teacher.digest} if teacher and training_config.teacher else {})


def check_output_directory(directory: Path) -> None:
    """Raise if training in `directory` would overwrite a model instead of resuming it."""
    existing = [name for name in (WEIGHTS_FILE, CONFIG_FILE, RECORD_FILE) if (directory / name).exists()]
    if existing and not (directory / CHECKPOINT_FILE).exists():
        raise SPCNetError(
            f"{directory} holds a {existing[0]} but no checkpoint to resume; choose another --out"
        )


def create_initial_model(training_config: TrainingConfig) -> SPCNet:
    if training_config.start_from:
        return SPCNet.from_pretrained(training_config.start_from, device="cpu")
    torch.manual_seed(training_config.seed)
    return SPCNet(PRESETS[training_config.preset])


def load_teacher(
    training_config: TrainingConfig, initial_model: SPCNet, device: torch.device
) -> SPCNet | None:
    """The --teacher model, else `initial_model` if it is the --from model and proposes cells at peaks."""
    if not training_config.teacher:
        return initial_model if training_config.start_from and initial_model.config.anchored else None
    teacher = SPCNet.from_pretrained(training_config.teacher, device=device)
    if not (teacher.config.anchored and initial_model.config.anchored):
        raise SPCNetError("the paper's network can neither be a --teacher nor have one")
    return teacher


def has_nucleus_labels(datasets: list[DatasetSplit], teacher: SPCNet | None) -> bool:
    """Whether training has nuclei to learn from. If no image has a label, they are those of `teacher`."""
    all_labels = [image.labels for dataset in datasets for image in dataset.training]
    if teacher and all(labels.is_empty for labels in all_labels):
        return teacher.config.nuclei
    return any(labels.nuclei or labels.points for labels in all_labels)
