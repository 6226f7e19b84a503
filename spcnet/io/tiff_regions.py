"""Reading regions of a TIFF's pyramid levels, by decoding only the tiles or strips that they intersect."""

import math
from itertools import product
from pathlib import Path

import numpy as np
import tifffile

from spcnet.geometry import Array
from spcnet.io.arrays import split_missing_pixels
from spcnet.io.pixel_size import read_tiff_pixel_size
from spcnet.io.raster import validate_orientation
from spcnet.io.tiff_layout import check_data_extent, get_axis_sizes, get_image_shape, list_pages, select_stack
from spcnet.io.tiff_samples import SampleConverter

MAX_SEGMENT_PIXELS = 17_000_000
"""A larger compressed tile or strip is too costly to decode for each region."""


def supports_regions(series: tifffile.TiffPageSeries) -> bool:
    """Whether `series` has one focal plane, whose frames are in this file and can be decoded in parts."""
    frame, sizes = series.keyframe, get_axis_sizes(series)
    segment_shape = get_segment_shape(frame)
    return (
        "Z" not in sizes
        and get_image_shape(series) == (frame.imagelength, frame.imagewidth)
        and len(series) * frame.size == series.size
        and all(page is not None and page.parent is frame.parent for page in series)
        and (frame.is_final or math.prod(segment_shape) <= MAX_SEGMENT_PIXELS)
    )


def get_segment_shape(frame: tifffile.TiffPage) -> tuple[int, int]:
    return (frame.tilelength, frame.tilewidth) if frame.is_tiled else (frame.rowsperstrip, frame.imagewidth)


class TiffLevel:
    """One resolution of one page. Its channels are samples of one frame, or are in several frames."""

    def __init__(self, series: tifffile.TiffPageSeries, page_index: int) -> None:
        self.keyframe = series.keyframe
        self.path = Path(self.keyframe.parent.filehandle.path)
        self.shape = get_image_shape(series)
        self.dtype = series.dtype
        sizes = get_axis_sizes(series) | {"Y": 1, "X": 1}
        plane_indices = select_stack(np.arange(math.prod(sizes.values())), series, page_index, sizes).ravel()
        frame_indices, self.sample_indices = np.divmod(plane_indices, self.keyframe.samplesperpixel)
        self.frames = [series[index] for index in dict.fromkeys(frame_indices.tolist())]
        for frame in self.frames:
            check_data_extent(frame)
        self.decode_segment = self.keyframe.decode

    def read_samples(self, rows: range, columns: range) -> tuple[Array, Array]:
        """Return the samples (rows, columns, n), and the mask of the pixels that the file does not store."""
        is_missing = np.zeros((len(rows), len(columns)), bool)
        planes = [self.read_frame(frame, rows, columns, is_missing) for frame in self.frames]
        if len(planes) > 1:
            return np.concatenate(planes, axis=2), is_missing
        return planes[0][..., self.sample_indices[0] : self.sample_indices[-1] + 1], is_missing

    def read_frame(
        self,
        frame: tifffile.TiffPage | tifffile.TiffFrame,
        rows: range,
        columns: range,
        is_missing: Array,
    ) -> Array:
        """Return all samples of `frame` in the region, and set `is_missing` for its empty segments."""
        keyframe = self.keyframe
        plane_count, _, height, width, contiguous_count = keyframe.shaped
        samples = np.zeros((len(rows), len(columns), plane_count, contiguous_count), self.dtype)
        if keyframe.is_final:  # Uncompressed, and often one strip.
            dtype = self.dtype.newbyteorder(keyframe.parent.byteorder)
            stored = np.memmap(self.path, dtype, "r", frame.dataoffsets[0], keyframe.shaped)
            samples[:] = np.moveaxis(stored[:, 0, rows.start : rows.stop, columns.start : columns.stop], 0, 2)
            return samples.reshape(len(rows), len(columns), -1)
        segment_height, segment_width = get_segment_shape(keyframe)
        grid_shape = plane_count, math.ceil(height / segment_height), math.ceil(width / segment_width)
        positions = product(
            range(plane_count),
            range(rows.start // segment_height, rows[-1] // segment_height + 1),
            range(columns.start // segment_width, columns[-1] // segment_width + 1),
        )
        # A handle for each call, so that threads and forked workers share no file position.
        with self.path.open("rb") as file:
            for plane, grid_row, grid_column in positions:
                index = int(np.ravel_multi_index((plane, grid_row, grid_column), grid_shape))
                source_rows, target_rows = intersect_segment(rows, grid_row, segment_height)
                source_columns, target_columns = intersect_segment(columns, grid_column, segment_width)
                if not (frame.dataoffsets[index] and frame.databytecounts[index]):
                    is_missing[target_rows, target_columns] = True
                    continue
                file.seek(frame.dataoffsets[index])
                data = file.read(frame.databytecounts[index])
                segment = self.decode_segment(data, index, jpegtables=frame.jpegtables)[0]
                assert segment is not None
                samples[target_rows, target_columns, plane] = segment[0, source_rows, source_columns]
        return samples.reshape(len(rows), len(columns), -1)


def intersect_segment(span: range, segment_index: int, segment_size: int) -> tuple[slice, slice]:
    """Return the overlap along one axis, relative to the segment and relative to `span`."""
    offset = segment_index * segment_size
    start, stop = max(span.start, offset), min(span.stop, offset + segment_size)
    return slice(start - offset, stop - offset), slice(start - span.start, stop - span.start)


class TiffRegionReader:
    """The `RegionReader` for one page of a TIFF. It keeps no file open."""

    def __init__(self, path: Path, page_index: int) -> None:
        with tifffile.TiffFile(path) as file:
            series, index = list_pages(file)[page_index]
            self.converter = SampleConverter(series)
            self.pixel_size = read_tiff_pixel_size(series)
            self.orientation = validate_orientation(series.keyframe.tags.valueof("Orientation"))
            self.levels = [
                TiffLevel(level, index)
                for level in series.levels
                if (level.dtype, level.axes) == (series.dtype, series.axes) and supports_regions(level)
            ]
        self.shape = self.levels[0].shape
        self.level_downsamples = [self.compute_downsample(level.shape) for level in self.levels]

    def compute_downsample(self, level_shape: tuple[int, int]) -> float:
        """Writers round a level's size, so an integer factor that explains both sides is the exact one."""
        ratio = max(self.shape) / max(level_shape)
        for factor in (2 ** round(math.log2(ratio)), round(ratio)):
            if np.all(np.abs(np.divide(self.shape, factor) - level_shape) < 1):
                return factor
        return ratio

    def read_region(
        self, level_index: int, corner: tuple[float, float], shape: tuple[int, int]
    ) -> tuple[Array, Array | None]:
        level, downsample = self.levels[level_index], self.level_downsamples[level_index]
        starts = [
            min(round(value / downsample), side - 1) for value, side in zip(corner, level.shape, strict=True)
        ]
        rows, columns = (
            range(start, min(start + size, side))
            for start, size, side in zip(starts, shape, level.shape, strict=True)
        )
        samples, is_missing = level.read_samples(rows, columns)
        samples, is_no_data = self.converter.convert_samples(samples)
        if is_no_data is not None:
            is_missing |= is_no_data
        if samples.shape[2] in (2, 4):  # A region can be fully transparent, which a whole image cannot.
            is_missing |= samples[..., -1] == 0
        return split_missing_pixels(samples, is_missing)
