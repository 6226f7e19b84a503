"""One synthetic object, and the shapes and noise that objects are made of."""

from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.random import Generator

from spcnet.geometry import Array, convert_to_fixed_point, get_ray_directions

OUTLINE_VERTEX_COUNT = 96


@dataclass
class Sprite:
    """Optical densities of the two stains on a square grid. Only a cervical cell has an outline."""

    cytoplasm: Array
    chromatin: Array
    outline: Array | None = None
    nuclei: list[Array] = field(default_factory=list)


def blur_image(image: Array, sigma_px: float) -> Array:
    return cv2.GaussianBlur(image, (0, 0), sigma_px)


def generate_smooth_noise(rng: Generator, shape: tuple[int, ...], grain_px: float) -> Array:
    """Return noise with a standard deviation of about 1, correlated over `grain_px`."""
    height, width = shape[:2]
    grid = (int(height / grain_px) + 2, int(width / grain_px) + 2)
    noise = rng.standard_normal(grid, dtype=np.float32)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


def generate_blob_outline(
    rng: Generator, radius_px: float, aspect_ratio: float, roughness: float, corner_count: int = 0
) -> Array:
    """Return vertices (n, 2) around the origin: a perturbed ellipse, or with `corner_count` a polygon."""
    directions = get_ray_directions(OUTLINE_VERTEX_COUNT)
    radii = np.ones(OUTLINE_VERTEX_COUNT)
    if corner_count:
        angles = (np.arange(corner_count) + rng.uniform(-0.35, 0.35, corner_count)) * 2 * np.pi / corner_count
        cosines = directions @ np.stack([np.cos(angles), np.sin(angles)])
        inverse_distances = np.maximum(cosines, 0) / rng.uniform(0.75, 1.05, corner_count)
        sharpness = rng.uniform(6, 40)
        radii = np.minimum((inverse_distances**sharpness).sum(1) ** (-1 / sharpness), 1.5)
    harmonics = np.arange(2, 24)
    phases = np.outer(np.arange(OUTLINE_VERTEX_COUNT) * 2 * np.pi / OUTLINE_VERTEX_COUNT, harmonics)
    waves = np.sin(phases + rng.uniform(0, 2 * np.pi, len(harmonics)))
    radii *= np.exp(
        waves @ (roughness * rng.normal(size=len(harmonics)) / harmonics ** rng.uniform(0.9, 1.4))
    )
    points = radius_px * radii[:, None] * directions * np.sqrt([aspect_ratio, 1 / aspect_ratio])
    x, y = sample_unit_vector(rng)
    return (points @ np.array([[x, y], [-y, x]])).astype(np.float32)


def sample_unit_vector(rng: Generator) -> Array:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)], np.float32)


def compute_coverage(side_px: int, outline: Array) -> Array:
    """Return the fraction of each pixel that `outline` covers, (side_px, side_px)."""
    supersampled = np.zeros((3 * side_px, 3 * side_px), np.uint8)
    cv2.fillPoly(supersampled, [convert_to_fixed_point(3 * outline)], 255, shift=4)
    return cv2.resize(supersampled, (side_px, side_px), interpolation=cv2.INTER_AREA).astype(np.float32) / 255


def draw_crease(rng: Generator, side_px: int, length_px: float, width_px: float) -> Array:
    """Draw a curved line that fades towards its ends, at a random position in (side_px, side_px)."""
    y, x = np.mgrid[:side_px, :side_px].astype(np.float32)
    (dx, dy), (x0, y0) = sample_unit_vector(rng), rng.uniform(0.2, 0.8, 2) * side_px
    along, across = (x - x0) * dx + (y - y0) * dy, (y - y0) * dx - (x - x0) * dy
    across += rng.normal(0, 0.6) * along**2 / side_px + 0.012 * side_px * generate_smooth_noise(
        rng, x.shape, side_px / 5
    )
    return np.exp(-((across / width_px) ** 2) - (2 * along / length_px) ** 2).astype(np.float32)


def generate_speckle_noise(rng: Generator, shape: tuple[int, ...], dot_count: int, sigma_px: float) -> Array:
    """Return `dot_count` Gaussian dots with peak values up to 1."""
    dots = np.zeros(shape[:2], np.float32)
    dots.flat[rng.integers(dots.size, size=dot_count)] = rng.random(dot_count) ** 2
    return blur_image(dots, sigma_px) * (2 * np.pi * sigma_px**2)
