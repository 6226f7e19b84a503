"""Synthetic cervical cells."""

import cv2
import numpy as np
import shapely
from numpy.random import Generator

from spcnet.geometry import Array
from spcnet.synthetic.sprite import (
    Sprite,
    blur_image,
    compute_coverage,
    draw_crease,
    generate_blob_outline,
    generate_smooth_noise,
    generate_speckle_noise,
    sample_unit_vector,
)

# Probability, then the ranges of cell diameter (µm), nucleus diameter (µm) and cytoplasm optical density.
CELL_TYPES = {
    "superficial": (0.28, (40, 66), (4.5, 7.5), (0.06, 0.42)),
    "intermediate": (0.38, (32, 60), (7, 11), (0.07, 0.42)),
    "parabasal": (0.17, (18, 34), (7.5, 11.5), (0.18, 0.65)),
    "keratinised": (0.04, (20, 45), (5, 10), (0.5, 1.2)),
    "low grade": (0.08, (28, 50), (12, 17), (0.12, 0.5)),
    "high grade": (0.05, (16, 24), (11, 14), (0.2, 0.6)),
}


def draw_cervical_cell(rng: Generator, px_per_um: float, with_halo: bool = True) -> Sprite:
    """Draw a squamous cell with folds, creases and granules, and occasionally two nuclei.

    `with_halo` lets the cytoplasm be lighter or darker around the nucleus.
    """
    cell_types = list(CELL_TYPES.values())
    _, *ranges = cell_types[rng.choice(len(cell_types), p=[cell_type[0] for cell_type in cell_types])]
    diameter_um, nucleus_diameter_um, optical_density = (rng.uniform(*limits) for limits in ranges)
    is_flat = diameter_um > 32
    radius_px, nucleus_radius_px = diameter_um * px_per_um / 2, nucleus_diameter_um * px_per_um / 2
    aspect_ratio = 1 + rng.exponential(0.3 if diameter_um > 24 else 0.15)
    corner_count = int(rng.integers(4, 9)) if is_flat and rng.random() < 0.8 else 0
    outline = generate_blob_outline(
        rng, radius_px, min(aspect_ratio, 2.6), rng.uniform(0.03, 0.12), corner_count
    )
    side_px = int(2 * np.abs(outline).max() + 6 * px_per_um)
    outline += side_px / 2

    flaps = np.zeros((side_px, side_px), np.float32)
    for _ in range(rng.poisson(0.9) if is_flat else 0):
        outline, flap = fold_edge(rng, outline, radius_px, side_px)
        flaps += flap * rng.uniform(0.5, 1)
    coverage = compute_coverage(side_px, outline)
    cytoplasm = (
        optical_density * (1 + flaps) * coverage * generate_thickness_map(rng, coverage, radius_px, px_per_um)
    )
    if rng.random() < 0.35:
        granules = generate_speckle_noise(
            rng, coverage.shape, int(rng.uniform(10, 160)), rng.uniform(0.35, 0.7) * px_per_um
        )
        cytoplasm += granules * coverage * rng.uniform(0.15, 0.7)

    chromatin, nuclei = np.zeros_like(cytoplasm), []
    nucleus_region = shapely.Polygon(outline).buffer(-1.25 * nucleus_radius_px)
    centre = side_px / 2 + rng.normal(0, (0.4 if rng.random() < 0.2 else 0.2) * radius_px, 2)
    nuclear_optical_density = rng.uniform(0.6, 1.7) if nucleus_diameter_um < 7.5 else rng.uniform(0.2, 1.1)
    for _ in range(2 if is_flat and not nucleus_region.is_empty and rng.random() < 0.03 else 1):
        if not shapely.contains_xy(nucleus_region, *centre):
            centre = outline.mean(0) + rng.normal(0, 0.4 * px_per_um, 2)
        contour = generate_blob_outline(
            rng, nucleus_radius_px, 1 + min(rng.exponential(0.3), 1.2 if is_flat else 0.4), 0.035
        )
        nuclei.append((contour + centre).astype(np.float32))
        texture = generate_chromatin_texture(rng, compute_coverage(side_px, nuclei[-1]), px_per_um)
        chromatin += nuclear_optical_density * texture * coverage
        centre = centre + sample_unit_vector(rng) * nucleus_radius_px * rng.uniform(2.1, 2.8)
    halo = blur_image(compute_coverage(side_px, nuclei[0]), nucleus_radius_px * rng.uniform(0.6, 1.4))
    cytoplasm *= np.exp(halo * rng.normal(0, 0.7) * with_halo)
    if with_halo and diameter_um > 28 and rng.random() < (0.45 if nucleus_diameter_um > 12 else 0.03):
        cytoplasm *= generate_koilocyte_cavity(rng, side_px, nuclei[0].mean(0), nucleus_radius_px, px_per_um)
    return Sprite(cytoplasm.astype(np.float32), chromatin.astype(np.float32), outline, nuclei)


