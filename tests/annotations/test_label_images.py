"""Label images, as uploaded for ground truth."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as rle

from spcnet.annotations.masks import decode_box_mask, encode_box_mask, encode_polygon, trace_mask
from tests.helpers.datasets import read_label_image


@given(st.integers(0, 10**6))
def test_a_mask_encoded_from_its_box_equals_the_full_size_mask(seed):
    rng, mask = np.random.default_rng(seed), np.zeros((5, 7), bool)
    box = np.s_[rng.integers(2) : rng.integers(4, 6), rng.integers(2) : rng.integers(6, 8)]
    mask[box] = rng.random(mask[box].shape) < 0.7
    assert np.array_equal(rle.decode(encode_box_mask(mask[box], box, mask.shape)), mask)


def test_a_binary_mask_is_split_into_cells_and_colours_are_labels(tmp_path):
    pixels = np.zeros((40, 60, 3), np.uint8)
    pixels[5:15, 5:15] = pixels[20:30, 20:40] = 255
    Image.fromarray(pixels[..., 0]).save(tmp_path / "binary.png")
    pixels[20:30, 20:40], pixels[20:30, 40:45] = (255, 0, 0), (0, 255, 0)
    Image.fromarray(pixels).save(tmp_path / "colours.png")
    assert sorted(rle.area(read_label_image(tmp_path / "binary.png").cells)) == [100, 200]
    assert sorted(rle.area(read_label_image(tmp_path / "colours.png").cells)) == [50, 100, 200]


@pytest.mark.parametrize("value", [1, 7, 255, (255, 255, 255), (200, 0, 0)], ids=str)
def test_a_tightly_cropped_cell_that_covers_most_of_the_border_is_the_foreground(tmp_path, value):
    mask = np.hypot(*np.mgrid[-100:100, -100:100]) < 120
    Image.fromarray(np.uint8(np.multiply.outer(mask, value))).save(tmp_path / "tight.png")
    assert rle.area(read_label_image(tmp_path / "tight.png").cells).tolist() == [mask.sum()]


@pytest.mark.parametrize("background", [1, 255])
def test_a_mask_with_cells_of_value_zero_is_still_read(tmp_path, background):
    pixels = np.full((60, 60), background, np.uint8)
    pixels[:5, :5] = pixels[20:30, 20:30] = 0
    Image.fromarray(pixels).save(tmp_path / "inverted.png")
    assert rle.area(read_label_image(tmp_path / "inverted.png").cells).tolist() == [25, 100]


@given(st.integers(0, 10**6))
def test_a_traced_outline_gives_its_mask_again(seed):
    rng = np.random.default_rng(seed)
    centre, radii = rng.uniform(0, 30, 2), rng.uniform(3, 20, 2)
    mask = np.hypot(*((np.mgrid[:30, :30].T - centre) / radii).T) < 1
    outline = trace_mask(rle.encode(np.asfortranarray(mask)))
    assert np.array_equal(rle.decode(encode_polygon(outline, mask.shape)), mask)


@given(st.integers(0, 10**6), st.sampled_from([0, 0.1, 0.7, 1]))
def test_a_mask_decoded_in_its_box_equals_the_full_size_mask(seed, density):
    rng, mask = np.random.default_rng(seed), np.zeros((70, 50), bool)
    box = np.s_[rng.choice([0, 33]) : rng.choice([36, 70]), rng.choice([0, 20]) : rng.choice([22, 50])]
    mask[box] = rng.random(mask[box].shape) < density
    box_mask, box = decode_box_mask(rle.encode(np.asfortranarray(mask)))
    assert np.array_equal(box_mask, mask[box]) and box_mask.sum() == mask.sum()
