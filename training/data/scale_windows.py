"""Training examples for the scale network: windows of images with a known scale, resized at random."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from spcnet.annotations import LabelledImage
from spcnet.geometry import Array
from spcnet.inference.scale_estimation import COARSEST_LEVEL_PX, extract_window
from spcnet.io.pixels import build_pyramid, convert_channels, convert_to_grey, resize_image
from spcnet.network.scale import LOG_ZOOM_BINS, WINDOW_PX
from spcnet.preprocessing.optical_density import compute_optical_density, estimate_background_intensity
from spcnet.synthetic.sprite import blur_image, generate_blob_outline

from .augmentation import sample_log_uniform
from .patch import Patch, rasterise_outlines
from .preprocessing import resize_and_correct
from .smear_artifacts import draw_noise
from .stain import apply_stain, sample_cytoplasm_stain

MAX_STORED_SCALE = 3
"""Images are kept at up to this multiple of the working scale."""
LABEL_SIGMA_OCTAVES = 0.12
EMPTY_PROBABILITY, MARK_PROBABILITY, GREY_PROBABILITY = 0.08, 0.05, 0.2
CELL_CENTRED_PROBABILITY = 0.7
SPARSE_PROBABILITY = 0.15
"""The probability that a window around a cell shows only a small crop, on an empty background."""
SMALL_IMAGE_PROBABILITY = 0.2
"""The probability that any other window is a small crop, extended as inference extends a small image."""
SMALL_CROP_RANGE_PX = (45, 130)
"""The sides of those crops, at the working scale."""


@dataclass(frozen=True)
class ScaleImage:
    levels: list[Array]
    """The pyramid of the pixels, or of the optical density if `background_intensity` is None."""
    background_intensity: Array | None
    zoom: float
    """Resizes the first level to the working scale."""
    relative_centres: Array
    """(n, 2): x, y of labelled cells, as fractions of the image's width and height."""

    @classmethod
    def from_image(cls, image: LabelledImage, zoom: float, patch: Patch) -> "ScaleImage":
        """`zoom` resizes `image` to the working scale. `patch` is that image with its instances."""
        storage_zoom = min(1, zoom * MAX_STORED_SCALE)
        pixels = resize_and_correct(image.read_pixels(), storage_zoom)
        background_intensity = estimate_background_intensity(pixels)
        return cls(
            build_pyramid(pixels, COARSEST_LEVEL_PX),
            background_intensity,
            zoom / storage_zoom,
            patch.centres / patch.size,
        )

    @classmethod
    def from_scene(cls, scene: Patch) -> "ScaleImage":
        return cls(
            build_pyramid(scene.optical_density, COARSEST_LEVEL_PX),
            None,
            scene.zoom,
            scene.centres / scene.size,
        )

    @property
    def is_empty_scene(self) -> bool:
        """A real image without centres may still show unlabelled cells, so only a scene counts as empty."""
        return self.background_intensity is None and not len(self.relative_centres)

    def select_level(self, resize_factor: float) -> tuple[Array, float]:
        """The coarsest level with enough detail to resize the image by `resize_factor`, and its factor."""
        level = self.levels[int(np.clip(-np.log2(resize_factor), 0, len(self.levels) - 1))]
        reduction = max(self.levels[0].shape[:2]) / max(level.shape[:2])
        return level, resize_factor * reduction