def generate_koilocyte_cavity(
    rng: Generator, side_px: int, centre: Array, nucleus_radius_px: float, px_per_um: float
) -> Array:
    """Return a factor on the cytoplasm: a clear space around the nucleus, with a dense rim."""
    contour = generate_blob_outline(rng, nucleus_radius_px * rng.uniform(1.4, 2.3), rng.uniform(1, 1.5), 0.1)
    cavity = blur_image(
        compute_coverage(side_px, contour + centre + rng.normal(0, 0.2 * nucleus_radius_px, 2)),
        rng.uniform(0.4, 1.2) * px_per_um,
    )
    rim = blur_image(cavity, rng.uniform(1.5, 4) * px_per_um) * (1 - cavity)
    return 1 - rng.uniform(0.5, 0.95) * cavity + rng.uniform(0.5, 3) * rim


def fold_edge(rng: Generator, outline: Array, radius_px: float, side_px: int) -> tuple[Array, Array]:
    """Fold one edge of the cell over. Returns the new outline, and the coverage of the doubled cytoplasm."""
    normal = sample_unit_vector(rng)
    height = (outline - side_px / 2) @ normal
    overhang = np.maximum(height - max(height.max() - rng.uniform(0.1, 0.5) * radius_px, 0.5 * radius_px), 0)
    displacement = overhang[:, None] * normal
    if np.count_nonzero(overhang) < 3:
        return outline, np.zeros((side_px, side_px), np.float32)
    return outline - displacement, compute_coverage(side_px, (outline - 2 * displacement)[overhang > 0])


def generate_thickness_map(rng: Generator, coverage: Array, radius_px: float, px_per_um: float) -> Array:
    """Return a factor on the cytoplasm, around 1: noise at three scales, creases, a thin or rolled rim."""
    side_px = len(coverage)
    log_thickness = rng.uniform(0.08, 0.3) * generate_smooth_noise(
        rng, coverage.shape, radius_px * rng.uniform(0.5, 1.2)
    )
    log_thickness += rng.uniform(0.02, 0.12) * generate_smooth_noise(rng, coverage.shape, 4 * px_per_um)
    log_thickness += rng.uniform(0.03, 0.16) * generate_smooth_noise(
        rng, coverage.shape, rng.uniform(0.8, 1.6) * px_per_um
    )
    for _ in range(rng.poisson(rng.uniform(0, 0.22) * radius_px / px_per_um)):
        crease = draw_crease(
            rng, side_px, radius_px * rng.uniform(0.5, 1.8), rng.uniform(0.4, 1.6) * px_per_um
        )
        log_thickness += crease * rng.uniform(-0.15, 0.6)
    edge_distance = cv2.distanceTransform((coverage > 0.5).astype(np.uint8), cv2.DIST_L2, 3)
    log_thickness -= rng.uniform(0, 0.7) * np.exp(-edge_distance / (radius_px * rng.uniform(0.08, 0.4)))
    rim_gain = rng.uniform(0, 0.7) + 0.35 * generate_smooth_noise(rng, coverage.shape, radius_px * 0.7)
    return np.exp(
        log_thickness + np.maximum(rim_gain, 0) * np.exp(-edge_distance / (rng.uniform(0.6, 1.6) * px_per_um))
    )


def generate_chromatin_texture(rng: Generator, coverage: Array, px_per_um: float) -> Array:
    """Return the relative optical density of a nucleus: grainy chromatin with a darker membrane."""
    membrane = rng.uniform(0, 1) * (1 - blur_image(coverage, 0.8 * px_per_um))
    grain = rng.uniform(0.04, 0.22) * generate_smooth_noise(
        rng, coverage.shape, rng.uniform(0.8, 1.8) * px_per_um
    )
    return blur_image(coverage * np.exp(grain + membrane), rng.uniform(0.2, 0.6) * px_per_um)
