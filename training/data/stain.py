"""Tinting and varying the stain of patches.

A stain vector (3,) is the RGB optical density for one unit of grey optical density.
"""

from dataclasses import replace

import cv2
import numpy as np
from numpy.random import Generator

from spcnet.geometry import Array
from spcnet.io.pixels import LUMA
from spcnet.synthetic.smear import EOSIN, HAEMATOXYLIN, LIGHT_GREEN, ORANGE_G
from spcnet.synthetic.sprite import blur_image

from .augmentation import sample_log_uniform
from .patch import Patch, rasterise_outlines

CYTOPLASM_STAINS = np.stack([LIGHT_GREEN, EOSIN, ORANGE_G, HAEMATOXYLIN])


def scale_saturation(stain: Array, saturation: float) -> Array:
    return (1 + (stain / (stain @ LUMA) - 1) * saturation).astype(np.float32)


def sample_cytoplasm_stain(rng: Generator) -> Array:
    return scale_saturation(rng.dirichlet([0.45, 0.3, 0.12, 0.2]) @ CYTOPLASM_STAINS, rng.uniform(0.25, 1))


def sample_nucleus_stain(rng: Generator) -> Array:
    return scale_saturation(HAEMATOXYLIN * np.exp(rng.normal(0, 0.08, 3)), rng.uniform(0.4, 1.1))


def apply_stain(optical_density: Array, stain: Array) -> Array:
    """RGB (height, width, 3) from a grey `optical_density` (height, width)."""
    return cv2.merge([optical_density * weight for weight in stain])


def tint_cells(rng: Generator, optical_density: Array, nuclei: list[Array], stain: Array) -> Array:
    """As `apply_stain`, with haematoxylin mixed in within the outlines `nuclei`."""
    mask = cv2.GaussianBlur(rasterise_outlines(nuclei, optical_density.shape).astype(np.float32), (0, 0), 1)
    chromatin = optical_density * mask * np.float32(rng.uniform(0.4, 0.9))
    return apply_stain(optical_density - chromatin, stain) + apply_stain(chromatin, sample_nucleus_stain(rng))


def jitter_hue(rng: Generator, optical_density: Array) -> Array:
    """A grey `optical_density` is returned unchanged."""
    if optical_density.ndim == 2:
        return optical_density
    return cv2.transform(optical_density, np.eye(3) + rng.normal(0, 0.05, (3, 3)))


def jitter_appearance(rng: Generator, patch: Patch) -> Patch:
    """Vary the stain's strength and hue and sometimes the focus, as among the cells of one smear."""
    gain_range = (0.55, 1.3) if rng.random() < 0.9 else (0.35, 2.5)
    patch = patch.scale_optical_density(sample_log_uniform(rng, *gain_range))
    optical_density = jitter_hue(rng, patch.optical_density)
    if rng.random() < 0.15:
        optical_density = blur_image(optical_density, rng.uniform(0.6, 1.8))
    return replace(patch, optical_density=optical_density)
