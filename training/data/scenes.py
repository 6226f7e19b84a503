"""Training scenes from real images, cut-out cells and synthetic cells, whose optical densities add."""

import numpy as np
from numpy.random import Generator

from spcnet.config import Config

from .augmentation import sample_log_uniform
from .canvas import StainedCanvas
from .hard_negatives import add_anucleate_discs, add_clutter, fill_with_negatives
from .patch import Patch
from .patch_pools import PatchPools, sample_patches
from .placement import add_cells, add_image_crop, add_isolated_patch, tile_cell_crops
from .scene_source import SceneSource
from .smear_artifacts import MUCUS_PROBABILITY, add_eyepiece_rim, add_mucus, apply_dense_stain

NO_CELLS_PROBABILITY = 0.06
REAL_IMAGE_PROBABILITY = 0.62
"""The probability that a scene with cells starts from a real image and not from an empty background."""
IMAGE_ONLY_PROBABILITY = 0.5
"""The probability that nothing is added to that image."""
EYEPIECE_RIM_PROBABILITY = 0.03
MEAN_SMALL_CELL_COUNT = 2
"""Small cells matter most and are the easiest to confuse with debris, so a scene gets extra ones."""
MEAN_DENSE_CELL_COUNT = 0.8
CELL_SPACING_PX = 56
"""A scene's capacity is the number of squares of this side, at the working scale, that it holds."""


class SceneSampler:
    """Composes labelled RGB squares. A scene depends only on the state of the `rng` that is passed."""

    def __init__(
        self,
        sources: list[SceneSource],
        weights: list[float],
        config: Config,
        side_px: int,
        synthetic_cell_count: int,
        worker_count: int = 0,
    ):
        self.sources, self.side_px = sources, side_px
        self.source_probabilities = np.array(weights) / sum(weights)
        self.pools = PatchPools(
            sources, self.source_probabilities, config, synthetic_cell_count, worker_count
        )

    def sample_source(self, rng: Generator) -> SceneSource:
        return self.sources[rng.choice(len(self.sources), p=self.source_probabilities)]

    def sample_scene(self, rng: Generator) -> Patch:
        zoom = float(np.exp(np.clip(rng.normal(0, 0.18), -0.45, 0.5)))
        canvas = StainedCanvas(rng, self.side_px, zoom)
        if rng.random() < NO_CELLS_PROBABILITY:
            fill_with_negatives(rng, canvas, self.pools)
        elif rng.random() >= REAL_IMAGE_PROBABILITY:
            self.add_objects(rng, canvas, occupancy=rng.uniform(0.5, 1.7))
        elif (source := self.sample_source(rng)).has_cell_crops:
            tile_cell_crops(rng, canvas, source.images)
        else:
            add_image_crop(rng, canvas, source)
            if rng.random() >= IMAGE_ONLY_PROBABILITY:
                self.add_objects(rng, canvas, occupancy=rng.uniform(0.1, 0.6) if rng.random() < 0.8 else 0)
        return canvas.to_patch()

    def add_objects(self, rng: Generator, canvas: StainedCanvas, occupancy: float) -> None:
        """Add cells up to `occupancy` times the scene's capacity, then artifacts and hard negatives."""
        pools, zoom = self.pools, canvas.zoom
        capacity = (self.side_px / CELL_SPACING_PX / zoom) ** 2
        has_mucus = rng.random() < MUCUS_PROBABILITY
        add_cells(rng, canvas, pools, int(occupancy * capacity * (0.6 if has_mucus else 1)))
        for cell in sample_patches(rng, pools.small_cells, MEAN_SMALL_CELL_COUNT):
            add_isolated_patch(rng, canvas, cell.scale_optical_density(sample_log_uniform(rng, 0.8, 1.8)))
        for cell in sample_patches(rng, pools.round_cells, MEAN_DENSE_CELL_COUNT * (1 + has_mucus)):
            add_isolated_patch(rng, canvas, apply_dense_stain(rng, cell))
        if has_mucus:  # Mucus comes with clusters of white blood cells.
            add_mucus(rng, canvas, zoom)
            add_clutter(rng, canvas, pools, int(rng.uniform(0, 2) * capacity), zoom)
        add_anucleate_discs(rng, canvas, self.sample_source(rng))
        clutter_count = int(rng.exponential(0.55) * capacity)
        add_clutter(rng, canvas, pools, clutter_count if rng.random() < 0.7 else 0, zoom)
        if rng.random() < EYEPIECE_RIM_PROBABILITY:
            add_eyepiece_rim(rng, canvas)
