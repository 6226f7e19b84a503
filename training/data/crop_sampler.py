"""The paper's training images: crops of labelled images with its augmentations, and no added objects."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from spcnet.geometry import Array
from spcnet.preprocessing.optical_density import (
    compute_optical_density,
    compute_transmittance,
    estimate_background_intensity,
)

from .augmentation import Warp, equalise_histogram, sample_log_uniform
from .canvas import Canvas
from .patch import Patch

EQUALISATION_PROBABILITY = 0.3
BACKGROUND_INTENSITY = 235


@dataclass(frozen=True)
class AugmentedCropSampler:
    datasets: list[list[Patch]]
    weights: list[float]
    side_px: int

    def sample_scene(self, rng: Generator) -> Patch:
        """One warp does the scaling, elastic deformation, rotation, flip, shift and crop."""
        images = self.datasets[rng.choice(len(self.datasets), p=np.divide(self.weights, sum(self.weights)))]
        image, canvas = images[rng.integers(len(images))], Canvas(self.side_px)
        zoom = image.zoom * sample_log_uniform(rng, 0.75, 1.35)
        shift_range = np.maximum(image.size - self.side_px / zoom, 0.3 * image.size)
        centre = image.size / 2 + rng.uniform(-0.5, 0.5, 2) * shift_range
        canvas.add_warped_patch(image, Warp.sample(rng, centre, np.full(2, self.side_px / 2), zoom))
        intensity = compute_transmittance(canvas.optical_density) * BACKGROUND_INTENSITY
        grey: Array = np.clip(intensity + 0.5, 0, 255).astype(np.uint8)
        if rng.random() < EQUALISATION_PROBABILITY:
            grey = equalise_histogram(grey, rng.random())
        optical_density = compute_optical_density(grey, estimate_background_intensity(grey))
        return Patch(optical_density, canvas.instances, canvas.ignore_mask)
