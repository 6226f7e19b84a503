"""The paper's TCC dataset, by its method: grey 256×256 images of 3 to 9 cells that touch and don't overlap.

These are not the authors' files. Each split has its own source images, so no cell is in two splits.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image
from pycocotools import mask as rle
from tqdm import tqdm

from spcnet.annotations import (
    CATEGORIES,
    DATASET_FILE,
    LabelledImage,
    Labels,
    read_labelled_directory,
    write_labelled_images,
)
from spcnet.config import Config
from spcnet.errors import SPCNetError
from spcnet.geometry import Array, compute_diameters
from spcnet.preprocessing.optical_density import compute_transmittance

from .augmentation import Warp
from .cutouts import cut_patch
from .patch import Patch, dilate_mask, rasterise_outlines
from .preprocessing import load_grey_patches, subtract_background

SIDE_PX = 256
MIN_CELL_COUNT, MAX_CELL_COUNT = 3, 9
TEST_FRACTION, VALIDATION_FRACTION = 0.2, 0.08
MAX_OVERLAP_FRACTION = 0.05
"""The fraction of a source cell's area that other cells may overlap."""


@dataclass(frozen=True)
class SourceCell:
    name: str
    image_name: str
    patch: Patch


def cut_source_cells(directory: Path) -> list[SourceCell]:
    """The cells in `directory` that are whole, have a nucleus, and are almost free of overlap."""
    images, source_cells = read_labelled_directory(directory), []
    for image, patch in zip(images, load_grey_patches(images, Config()), strict=True):
        cells = [instance for instance in patch.instances if instance.cell is not None]
        masks = [rasterise_outlines([cell.outline], patch.optical_density.shape) for cell in cells]
        overlap_counts, optical_density = np.sum(masks, 0), subtract_background(patch)
        image_name = f"{directory.resolve().name}/{image.path.name}"
        for number, (cell, mask) in enumerate(zip(cells, masks, strict=True), 1):
            if patch.compute_border_margin(cell.outline) <= 3 or cell.nucleus is None:
                continue
            if (overlap_counts[mask > 0] > 1).mean() <= MAX_OVERLAP_FRACTION:
                cutout = cut_patch(optical_density, dilate_mask(mask, 2), [cell], patch.zoom)
                source_cells.append(SourceCell(f"{image_name}#{number}", image_name, cutout))
    if not source_cells:
        raise SPCNetError(f"{directory}: no whole, free-lying cell with a nucleus is labelled there")
    return source_cells


