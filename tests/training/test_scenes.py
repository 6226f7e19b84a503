"""Outlines, augmentation and the objects that are added to scenes."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st

from spcnet.annotations import read_labelled_directory
from spcnet.config import Config
from spcnet.geometry import compute_areas
from spcnet.synthetic.sprite import generate_blob_outline
from training.data.augmentation import Warp
from training.data.canvas import StainedCanvas
from training.data.hard_negatives import add_anucleate_discs
from training.data.patch import KNOWN, Instance, Patch, rasterise_outlines, trace_contour
from training.data.photometry import augment_photometry
from training.data.scene_source import SceneSource
from training.distributed import DistributedContext


def test_a_traced_outline_has_its_masks_area_with_holes_filled():
    y, x = np.mgrid[:80, :80] + 0.5
    distance = np.hypot(x - 40, y - 35)
    outline = trace_contour((distance < 25) & (distance > 8))
    assert compute_areas(outline) == pytest.approx((distance < 25).sum(), rel=0.02)
    assert shapely.Polygon(outline).centroid.coords[0] == pytest.approx((40, 35), abs=0.1)


@given(st.integers(0, 10**6))
def test_outlines_move_with_their_pixels(seed):
    rng = np.random.default_rng(seed)
    outline = generate_blob_outline(rng, 18, 1.5, 0.1) + 40
    patch = Patch(rasterise_outlines([outline], (80, 80)).astype(np.float32), [Instance(outline, None)])
    warp = Warp.sample(rng, np.full(2, 40), np.full(2, 64), rng.uniform(0.7, 1.4))
    box, warped = warp.transform_patch(patch, 128)
    pixels = warped.optical_density > 0.5
    mask = rasterise_outlines([warped.instances[0].cell], (128, 128))[box] > 0
    assert (pixels & mask).sum() / (pixels | mask).sum() > 0.88


@pytest.mark.parametrize("categories", [frozenset(), frozenset({"cell"})])
def test_partly_labelled_directories_get_hard_negatives_that_are_labelled_as_background(labelled, categories):
    images = [
        # At this pixel size the images are as small as single-cell crops.
        replace(image, fully_labelled_categories=categories, pixel_size_um=0.45)
        for image in read_labelled_directory(labelled[0])
    ]
    source = SceneSource.from_images(images, Config(), DistributedContext(torch.device("cpu")))
    rng = np.random.default_rng(0)
    add_anucleate_discs(rng, canvas := StainedCanvas(rng, 192, zoom=1), source)
    assert (np.count_nonzero(canvas.optical_density.mean(2) > 0.05) > 2000) == (not categories)
    assert (canvas.instances, canvas.ignore_mask.max()) == ([], KNOWN)


def test_photometric_augmentation_keeps_grey_scenes_grey_and_colour_scenes_in_colour():
    torch.manual_seed(0)
    grey, colour = torch.rand(16, 1, 32, 32).expand(-1, 3, -1, -1), torch.rand(16, 3, 32, 32)
    scenes = torch.cat([grey, colour])
    augmented = augment_photometry(scenes, channel_count=3)
    channel_ranges = (augmented.amax(1) - augmented.amin(1)).flatten(1).mean(1)
    assert channel_ranges[:16].max() == 0
    assert channel_ranges[16:].min() > 0.02
    assert (augmented - scenes).abs().flatten(1).mean(1).min() > 0.005
    assert augment_photometry(scenes, channel_count=1).shape == (32, 1, 32, 32)
