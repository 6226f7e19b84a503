"""A whole synthetic image, in the colours of the Papanicolaou stain."""

from dataclasses import dataclass

import numpy as np

from spcnet.geometry import Array
from spcnet.synthetic.cervical import draw_cervical_cell
from spcnet.synthetic.clutter import draw_clutter
from spcnet.synthetic.sprite import (
    Sprite,
    blur_image,
    generate_smooth_noise,
    generate_speckle_noise,
    sample_unit_vector,
)

# Optical density in red, green and blue for one unit of grey optical density.
HAEMATOXYLIN = np.array([1.0, 1.15, 0.6], np.float32)
LIGHT_GREEN = np.array([1.55, 0.8, 0.6], np.float32)
EOSIN = np.array([0.25, 1.4, 1.05], np.float32)
ORANGE_G = np.array([0.15, 1.2, 2.0], np.float32)


@dataclass(frozen=True)
class Smear:
    """RGB pixels, and the ground-truth outline and nuclei of each cell in them."""

    pixels: Array
    outlines: list[Array]
    nuclei: list[list[Array]]


def draw_smear(
    seed: int,
    shape: tuple[int, int] = (768, 1024),
    cells: int = 26,
    clumping: float = 0.5,
    clutter_count: int = 25,
    pixel_size_um: float = 0.45,
) -> Smear:
    """Draw an image of `shape` (height, width) with `cells` cervical cells and `clutter_count` other objects.

    `clumping` is the fraction of cells that are positioned to overlap another.
    """
    rng, px_per_um = np.random.default_rng(seed), 1 / pixel_size_um
    size = np.array(shape[::-1])
    optical_density = np.zeros((*shape, 3), np.float32)
    outlines, nuclei, centres = [], [], np.empty((0, 2))

    def add_sprite(sprite: Sprite, centre: Array, stain: Array) -> Array:
        """Add the sprite's optical density to the image, and return the x and y of its top left corner."""
        corner = np.round(centre - len(sprite.cytoplasm) / 2).astype(int)
        (x0, y0), (x1, y1) = np.maximum(corner, 0), np.minimum(corner + len(sprite.cytoplasm), size)
        colour = sprite.cytoplasm[..., None] * stain + sprite.chromatin[..., None] * HAEMATOXYLIN
        optical_density[y0:y1, x0:x1] += colour[y0 - corner[1] :, x0 - corner[0] :][: y1 - y0, : x1 - x0]
        return corner

    margin = np.minimum(25 * px_per_um, size / 2)
    for _ in range(cells):
        candidates = rng.uniform(margin, size - margin, (12, 2))
        if len(centres) and rng.random() < clumping:
            offsets = (
                np.array([sample_unit_vector(rng) for _ in candidates]) * rng.uniform(20, 36) * px_per_um
            )
            candidates = np.clip(centres[rng.integers(len(centres))] + offsets, margin, size - margin)
        clearances = np.linalg.norm(candidates[:, None] - centres, axis=2).min(1, initial=np.inf)
        centres = np.vstack([centres, candidates[clearances.argmax()]])
        sprite = draw_cervical_cell(rng, px_per_um)
        stain = rng.dirichlet([0.3, 0.2, 0.06]) @ np.stack([LIGHT_GREEN, EOSIN, ORANGE_G])
        corner = add_sprite(sprite, centres[-1], stain)
        outlines.append(np.clip(sprite.outline + corner, 0, size))
        nuclei.append([nucleus + corner for nucleus in sprite.nuclei])
    for _ in range(clutter_count):
        add_sprite(draw_clutter(rng, px_per_um), rng.uniform(0, size), LIGHT_GREEN)

    background = 0.012 * generate_smooth_noise(rng, shape, 150 * px_per_um) + 0.1 * generate_speckle_noise(
        rng, shape, size.prod() // 2000, px_per_um / 2
    )
    intensity = np.exp(-blur_image(optical_density + background[..., None], 0.3 * px_per_um)) * rng.uniform(
        236, 246, 3
    )
    pixels = np.clip(intensity + rng.normal(0, 1.2, intensity.shape), 0, 255).astype(np.uint8)
    return Smear(pixels, outlines, nuclei)