def split_source_cells(
    rng: Generator, cells_by_directory: list[list[SourceCell]]
) -> tuple[list[SourceCell], list[SourceCell]]:
    """Training and validation cells, the latter from whole images of the first directory.

    The other directories give none, since a synthetic one shows the same cell in many of its images.
    """
    image_names = sorted({cell.image_name for cell in cells_by_directory[0]})
    if len(image_names) < 2:
        raise SPCNetError(
            f"the first --data directory needs free-lying cells in at least 2 images, got {len(image_names)}"
        )
    validation_names = set(rng.choice(image_names, max(1, len(image_names) // 4), replace=False))
    cells = [cell for directory_cells in cells_by_directory for cell in directory_cells]
    return (
        [cell for cell in cells if cell.image_name not in validation_names],
        [cell for cell in cells if cell.image_name in validation_names],
    )


def find_touching_position(rng: Generator, occupied: Array, mask: Array) -> tuple[int, int] | None:
    """A top left x, y at which `mask` touches `occupied` without overlap, or None if there is none."""
    height, width = mask.shape
    if not occupied.any():
        x, y = (SIDE_PX - np.array([width, height])) // 2 + rng.integers(-25, 26, 2)
        return int(x), int(y)
    overlap_px, contact_px = (
        cv2.matchTemplate(region.astype(np.float32), mask.astype(np.float32), cv2.TM_CCORR)
        for region in (occupied, dilate_mask(occupied, 1))
    )
    rows, columns = np.nonzero((overlap_px < 0.5) & (contact_px > 0.5))
    if not len(rows):
        return None
    # The candidate with the longest contact, so that cells adhere along an edge and not at a point.
    candidates = rng.integers(len(rows), size=12)
    best = candidates[contact_px[rows[candidates], columns[candidates]].argmax()]
    return int(columns[best]), int(rows[best])


def warp_source_cell(rng: Generator, patch: Patch, size_factor: float) -> Array:
    """(3, height, width): the warped optical density, cell mask and nucleus mask, cropped to the cell."""
    side_px, source_diameter_px = SIDE_PX // 2, compute_diameters(patch.instances[0].outline)
    diameter_px = np.clip(source_diameter_px * patch.zoom * rng.uniform(0.85, 1.15), 30, 72) * size_factor
    zoom = float(diameter_px / source_diameter_px)
    warp = Warp.sample(rng, patch.size / 2, np.full(2, side_px / 2), zoom, elastic_strength=0.5)
    result = warp.transform_patch(patch, side_px)
    assert result is not None
    box, warped = result
    layers = np.zeros((3, side_px, side_px), np.float32)
    layers[0][box] = warped.optical_density * rng.uniform(0.85, 1.15)
    layers[1] = rasterise_outlines([warped.instances[0].outline], (side_px, side_px))
    layers[2] = rasterise_outlines([warped.instances[0].anchor_outline], (side_px, side_px))
    x, y, width, height = cv2.boundingRect(layers[1].astype(np.uint8))
    return layers[:, y : y + height, x : x + width]


def compose_image(rng: Generator, source_cells: list[SourceCell], cell_count: int) -> tuple[Array, Labels]:
    """The uint8 pixels and the labels of one image."""
    shape = (SIDE_PX, SIDE_PX)
    optical_density, occupied, labels = np.zeros(shape, np.float32), np.zeros(shape, np.uint8), Labels(shape)
    size_factor = 1.0
    while len(labels.cells) < cell_count:
        source = source_cells[rng.integers(len(source_cells))]
        cell_optical_density, mask, nucleus_mask = warp_source_cell(rng, source.patch, size_factor)
        if (position := find_touching_position(rng, occupied, mask)) is None:
            size_factor *= 0.95
            continue
        (x, y), (height, width) = position, mask.shape
        box = np.s_[y : y + height, x : x + width]
        cell, nucleus = np.zeros(shape, np.uint8, order="F"), np.zeros(shape, np.uint8, order="F")
        cell[box], nucleus[box] = mask, mask * nucleus_mask
        optical_density[box] += cell_optical_density * mask
        occupied |= cell
        labels.nucleus_cells.append(len(labels.cells))
        labels.cells.append(rle.encode(cell))
        labels.nuclei.append(rle.encode(nucleus))
        labels.sources.append(source.name)
    transmittance = compute_transmittance(cv2.GaussianBlur(optical_density, (0, 0), 0.45))
    grey = transmittance * rng.uniform(225, 242) + rng.normal(0, 1.2, shape)
    return np.clip(grey, 0, 255).astype(np.uint8), labels


def write_tcc_dataset(
    directories: list[Path], test_directories: list[Path], output_directory: Path, seed: int, image_count: int
) -> None:
    """Write the COCO directories `train`, `validation` and `test` under `output_directory`."""
    if output_directory.exists() and any(output_directory.iterdir()):
        raise SPCNetError(f"{output_directory} is not empty; choose another --out")
    resolved = [directory.resolve() for directory in directories + test_directories]
    if duplicates := [directory for directory in resolved if resolved.count(directory) > 1]:
        raise SPCNetError(f"{duplicates[0]} is given twice, and no source cell may be in two splits")
    test_count, validation_count = (
        round(image_count * TEST_FRACTION),
        round(image_count * VALIDATION_FRACTION),
    )
    if validation_count < 1:
        raise SPCNetError(f"--images must be at least 7, so that no split is empty, got {image_count}")
    training_cells, validation_cells = split_source_cells(
        np.random.default_rng(seed), list(map(cut_source_cells, directories))
    )
    test_cells = [cell for directory in test_directories for cell in cut_source_cells(directory)]
    splits = [
        ("train", training_cells, image_count - test_count - validation_count),
        ("validation", validation_cells, validation_count),
        ("test", test_cells, test_count),
    ]
    with tqdm(total=image_count, unit="image") as progress_bar:
        for split_index, (split, source_cells, split_image_count) in enumerate(splits):
            (output_directory / split).mkdir(parents=True)
            images = []
            for index in range(split_image_count):
                rng = np.random.default_rng([seed, split_index, index])
                cell_count = int(rng.integers(MIN_CELL_COUNT, MAX_CELL_COUNT + 1))
                pixels, labels = compose_image(rng, source_cells, cell_count)
                Image.fromarray(pixels).save(path := output_directory / split / f"{index + 1:04}.png")
                images.append(LabelledImage(path, labels, frozenset(CATEGORIES)))
                progress_bar.update()
            write_labelled_images(images, output_directory / split)
    metadata = {
        "name": "TCC",
        "seed": seed,
        "images": image_count,
        "data": [directory.resolve().name for directory in directories],
        "test_data": [directory.resolve().name for directory in test_directories],
    }
    (output_directory / DATASET_FILE).write_text(json.dumps(metadata, indent=2) + "\n")
