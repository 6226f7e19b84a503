"""Reading --data entries: labelled images, a composed dataset with splits, or a Hub dataset id."""

import hashlib
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path

from spcnet.annotations import DATASET_FILE, ClassMap, LabelledImage, read_labelled_directory
from spcnet.errors import SPCNetError
from spcnet.io.hub_errors import is_hub_id

from ..hub_api import fetch_dataset

IMAGES_PER_VALIDATION_IMAGE, MIN_IMAGES_PER_VALIDATION_IMAGE = 8, 4
MAX_VALIDATION_IMAGES = 100
LAYOUT_NAMES = ("annotations", "images", "labels", "train", "val", "valid", "validation")


@dataclass(frozen=True)
class DatasetSplit:
    """One --data entry, split. A composed dataset's test split is never read."""

    name: str
    training: list[LabelledImage]
    validation: list[LabelledImage]
    sources: list[str]
    """The names of the original directories, for attribution."""
    is_composed: bool = False
    """A composed dataset has fixed splits, which share no source image."""

    @property
    def images(self) -> list[LabelledImage]:
        return self.training + self.validation

    @property
    def is_validated(self) -> bool:
        return any(not image.labels.is_empty for image in self.validation)

    def replace_images(self, images: list[LabelledImage]) -> "DatasetSplit":
        """`images` are in the order of `self.images`."""
        return replace(self, training=images[: len(self.training)], validation=images[len(self.training) :])


def subsample_images(
    images: list[LabelledImage], max_count: int = MAX_VALIDATION_IMAGES
) -> list[LabelledImage]:
    return images[:: math.ceil(len(images) / max_count)]


def count_labelled_cells(images: list[LabelledImage]) -> int:
    """A cell is labelled by its outline, its nucleus's outline, both, or a point."""
    return sum(
        max(len(image.labels.cells), len(image.labels.nuclei)) + len(image.labels.points) for image in images
    )


def find_dataset(source: str) -> Path:
    if Path(source).exists():
        return Path(source).resolve()
    if not is_hub_id(source):
        raise SPCNetError(
            f"{source}: no such directory or file; give labelled images or a Hub dataset id (USER/REPO)"
        )
    return fetch_dataset(source)


def find_split(source: str, split: str) -> Path:
    directory = find_dataset(source)
    return directory / split if (directory / DATASET_FILE).exists() else directory


def split_validation(
    name: str, images: list[LabelledImage], validation_count: int, sources: list[str]
) -> DatasetSplit:
    """Hold out up to `validation_count` evenly spaced images.

    Images without labels cannot select a threshold, so they stay in training, as does one with labels.
    Only fully labelled images are held out if there are several: the others may have a model's own outlines.
    """
    labelled_indices = [index for index, image in enumerate(images) if not image.labels.is_empty]
    complete_indices = [index for index in labelled_indices if images[index].fully_labelled_categories]
    if len(complete_indices) > 1:
        labelled_indices = complete_indices
    validation_count = min(validation_count, len(labelled_indices) - 1)
    validation_indices = {
        labelled_indices[int((index + 0.5) * len(labelled_indices) / validation_count - 0.5)]
        for index in range(validation_count)
    }
    training = [image for index, image in enumerate(images) if index not in validation_indices]
    return DatasetSplit(name, training, [images[index] for index in sorted(validation_indices)], sources)


def enlarge_validation(datasets: list[DatasetSplit], min_cell_count: int) -> list[DatasetSplit]:
    """Hold out more images, up to a quarter of each directory, until they have `min_cell_count` cells."""
    datasets = list(datasets)
    for index, dataset in enumerate(datasets):
        images = dataset.images
        max_count = 0 if dataset.is_composed else len(images) // MIN_IMAGES_PER_VALIDATION_IMAGE
        for validation_count in range(len(dataset.validation) + 1, max_count + 1):
            if sum(count_labelled_cells(split.validation) for split in datasets) >= min_cell_count:
                return datasets
            datasets[index] = split_validation(dataset.name, images, validation_count, dataset.sources)
    return datasets


def drop_validation_copies(dataset: DatasetSplit) -> DatasetSplit:
    """Remove from training the augmented copies of validation images, which Roboflow names NAME.rf.HASH."""
    sources = {
        image.path.name.partition(".rf.")[0] for image in dataset.validation if ".rf." in image.path.name
    }
    training = [image for image in dataset.training if image.path.name.partition(".rf.")[0] not in sources]
    if not training:
        return replace(dataset, training=dataset.images, validation=[])
    return replace(dataset, training=training)


def get_dataset_name(path: Path) -> str:
    """The nearest directory that is not named for a layout or a split."""
    directories = path.parents if path.is_file() else [path, *path.parents]
    return next(directory.name for directory in directories if directory.name.lower() not in LAYOUT_NAMES)


def read_dataset(name: str, directory: Path, class_map: ClassMap | None) -> DatasetSplit:
    if (directory / DATASET_FILE).exists():
        sources = json.loads((directory / DATASET_FILE).read_bytes())["data"]
        training, validation = (
            read_labelled_directory(directory / split) for split in ("train", "validation")
        )
        return DatasetSplit(name, training, validation, sources, is_composed=True)
    images = read_labelled_directory(directory, class_map, split="train")
    return split_validation(
        name, images, len(images) // IMAGES_PER_VALIDATION_IMAGE, [get_dataset_name(directory)]
    )


def read_datasets(sources: list[str], class_map: ClassMap | None = None) -> list[DatasetSplit]:
    """Hold out one in eight images of each directory, and at least one overall. Equal names are numbered."""
    datasets: list[DatasetSplit] = []
    for number, directory in enumerate(map(find_dataset, sources), 1):
        name = get_dataset_name(directory)
        is_duplicate = any(dataset.name == name for dataset in datasets)
        datasets.append(read_dataset(f"{name} ({number})" if is_duplicate else name, directory, class_map))
    splittable = [
        dataset for dataset in datasets if sum(not image.labels.is_empty for image in dataset.training) > 1
    ]
    if splittable and not any(dataset.validation for dataset in datasets):
        largest = max(splittable, key=lambda dataset: len(dataset.training))
        datasets[datasets.index(largest)] = split_validation(
            largest.name, largest.training, 1, largest.sources
        )
    return datasets


def check_images(datasets: list[DatasetSplit]) -> None:
    """Raise before training if an image is unreadable or not the size of its labels."""
    for dataset in datasets:
        for image in dataset.validation + dataset.training:
            image.read_pixels()


def compute_labels_digest(datasets: list[DatasetSplit]) -> str:
    """A hash of the images' names and labels. Checkpoints store it, so its input is fixed."""

    def format_image(image: LabelledImage) -> str:
        labels = image.labels
        points = f", points={[tuple(point) for point in labels.points]!a}" if labels.points else ""
        regions = f", ignored_regions={labels.ignored_regions!a}" if labels.ignored_regions else ""
        return (
            f"({image.path.name!a}, Labels(shape={labels.shape!a}, cells={labels.cells!a}, "
            f"nuclei={labels.nuclei!a}, owners={labels.nucleus_cells!a}, sources={labels.sources!a}"
            f"{points}{regions}), {sorted(image.fully_labelled_categories)!a})"
        )

    images = (image for dataset in datasets for image in dataset.images)
    return hashlib.sha256(f"[{', '.join(map(format_image, images))}]".encode()).hexdigest()
