"""Features of drawn shapes, whose expected values follow from geometry."""

import tracemalloc
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import shapely
import tifffile

from spcnet.io import Slide, read_image
from tests.helpers.shapes import build_cells, build_ellipse, build_rectangle

CELL, NUCLEUS = build_rectangle(60, 60, 80, 60), build_rectangle(80, 70, 20, 20)
BACKGROUND, CYTOPLASM_TRANSMITTANCE, NUCLEUS_TRANSMITTANCE = 200, [0.8, 0.5, 0.6], [0.2, 0.1, 0.4]


def draw_stained_cell(shape=(200, 200)):
    """`CELL` and `NUCLEUS` with uniform stains, as uint8 RGB."""
    pixels = np.full((*shape, 3), BACKGROUND, np.uint8)
    pixels[160:190, 10:40] = 150  # A single rectangle would be taken for a field of view in a margin.
    pixels[60:120, 60:140] = np.multiply(BACKGROUND, CYTOPLASM_TRANSMITTANCE)
    pixels[70:90, 80:100] = np.multiply(BACKGROUND, NUCLEUS_TRANSMITTANCE)
    return pixels


def measure_cell(pixels=None, cell=CELL, nuclei=(NUCLEUS,), **fields):
    cells = replace(build_cells([cell], nuclei=[(0, nucleus) for nucleus in nuclei]), **fields)
    return (
        cells.attach_image(draw_stained_cell() if pixels is None else pixels)
        .to_dataframe(features=True)
        .iloc[0]
    )


def assert_values(row, tolerance, **expected):
    assert row[list(expected)].to_dict() == pytest.approx(expected, rel=tolerance, abs=1e-6)


@pytest.mark.parametrize("pixel_aspect", [1, 0.7, 1.3])
def test_an_ellipse_has_its_physical_shape_for_any_pixel_aspect(pixel_aspect):
    cell = build_ellipse(100, 100, 80, 48 / pixel_aspect)
    nucleus = build_ellipse(112, 100 + 16 / pixel_aspect, 12, 20 / pixel_aspect)
    assert_values(
        measure_cell(cell=cell, nuclei=[nucleus], pixel_size_um=0.5, pixel_aspect=pixel_aspect),
        0.015,
        cytoplasm_major_axis_um=80,
        cytoplasm_minor_axis_um=48,
        cytoplasm_major_axis_px=160,
        cytoplasm_eccentricity=0.8,
        cytoplasm_solidity=1,
        cytoplasm_perimeter_um=204.2,  # Ramanujan's formula for the semi-axes 40 and 24.
        cytoplasm_area_um2=np.pi * (40 * 24 - 10 * 6),
        nucleus_major_axis_um=20,
        nucleus_minor_axis_um=12,
        nucleus_eccentricity=0.8,
        nucleus_perimeter_um=51.05,
        nucleus_offset_um=10,
        nucleus_relative_offset=10 / np.sqrt(40 * 24),
    )


def test_a_concave_outline_has_its_exact_solidity_and_perimeter():
    l_shape = [(60, 60), (140, 60), (140, 100), (100, 100), (100, 140), (60, 140)]
    assert_values(measure_cell(cell=l_shape), 1e-9, cytoplasm_solidity=6 / 7, cytoplasm_perimeter_px=320)


@pytest.mark.parametrize("gain", [np.uint8(1), np.uint16(20), np.float32(1 / 255)])
def test_optical_density_is_minus_log10_of_the_transmittance_at_any_bit_depth(gain):
    row = measure_cell(draw_stained_cell() * gain, pixel_size_um=0.5)
    for part, transmittance, area_px in (
        ("nucleus", NUCLEUS_TRANSMITTANCE, 400),
        ("cytoplasm", CYTOPLASM_TRANSMITTANCE, 4400),
    ):
        grey_od = -np.log10(np.dot(transmittance, [0.299, 0.587, 0.114]))
        names = ["od_red", "od_green", "od_blue", "od", "od_sd", "integrated_od_px", "integrated_od_um2"]
        expected = [*-np.log10(transmittance), grey_od, 0, grey_od * area_px, grey_od * area_px / 4]
        assert row[[f"{part}_{name}" for name in names]].tolist() == pytest.approx(
            expected, rel=1e-3, abs=1e-6
        )


def test_a_grey_image_has_no_channel_densities():
    row = measure_cell(draw_stained_cell()[..., 1])
    assert row["nucleus_od"] == pytest.approx(1, rel=1e-3)
    assert np.isnan(row["nucleus_od_red"])


