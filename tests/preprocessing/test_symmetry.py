"""Pixels, points and rays stay consistent under each of the eight symmetries."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from spcnet.geometry import convert_rays_to_polygons
from spcnet.preprocessing.symmetry import SYMMETRIES, find_canonical_symmetry

IMAGE = np.arange(35, dtype=np.float32).reshape(5, 7)


@pytest.mark.parametrize("symmetry", SYMMETRIES)
def test_points_move_with_their_pixels_and_the_inverse_restores_them(symmetry):
    transformed = symmetry.transform_array(IMAGE)
    x, y = symmetry.transform_points(np.array([5.5, 1.5]), IMAGE.shape)
    assert transformed[int(y), int(x)] == IMAGE[1, 5]
    assert np.array_equal(symmetry.transform_tensor(torch.from_numpy(IMAGE)), transformed)
    assert np.array_equal(symmetry.invert().transform_array(transformed), IMAGE)
    assert np.array_equal(symmetry.copy_array(IMAGE), transformed)


@pytest.mark.parametrize("symmetry", SYMMETRIES)
@pytest.mark.parametrize("ray_count", [4, 32, 256])
def test_reordered_rays_draw_the_transformed_polygon(symmetry, ray_count):
    centre, rays = np.array([[30.0, 20.0]]), np.random.default_rng(0).uniform(3, 9, (1, ray_count))
    order = symmetry.get_ray_order(ray_count)
    expected = symmetry.transform_points(convert_rays_to_polygons(centre, rays), (50, 70))[:, order]
    actual = convert_rays_to_polygons(symmetry.transform_points(centre, (50, 70)), rays[:, order])
    assert actual == pytest.approx(expected, abs=1e-4)


@given(st.integers(0, 10**6), st.sampled_from([(9, 9), (6, 11), (12, 5, 3)]))
def test_every_flip_and_rotation_has_the_same_canonical_orientation(seed, shape):
    image = np.random.default_rng(seed).random(shape, np.float32)
    variants = [np.ascontiguousarray(symmetry.transform_array(image)) for symmetry in SYMMETRIES]
    first, *others = (find_canonical_symmetry(variant).transform_array(variant) for variant in variants)
    assert all(np.array_equal(first, other) for other in others)
