"""PNG, JPEG, BMP, WebP, GIF and AVIF files, and PIL images, through Pillow."""

import math
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageSequence, UnidentifiedImageError

from spcnet.errors import SPCNetError
from spcnet.geometry import Array
from spcnet.io.arrays import convert_samples
from spcnet.io.heif_reader import AVIF_BRANDS, read_brands
from spcnet.io.raster import (
    MAX_PIXELS,
    RasterImage,
    apply_orientation,
    check_pixel_count,
    select_page_index,
    validate_orientation,
)
from spcnet.io.tiff_layout import is_thumbnail

FORMATS = ["PNG", "JPEG", "BMP", "WEBP", "GIF", "AVIF"]
UNSUPPORTED_FORMATS = {
    ".jp2": "JPEG 2000",
    ".jxl": "JPEG XL",
    ".czi": "Zeiss CZI",
    ".nd2": "Nikon ND2",
    ".lif": "Leica LIF",
    ".vsi": "Olympus VSI",
    ".oir": "Olympus OIR",
    ".isyntax": "Philips iSyntax",
}
"""Image formats without a reader. In a directory they get an error message, and are not silently skipped."""


def is_pillow_format(path: Path) -> bool:
    try:
        open_pillow_file(path).close()
    except (OSError, ValueError, RuntimeError):
        return False
    return True


def open_pillow_file(path: Path) -> ImageFile.ImageFile:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            return Image.open(path, formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise SPCNetError(f"it is over the limit of {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        if not path.stat().st_size:
            raise SPCNetError("the file is empty") from error
        if read_brands(path) & AVIF_BRANDS:
            raise ValueError("the AVIF header is invalid") from error
        if name := UNSUPPORTED_FORMATS.get(path.suffix.lower()):
            raise SPCNetError(f"the {name} format is not supported; export the image as OME-TIFF") from error
        raise SPCNetError("not a PNG, JPEG, TIFF, BMP, WebP, GIF, AVIF or HEIC image") from error


def count_pillow_pages(path: Path) -> int:
    with open_pillow_file(path) as image:
        return len(list_frame_indices(image))


def read_pillow_file(path: Path, page: int | None) -> RasterImage:
    with open_pillow_file(path) as image:
        page_count = seek_to_page(image, page)
        if image.format == "AVIF":
            # Pillow decodes AVIF only to 8 bits and up to 44 megapixels, which is less than phones write.
            stored = imagecodecs.avif_decode(path.read_bytes(), index=image.tell())
            # Pillow reports the container's rotation as EXIF, but every viewer applies it when decoding.
            samples, orientation = apply_orientation(stored, read_orientation(image)), 1
        else:
            # Pillow would truncate 16-bit colour to 8 bits, and a 12-bit camera's to 4.
            is_deep_png = image.format == "PNG" and ";16" in str(image.tile[0].args)
            samples = imagecodecs.png_decode(path.read_bytes()) if is_deep_png else decode_samples(image)
            orientation = read_orientation(image)
        return RasterImage(convert_samples(samples), orientation=orientation, page_count=page_count)


def read_pillow_image(image: Image.Image, page: int | None) -> RasterImage:
    """Read the pixels in the orientation of `np.asarray(image)`, so that outlines fit the caller's object.

    Without `page`, an `image` that the caller has moved past its first frame is read at that frame.
    """
    if page is None and image.tell():
        check_pixel_count(image.height, image.width)
        page_count = len(list_frame_indices(image))
    else:
        page_count = seek_to_page(image, page)
    pixels = convert_samples(decode_samples(image))
    return RasterImage(pixels, orientation=read_orientation(image), page_count=page_count)


def list_frame_indices(image: Image.Image) -> list[int]:
    """List the frames that `page` selects from, which excludes previews and thumbnails."""
    frame_count = getattr(image, "n_frames", 1)
    if image.format == "MPO" or frame_count == 1:  # A camera's JPEG, whose further frames are previews.
        return [image.tell()]
    if image.format != "TIFF":
        return list(range(frame_count))
    current_index = image.tell()
    shapes = [(frame.height, frame.width) for frame in ImageSequence.Iterator(image)]
    image.seek(current_index)
    largest_shape = max(shapes, key=math.prod)
    return [index for index, shape in enumerate(shapes) if not is_thumbnail(shape, largest_shape)]


def seek_to_page(image: Image.Image, page: int | None) -> int:
    """Move `image` to the frame for `page`, and return the page count."""
    indices = list_frame_indices(image)
    image.seek(indices[select_page_index(len(indices), page, "frames")])
    check_pixel_count(image.height, image.width)
    return len(indices)


def decode_samples(image: Image.Image) -> Array:
    """Return grey, RGB or RGBA samples."""
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode in ("1", "L") else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def read_orientation(image: Image.Image) -> int:
    return validate_orientation(image.getexif().get(ExifTags.Base.Orientation))
