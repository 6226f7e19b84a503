"""The in-memory image that every reader returns, and the checks that the readers share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spcnet.errors import SPCNetError
from spcnet.geometry import Array
from spcnet.io.pixels import convert_channels, convert_to_grey

MAX_PIXELS = 160_000_000
BLOCK_SAMPLES = 1_000_000
"""Bounds the temporary floating-point arrays of `convert_to_rgb8`."""


class PageSelectionError(SPCNetError):
    """A file holds several images, and `page` is missing or out of range."""

    def __init__(self, page_count: int, page_kind: str) -> None:
        """`page_kind` is a plural noun phrase, such as "pages" or "time points"."""
        # Pickle rebuilds an exception from `args`, so those are the parameters and not the message.
        super().__init__(page_count, page_kind)
        self.page_count = page_count
        self.page_kind = page_kind

    def __str__(self) -> str:
        return (
            f"it holds {self.page_count} {self.page_kind}; "
            f"choose one with the page option (--page), 1 to {self.page_count}"
        )


@dataclass(frozen=True)
class RasterImage:
    pixels: Array
    """(height, width) or RGB (height, width, 3), as uint8, uint16 or finite float32. Higher is brighter."""
    pixel_size_um: float | None = None
    """A pixel's width, from the microscope's metadata."""
    pixel_aspect: float = 1
    """A pixel's height over its width."""
    orientation: int = 1
    """The file's EXIF or TIFF orientation, 1 to 8. It is not applied to `pixels`."""
    page_count: int = 1
    """The number of images in the file. `page` selected this one only if that is over 1."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.pixels.shape[0], self.pixels.shape[1]

    @cached_property
    def grey(self) -> Array:
        return convert_to_grey(self.pixels)

    def to_rgb8(self) -> Array:
        return convert_to_rgb8(self.pixels)


def convert_to_rgb8(pixels: Array) -> Array:
    """Convert to uint8 RGB for display. Other dtypes are scaled so that the 99.9th percentile is 250."""
    if pixels.dtype != np.uint8:
        step = 1 + int(np.sqrt(pixels.size / BLOCK_SAMPLES))
        darkest, white_level = np.percentile(pixels[::step, ::step].astype(np.float64), [0.1, 99.9]).tolist()
        black_level = min(darkest, 0)
        gain = 250 / max(white_level - black_level, 1e-12)
        scaled = np.empty(pixels.shape, np.uint8)
        row_count = max(1, BLOCK_SAMPLES // pixels[0].size)
        for top in range(0, len(pixels), row_count):
            block = pixels[top : top + row_count].astype(np.float64)
            scaled[top : top + row_count] = np.clip((block - black_level) * gain, 0, 255)
        pixels = scaled
    return convert_channels(pixels, 3)


def check_pixel_count(height: int, width: int, plane_count: int = 1, limit: int = MAX_PIXELS) -> None:
    if height * width * plane_count > limit:
        size = f"{width}×{height}" + (f"×{plane_count}" if plane_count > 1 else "")
        raise SPCNetError(f"{size} pixels is over the limit of {limit // 10**6:,} megapixels")


def select_page_index(page_count: int, page: int | None, page_kind: str) -> int:
    """Return the 0-based index for the 1-based `page`. With several pages there is no default."""
    if page_count > 1 and (page is None or not 1 <= page <= page_count):
        raise PageSelectionError(page_count, page_kind)
    return page - 1 if page and page_count > 1 else 0


def validate_orientation(value: object) -> int:
    """Return the orientation tag's `value`, or 1 if it is undefined. Some cameras write 0."""
    return int(value) if isinstance(value, int) and 1 <= value <= 8 else 1


def apply_orientation(pixels: Array, orientation: int) -> Array:
    """Return stored `pixels` as a photo viewer shows them, for an EXIF or TIFF `orientation` of 1 to 8."""
    transposed = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return transposed[
        :: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1
    ]
