"""The pixel size and aspect come from metadata, in any unit of length."""

import numpy as np
import pytest
import tifffile

from spcnet.io import read_image

PIXELS = np.zeros((20, 20), np.uint8)
OME_UNITS = {
    "Mm": 1e12,
    "m": 1e6,
    "dm": 1e5,
    "cm": 1e4,
    "mm": 1e3,
    "µm": 1,
    "nm": 1e-3,
    "Å": 1e-4,
    "pm": 1e-6,
}
OME_UNITS |= {"in": 25_400, "thou": 25.4, "pt": 352.7777778, "ft": 304_800}
IMAGEJ_UNITS = {"um": 1, "\\u00B5m": 1, "micron": 1, "Microns": 1, "micrometers": 1, "nm": 1e-3, "mm": 1e3}
IMAGEJ_UNITS |= {"cm": 1e4, "meter": 1e6, "inch": 25_400, "inches": 25_400, "\\u00C5": 1e-4, "\\u212B": 1e-4}


def read_size_and_aspect(directory, **options):
    tifffile.imwrite(directory / "a.tif", PIXELS, **options)
    image = read_image(directory / "a.tif")
    return image.pixel_size_um, image.pixel_aspect


@pytest.mark.parametrize("unit", OME_UNITS)
def test_each_ome_unit_is_converted(tmp_path, unit):
    metadata = {"PhysicalSizeX": 0.4 / OME_UNITS[unit], "PhysicalSizeXUnit": unit, "PhysicalSizeY": 0.32}
    assert read_size_and_aspect(tmp_path, ome=True, metadata=metadata) == pytest.approx((0.4, 0.8))


@pytest.mark.parametrize("unit", IMAGEJ_UNITS)
def test_each_imagej_unit_is_converted(tmp_path, unit):
    resolution = IMAGEJ_UNITS[unit] / 0.4, IMAGEJ_UNITS[unit] / 0.32
    actual = read_size_and_aspect(tmp_path, imagej=True, resolution=resolution, metadata={"unit": unit})
    assert actual == pytest.approx((0.4, 0.8))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"resolution": (40_000, 20_000), "resolutionunit": "CENTIMETER"}, (0.25, 2)),
        ({"imagej": True, "resolution": (2, 2000), "metadata": {"unit": "um", "yunit": "mm"}}, (0.5, 1)),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.25}}, (0.25, 1)),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 1}}, (None, 1)),
        ({"ome": True, "metadata": {"PhysicalSizeX": 1, "PhysicalSizeXUnit": "pixel"}}, (None, 1)),
        ({"ome": True, "metadata": {"PhysicalSizeX": 352.78}}, (None, 1)),
        ({"imagej": True, "metadata": {"unit": "pixel"}}, (None, 1)),
        ({"resolution": (72, 72), "resolutionunit": "INCH"}, (None, 1)),
        ({"resolution": (300, 150), "resolutionunit": "INCH"}, (None, 1)),
        ({}, (None, 1)),
    ],
)
def test_only_a_size_that_can_be_a_microscopes_is_used(tmp_path, options, expected):
    assert read_size_and_aspect(tmp_path, **options) == pytest.approx(expected)


def test_each_image_of_an_ome_tiff_has_its_own_pixel_size(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for size in (1, 0.25):
            file.write(PIXELS, metadata={"PhysicalSizeX": size})
    assert [read_image(tmp_path / "a.ome.tif", page).pixel_size_um for page in (1, 2)] == [1, 0.25]
