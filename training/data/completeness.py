"""Deciding which images are partly labelled, so that their unlabelled cells do not train as background."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from spcnet.annotations import LabelledImage
from spcnet.evaluation.matching import LOOSE_IOU, compute_boxes_xywh, compute_mask_ious, is_clear_of_border
from spcnet.model import SPCNet

from .datasets import DatasetSplit, count_labelled_cells
from .preprocessing import resolve_pixel_sizes

CONFIDENT_SCORE = 0.6
MIN_UNLABELLED_COUNT, MIN_UNLABELLED_RATIO = 3, 0.25
"""An image is partly labelled from this many confident unlabelled cells, and this many per labelled cell."""


class CellCounts(NamedTuple):
    labelled: int
    unlabelled: int

    @property
    def is_partly_labelled(self) -> bool:
        return self.unlabelled >= max(MIN_UNLABELLED_COUNT, MIN_UNLABELLED_RATIO * self.labelled)


def count_cells(teacher: SPCNet, image: LabelledImage, pixel_size_um: float) -> CellCounts:
    """Cells at the border or in ignored regions are not counted as unlabelled: full labels omit them too."""
    labels = image.labels
    cells = teacher.segment(image.read_pixels(), pixel_size=pixel_size_um, prob_threshold=CONFIDENT_SCORE)
    predicted = cells.to_masks()
    covered_fractions = compute_mask_ious(
        predicted.cells, labels.cells + labels.ignored_regions, divide_by_row_area=True
    )
    is_labelled = (covered_fractions > LOOSE_IOU).any(1)
    boxes = compute_boxes_xywh(labels.cells + labels.nuclei)
    points = np.array([(point.x, point.y) for point in labels.points]).reshape(-1, 2)
    centres = shapely.points(np.concatenate([boxes[:, :2] + boxes[:, 2:] / 2, points]))
    is_labelled[shapely.STRtree(centres).query(shapely.polygons(cells.polygons), "intersects")[0]] = True
    return CellCounts(
        count_labelled_cells([image]),
        int((is_clear_of_border(predicted) & ~is_labelled).sum()),
    )


def detect_partly_labelled_images(teacher: SPCNet, dataset: DatasetSplit, verbose: bool) -> DatasetSplit:
    """Check the images that are only assumed to be fully labelled.

    If most of them are partly labelled, so are the rest, which may just show few cells.
    """
    images = dataset.images
    pixel_sizes_um = resolve_pixel_sizes(images, teacher.config, dataset.training)
    counts = {
        index: count_cells(teacher, image, pixel_sizes_um[index])
        for index, image in enumerate(images)
        if image.fully_labelled_categories and not image.is_completeness_declared
    }
    indices = [index for index in counts if counts[index].is_partly_labelled]
    if 2 * len(indices) > len(counts):
        indices = list(counts)
    for index in indices:
        images[index] = replace(images[index], fully_labelled_categories=frozenset())
    if indices and verbose:
        labelled_count, unlabelled_count = np.sum([counts[index] for index in indices], 0)
        print(
            f"{dataset.name}: {len(indices)} of {len(images)} images are treated as partly labelled. "
            f"They have {labelled_count} labelled cells, and the model confidently finds {unlabelled_count} "
            "more, which will not train as background. If those are not cells, give --fully-labelled yes."
        )
    return dataset.replace_images(images)


def declare_completeness(dataset: DatasetSplit, is_fully_labelled: bool) -> DatasetSplit:
    """Override what the label files declare or imply."""
    all_labels = [image.labels for image in dataset.images]
    marks_only_nuclei = any(labels.points or (labels.nuclei and not labels.cells) for labels in all_labels)
    default_categories = frozenset({"nucleus" if marks_only_nuclei else "cell"})

    def declare_image(image: LabelledImage) -> LabelledImage:
        categories = image.fully_labelled_categories or default_categories
        return replace(
            image,
            fully_labelled_categories=categories if is_fully_labelled else frozenset(),
            is_completeness_declared=True,
        )

    return dataset.replace_images(list(map(declare_image, dataset.images)))
