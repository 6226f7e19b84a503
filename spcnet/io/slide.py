"""Images that are read one region at a time: whole slides, pyramidal TIFFs and very large TIFFs."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from spcnet.geometry import Array
from spcnet.io.decoder_errors import translate_decoder_errors
from spcnet.io.missing_pixels import select_fill_value
from spcnet.io.openslide_reader import OpenSlideReader
from spcnet.io.pixel_size import PixelSize
from spcnet.io.pixels import convert_channels
from spcnet.io.raster import check_pixel_count, convert_to_rgb8
from spcnet.io.tiff_regions import TiffRegionReader

MAX_SLIDE_PIXELS = 60_000_000_000
OVERVIEW_PX = 6000
FILL_SAMPLE_PX = 512
"""The side of the thumbnail from which the fill value is selected."""
CHUNK_PX = 2048


class RegionReader(Protocol):
    shape: tuple[int, int]
    level_downsamples: list[float]
    pixel_size: PixelSize
    orientation: int

    def read_region(
        self, level_index: int, corner: tuple[float, float], shape: tuple[int, int]
    ) -> tuple[Array, Array | None]:
        """Return grey or RGB pixels, and the mask of those without data or None.

        `corner` is (top, left) at full resolution, and `shape` is (height, width) at the level's.
        """


@lru_cache(maxsize=2)
def open_reader(path: Path, tiff_page_index: int | None, modified_ns: int) -> RegionReader:
    """Return one reader for all tiles of a file. `modified_ns` invalidates it when the file changes."""
    return OpenSlideReader(path) if tiff_page_index is None else TiffRegionReader(path, tiff_page_index)


@dataclass(frozen=True)
class Slide:
    """Holds a path and no pixels, so it is cheap to pickle for a worker that shares the file system."""

    path: Path
    shape: tuple[int, int]
    pixel_size_um: float | None
    pixel_aspect: float = 1
    orientation: int = 1
    page_count: int = 1
    tiff_page_index: int | None = None
    """The page that tifffile reads, from 0. None selects OpenSlide."""

    @classmethod
    def open(cls, path: Path, tiff_page_index: int | None = None, page_count: int = 1) -> "Slide":
        path = path.resolve()
        reader = open_reader(path, tiff_page_index, path.stat().st_mtime_ns)
        check_pixel_count(*reader.shape, limit=MAX_SLIDE_PIXELS)
        return cls(path, reader.shape, *reader.pixel_size, reader.orientation, page_count, tiff_page_index)

    @property
    def reader(self) -> RegionReader:
        with translate_decoder_errors(f"{self.path}: "):
            return open_reader(self.path, self.tiff_page_index, self.path.stat().st_mtime_ns)

    @property
    def pixels(self) -> Array:
        check_pixel_count(*self.shape)
        return self.read(1)

    @cached_property
    def fill_value(self) -> float:
        """The value of unscanned and transparent pixels, in every channel and region."""
        return select_fill_value(*self.read_with_mask(min(1, FILL_SAMPLE_PX / max(self.shape))))

    def to_rgb8(self) -> Array:
        """Read uint8 RGB for display, downsampled to at most `OVERVIEW_PX` a side."""
        return convert_to_rgb8(self.read(min(1, OVERVIEW_PX / max(self.shape))))

    def select_level(self, zoom: float) -> int:
        """Return the coarsest pyramid level that has enough resolution for `zoom`."""
        downsamples = enumerate(self.reader.level_downsamples)
        return max((level for level, downsample in downsamples if downsample <= 1.01 / zoom), default=0)

    def read(self, zoom: float, box: tuple[slice, slice] = np.s_[:, :]) -> Array:
        """Read RGB pixels as uint8, uint16 or float32, according to the file's depth.

        `box` is the rows and columns of the slide after resizing by `zoom`.
        """
        pixels, is_missing = self.read_with_mask(zoom, box)
        if is_missing.any():
            pixels[is_missing] = self.fill_value
        return pixels

    def read_with_mask(self, zoom: float, box: tuple[slice, slice] = np.s_[:, :]) -> tuple[Array, Array]:
        """Return the pixels of `read` before they are filled, and the mask of those without data."""
        rows, columns = (
            range(max(1, int(side * zoom)))[span] for side, span in zip(self.shape, box, strict=True)
        )
        level = self.select_level(zoom)
        level_zoom = zoom * self.reader.level_downsamples[level]
        interpolation = cv2.INTER_AREA if level_zoom < 1 else cv2.INTER_LINEAR
        chunk_px = max(1, int(CHUNK_PX * min(level_zoom, 1)))
        is_missing = np.zeros((len(rows), len(columns)), bool)
        pixels = np.empty((*is_missing.shape, 3), np.uint8)
        for top, left in product(range(0, len(rows), chunk_px), range(0, len(columns), chunk_px)):
            chunk = np.s_[top : top + chunk_px, left : left + chunk_px]
            height, width = is_missing[chunk].shape
            level_shape = max(1, round(height / level_zoom)), max(1, round(width / level_zoom))
            region, mask = self.read_region(level, (rows[top] / zoom, columns[left] / zoom), level_shape)
            if region.dtype != pixels.dtype:  # The first chunk shows the dtype.
                pixels = np.empty(pixels.shape, region.dtype)
            if mask is not None:
                region[mask] = 0  # NaN would spread in the interpolation.
                coverage = cv2.resize(mask.astype(np.float32), (width, height), interpolation=interpolation)
                is_missing[chunk] = coverage > 0
            pixels[chunk] = convert_channels(
                cv2.resize(region, (width, height), interpolation=interpolation), 3
            )
        return pixels, is_missing

    def read_region(
        self, level: int, corner: tuple[float, float], shape: tuple[int, int]
    ) -> tuple[Array, Array | None]:
        with translate_decoder_errors(f"{self.path}: "):
            try:
                return self.reader.read_region(level, corner, shape)
            except Exception:
                open_reader.cache_clear()  # After one error, every read from an OpenSlide handle fails.
                raise
