"""The cut-out and synthetic patches that are added to scenes, and how often each is sampled."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from spcnet.config import Config
from spcnet.geometry import Array, compute_diameters
from spcnet.synthetic.cervical import draw_cervical_cell
from spcnet.synthetic.clutter import draw_clutter
from spcnet.synthetic.sprite import Sprite

from .patch import Instance, Patch
from .preprocessing import STORED_SCALE
from .scene_source import SceneSource
from .stain import apply_stain, sample_cytoplasm_stain, sample_nucleus_stain
from .workers import map_indices

SMALL_CELL_RANGE_PX, ROUND_CELL_RANGE_PX = (0, 24), (22, 48)
"""Diameters at the working scale."""
SYNTHETIC_CELL_PROBABILITY = 0.2
"""The probability that an added cell is synthetic and not a cut-out."""
DEBRIS_PROBABILITY = 0.35
"""The probability that added clutter is a cut-out and not synthetic."""


class PatchPools:
    def __init__(
        self,
        sources: list[SceneSource],
        source_probabilities: Array,
        config: Config,
        synthetic_cell_count: int,
        worker_count: int,
    ):
        self.pixels_per_um = 1 / config.pixel_size_um

        def draw_pool(draw_sprite: Callable[[Generator, float], Sprite], patch_count: int) -> list[Patch]:
            def draw_patch(seed: int) -> Patch:
                rng = np.random.default_rng(seed)
                sprite = draw_sprite(rng, STORED_SCALE * self.pixels_per_um)
                return convert_sprite_to_patch(rng, sprite, 1 / STORED_SCALE)

            return list(map_indices(draw_patch, range(patch_count), worker_count))

        self.synthetic_cells = draw_pool(draw_cervical_cell, synthetic_cell_count)
        if not config.nuclei:  # Synthetic cells are then anchored on their centres, as the labelled ones are.
            self.synthetic_cells = [
                replace(patch, instances=[Instance(patch.instances[0].cell, None)])
                for patch in self.synthetic_cells
            ]
        self.synthetic_clutter = draw_pool(draw_clutter, synthetic_cell_count // 2)
        self.debris = [patch for source in sources for patch in source.debris] or self.synthetic_clutter
        self.cutouts = [patch for source in sources for patch in source.cutouts]
        self.cutout_cdf = compute_cutout_cdf(sources, source_probabilities)
        single_cells = [patch for patch in self.cutouts + self.synthetic_cells if len(patch.instances) == 1]
        self.small_cells = filter_by_diameter(self.cutouts, *SMALL_CELL_RANGE_PX)
        self.round_cells = filter_by_diameter(single_cells, *ROUND_CELL_RANGE_PX)

    def sample_cell(self, rng: Generator) -> Patch:
        if not self.cutouts or rng.random() < SYNTHETIC_CELL_PROBABILITY:
            return sample_patch(rng, self.synthetic_cells)
        return self.cutouts[np.searchsorted(self.cutout_cdf, rng.random())]

    def sample_clutter(self, rng: Generator) -> Patch:
        return sample_patch(rng, self.debris if rng.random() < DEBRIS_PROBABILITY else self.synthetic_clutter)


def compute_cutout_cdf(sources: list[SceneSource], source_probabilities: Array) -> Array:
    """The cumulative sampling probabilities of the cut-outs of `sources`, in order.

    They favour large single cells, and sources with many cut-outs, which repeat less.
    """
    weights = []
    for source, probability in zip(sources, source_probabilities, strict=True):
        sizes = np.array([patch.size.mean() ** 1.5 / len(patch.instances) ** 0.8 for patch in source.cutouts])
        weights += list(probability**0.5 * len(sizes) ** 0.15 * sizes / sizes.sum())
    return np.cumsum(weights) / sum(weights)


def filter_by_diameter(patches: list[Patch], min_px: float, max_px: float) -> list[Patch]:
    """The patches whose first instance has a diameter in [`min_px`, `max_px`) at the working scale."""
    return [
        patch
        for patch in patches
        if min_px <= compute_diameters(patch.instances[0].outline) * patch.zoom < max_px
    ]


def sample_patch(rng: Generator, patches: list[Patch]) -> Patch:
    return patches[rng.integers(len(patches))]


def sample_patches(rng: Generator, patches: list[Patch], mean_count: float) -> list[Patch]:
    """A Poisson-distributed number of `patches`, with replacement."""
    return [sample_patch(rng, patches) for _ in range(rng.poisson(mean_count) if patches else 0)]


def convert_sprite_to_patch(rng: Generator, sprite: Sprite, zoom: float) -> Patch:
    """Colour `sprite` with random stains. `zoom` resizes it to the working scale."""
    cytoplasm = apply_stain(sprite.cytoplasm, sample_cytoplasm_stain(rng))
    chromatin = apply_stain(sprite.chromatin, sample_nucleus_stain(rng))
    instances = [Instance(sprite.outline, nucleus) for nucleus in sprite.nuclei]
    return Patch((cytoplasm + chromatin).astype(np.float32), instances, zoom=zoom)
