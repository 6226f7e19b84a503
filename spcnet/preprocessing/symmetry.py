"""The eight flips and right-angle rotations of an image, applied to pixels, points and rays."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from spcnet.geometry import Array, get_ray_directions

if TYPE_CHECKING:
    from torch import Tensor


class Symmetry(NamedTuple):
    """The flips are applied first, then the transposition."""

    flip_x: bool = False
    flip_y: bool = False
    transpose: bool = False

    def invert(self) -> Symmetry:
        return Symmetry(self.flip_y, self.flip_x, True) if self.transpose else self

    def transform_array(self, image: Array) -> Array:
        """A transformed view of `image` (height, width, ...)."""
        flipped = image[:: -1 if self.flip_y else 1, :: -1 if self.flip_x else 1]
        return flipped.swapaxes(0, 1) if self.transpose else flipped

    def copy_array(self, image: Array) -> Array:
        """`transform_array` in contiguous memory, several times faster than NumPy copies that view."""
        if self.flip_x or self.flip_y:
            image = cv2.flip(image, -1 if self.flip_x and self.flip_y else int(self.flip_x))
        return cv2.transpose(image) if self.transpose else image

    def transform_tensor(self, maps: Tensor) -> Tensor:
        """`maps` is (..., height, width)."""
        axes = [-1] * self.flip_x + [-2] * self.flip_y
        flipped = maps.flip(axes) if axes else maps
        return flipped.mT if self.transpose else flipped

    def transform_points[T: (Array, Tensor)](self, points: T, shape: tuple[int, ...]) -> T:
        """Transform `points` (..., 2), as x and y in an image of `shape` (height, width)."""
        x, y = (1, 0) if self.transpose else (0, 1)
        transformed = points[..., [x, y]] if self.transpose else points + 0  # A copy.
        for axis, is_flipped, length in ((x, self.flip_x, shape[1]), (y, self.flip_y, shape[0])):
            if is_flipped:
                transformed[..., axis] = length - transformed[..., axis]
        return transformed

    @cache  # noqa: B019 (There are eight symmetries.)
    def get_ray_order(self, ray_count: int) -> list[int]:
        """The original index of each ray of the transformed image. `ray_count` is a multiple of 4."""
        directions = get_ray_directions(ray_count)
        return (directions @ self.transform_points(directions, (0, 0)).T).argmax(1).tolist()


SYMMETRIES = tuple(Symmetry(bool(bits & 1), bool(bits & 2), bool(bits & 4)) for bits in range(8))
IDENTITY = SYMMETRIES[0]


def find_canonical_symmetry(optical_density: Array) -> Symmetry:
    """The symmetry that moves the stain's centroid into one fixed octant about the image's centre.

    All eight flips and rotations of an image are brought to the same orientation, and so give the same cells.
    `optical_density` is (height, width) or (height, width, channels).
    """
    height, width = optical_density.shape[:2]
    table = optical_density.reshape(height, -1)
    profiles = table.sum(0).reshape(width, -1).sum(1), table.sum(1)
    x, y = (float(profile @ (np.arange(len(profile)) - (len(profile) - 1) / 2)) for profile in profiles)
    return Symmetry(x < 0, y < 0, abs(y) > abs(x))
