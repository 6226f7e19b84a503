"""Synthetic objects that occur in a smear and are not cervical cells."""

import numpy as np
from numpy.random import Generator

from spcnet.synthetic.cervical import draw_cervical_cell
from spcnet.synthetic.sprite import (
    Sprite,
    blur_image,
    compute_coverage,
    draw_crease,
    generate_blob_outline,
    generate_smooth_noise,
    sample_unit_vector,
)

RED_CELL_UM = 6.6
"""The mean diameter that `draw_red_cell` gives."""


def draw_neutrophil(rng: Generator, px_per_um: float) -> Sprite:
    """Draw a faint disc with a dark, lobed nucleus."""
    side_px, radius_px = int(22 * px_per_um), rng.uniform(3.8, 6.5) * px_per_um
    body = compute_coverage(
        side_px, generate_blob_outline(rng, radius_px, rng.uniform(1, 1.3), 0.07) + side_px / 2
    )
    lobes = np.zeros_like(body)
    lobe_count = rng.integers(2, 5)
    for angle in rng.uniform(0, 7) + np.arange(lobe_count) * rng.uniform(1.2, 2 * np.pi / lobe_count):
        centre = side_px / 2 + radius_px * rng.uniform(0.3, 0.55) * np.array([np.cos(angle), np.sin(angle)])
        lobe = (
            generate_blob_outline(rng, rng.uniform(1.3, 2.2) * px_per_um, rng.uniform(1, 1.8), 0.1) + centre
        )
        lobes = np.maximum(lobes, compute_coverage(side_px, lobe) * rng.uniform(0.7, 1))
    body *= rng.uniform(0.02, 0.4) * np.exp(0.2 * generate_smooth_noise(rng, body.shape, 1.5 * px_per_um))
    return Sprite(
        blur_image(body, 0.4 * px_per_um), blur_image(lobes, 0.35 * px_per_um) * rng.uniform(0.6, 1.8)
    )


def draw_red_cell(rng: Generator, px_per_um: float) -> Sprite:
    """Draw a disc, often with a pale centre."""
    side_px = int(14 * px_per_um)
    disc = compute_coverage(
        side_px,
        generate_blob_outline(rng, rng.uniform(2.6, 4) * px_per_um, rng.uniform(1, 1.4), 0.04) + side_px / 2,
    )
    optical_density = (
        disc * (1 - rng.uniform(0, 0.8) * blur_image(disc, 1.6 * px_per_um) ** 3) * rng.uniform(0.15, 0.8)
    )
    return Sprite(blur_image(optical_density, 0.3 * px_per_um), np.zeros_like(disc))


def draw_dust(rng: Generator, px_per_um: float) -> Sprite:
    """Draw an out-of-focus particle: a soft spot or diffraction rings."""
    radius_px = rng.uniform(2, 13) * px_per_um
    side_px = int(4 * radius_px)
    distance = np.hypot(*(np.mgrid[:side_px, :side_px] - side_px / 2)) / radius_px
    rings = 1 + rng.uniform(0, 1.2) * np.cos(distance * rng.uniform(4, 12) + rng.uniform(0, 7))
    optical_density = (rings * np.exp(-(distance**4)) * rng.uniform(0.03, 0.3)).astype(np.float32)
    return Sprite(optical_density / 2, optical_density / 2)


def draw_debris(rng: Generator, px_per_um: float) -> Sprite:
    """Draw an irregular fragment of stained material."""
    radius_px = rng.uniform(1, 3.2) ** 2 * px_per_um
    outline = generate_blob_outline(rng, radius_px, rng.uniform(1, 3), rng.uniform(0.1, 0.35))
    side_px = int(2 * np.abs(outline).max() + 8 * px_per_um)
    fragment = compute_coverage(side_px, outline + side_px / 2) * np.exp(
        0.4 * generate_smooth_noise(rng, (side_px, side_px), 2 * px_per_um)
    )
    fragment = blur_image(fragment, rng.uniform(0.3, 1.2) * px_per_um) * rng.uniform(
        0.1, 0.5 if radius_px > 3 * px_per_um else 1.5
    )
    return Sprite(fragment * 0.6, fragment * 0.4)


def draw_strands(rng: Generator, px_per_um: float) -> Sprite:
    """Draw threads of mucus, or scattered bacilli."""
    side_px = int(70 * px_per_um)
    optical_density = np.zeros((side_px, side_px), np.float32)
    if rng.random() < 0.5:
        for _ in range(rng.integers(1, 5)):
            thread = draw_crease(
                rng, side_px, side_px * rng.uniform(0.2, 0.4), rng.uniform(0.5, 4) * px_per_um
            )
            optical_density += thread * rng.uniform(0.04, 0.25)
        return Sprite(
            optical_density * np.outer(*[np.hanning(side_px).astype(np.float32)] * 2), optical_density * 0
        )
    for _ in range(rng.integers(3, 25)):
        rod = generate_blob_outline(rng, rng.uniform(0.6, 1.1) * px_per_um, rng.uniform(4, 9), 0.03)
        optical_density += compute_coverage(
            side_px, rod + side_px / 2 + sample_unit_vector(rng) * rng.uniform(0, 0.42) * side_px
        )
    return Sprite(optical_density * 0, optical_density * rng.uniform(0.15, 0.6))


def draw_anucleate_squame(rng: Generator, px_per_um: float) -> Sprite:
    """Draw cytoplasm with no visible nucleus."""
    cytoplasm = draw_cervical_cell(rng, px_per_um, with_halo=False).cytoplasm
    return Sprite(cytoplasm, cytoplasm * 0)


def draw_clutter(rng: Generator, px_per_um: float) -> Sprite:
    """Draw one object of a random type from this module."""
    draw_functions = [
        draw_neutrophil,
        draw_red_cell,
        draw_dust,
        draw_debris,
        draw_strands,
        draw_anucleate_squame,
    ]
    return draw_functions[rng.choice(len(draw_functions), p=[0.44, 0.1, 0.2, 0.16, 0.06, 0.04])](
        rng, px_per_um
    )
