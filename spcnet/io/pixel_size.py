"""The pixel size in OME, ImageJ and TIFF metadata."""

import re
from typing import NamedTuple
from xml.etree import ElementTree

import tifffile
from tifffile import RESUNIT

MAX_PIXEL_SIZE_UM = 2.5
"""A coarser resolution tag (under 10,000 dpi) is a screen's, a printer's or a scanner's."""
MAX_PIXEL_ASPECT = 3
"""If a pixel's sides differ by more, one of them is a placeholder."""

INCH_UM = 25_400
SI_EXPONENTS = {"y": -24, "z": -21, "a": -18, "f": -15, "p": -12, "n": -9, "µ": -6, "μ": -6, "u": -6, "m": -3}
SI_EXPONENTS |= {"c": -2, "d": -1, "": 0, "da": 1, "h": 2, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15}
SI_EXPONENTS |= {"E": 18, "Z": 21, "Y": 24}
SI_PREFIX_NAMES = {"pico": "p", "nano": "n", "micro": "u", "milli": "m", "centi": "c", "": ""}
MICROMETRES_PER_UNIT = {
    **{f"{prefix}m": 10.0 ** (exponent + 6) for prefix, exponent in SI_EXPONENTS.items()},
    **{
        name + suffix: 10.0 ** (SI_EXPONENTS[prefix] + 6)
        for name, prefix in SI_PREFIX_NAMES.items()
        for suffix in ("meter", "metre")
    },
    **dict.fromkeys(["å", "angstrom", "ångström"], 1e-4),
    **dict.fromkeys(["in", "inch", "inches"], INCH_UM),
    "micron": 1,
    "thou": INCH_UM / 1000,
    "pt": INCH_UM / 72,
    "li": INCH_UM / 12,
    "ft": INCH_UM * 12,
    "yd": INCH_UM * 36,
    "mi": INCH_UM * 63_360,
    "ua": 1.495978707e17,
    "ly": 9.4607304725808e21,
    "pc": 3.085677581491367e22,
}
RESOLUTION_UNITS = {
    RESUNIT.INCH: "in",
    RESUNIT.CENTIMETER: "cm",
    RESUNIT.MILLIMETER: "mm",
    RESUNIT.MICROMETER: "um",
}


class PixelSize(NamedTuple):
    width_um: float | None = None
    aspect: float = 1
    """The height over the width."""


def validate_pixel_size(width_um: float, height_um: float) -> PixelSize:
    """Return an unknown size unless the sides can be a microscope's. A `height_um` of 0 means square."""
    if not 0 < width_um <= MAX_PIXEL_SIZE_UM:
        return PixelSize()
    aspect = round(height_um / width_um, 6) if height_um else 1
    return PixelSize(width_um, aspect) if 1 / MAX_PIXEL_ASPECT <= aspect <= MAX_PIXEL_ASPECT else PixelSize()


def convert_to_micrometres(length: float | str, unit: str) -> float:
    """Return 0 if `length` is not a number, or if `unit` is not a length, such as "pixel"."""
    # ImageJ writes non-ASCII characters as Java escapes.
    unit = re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), unit).strip()
    unit_um = MICROMETRES_PER_UNIT.get(unit) or MICROMETRES_PER_UNIT.get(unit.lower())
    try:
        return float(length) * (unit_um or MICROMETRES_PER_UNIT.get(unit.lower().removesuffix("s"), 0))
    except ValueError:
        return 0


def read_ome_attributes(series: tifffile.TiffPageSeries) -> dict[str, str]:
    """Return the attributes of the OME `Pixels` element of `series`. Other TIFF files have none."""
    file = series.parent
    if series.kind != "ome" or file is None or not file.ome_metadata:
        return {}
    elements = ElementTree.fromstring(file.ome_metadata).findall(".//{*}Pixels")
    index = next(index for index, other in enumerate(file.series) if other is series)
    return elements[index].attrib if index < len(elements) else {}


def read_tiff_pixel_size(series: tifffile.TiffPageSeries) -> PixelSize:
    """OME metadata has priority over the resolution tags, and ImageJ's unit over the tags' unit."""
    attributes = read_ome_attributes(series)
    width_um, height_um = (
        convert_to_micrometres(attributes.get(name, 0), attributes.get(f"{name}Unit", "µm"))
        for name in ("PhysicalSizeX", "PhysicalSizeY")
    )
    if width_um:
        return validate_pixel_size(width_um, height_um)
    frame = series.keyframe
    imagej_metadata = frame.parent.imagej_metadata or {}
    x_unit = imagej_metadata.get("unit") or RESOLUTION_UNITS.get(frame.resolutionunit, "")  # type: ignore[call-overload]
    units = x_unit, imagej_metadata.get("yunit", x_unit)
    width_um, height_um = (
        convert_to_micrometres(1 / resolution, str(unit)) if resolution and tag in frame.tags else 0
        for tag, resolution, unit in zip(("XResolution", "YResolution"), frame.resolution, units, strict=True)
    )
    return validate_pixel_size(width_um, height_um)