def test_a_uniform_nucleus_has_no_texture_despite_the_cytoplasm_in_its_bounding_box():
    row = measure_cell(nuclei=[build_ellipse(90, 80, 10, 10)])
    assert_values(row, 1e-9, nucleus_texture_contrast=0, nucleus_texture_energy=1, nucleus_texture_entropy=0)


def test_a_striped_nucleus_has_the_texture_of_its_pixel_pairs():
    pixels = draw_stained_cell()[..., 1].copy()
    pixels[70:90, 80:100] = [100, 50] * 10  # Densities of 0.301 and 0.602: levels 9 and 19.
    # Of 380 horizontal, 380 vertical and 722 diagonal pairs, only the vertical ones are equal.
    unequal = 1102 / 1482
    probabilities = np.array([unequal, unequal, 1 - unequal, 1 - unequal]) / 2
    assert_values(
        measure_cell(pixels),
        1e-3,
        nucleus_od_sd=np.log10(2) / 2,
        nucleus_texture_contrast=100 * unequal,
        nucleus_texture_homogeneity=1 - unequal + unequal / 101,
        nucleus_texture_energy=np.linalg.norm(probabilities),
        nucleus_texture_correlation=1 - 2 * unequal,
        nucleus_texture_entropy=-(probabilities * np.log(probabilities)).sum(),
    )


def test_shape_describes_the_largest_nucleus_and_density_all_nuclei():
    row = measure_cell(draw_stained_cell()[..., 1], nuclei=[build_rectangle(110, 100, 10, 10), NUCLEUS])
    assert_values(row, 1e-3, nucleus_perimeter_px=80, nucleus_integrated_od_px=400 + 100 * np.log10(2))


def test_a_cut_cell_has_no_cytoplasm_shape_or_integral():
    row = measure_cell(cell=build_rectangle(60, 60, 140, 60))
    assert row[["cytoplasm_perimeter_px", "cytoplasm_integrated_od_px", "nucleus_offset_px"]].isna().all()
    assert row[["cytoplasm_od", "nucleus_perimeter_px", "nucleus_integrated_od_px"]].notna().all()


def test_the_margin_does_not_dilute_the_density_of_a_cut_cell():
    row = measure_cell(cell=build_rectangle(60, 60, 100, 60), margin=shapely.box(140, 0, 200, 200))
    assert_values(row, 1e-3, cytoplasm_od_green=np.log10(2))


@pytest.mark.parametrize("nuclei", [[], [build_rectangle(80.6, 70.6, 0.2, 0.2)]], ids=["none", "subpixel"])
def test_without_nucleus_pixels_their_features_are_empty(nuclei):
    row = measure_cell(nuclei=nuclei)
    assert row[["nucleus_od", "nucleus_texture_contrast", "nucleus_eccentricity"]].isna().all()
    assert row["cytoplasm_perimeter_px"] == 280


def test_a_slide_is_measured_like_a_photograph_without_reading_all_of_it(tmp_path):
    side_px, tile_px = 6144, 256
    tile = draw_stained_cell((tile_px, tile_px))
    with tifffile.TiffWriter(path := tmp_path / "slide.svs") as file:
        for downsample in (1, 4):
            level_tile = np.tile(tile[::downsample, ::downsample], (downsample, downsample, 1))
            file.write(
                (level_tile for _ in range((side_px // downsample // tile_px) ** 2)),
                shape=(side_px // downsample, side_px // downsample, 3),
                dtype=np.uint8,
                tile=(tile_px, tile_px),
                compression="zlib",
                compressionargs={"level": 1},
                description="Aperio Image Library\n|MPP = 0.5",
                metadata=None,
            )
    assert isinstance(read_image(path), Slide)
    corners = list(product((side_px - tile_px, 0), repeat=2))
    nuclei = [(index, NUCLEUS + corner) for index, corner in enumerate(corners)]
    cells = build_cells([CELL + corner for corner in corners], nuclei=nuclei, shape=(side_px, side_px))
    expected = measure_cell().filter(regex="^(nucleus|cytoplasm)_").dropna().to_dict()
    tracemalloc.start()
    try:
        table = cells.attach_image(path).to_dataframe(features=True)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < side_px**2 * 3 / 2
    for _, row in table.iterrows():
        assert_values(row, 1e-3, **expected)
