"""Objects that resemble cells and are labelled as background: blood cells, debris, dust and noise."""

from numpy.random import Generator

from spcnet.geometry import compute_diameters
from spcnet.synthetic.clutter import RED_CELL_UM, draw_debris, draw_dust, draw_neutrophil, draw_red_cell
from spcnet.synthetic.sprite import sample_unit_vector

from .augmentation import Warp, sample_log_uniform
from .canvas import StainedCanvas
from .patch_pools import PatchPools, convert_sprite_to_patch, sample_patches
from .placement import add_isolated_patch
from .preprocessing import STORED_SCALE
from .scene_source import SceneSource
from .smear_artifacts import MUCUS_PROBABILITY, add_mucus, draw_noise
from .stain import jitter_appearance

MEAN_DISC_COUNT = 12
NEGATIVE_SPRITE_FUNCTIONS = (
    draw_neutrophil,
    draw_neutrophil,
    draw_dust,
    draw_dust,
    draw_debris,
    draw_red_cell,
)
"""Sampled uniformly, so a repeated entry is twice as frequent."""


def add_clutter(
    rng: Generator, canvas: StainedCanvas, pools: PatchPools, patch_count: int, zoom: float
) -> None:
    """Add up to `patch_count` blood cells and debris, some in clusters, and none on an anchor."""
    position = rng.uniform(0, canvas.side_px, 2)
    for _ in range(patch_count):
        patch = pools.sample_clutter(rng)
        if rng.random() < 0.4:
            position = position + sample_unit_vector(rng) * 12 * zoom
        else:
            position = rng.uniform(0, canvas.side_px, 2)
        if canvas.compute_clearance(position) > 11 * zoom:
            patch_zoom = zoom * patch.zoom * sample_log_uniform(rng, 0.8, 1.2)
            patch = jitter_appearance(rng, patch)
            canvas.add_warped_patch(patch, Warp.sample(rng, patch.size / 2, position, patch_zoom))


def add_anucleate_discs(rng: Generator, canvas: StainedCanvas, source: SceneSource) -> None:
    """If `source` holds single-cell crops, add discs without a nucleus, nearly as large as its cells.

    Such crops label no pixel as background, so they provide no negative examples of that size.
    """
    for cell in sample_patches(rng, source.cutouts if source.has_cell_crops else [], MEAN_DISC_COUNT):
        diameter_px = float(compute_diameters(cell.instances[0].outline)) * cell.zoom * rng.uniform(0.5, 1)
        sprite = draw_red_cell(rng, STORED_SCALE * diameter_px / RED_CELL_UM)
        disc = convert_sprite_to_patch(rng, sprite, 1 / STORED_SCALE)
        add_isolated_patch(rng, canvas, disc.scale_optical_density(sample_log_uniform(rng, 0.5, 1.2)))


def fill_with_negatives(rng: Generator, canvas: StainedCanvas, pools: PatchPools) -> None:
    """Compose a scene without cells. It has any magnification, because no cell shows its scale.

    Sprites are drawn at their final size: the blur of an enlarged one would be a shortcut.
    """
    side_px, zoom = canvas.side_px, sample_log_uniform(rng, 0.7, 5)
    for _ in range(int(rng.uniform(0.5, 2) * min(20, (side_px / 20 / zoom) ** 2))):
        draw_sprite = NEGATIVE_SPRITE_FUNCTIONS[rng.integers(len(NEGATIVE_SPRITE_FUNCTIONS))]
        sprite_zoom = min(zoom, rng.uniform(0.7, 2.5)) if draw_sprite in (draw_dust, draw_debris) else zoom
        sprite = draw_sprite(rng, pools.pixels_per_um * sprite_zoom)
        patch = jitter_appearance(rng, convert_sprite_to_patch(rng, sprite, 1))
        position = rng.uniform(0, side_px, 2)
        canvas.add_warped_patch(patch, Warp.sample(rng, patch.size / 2, position, 1, rng.random()))
    if rng.random() < 0.3:
        add_clutter(rng, canvas, pools, int((side_px / 40 / zoom) ** 2), zoom)
    if rng.random() < MUCUS_PROBABILITY:
        add_mucus(rng, canvas, sample_log_uniform(rng, 0.3, zoom))
    if rng.random() < 0.35:
        canvas.optical_density += draw_noise(rng, side_px)
