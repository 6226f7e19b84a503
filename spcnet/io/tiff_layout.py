"""Which images a TIFF file holds, and how its axes map to pages, slices and channels."""

import math
import re
from typing import NamedTuple

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from spcnet.geometry import Array

AXIS_NAMES = {"T": "time points", "C": "channels", "S": "channels"}
ASSOCIATED_IMAGE_NAME = re.compile(r"(label|macro|overview|preview|thumbnail)( image)?", re.IGNORECASE)
MAX_THUMBNAIL_PX = 1024
MAX_CROPPED_THUMBNAIL_PX = 256
"""A larger image is a thumbnail only if it has the main image's aspect ratio."""
MIN_THUMBNAIL_DOWNSAMPLE = 3
MAX_TRAILING_CHANNELS = 8


class PageLocation(NamedTuple):
    series: tifffile.TiffPageSeries
    page_index: int
    """The index into the flattened page axes of `series`."""


def list_pages(file: tifffile.TiffFile) -> list[PageLocation]:
    """List the images that `page` selects from. Thumbnails, masks and a slide's label are not among them."""
    candidates = [
        series for series in file.series if not (series.keyframe.is_reduced or series.keyframe.is_mask)
    ] or file.series
    largest = max(candidates, key=lambda series: math.prod(get_image_shape(series)))
    return [
        PageLocation(series, index)
        for series in candidates
        if series is largest or not is_associated_image(series, largest)
        for index in range(count_pages(series))
    ]


def get_page_kind(pages: list[PageLocation]) -> str:
    """Return the plural noun for `pages` in a `PageSelectionError`."""
    is_one_series = pages[0].series is pages[-1].series
    return AXIS_NAMES.get("".join(get_page_axes(pages[0].series)) if is_one_series else "", "pages")


def is_associated_image(series: tifffile.TiffPageSeries, largest: tifffile.TiffPageSeries) -> bool:
    shape, largest_shape = get_image_shape(series), get_image_shape(largest)
    if shape == largest_shape:
        return False
    # A scanner's label and macro images have any name and aspect ratio, but no pyramid.
    is_slide_attachment = is_pyramid(largest) and not series.is_pyramidal
    return (
        bool(ASSOCIATED_IMAGE_NAME.fullmatch(series.name))
        or (is_slide_attachment and 4 * math.prod(shape) <= math.prod(largest_shape))
        or is_thumbnail(shape, largest_shape)
    )


def is_thumbnail(shape: tuple[int, int], main_shape: tuple[int, int]) -> bool:
    """Decide by (height, width), since many cameras do not set the reduced-resolution flag."""
    downsample = max(main_shape) / max(shape)
    has_same_aspect = all(
        abs(side - main_side / downsample) <= 2 for side, main_side in zip(shape, main_shape, strict=True)
    )
    max_side = MAX_THUMBNAIL_PX if has_same_aspect else MAX_CROPPED_THUMBNAIL_PX
    return downsample >= MIN_THUMBNAIL_DOWNSAMPLE and max(shape) <= max_side


def is_pyramid(series: tifffile.TiffPageSeries) -> bool:
    """Whether `series` has a tiled reduced level. tifffile lists an untiled thumbnail as a level too."""
    return series.is_pyramidal and all(level.keyframe.is_tiled for level in series.levels[:2])


def get_axis_sizes(series: tifffile.TiffPageSeries) -> dict[str, int]:
    """Return sizes in the file's axis order. Unknown axes that share a letter are merged into one."""
    sizes: dict[str, int] = {}
    # Given no axes, tifffile stores an array (height, width, channels) as one narrow page for each row.
    is_channel_last = series.axes == "QYX" and series.shape[2] <= MAX_TRAILING_CHANNELS < series.shape[0]
    for axis, size in zip("YXC" if is_channel_last else series.axes, series.shape, strict=True):
        if size > 1 or axis in "YX":
            sizes[axis] = sizes.get(axis, 1) * size
    return sizes


def get_image_shape(series: tifffile.TiffPageSeries) -> tuple[int, int]:
    sizes = get_axis_sizes(series)
    return sizes.get("Y", 1), sizes.get("X", 1)


def get_alpha_index(frame: tifffile.TiffPage) -> int | None:
    """Return the index of the sample that `frame` declares as alpha."""
    first_index = frame.samplesperpixel - len(frame.extrasamples)
    kinds = enumerate(frame.extrasamples, first_index)
    return next((index for index, kind in kinds if kind != EXTRASAMPLE.UNSPECIFIED), None)


def get_page_axes(series: tifffile.TiffPageSeries) -> dict[str, int]:
    """Return the sizes of the axes that `page` indexes. Exactly three channels are read as RGB instead."""
    sizes, frame = get_axis_sizes(series), series.keyframe
    is_grey = frame.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    image_axes = {"Z", "Y", "X"}
    if not is_grey or sizes.get("S", 1) - (get_alpha_index(frame) is not None) in (1, 3):
        image_axes.add("S")
    if sizes.get("C") == 3 and "S" not in sizes:
        image_axes.add("C")
    return {axis: size for axis, size in sizes.items() if axis not in image_axes}


def count_pages(series: tifffile.TiffPageSeries) -> int:
    return math.prod(get_page_axes(series).values())


def select_stack(
    data: Array, series: tifffile.TiffPageSeries, page_index: int, sizes: dict[str, int]
) -> Array:
    """Return one page of `data`, whose axes are `sizes`, as (slices, height, width, samples)."""
    page_axes = get_page_axes(series)
    order = [*page_axes, *(axis for axis in "ZYXCS" if axis in sizes and axis not in page_axes)]
    transposed = data.reshape(list(sizes.values())).transpose([list(sizes).index(axis) for axis in order])
    page = transposed[np.unravel_index(page_index, list(page_axes.values())) if page_axes else ...]
    return page.reshape(sizes.get("Z", 1), sizes["Y"], sizes["X"], -1)


def check_data_extent(frame: tifffile.TiffPage | tifffile.TiffFrame) -> None:
    if np.any(np.add(frame.dataoffsets, frame.databytecounts) > frame.parent.filehandle.size):
        raise ValueError("the pixel data extends past the end of the file")
