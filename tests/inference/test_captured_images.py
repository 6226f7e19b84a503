"""Right measurements, or a warning, from images with margins, uneven light and wrong metadata."""

import cv2
import numpy as np
import pytest
import shapely
import tifffile

from spcnet.errors import SPCNetWarning
from spcnet.io import RasterImage
from spcnet.measurements import measure_cells
from tests.helpers.datasets import compute_best_ious


def write_slide(path, pixels, pixel_size_um):
    description = f"Aperio Image Library v1\n640x480 (128x128) RGB|AppMag = 20|MPP = {pixel_size_um}"
    tifffile.imwrite(path, pixels, tile=(128, 128), metadata=None, description=description)
    return path


def get_median(cells, column):
    return np.nanmedian(measure_cells(cells)[column])


@pytest.mark.parametrize(("width", "fill"), [(12, 255), (12, 0), (900, 0)])
def test_a_margin_changes_no_cell_and_no_measurement(model, smear, width, fill):
    field = (smear.pixels[60:420, 80:560] * 0.65).astype(np.uint8)
    expected = model.segment(field)
    cells = model.segment(np.pad(field, ((width, width), (width, width), (0, 0)), constant_values=fill))
    assert np.allclose(cells.polygons - width, expected.polygons, atol=1e-3)
    assert np.allclose(cells.nuclear_optical_density, expected.nuclear_optical_density)
    assert expected.cut_by_border.any()
    assert np.array_equal(cells.cut_by_border, expected.cut_by_border)


def test_the_maps_of_an_image_with_a_margin_span_the_whole_image(model, smear):
    prediction = model.predict(np.pad(smear.pixels, ((300, 0), (0, 200), (0, 0))), pixel_size=0.5)
    columns, rows = (
        (prediction.decode().centres / (840, 780) * prediction.probability.shape[::-1]).astype(int).T
    )
    assert np.median(prediction.probability[rows, columns]) > 0.5
    assert np.isfinite(prediction.distances_px[:, rows, columns]).mean() > 0.9
    assert not prediction.probability[: len(prediction.probability) // 3].any()


@pytest.mark.parametrize("kind", ["eyepiece", "unscanned tiles"])
def test_cells_that_a_margin_cuts_have_no_nc_ratio(model, smear, tmp_path, kind):
    if kind == "eyepiece":
        field = shapely.Point(320, 240).buffer(200)
        image = smear.pixels * cv2.circle(np.zeros((480, 640), np.uint8), (320, 240), 200, 1, -1)[..., None]
    else:
        pixels, field = (smear.pixels * 0.9).astype(np.uint8), shapely.box(0, 0, 640, 480)
        for left, top in ((128, 0), (256, 128), (384, 256), (128, 256)):
            pixels[top : top + 128, left : left + 128] = 255
            field -= shapely.box(left, top, left + 128, top + 128)
        image = write_slide(tmp_path / "slide.svs", pixels, 0.5)
    cells = model.segment(image, pixel_size=0.5)
    true_centres = np.array([nuclei[0].mean(0) for nuclei in smear.nuclei])
    indices = np.linalg.norm(cells.centres[:, None] - true_centres, axis=2).argmin(1)
    outlines = np.array([shapely.Polygon(smear.outlines[index]) for index in indices])
    is_cut = shapely.area(shapely.difference(outlines, field)) > 0.05 * shapely.area(outlines)
    assert is_cut.any()
    assert np.isnan(cells.nc_ratios[is_cut]).all()
    assert not cells.cut_by_border[shapely.within(outlines, field.buffer(-12))].any()


def test_uneven_light_changes_neither_the_cells_nor_their_darkness(model, smear, cells):
    shaded = model.segment((smear.pixels * np.linspace(1, 0.5, 640)[:, None]).astype(np.uint8))
    assert (compute_best_ious(cells.polygons[cells.scores > 0.5], shaded.polygons) > 0.8).all()
    assert get_median(shaded, "nuclear_darkness") == pytest.approx(
        get_median(cells, "nuclear_darkness"), rel=0.05
    )


def test_one_negative_pixel_changes_nothing(model, smear, cells):
    pixels = smear.pixels / np.float32(255)
    pixels[5, 5] = -20
    result = model.segment(pixels)
    assert not result.warnings
    assert get_median(result, "nuclear_darkness") == pytest.approx(
        get_median(cells, "nuclear_darkness"), rel=0.02
    )


@pytest.mark.parametrize(
    ("convert", "cause"),
    [
        (lambda pixels: 255 - pixels, "inverted"),
        (lambda pixels: pixels.astype(np.uint16) * 16 + 32768, "black-level offset"),
        (lambda pixels: pixels / 127.5 - 1, "negative"),
    ],
)
def test_values_that_are_not_transmitted_light_get_a_warning(model, smear, convert, cause):
    with pytest.warns(SPCNetWarning) as issued:
        cells = model.segment(convert(smear.pixels))
    assert cause in " ".join(cells.warnings)
    assert any(cause in str(warning.message) and warning.filename == __file__ for warning in issued)


def test_pixels_that_are_not_square_give_the_same_areas(model, smear):
    expected = model.segment(RasterImage(smear.pixels, 0.5))
    cells = model.segment(RasterImage(cv2.resize(smear.pixels, None, fx=1, fy=1.25), 0.5, 0.8))
    assert not cells.warnings
    assert get_median(cells, "area_um2") == pytest.approx(get_median(expected, "area_um2"), rel=0.05)


@pytest.mark.parametrize("pixel_size_um", [0.05, 1.5])
@pytest.mark.parametrize("is_slide", [False, True])
def test_metadata_that_contradicts_the_cells_is_not_used(
    model, smear, cells, tmp_path, pixel_size_um, is_slide
):
    image = RasterImage(smear.pixels, pixel_size_um)
    result = model.segment(
        write_slide(tmp_path / "slide.svs", smear.pixels, pixel_size_um) if is_slide else image
    )
    assert result.pixel_size_um is None
    assert f"{pixel_size_um} µm contradicts the cells" in result.warnings[0]
    assert len(result) == pytest.approx(len(cells), abs=1)


def test_a_given_pixel_size_is_never_doubted(model, smear):
    cells = model.segment(RasterImage(smear.pixels, 0.05), pixel_size=1.5)
    assert (cells.pixel_size_um, cells.warnings) == (1.5, ())
