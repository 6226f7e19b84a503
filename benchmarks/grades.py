"""Herlev accuracy by grade: on their crops, and composed at true size among normal squamous cells."""

import json
import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from spcnet.annotations import ANNOTATIONS_FILE, LabelledImage, Labels
from spcnet.annotations.masks import encode_polygon
from spcnet.evaluation.metrics import compute_metrics
from spcnet.geometry import Array
from spcnet.model import SPCNet
from training.data.cutouts import cut_labelled_cells
from training.data.patch import Patch
from training.data.preprocessing import load_grey_patches

SQUAMOUS_GRADES = ("normal_superficiel", "normal_intermediate")
GRID_SIZE, SPACING_PX, MARGIN_PX = 4, 130, 110
"""A composed image has 4×4 positions. Half of them hold normal squamous cells."""


def compose_image(
    rng: np.random.Generator, cells: list[Patch], squamous_cells: list[Patch]
) -> tuple[Array, list[Labels]]:
    """The image's pixels, and separate labels for each of `cells`."""
    side_px = (GRID_SIZE - 1) * SPACING_PX + 2 * MARGIN_PX
    shape = (side_px, side_px)
    optical_density, labels = np.zeros(shape, np.float32), []
    positions = MARGIN_PX + SPACING_PX * rng.permutation(list(product(range(GRID_SIZE), repeat=2)))
    filler_indices = rng.integers(len(squamous_cells), size=len(positions) - len(cells))
    patches = cells + [squamous_cells[index] for index in filler_indices]
    for patch, position in zip(patches, positions, strict=True):
        x, y = corner = np.clip(position - patch.size // 2, 0, side_px - patch.size)
        width, height = patch.size
        optical_density[y : y + height, x : x + width] += patch.optical_density
        outlines = patch.instances[0].outline, patch.instances[0].anchor_outline
        cell, nucleus = (encode_polygon(outline + corner, shape) for outline in outlines)
        labels.append(Labels(shape, [cell], [nucleus], [0]))
    intensity = 235 * np.exp(-optical_density) + rng.normal(0, 1.5, shape)
    return np.clip(intensity, 0, 255).astype(np.uint8), labels[: len(cells)]


def segment_composed_images(
    model: SPCNet, images: list[LabelledImage], grades: list[str]
) -> list[tuple[Labels, Labels]]:
    """For each of `images`, its cell's labels and the prediction on the composed image that holds it."""
    rng = np.random.default_rng(0)
    cells = [cut_labelled_cells(patch)[0] for patch in load_grey_patches(images, model.config)]
    squamous_cells = [cell for cell, grade in zip(cells, grades, strict=True) if grade in SQUAMOUS_GRADES]
    pairs: dict[int, tuple[Labels, Labels]] = {}
    for indices in np.array_split(rng.permutation(len(cells)), math.ceil(2 * len(cells) / GRID_SIZE**2)):
        pixels, cell_labels = compose_image(rng, [cells[index] for index in indices], squamous_cells)
        predicted = model.segment(pixels).to_masks()
        pairs |= {int(index): (labels, predicted) for index, labels in zip(indices, cell_labels, strict=True)}
    return [pairs[index] for index in range(len(images))]


def build_grade_rows(model: SPCNet, images: list[LabelledImage]) -> list[list[Any]]:
    """For each grade: its name, its cell count, and recall and N/C error on crops, then on composed images.

    The scale is estimated from each image, as it would be for a user.
    """
    entries = json.loads((images[0].path.parent / ANNOTATIONS_FILE).read_bytes())["images"]
    grades_by_name = {entry["file_name"]: entry["class"] for entry in entries}
    grades = [grades_by_name[image.path.name] for image in images]
    crop_pairs = [(image.labels, model.segment(image.read_pixels()).to_masks()) for image in images]
    composed_pairs = segment_composed_images(model, images, grades)

    def compute_grade_metrics(grade: str) -> Iterator[float]:
        for pairs in (crop_pairs, composed_pairs):
            selected = [pair for pair, pair_grade in zip(pairs, grades, strict=True) if pair_grade == grade]
            metrics = compute_metrics(selected, frozenset())
            yield from (1 - metrics["fno"], metrics.get("nc_error", math.nan))

    return [[grade, grades.count(grade), *compute_grade_metrics(grade)] for grade in sorted(set(grades))]
