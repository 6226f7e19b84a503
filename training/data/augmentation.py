"""The paper's augmentations: scaling, elastic deformation, rotation, shift, crop, flip and equalisation."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from spcnet.geometry import Array

from .patch import Patch


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def sample_rotation_matrix(rng: Generator) -> Array:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@dataclass(frozen=True)
class Warp:
    """A linear map about the point `source`, two sinusoidal shears, and a shift to the point `target`.

    Shears make an elastic deformation with an exact inverse, so outlines move with their pixels.
    """

    source: Array
    target: Array
    matrix: Array
    shears: Array
    """(2, 3): amplitude, frequency and phase of the shear in x, then in y."""

    @classmethod
    def sample(
        cls, rng: Generator, source: Array, target: Array, zoom: float, elastic_strength: float = 1
    ) -> "Warp":
        stretch = np.exp(rng.normal(0, 0.09 * elastic_strength))
        scaling = zoom * np.diag([stretch * rng.choice([-1, 1]), 1 / stretch])
        matrix = sample_rotation_matrix(rng) @ scaling @ sample_rotation_matrix(rng)
        frequency = 2 * np.pi / rng.uniform(35, 120, 2)
        amplitude = elastic_strength * rng.uniform(0, 0.22, 2) / frequency
        shears = np.stack([amplitude, frequency, rng.uniform(0, 2 * np.pi, 2)], 1)
        return cls(*(np.asarray(values, np.float32) for values in (source, target, matrix, shears)))

    def compute_shear(self, axis: int, position: Array) -> Array:
        """The displacement along `axis` at `position` on the other axis."""
        amplitude, frequency, phase = self.shears[axis]
        return amplitude * np.sin(frequency * position + phase)

    def transform_points(self, points: Array) -> Array:
        transformed = (points - self.source) @ self.matrix.T
        transformed[:, 0] += self.compute_shear(0, transformed[:, 1])
        transformed[:, 1] += self.compute_shear(1, transformed[:, 0])
        return (transformed + self.target).astype(np.float32)

    def compute_inverse_maps(self, columns: range, rows: range) -> tuple[Array, Array]:
        """The source x and y of each output pixel in `columns` and `rows`, for `cv2.remap`."""
        x = np.arange(columns.start, columns.stop, dtype=np.float32)[None] + 0.5 - self.target[0]
        y = np.arange(rows.start, rows.stop, dtype=np.float32)[:, None] + 0.5 - self.target[1]
        y = y - self.compute_shear(1, x)
        x = x - self.compute_shear(0, y)
        (a, b), (c, d) = np.linalg.inv(self.matrix)
        return a * x + b * y + (self.source[0] - 0.5), c * x + d * y + (self.source[1] - 0.5)

    def transform_patch(self, patch: Patch, side_px: int) -> tuple[tuple[slice, slice], Patch] | None:
        """The box that `patch` covers on a square of `side_px` and its pixels there, or None if outside.

        The returned outlines are in the square's coordinates, not the box's.
        """
        corners = self.transform_points(patch.size * np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.float32))
        left, top = np.maximum(corners.min(0) - 3, 0).astype(int)
        right, bottom = np.minimum(corners.max(0) + 3, side_px).astype(int)
        if right <= left or bottom <= top:
            return None
        maps = self.compute_inverse_maps(range(left, right), range(top, bottom))
        optical_density = cv2.remap(patch.optical_density, *maps, cv2.INTER_LINEAR)
        ignore_mask = (
            None if patch.ignore_mask is None else cv2.remap(patch.ignore_mask, *maps, cv2.INTER_NEAREST)
        )
        instances = [instance.transform_outlines(self.transform_points) for instance in patch.instances]
        return np.s_[top:bottom, left:right], Patch(optical_density, instances, ignore_mask)


def equalise_histogram(grey: Array, strength: float) -> Array:
    """Interpolate between the uint8 image `grey` (`strength` 0) and its histogram equalisation (1)."""
    return cv2.addWeighted(grey, 1 - strength, cv2.equalizeHist(grey), strength, 0)