def crop_window(rng: Generator, image: ScaleImage, log_zoom: float) -> Array:
    """An RGB optical density window that a zoom of 2 ** `log_zoom` brings to the working scale."""
    level, resize_factor = image.select_level(image.zoom / 2**log_zoom)
    level_size = np.array(level.shape[1::-1])
    is_cell_centred = len(image.relative_centres) > 0 and rng.random() < CELL_CENTRED_PROBABILITY
    centre = level_size * (rng.choice(image.relative_centres) if is_cell_centred else rng.random(2))
    is_sparse = is_cell_centred and rng.random() < SPARSE_PROBABILITY

    crop_size = np.full(2, (WINDOW_PX + 2) / resize_factor)
    if is_sparse or rng.random() < SMALL_IMAGE_PROBABILITY:
        size_in_window = rng.uniform(*SMALL_CROP_RANGE_PX, 2) * 2**-log_zoom
        crop_size = np.minimum(crop_size, size_in_window / resize_factor)
    width, height = crop_size = np.clip(crop_size.astype(int), 1, level_size)
    corner = centre - crop_size * rng.uniform(0.3, 0.7, 2)
    left, top = np.clip(corner, 0, level_size - crop_size).astype(int)
    crop = resize_image(level[top : top + height, left : left + width], resize_factor)[:WINDOW_PX, :WINDOW_PX]

    if image.background_intensity is not None:
        crop = compute_optical_density(crop, image.background_intensity)
    crop = convert_channels(crop, 3)
    return pad_at_random_offset(rng, crop) if is_sparse else extract_window(crop, 0, 0)


def pad_at_random_offset(rng: Generator, crop: Array) -> Array:
    padding = WINDOW_PX - np.array(crop.shape[:2])
    padding_before = rng.integers(padding + 1)
    return np.pad(crop, [*zip(padding_before, padding - padding_before, strict=True), (0, 0)])


def draw_mark(rng: Generator) -> Array:
    """The optical density of an ink dot, a bubble's rim or a dark surround, of any size."""
    radius_px = sample_log_uniform(rng, 4, 400)
    outline = generate_blob_outline(rng, radius_px, rng.uniform(1, 1.3), rng.choice([0, 0.05]))
    outline = outline - outline[0] + rng.uniform(0, WINDOW_PX, 2)  # Its edge then crosses the window.
    mask = rasterise_outlines([outline], (WINDOW_PX, WINDOW_PX)).astype(np.float32)
    if rng.random() < 0.2:
        mask = 1 - mask
    mask = blur_image(mask, sample_log_uniform(rng, 0.3, 3))
    optical_density = mask * np.float32(sample_log_uniform(rng, 0.1, 3))
    return apply_stain(optical_density, sample_cytoplasm_stain(rng))


def draw_empty_window(rng: Generator) -> Array:
    """The optical density of noise, often with a mark."""
    window = draw_noise(rng, WINDOW_PX) * (1 if rng.random() < 0.6 else 0.02)
    return window + draw_mark(rng) if rng.random() < 0.6 else window


def build_zoom_distribution(log_zoom: float | None) -> Array:
    """A Gaussian over LOG_ZOOM_BINS around `log_zoom`, or the uniform distribution for None."""
    if log_zoom is None:
        weights = np.ones(len(LOG_ZOOM_BINS))
    else:
        offsets = LOG_ZOOM_BINS - np.clip(log_zoom, LOG_ZOOM_BINS[0], LOG_ZOOM_BINS[-1])
        weights = np.exp(-((offsets / LABEL_SIGMA_OCTAVES) ** 2) / 2)
    return (weights / weights.sum()).astype(np.float32)


def sample_scale_window(rng: Generator, image: ScaleImage) -> tuple[Array, Array]:
    """A window (3, WINDOW_PX, WINDOW_PX) and its target distribution, which is uniform if no cell shows."""
    log_zoom = rng.uniform(LOG_ZOOM_BINS[0] - 0.2, LOG_ZOOM_BINS[-1] + 0.4)
    is_empty = rng.random() < EMPTY_PROBABILITY
    window = draw_empty_window(rng) if is_empty else crop_window(rng, image, log_zoom)
    if not is_empty and rng.random() < MARK_PROBABILITY:
        window = window + draw_mark(rng)
    if rng.random() < GREY_PROBABILITY:
        window = convert_channels(convert_to_grey(window), 3)
    target = build_zoom_distribution(None if is_empty or image.is_empty_scene else log_zoom)
    return window.transpose(2, 0, 1), target
