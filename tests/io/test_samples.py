"""Declared levels, extra channels and missing pixels give the intensities of a clean file."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from spcnet import SPCNetError
from spcnet.io import read_image

RGB = np.random.default_rng(0).integers(20, 230, (30, 40, 3), np.uint8)
GREY = RGB[..., 0].copy()
GDAL_NODATA, BLACK_LEVEL, MAX_SAMPLE_VALUE = 42113, 50714, 281


@pytest.fixture
def round_trip(tmp_path):
    def write_and_read(samples, page=None, **options):
        tifffile.imwrite(tmp_path / "a.tif", samples, **options)
        return read_image(tmp_path / "a.tif", page).pixels

    return write_and_read


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("dtype", ["uint16", "uint32", "int32", "float32"])
def test_white_is_zero_is_inverted_at_the_depth_of_the_data(round_trip, bit_depth, dtype):
    expected = GREY.astype(np.int64) << (bit_depth - 8)
    stored = (2**bit_depth - 1 - expected).astype(dtype)
    stored[3, 3], expected[3, 3] = 65535, 0
    assert np.array_equal(round_trip(stored, photometric="miniswhite"), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"extratags": [(MAX_SAMPLE_VALUE, "H", 1, 8191)]},
        {"ome": True, "metadata": {"SignificantBits": 13}},
        {"bitspersample": 13},
    ],
)
def test_white_is_zero_is_inverted_at_the_declared_depth(round_trip, options):
    expected = GREY.astype(np.uint16) + 7900
    assert np.array_equal(round_trip(8191 - expected, photometric="miniswhite", **options), expected)


def test_white_is_zero_is_inverted_for_bits_and_unit_floats(round_trip):
    assert np.array_equal(round_trip(GREY > 99, photometric="miniswhite"), (GREY <= 99) * 255)
    assert np.allclose(round_trip(1 - GREY / 255, photometric="miniswhite"), GREY / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("tag", "level"),
    [(("H", 1, 4000), 4000), (("2I", 1, (8000, 2)), 4000), (("H", 3, (10, 20, 30)), (10, 20, 30))],
)
def test_a_declared_black_level_is_subtracted_without_overflow(round_trip, tag, level):
    stored, expected = RGB + np.array(level, np.uint16), RGB.copy()
    stored[0, 0] = expected[0, 0] = 0
    assert np.array_equal(round_trip(stored, extratags=[(BLACK_LEVEL, *tag)]), expected)


def test_imagejs_signed_16_bit_offset_is_removed(round_trip):
    metadata = {"cf": 0, "c0": -32768.0, "c1": 1.0}
    assert np.array_equal(round_trip(GREY + np.uint16(32768), imagej=True, metadata=metadata), GREY)


@pytest.mark.parametrize("array", [GREY / 127.5 - 1, GREY + np.uint16(32768), GREY - np.int16(99), ~GREY])
def test_undeclared_offsets_are_left_to_preprocessing(array):
    image = read_image(array)
    assert np.allclose(image.pixels, array, atol=1e-6)
    assert np.corrcoef(image.to_rgb8()[..., 0].ravel(), array.ravel())[0, 1] > 0.7


@pytest.mark.parametrize(
    ("dtype", "value"), [("float32", -9999), ("float32", np.nan), ("float64", -1.7e308), ("uint16", 65535)]
)
def test_a_no_data_margin_is_black_and_an_isolated_no_data_pixel_copies_a_neighbour(round_trip, dtype, value):
    stored, expected = GREY.astype(dtype), GREY.copy()
    stored[:5], expected[:5] = value, 0
    stored[15, 15], expected[15, 15] = value, GREY[15, 14]
    assert np.array_equal(round_trip(stored, extratags=[(GDAL_NODATA, "s", 0, str(value))]), expected)


@pytest.mark.parametrize(("background", "fill_value"), [(230, 255), (255, 0)])
@pytest.mark.parametrize("container", ["array", "a.png", "a.tif"])
def test_transparent_pixels_get_a_constant_that_differs_from_the_background(
    tmp_path, container, background, fill_value
):
    rgba = np.dstack([RGB, np.full_like(GREY, 255)])
    rgba[20:, :, :3] = background
    rgba[:5, :, 3], rgba[5, :, 3] = 0, 100
    source = rgba.copy()
    if container != "array":
        Image.fromarray(rgba).save(source := tmp_path / container)
    pixels = read_image(source).pixels
    assert (pixels[:6] == fill_value).all()
    assert np.array_equal(pixels[6:], rgba[6:, :, :3])


@given(st.integers(0, 2**32), st.floats(0, 0.9), st.integers(1, 12), st.integers(1, 12))
def test_nan_pixels_change_no_other_pixel_and_not_the_callers_array(seed, fraction, height, width):
    array = GREY[:height, :width].astype(np.float32)
    is_missing = np.random.default_rng(seed).random(array.shape) < fraction
    is_missing[0, 0] = False
    array[is_missing] = np.nan
    pixels = read_image(array).pixels
    assert np.isfinite(pixels).all()
    assert np.array_equal(np.isnan(array), is_missing)
    assert np.array_equal(pixels[~is_missing], array[~is_missing])


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_two_samples_without_declared_alpha_are_two_channels(round_trip, planar):
    stored = RGB[..., :2] if planar == "contig" else RGB.transpose(2, 0, 1)[:2]
    options = {"photometric": "minisblack", "planarconfig": planar, "extrasamples": ["unspecified"]}
    with pytest.raises(SPCNetError, match=r"2 channels.*--page"):
        round_trip(stored, **options)
    assert np.array_equal(round_trip(stored, page=2, **options), RGB[..., 1])


def test_a_channel_last_array_that_was_saved_without_axes_is_read_by_channel(round_trip):
    with pytest.raises(SPCNetError, match="2 channels"):
        round_trip(RGB[..., :2])
    assert np.array_equal(round_trip(RGB[..., :2], page=2), RGB[..., 1])


@pytest.mark.parametrize("colour", [GREY, RGB], ids=["grey", "rgb"])
@pytest.mark.parametrize("extra", [RGB[..., 1], (GREY > 200).astype(np.uint8)], ids=["stain", "labels"])
def test_an_arrays_extra_channel_that_is_not_a_mask_is_ambiguous(colour, extra):
    array = np.dstack([colour, extra])
    with pytest.raises(SPCNetError, match="not a transparency mask"):
        read_image(array)
    assert np.array_equal(read_image(array, page=1).pixels, GREY)


def test_a_channel_that_is_declared_as_alpha_but_is_not_a_mask_is_ignored(round_trip):
    fluorescence = np.where(GREY > 180, GREY, 0)
    assert np.array_equal(round_trip(np.dstack([RGB, fluorescence]), extrasamples=["unassalpha"]), RGB)


def test_premultiplied_colours_are_restored(round_trip):
    alpha = np.full_like(GREY, 255)
    alpha[:10] = 128
    premultiplied = np.dstack([np.rint(RGB * (alpha[..., None] / 255)).astype(np.uint8), alpha])
    assert np.abs(round_trip(premultiplied, extrasamples=["assocalpha"]) - RGB.astype(int)).max() <= 2
