"""Converting a TIFF's samples to intensities, by the colour space and the levels that the file declares."""

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from spcnet.errors import SPCNetError
from spcnet.geometry import Array
from spcnet.io.arrays import convert_dtype
from spcnet.io.pixel_size import read_ome_attributes
from spcnet.io.tiff_layout import get_alpha_index

SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
MAX_HOT_PIXELS = 8
"""This many samples may exceed the white level that is inferred from the data."""
JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
RATIONAL_TYPES = (tifffile.DATATYPE.RATIONAL, tifffile.DATATYPE.SRATIONAL)
BLACK_LEVEL_TAG = 50714


class SampleConverter:
    """Holds what one series declares about its samples, so that every region is converted alike."""

    def __init__(self, series: tifffile.TiffPageSeries) -> None:
        self.frame = frame = series.keyframe
        is_decoded_to_rgb = frame.photometric == PHOTOMETRIC.YCBCR and frame.compression in JPEG_COMPRESSIONS
        supported = ("MINISBLACK", "MINISWHITE", "RGB", "PALETTE", "SEPARATED")
        if (name := PHOTOMETRIC(frame.photometric).name) not in supported and not is_decoded_to_rgb:
            raise SPCNetError(f"its colour space, {name}, is not supported; save it as RGB")
        self.alpha_index = get_alpha_index(frame)
        self.black_level = read_black_level(frame)
        self.imagej_offset = read_imagej_offset(frame)
        self.no_data_value = read_no_data_value(frame)
        self.white_level = read_white_level(series)

    def convert_samples(self, samples: Array) -> tuple[Array, Array | None]:
        """Return grey or RGB intensities, with alpha last if declared, and the no-data mask or None.

        `samples` is (height, width, n), and may be overwritten.
        """
        has_alpha = self.alpha_index is not None and self.alpha_index < samples.shape[2]
        colour_count = 4 if self.frame.photometric == PHOTOMETRIC.SEPARATED else 3
        if samples.shape[2] - has_alpha < 3:
            colour_count = 1
        colour, is_missing = samples[..., :colour_count], None
        if self.no_data_value is not None:
            with np.errstate(over="ignore"):
                is_missing = (colour == self.no_data_value).all(axis=2)
        if not has_alpha:
            return self.convert_to_intensity(colour, is_missing), is_missing
        alpha = samples[..., self.alpha_index]
        if EXTRASAMPLE.ASSOCALPHA in self.frame.extrasamples:
            is_translucent = (alpha > 0) & (alpha < (opaque := alpha.max()))
            opacity = alpha[is_translucent, None] / np.float32(opaque)
            colour[is_translucent] = np.minimum(colour[is_translucent] / opacity, opaque)
        return np.dstack([self.convert_to_intensity(colour, is_missing), alpha]), is_missing

    def convert_to_intensity(self, colour: Array, is_missing: Array | None) -> Array:
        frame = self.frame
        if frame.photometric == PHOTOMETRIC.PALETTE and frame.colormap is not None:
            return frame.colormap.T[colour[..., 0].view(np.uint8) if colour.dtype == bool else colour[..., 0]]
        if frame.photometric == PHOTOMETRIC.SEPARATED:
            intensity = 1 - colour.astype(np.float32) / (self.white_level or infer_white_level(colour))
            return intensity[..., :3] * intensity[..., 3:4] if colour.shape[2] == 4 else intensity
        if frame.photometric == PHOTOMETRIC.MINISWHITE and colour.dtype == bool:
            colour = ~colour
        elif frame.photometric == PHOTOMETRIC.MINISWHITE:
            colour = convert_dtype(colour)
            level = self.white_level or infer_white_level(
                colour if is_missing is None else colour[~is_missing]
            )
            np.subtract(level, np.minimum(colour, level, out=colour), out=colour)
        elif self.black_level is not None:
            colour = convert_dtype(colour)
            levels = self.black_level if len(self.black_level) == colour.shape[2] else self.black_level.mean()
            levels = np.asarray(levels).astype(colour.dtype)
            np.subtract(np.maximum(colour, levels, out=colour), levels, out=colour)
        elif self.imagej_offset:
            colour = np.add(colour, np.float32(self.imagej_offset), dtype=np.float32)
        if colour.dtype == np.uint8 and frame.bitspersample in (2, 4):
            colour *= 255 // (2**frame.bitspersample - 1)
        return colour


def read_black_level(frame: tifffile.TiffPage) -> Array | None:
    """Return the values of the BlackLevel tag: one, or one for each sample."""
    if (tag := frame.tags.get(BLACK_LEVEL_TAG)) is None:
        return None
    values = np.atleast_1d(np.asarray(tag.value, float))
    return values[::2] / np.maximum(values[1::2], 1) if tag.dtype in RATIONAL_TYPES else values


def read_imagej_offset(frame: tifffile.TiffPage) -> float:
    """Return the offset of a linear ImageJ calibration. ImageJ stores signed 16-bit data with -32768."""
    metadata = frame.parent.imagej_metadata or {}
    is_linear = metadata.get("cf") == 0 and metadata.get("c1", 0) > 0
    return min(metadata.get("c0", 0) / metadata["c1"], 0) if is_linear else 0


def read_no_data_value(frame: tifffile.TiffPage) -> float | None:
    text = frame.tags.valueof("GDAL_NODATA")
    try:
        return None if text is None else float(text)
    except ValueError:
        return None


def read_white_level(series: tifffile.TiffPageSeries) -> int | None:
    """Return the largest possible sample value, or None if the file declares only its container's depth."""
    frame = series.keyframe
    if series.dtype.kind == "f":
        return None
    container_level = 2**frame.bitspersample - 1
    declared_levels = (
        2 ** int(read_ome_attributes(series).get("SignificantBits", 0)) - 1,
        int(np.max(frame.tags.valueof("MaxSampleValue", 0))),
    )
    for level in declared_levels:
        # Some writers store the image's own maximum in MaxSampleValue, which is not one below a power of 2.
        if 0 < level < container_level and (level + 1).bit_count() == 1:
            return level
    return container_level if frame.bitspersample < 16 else None


def infer_white_level(samples: Array) -> int:
    """Return the maximum of the smallest sensor bit depth that holds `samples`, or 1 for floats up to 1."""
    bit_depths = (1, *SENSOR_BIT_DEPTHS, 24) if samples.dtype.kind == "f" else SENSOR_BIT_DEPTHS
    for bit_depth in bit_depths:
        # The margin admits the overshoot that resampling leaves in floats.
        limit = 2**bit_depth - (0.5 if samples.dtype.kind == "f" else 1)
        if np.count_nonzero(samples > limit) <= MAX_HOT_PIXELS:
            return 2**bit_depth - 1
    return 2**32 - 1
