"""Placing real images and cells on a canvas."""

import cv2
import numpy as np
from numpy.random import Generator

from spcnet.geometry import Array, compute_diameters
from spcnet.io.pixels import resize_image
from spcnet.preprocessing.symmetry import SYMMETRIES
from spcnet.synthetic.sprite import sample_unit_vector

from .augmentation import Warp, sample_log_uniform
from .canvas import StainedCanvas
from .patch import Patch
from .patch_pools import PatchPools, sample_patch
from .scene_source import SceneSource
from .stain import jitter_appearance


def add_image_crop(rng: Generator, canvas: StainedCanvas, source: SceneSource) -> None:
    """Fill `canvas` with a warped region of one of `source.images`, usually around a cell."""
    index = rng.choice(len(source.images), p=source.image_probabilities)
    image, priorities = source.images[index], source.cell_priorities[index]
    if image.optical_density.ndim == 2:
        canvas.is_grey |= rng.random() < 0.5
    centre = rng.uniform(0.1, 0.9, 2) * image.size
    if image.instances and rng.random() < 0.85:
        centre = image.instances[rng.choice(len(priorities), p=priorities / priorities.sum())].centre
    region_px = canvas.side_px / canvas.zoom / image.zoom
    margin = np.minimum(0.38 * region_px, image.size / 2)  # Keeps most of the region inside the image.
    centre = np.clip(centre + rng.uniform(-0.25, 0.25, 2) * region_px, margin, image.size - margin)
    warp = Warp.sample(rng, centre, np.full(2, canvas.side_px / 2), canvas.zoom * image.zoom)
    canvas.add_warped_patch(image, warp)


def tile_cell_crops(rng: Generator, canvas: StainedCanvas, crops: list[Patch]) -> None:
    """Add whole `crops` in rows with background between them, as padding surrounds a small image."""
    x = y = bottom = 0
    canvas.zoom *= sample_log_uniform(rng, 0.9, 1.4)  # The cells of such crops are small.
    for _ in range(60):
        crop = sample_patch(rng, crops)
        crop = resize_and_flip_crop(rng, crop, canvas.zoom * crop.zoom)
        width, height = crop.size
        if x + width > canvas.side_px and x > canvas.side_px / 2:
            x, y = 0, bottom + int(rng.integers(8, 20))
        if x + width > canvas.side_px or y + height > canvas.side_px:
            continue
        instances = [instance.translate_outlines(np.array([x, y])) for instance in crop.instances]
        box = np.s_[y : y + height, x : x + width]
        canvas.add_patch(box, Patch(crop.optical_density, instances, crop.ignore_mask))
        x, bottom = x + width + rng.integers(8, 20), max(bottom, y + height)


def resize_and_flip_crop(rng: Generator, crop: Patch, zoom: float) -> Patch:
    """Resize `crop` by `zoom`, then flip and transpose it at random, so that it stays a rectangle."""
    assert crop.ignore_mask is not None
    optical_density = resize_image(crop.optical_density, zoom)
    size = np.array(optical_density.shape[1::-1])
    ignore_mask = cv2.resize(crop.ignore_mask, size.tolist(), interpolation=cv2.INTER_NEAREST_EXACT)
    symmetry, factors = SYMMETRIES[rng.integers(len(SYMMETRIES))], (size / crop.size).astype(np.float32)
    instances = [
        instance.transform_outlines(
            lambda points: symmetry.transform_points(points * factors, ignore_mask.shape)
        )
        for instance in crop.instances
    ]
    return Patch(symmetry.transform_array(optical_density), instances, symmetry.transform_array(ignore_mask))


def add_cells(rng: Generator, canvas: StainedCanvas, pools: PatchPools, patch_count: int) -> None:
    """Add up to `patch_count` cells or clumps, each at random or next to an earlier cell."""
    clump_probability = rng.uniform(0.1, 0.9)
    # Cells of one type are shed together and lie side by side, so a patch may be repeated next to itself.
    repeat_probability = float(rng.choice([0, 0, 0.7]))
    max_instance_count = len(canvas.instances) + 1.5 * patch_count
    patch = None
    for _ in range(patch_count):
        if len(canvas.instances) >= max_instance_count:
            break
        is_repeat = patch is not None and len(patch.instances) == 1 and rng.random() < repeat_probability
        if patch is None or not is_repeat:
            patch = pools.sample_cell(rng)
        zoom, instance = canvas.zoom * patch.zoom * sample_log_uniform(rng, 0.82, 1.15), patch.instances[0]
        positions = rng.uniform(0.05, 0.95, (5, 2)) * canvas.side_px
        is_adjacent = len(canvas.instances) and (is_repeat or rng.random() < clump_probability)
        if is_adjacent and instance.cell is not None:
            positions = sample_adjacent_positions(
                rng, canvas, compute_diameters(instance.cell) * zoom, is_repeat
            )
        clearances = canvas.compute_clearance(positions)
        if clearances.max() > 9 * canvas.zoom:
            warp = Warp.sample(rng, instance.centre, positions[clearances.argmax()], zoom)
            canvas.add_warped_patch(jitter_appearance(rng, patch), warp)


def sample_adjacent_positions(
    rng: Generator, canvas: StainedCanvas, diameter_px: Array, is_repeat: bool
) -> Array:
    """Positions (3, 2) at which a cell overlaps the latest cell if `is_repeat`, else a random one."""
    centres = canvas.centres
    if is_repeat:
        distance_px, neighbour = diameter_px * rng.uniform(0.6, 0.95), centres[-1]
    else:
        distance_px = (diameter_px / 2 + 25 * canvas.zoom) * rng.uniform(0.35, 0.95)
        neighbour = centres[rng.integers(len(centres))]
    positions = np.array([neighbour + distance_px * sample_unit_vector(rng) for _ in range(3)])
    return np.clip(positions, -8, canvas.side_px + 8)


def add_isolated_patch(rng: Generator, canvas: StainedCanvas, patch: Patch) -> None:
    """Add `patch` at the palest of three random positions, unless an anchor is near it."""
    positions = rng.integers(6, canvas.side_px - 6, (3, 2))
    position = positions[canvas.optical_density[positions[:, 1], positions[:, 0]].sum(1).argmin()]
    diameter_px = compute_diameters(patch.instances[0].outline) if patch.instances else patch.size.min() / 2
    min_clearance_px = max(16, 0.6 * float(diameter_px) * patch.zoom) * canvas.zoom
    if canvas.compute_clearance(position) > min_clearance_px:
        zoom = canvas.zoom * patch.zoom * sample_log_uniform(rng, 0.85, 1.15)
        canvas.add_warped_patch(patch, Warp.sample(rng, patch.size / 2, position, zoom))
