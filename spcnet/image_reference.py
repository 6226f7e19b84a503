"""A result's reference to its image, from which plots, crops and features read the pixels again."""

import os
import weakref
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any, Self

import numpy as np

from spcnet.errors import SPCNetError
from spcnet.io import ImageSource, RasterImage, Slide, read_image

MAX_RETAINED_BYTES = 2**30
"""The total size of the in-memory images that results keep alive. The oldest are released first."""
ATTACH_HINT = "pass the image to cells.attach_image(image)"


def format_page_suffix(page: int | None) -> str:
    """It follows the image's name in output file names. Tables have a `page` column instead."""
    return f".page{page}" if page else ""


@dataclass(eq=False)
class ImageReference:
    """A file's path, or an in-memory image. A pickle never contains pixels."""

    checksum: str
    """From `compute_image_checksum`, at the time of segmentation."""
    path: Path | None = None
    page: int | None = None
    retained_image: RasterImage | None = field(default=None, repr=False)
    original: "weakref.ref[Any] | None" = field(default=None, repr=False)
    """The caller's array, tensor or PIL image. It is decoded again once `retained_image` is released."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"retained_image": None, "original": None}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @property
    def name(self) -> str:
        """The image's default name in tables and output files."""
        return self.path.name if self.path else f"image-{self.checksum}"

    def read_image(self) -> RasterImage | Slide:
        """Raises `SPCNetError` if the image is unavailable, or is no longer the one that was segmented."""
        source = self.path or self.retained_image or (self.original() if self.original else None)
        if source is None:
            raise SPCNetError(
                "the in-memory image of these cells was released, because they were pickled or later "
                f"results hold over {MAX_RETAINED_BYTES // 2**20} MiB of images; {ATTACH_HINT}"
            )
        try:
            image = read_image(source, self.page)
        except SPCNetError as error:
            raise SPCNetError(f"{error}; if it was moved, {ATTACH_HINT}") from error
        if compute_image_checksum(image) != self.checksum:
            raise SPCNetError(
                f"{self.path or 'the image'} changed after it was segmented; "
                f"segment it again, or {ATTACH_HINT}"
            )
        return image


_retained_sizes = weakref.WeakKeyDictionary[ImageReference, int]()
"""The byte count of each live reference's `retained_image`, oldest first."""
_retention_lock = Lock()


def compute_image_checksum(image: RasterImage | Slide) -> str:
    """Of the pixels. A slide is too large for that, so its file's size and modification time are used."""
    if isinstance(image, Slide):
        status = image.path.stat()
        return f"{status.st_size:x}-{status.st_mtime_ns:x}-{image.tiff_page_index or 0}"
    shape_checksum = zlib.crc32(repr(image.pixels.shape).encode())
    return f"{zlib.crc32(np.ascontiguousarray(image.pixels).data, shape_checksum):08x}"


def get_slide_page(slide: Slide) -> int | None:
    return (slide.tiff_page_index or 0) + 1 if slide.page_count > 1 else None


def create_image_reference(
    image: ImageSource, decoded: RasterImage | Slide, page: int | None = None
) -> ImageReference:
    """`image` is the caller's argument, and `decoded` is `read_image(image, page)`."""
    checksum = compute_image_checksum(decoded)
    page = page if decoded.page_count > 1 else None
    if isinstance(image, str | os.PathLike):
        return ImageReference(checksum, Path(image).absolute(), page)
    if isinstance(decoded, Slide):
        return ImageReference(checksum, decoded.path, page or get_slide_page(decoded))
    reference = ImageReference(checksum, None, page, decoded, weakref.ref(image))
    with _retention_lock:
        older_sizes = list(_retained_sizes.items())
        excess_bytes = sum(size for _, size in older_sizes) + decoded.pixels.nbytes - MAX_RETAINED_BYTES
        for older_reference, size in older_sizes:
            if excess_bytes <= 0:
                break
            older_reference.retained_image = None
            del _retained_sizes[older_reference]
            excess_bytes -= size
        _retained_sizes[reference] = decoded.pixels.nbytes
    return reference
