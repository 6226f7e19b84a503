"""Pyramidal and very large TIFFs are slides, of which only the requested region is decoded."""

import pickle
import tracemalloc
import zlib

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from spcnet import SPCNetError
from spcnet.io import Slide, read_image, read_page_count, tiff
from spcnet.io.pixels import resize_image
from tests.helpers.datasets import compute_best_ious

RGB = np.random.default_rng(0).integers(20, 230, (200, 296, 3), np.uint8)
LAYOUTS = {
    "YXS": {"photometric": "rgb"},
    "SYX": {"photometric": "rgb", "planarconfig": "separate"},
    "CYX": {"photometric": "minisblack"},
}


def write_pyramid(path, pixels, axes="YXS", label_position=None, compression="zlib"):
    levels = [resize_image(pixels, 1 / downsample) for downsample in (1, 2, 4)]
    levels = [level if axes == "YXS" else level.transpose(2, 0, 1) for level in levels]
    options = {"tile": (64, 64), "compression": compression, **LAYOUTS[axes]}
    with tifffile.TiffWriter(path, ome=True) as file:
        if label_position == "first":
            file.write(RGB[:150, :150], metadata={"Name": "label image"})
        metadata = {"axes": axes, "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
        file.write(levels[0], subifds=2, metadata=metadata, **options)
        for level in levels[1:]:
            file.write(level, subfiletype=1, **options)
        if label_position == "last":
            file.write(RGB[:110, :120])
    return path


@pytest.mark.parametrize("axes", LAYOUTS)
@pytest.mark.parametrize("label_position", [None, "first", "last"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_pyramidal_ome_tiff_is_read_by_level(tmp_path, axes, label_position, dtype):
    pixels = RGB.astype(dtype)
    path = write_pyramid(tmp_path / "a.ome.tif", pixels, axes, label_position)
    slide = pickle.loads(pickle.dumps(read_image(path)))
    assert isinstance(slide, Slide)
    assert (slide.shape, slide.pixel_size_um, read_page_count(path)) == ((200, 296), 0.5, 1)
    assert [slide.select_level(zoom) for zoom in (2, 1, 0.5, 0.3, 0.25, 0.01)] == [0, 0, 1, 1, 2, 2]
    assert slide.pixels.dtype == dtype and np.array_equal(slide.pixels, pixels)
    assert np.array_equal(slide.read(0.25, np.s_[7:40, 60:]), resize_image(pixels, 0.25)[7:40, 60:])
    assert slide.to_rgb8().dtype == np.uint8


@pytest.mark.parametrize(("dtype", "gain"), [("uint8", 1), ("uint16", 16)])
def test_a_pyramid_gives_the_cells_of_its_array(model, smear, tmp_path, dtype, gain):
    path = write_pyramid(tmp_path / "a.ome.tif", smear.pixels.astype(dtype) * gain, "CYX", "last")
    expected = model.segment(smear.pixels, pixel_size=0.5)
    assert (compute_best_ious(expected.polygons, model.segment(path).polygons) > 0.8).mean() > 0.8


def test_jpeg_tiles_are_decoded_to_rgb(smear, tmp_path):
    slide = read_image(write_pyramid(tmp_path / "a.ome.tif", smear.pixels, compression="jpeg"))
    assert np.abs(slide.pixels - smear.pixels.astype(float)).mean() < 2


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"byteorder": ">"},
        {"compression": "lzw", "predictor": True, "rowsperstrip": 7},
        {"tile": (48, 32)},
    ],
)
def test_any_region_of_a_large_16_bit_tiff_equals_the_arrays(tmp_path, monkeypatch, options):
    monkeypatch.setattr(tiff, "MAX_DEEP_PIXELS", 1000)
    pixels = RGB * np.uint16(200)
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    slide = read_image(tmp_path / "a.tif")

    @given(st.integers(0, 199), st.integers(0, 295), st.integers(1, 300), st.integers(1, 300))
    def check_region(top, left, height, width):
        box = np.s_[top : top + height, left : left + width]
        assert np.array_equal(slide.read(1, box), pixels[box])

    check_region()


def test_a_151_megapixel_16_bit_tiff_is_read_in_bounded_memory(tmp_path):
    tile = zlib.compress(np.full((512, 512, 3), 50_000, np.uint16).tobytes())
    options = {"shape": (12288, 12288, 3), "dtype": "uint16", "tile": (512, 512), "compression": "zlib"}
    tifffile.imwrite(tmp_path / "a.tif", iter([tile] * 576), photometric="rgb", **options)
    tracemalloc.start()
    try:
        pixels = read_image(tmp_path / "a.tif").read(0.1, np.s_[:400, :400])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (pixels == 50_000).all()
    assert peak_bytes < 100e6


@pytest.mark.parametrize(
    ("dtype", "background", "fill_value"), [("uint8", 230, 255), ("uint8", 255, 0), ("uint16", 4000, 0)]
)
def test_unscanned_tiles_get_a_constant_that_differs_from_the_background(
    tmp_path, monkeypatch, dtype, background, fill_value
):
    monkeypatch.setattr(tiff, "MAX_PIXELS", 1000)
    monkeypatch.setattr(tiff, "MAX_DEEP_PIXELS", 1000)
    tiles = iter([np.full((64, 64, 3), background, dtype), None] * 2)
    tifffile.imwrite(
        tmp_path / "a.tif", tiles, shape=(128, 128, 3), dtype=dtype, tile=(64, 64), compression="zlib"
    )
    slide = read_image(tmp_path / "a.tif")
    assert (slide.read(1, np.s_[:, 64:]) == fill_value).all()
    assert set(np.unique(slide.read(0.3))) == {background, fill_value}


def test_page_selects_a_channel_of_a_pyramid(tmp_path):
    path = write_pyramid(tmp_path / "a.ome.tif", RGB[..., :2].copy(), "CYX")
    with pytest.raises(SPCNetError, match="2 channels"):
        read_image(path)
    slide = read_image(path, page=2)
    assert slide.page_count == 2
    assert np.array_equal(slide.pixels, RGB[..., [1, 1, 1]])


def test_a_damaged_tile_raises_an_error_that_names_the_file(tmp_path):
    path = write_pyramid(tmp_path / "a.ome.tif", RGB)
    with tifffile.TiffFile(path) as file:
        offset = file.pages.first.dataoffsets[1]
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(100))
    with pytest.raises(SPCNetError, match=r"a\.ome\.tif.*damaged"):
        read_image(path).read(1)
