"""The square on which the optical densities of patches are summed into a scene."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from spcnet.geometry import Array
from spcnet.io.pixels import convert_channels, convert_to_grey

from .augmentation import Warp
from .patch import Instance, Patch
from .stain import sample_cytoplasm_stain, tint_cells

GREY_PROBABILITY = 0.13
"""For any scene. One that starts from a grey image is grey more often, which makes a fifth of all scenes."""


class Canvas:
    """A grey scene."""

    def __init__(self, side_px: int):
        self.side_px = side_px
        self.optical_density = np.zeros((side_px, side_px), np.float32)
        self.ignore_mask = np.zeros((side_px, side_px), np.uint8)
        self.instances: list[Instance] = []
        self._centres: list[Array] = []

    @property
    def centres(self) -> Array:
        """(n, 2): the x, y of the anchor of each instance added so far."""
        return np.array(self._centres).reshape(-1, 2)

    def compute_clearance(self, positions: Array) -> Array:
        """The distance in pixels from each of `positions` (..., 2) to the nearest anchor."""
        return np.linalg.norm(positions[..., None, :] - self.centres, axis=-1).min(-1, initial=np.inf)

    def add_patch(self, box: tuple[slice, slice], patch: Patch) -> None:
        """`patch.optical_density` fills `box`, and its outlines are already in the canvas's coordinates."""
        self.optical_density[box] += patch.optical_density
        if patch.ignore_mask is not None:
            self.ignore_mask[box] = np.maximum(self.ignore_mask[box], patch.ignore_mask)
        for instance in patch.instances:
            if (instance.outline.max(0) > 0).all() and (instance.outline.min(0) < self.side_px).all():
                self.instances.append(instance)
                self._centres.append(instance.centre)

    def add_warped_patch(self, patch: Patch, warp: Warp) -> None:
        if warped := warp.transform_patch(patch, self.side_px):
            self.add_patch(*warped)


class StainedCanvas(Canvas):
    """An RGB scene at `zoom` times the working scale. Grey patches are tinted as they are added."""

    def __init__(self, rng: Generator, side_px: int, zoom: float):
        super().__init__(side_px)
        self.rng, self.zoom = rng, zoom
        self.optical_density = np.zeros((side_px, side_px, 3), np.float32)
        self.is_grey = rng.random() < GREY_PROBABILITY
        # Often all cells have the same stain, so that hue is no shortcut to an edge.
        self.stain, self.stain_variation = sample_cytoplasm_stain(rng), float(rng.choice([0, 0.3, 1]))

    def add_patch(self, box: tuple[slice, slice], patch: Patch) -> None:
        if patch.optical_density.ndim == 2:
            stain = self.stain + self.stain_variation * (sample_cytoplasm_stain(self.rng) - self.stain)
            corner = np.array([box[1].start, box[0].start])
            nuclei = [
                instance.nucleus - corner for instance in patch.instances if instance.nucleus is not None
            ]
            patch = replace(patch, optical_density=tint_cells(self.rng, patch.optical_density, nuclei, stain))
        super().add_patch(box, patch)

    def to_patch(self) -> Patch:
        optical_density = self.optical_density
        if self.is_grey:
            optical_density = convert_channels(convert_to_grey(optical_density), 3)
        return Patch(optical_density, self.instances, self.ignore_mask, 1 / self.zoom)
