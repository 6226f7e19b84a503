"""HEIC, through pillow-heif. The decoder applies the container's rotation, so the pixels are upright."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from spcnet.io.arrays import convert_samples
from spcnet.io.raster import RasterImage, check_pixel_count, select_page_index

if TYPE_CHECKING:
    from pillow_heif import HeifFile

HEVC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs"}
AVIF_BRANDS = {b"avif", b"avis"}


def read_brands(path: Path) -> set[bytes]:
    """Return the brands in the `ftyp` box that starts a HEIC or AVIF file. Other files have none."""
    with path.open("rb") as file:
        header = file.read(256)
    box = header[: int.from_bytes(header[:4])] if header[4:8] == b"ftyp" else b""
    return {box[offset : offset + 4] for offset in range(8, len(box), 4)}


def is_heic(path: Path) -> bool:
    return bool(read_brands(path) & HEVC_BRANDS)


def open_heic(path: Path) -> "HeifFile":
    import pillow_heif

    return pillow_heif.open_heif(path, convert_hdr_to_8bit=False)


def read_heic(path: Path, page: int | None) -> RasterImage:
    file = open_heic(path)
    image = file[select_page_index(len(file), page, "frames")]
    check_pixel_count(*image.size[::-1])
    return RasterImage(convert_samples(np.asarray(image)), page_count=len(file))
