"""TIFF and OME-TIFF, through tifffile."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import tifffile

from spcnet.errors import SPCNetError
from spcnet.geometry import Array
from spcnet.io.arrays import convert_samples
from spcnet.io.focus_stack import is_focus_stack, merge_focus_stack
from spcnet.io.pixel_size import read_tiff_pixel_size
from spcnet.io.raster import (
    MAX_PIXELS,
    RasterImage,
    check_pixel_count,
    select_page_index,
    validate_orientation,
)
from spcnet.io.slide import Slide
from spcnet.io.tiff_layout import (
    PageLocation,
    check_data_extent,
    count_pages,
    get_axis_sizes,
    get_image_shape,
    get_page_kind,
    is_pyramid,
    list_pages,
    select_stack,
)
from spcnet.io.tiff_regions import TiffLevel, supports_regions
from spcnet.io.tiff_samples import SampleConverter, read_white_level

SCANNER_FLAGS = {"svs", "ndpi", "scn", "bif", "philips"}
NEGATIVE_PHOTOMETRICS = (tifffile.PHOTOMETRIC.MINISWHITE, tifffile.PHOTOMETRIC.SEPARATED)
MAX_DEEP_PIXELS = 64_000_000
"""A larger image with over 8 bits a sample is read by region. As 16-bit RGB this many take 384 MB."""

# Its warnings about a damaged file would be printed in addition to the one-line error.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@contextmanager
def open_pages(path: Path) -> Iterator[list[PageLocation] | None]:
    """Yield the file's pages while it is open, or None for a scanner's format, which OpenSlide reads."""
    with tifffile.TiffFile(path) as file:
        if not file.pages:
            raise ValueError("the TIFF has no pages")
        yield None if SCANNER_FLAGS & file.pages.first.flags else list_pages(file)


def count_tiff_pages(path: Path) -> int:
    with open_pages(path) as pages:
        if pages is None:
            return 1
        if len(pages) > 1 or "Z" not in get_axis_sizes(pages[0].series):
            return len(pages)
        planes = read_planes(*pages[0])
        return 1 if is_focus_stack(planes) else len(planes)


def read_tiff(path: Path, page: int | None) -> RasterImage | Slide:
    with open_pages(path) as pages:
        if pages is None:
            return Slide.open(path)
        page_count = len(pages)
        page_index = select_page_index(page_count, page, get_page_kind(pages))
        series = pages[page_index].series
        if is_slide(series):
            return Slide.open(path, page_index, page_count)
        planes = read_planes(*pages[page_index])
        if len(planes) > 1 and not is_focus_stack(planes):
            if page_count > 1:
                raise SPCNetError(
                    "its Z slices are unrelated images, not a focus stack; save one slice as its own file"
                )
            page_count = len(planes)
            planes = [planes[select_page_index(page_count, page, "slices that are not a focus stack")]]
        return RasterImage(
            convert_samples(merge_focus_stack(planes)) if len(planes) > 1 else planes[0],
            *read_tiff_pixel_size(series),
            validate_orientation(series.keyframe.tags.valueof("Orientation")),
            page_count,
        )


def read_planes(series: tifffile.TiffPageSeries, page_index: int) -> list[Array]:
    """Return the grey or RGB pixels of each Z slice of one page."""
    sizes, (height, width) = get_axis_sizes(series), get_image_shape(series)
    converter = SampleConverter(series)
    if count_pages(series) > 1 and supports_regions(series):  # The other pages are not decoded.
        check_pixel_count(height, width)
        stack = TiffLevel(series, page_index).read_samples(range(height), range(width))[0][None]
    else:
        check_pixel_count(height, width, count_pages(series) * sizes.get("Z", 1))
        check_data_extent(series.keyframe)
        stack = select_stack(series.asarray(), series, page_index, sizes)
    return [convert_samples(*converter.convert_samples(plane)) for plane in stack]


def is_slide(series: tifffile.TiffPageSeries) -> bool:
    """Whether `series` is a pyramid or too large to decode at once, and can be read by region."""
    frame = series.keyframe
    pixel_count = math.prod(get_image_shape(series))
    if pixel_count > MAX_PIXELS and not (frame.is_tiled or frame.is_final):
        return False  # Each region would decode strips of the full width.
    if frame.photometric in NEGATIVE_PHOTOMETRICS and read_white_level(series) is None:
        return False  # The white level is inferred from all pixels.
    max_pixels = MAX_PIXELS if series.dtype.itemsize == 1 else MAX_DEEP_PIXELS
    return (is_pyramid(series) or pixel_count > max_pixels) and supports_regions(series)
