"""Completing a dataset with its pixel sizes, completeness and nuclei, before scenes are composed from it."""

from dataclasses import replace

from spcnet.model import SPCNet

from .completeness import declare_completeness, detect_partly_labelled_images
from .datasets import DatasetSplit
from .nucleus_labels import count_cells_without_nuclei, pseudo_label_nuclei
from .pixel_sizes import estimate_missing_pixel_sizes


def complete_dataset(
    dataset: DatasetSplit, fully_labelled: str, teacher: SPCNet | None, verbose: bool
) -> DatasetSplit:
    """`fully_labelled` is the dataset's value of --fully-labelled."""
    if fully_labelled != "auto":
        dataset = declare_completeness(dataset, fully_labelled == "yes")
    if not teacher:
        return dataset
    dataset = detect_partly_labelled_images(teacher, estimate_missing_pixel_sizes(teacher, dataset), verbose)
    if not teacher.config.nuclei:
        return dataset
    images = pseudo_label_nuclei(teacher, dataset.training)
    if verbose and (missing_count := count_cells_without_nuclei(dataset.training)):
        added_count = missing_count - count_cells_without_nuclei(images)
        print(f"{dataset.name}: {missing_count} cells have no nucleus; {added_count} get the model's.")
    return replace(dataset, training=images)
