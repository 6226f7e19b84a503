"""What photographs of conventional smears have and the labelled, liquid-based sets lack.

These are mucus, densely stained cells and the rim of an eyepiece.
"""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from spcnet.geometry import Array
from spcnet.io.pixels import convert_to_grey
from spcnet.synthetic.sprite import generate_smooth_noise, sample_unit_vector

from .augmentation import sample_log_uniform
from .canvas import StainedCanvas
from .patch import UNKNOWN, Patch, rasterise_outlines
from .stain import apply_stain, sample_cytoplasm_stain

MUCUS_PROBABILITY = 0.25


def generate_streak_noise(rng: Generator, side_px: int, grain_px: float, angle_degrees: float) -> Array:
    """Smooth noise (side_px, side_px) that is stretched 1 to 8 times along `angle_degrees`."""
    padded_px = int(1.5 * side_px)
    stretch = sample_log_uniform(rng, 1, 8)
    noise = generate_smooth_noise(rng, (padded_px, int(padded_px / stretch)), grain_px)
    rotation = cv2.getRotationMatrix2D((padded_px / 2, padded_px / 2), angle_degrees, 1)
    rotation = rotation - np.array([0, 0, (padded_px - side_px) / 2])
    return cv2.warpAffine(cv2.resize(noise, (padded_px, padded_px)), rotation, (side_px, side_px))


def draw_mucus(rng: Generator, side_px: int, zoom: float) -> Array:
    """The grey optical density of a streaked, grainy film, with holes whose edges are soft or sharp."""
    angle_degrees = rng.uniform(0, 180)
    octaves = ((rng.uniform(25, 70), 0.45), (rng.uniform(4, 12), 0.22), (rng.uniform(1, 2.5), 0.18))
    log_texture = sum(
        rng.uniform(0.3, 1)
        * max_amplitude
        * generate_streak_noise(rng, side_px, grain_px * zoom, angle_degrees)
        for grain_px, max_amplitude in octaves
    )
    coverage = generate_streak_noise(rng, side_px, rng.uniform(50, 140) * zoom, angle_degrees)
    coverage = coverage + rng.uniform(0, 2) + 0.5 * log_texture
    edge_sharpness = sample_log_uniform(rng, 0.7, 12)
    film = np.clip(coverage * edge_sharpness, 0, 1) * np.exp(log_texture)
    return (film * sample_log_uniform(rng, 0.08, 0.7)).astype(np.float32)


def add_mucus(rng: Generator, canvas: StainedCanvas, zoom: float) -> None:
    canvas.optical_density += apply_stain(draw_mucus(rng, canvas.side_px, zoom), sample_cytoplasm_stain(rng))


def apply_dense_stain(rng: Generator, cell: Patch) -> Patch:
    """Darken the cytoplasm until the nucleus has little contrast, as in metaplastic cells."""
    is_inside = rasterise_outlines([cell.instances[0].outline], cell.optical_density.shape) > 0
    grey = np.maximum(convert_to_grey(cell.optical_density), 1e-3)
    relative = grey / max(float(np.median(grey[is_inside])), 0.05)
    compressed = np.minimum(relative, relative ** rng.uniform(0.3, 0.8))
    gain = (compressed * rng.uniform(0.45, 1.25) / np.maximum(grey, 0.02)).astype(np.float32)
    if cell.optical_density.ndim == 3:
        gain = gain[..., None]
    return replace(cell, optical_density=cell.optical_density * gain)


def add_eyepiece_rim(rng: Generator, canvas: StainedCanvas) -> None:
    """Add the black surround of a photograph taken through an eyepiece, and drop the cells that it hides."""
    side_px = canvas.side_px
    radius_px = side_px * rng.uniform(0.8, 3)
    centre = side_px / 2 + sample_unit_vector(rng) * (radius_px - side_px * rng.uniform(0.1, 0.45))
    signed_distance = np.linalg.norm(np.mgrid[:side_px, :side_px].T - centre, axis=2) - radius_px
    canvas.optical_density += np.clip(signed_distance / rng.uniform(1, 12), 0, 4).astype(np.float32)[
        ..., None
    ]
    canvas.ignore_mask[np.abs(signed_distance) < 8] = UNKNOWN
    canvas.instances = [
        instance for instance in canvas.instances if np.linalg.norm(instance.centre - centre) < radius_px
    ]


def draw_noise(rng: Generator, side_px: int) -> Array:
    """The optical density (side_px, side_px, 3) of grey or colour noise, from faint to full contrast."""
    grain_px = sample_log_uniform(rng, 1, 2 if rng.random() < 0.4 else 12)
    planes = [generate_smooth_noise(rng, (side_px, side_px), grain_px) for _ in range(rng.choice([1, 3]))]
    amplitude = sample_log_uniform(rng, 0.01 if rng.random() < 0.5 else 0.3, 1)
    return amplitude * np.maximum(np.dstack(planes) + rng.uniform(0, 2), 0) * np.ones(3, np.float32)
