"""Each cell's original pixels with its whole masks. A slide is read one cell at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from spcnet.annotations.masks import draw_label_image
from spcnet.cells import Cells
from spcnet.errors import SPCNetError
from spcnet.geometry import Array
from spcnet.io import RasterImage, Slide
from spcnet.polygons import Box

PADDING_PX = 8
READING_BLOCK_PX = 1024


@dataclass(frozen=True)
class Crop:
    number: int
    box: Box
    """The crop's left, top, right and bottom in the image."""
    pixels: Array = field(repr=False)
    """(height, width) or RGB (height, width, 3), with the image's resolution and dtype."""
    mask: Array = field(repr=False)
    """Boolean (height, width): the whole cell, with its nuclei and the parts that other cells cover."""
    nucleus_mask: Array = field(repr=False)
    """Boolean (height, width): the cell's own nuclei."""

    @property
    def cytoplasm_mask(self) -> Array:
        return self.mask & ~self.nucleus_mask


def compute_crop_boxes(cells: Cells, padding_px: int) -> list[Box]:
    """Each cell's bounding box extended by `padding_px`, clipped to the image, and never empty."""
    size = np.array(cells.shape[::-1])
    top_lefts = np.clip(cells.bounds[0] - padding_px, 0, size - 1)
    bottom_rights = np.clip(cells.bounds[1] + padding_px, top_lefts + 1, size)
    return [tuple(box) for box in np.hstack([top_lefts, bottom_rights]).tolist()]


def compute_reading_order(cells: Cells) -> list[int]:
    """Cell indices block by block, so that neighbours reuse a slide's decoded tiles."""
    return list(np.lexsort((cells.centres // READING_BLOCK_PX).T).tolist())


def convert_box_to_slices(box: Box) -> tuple[slice, slice]:
    left, top, right, bottom = box
    return slice(top, bottom), slice(left, right)


def draw_mask(polygons: Iterable[Array], box: Box) -> Array:
    """The union of `polygons` in `box`, rasterised as in the label images."""
    polygons = list(polygons)
    return draw_label_image(polygons, np.zeros((len(polygons), 2)), [1] * len(polygons), box) > 0


def read_crop(cells: Cells, image: RasterImage | Slide, index: int, box: Box) -> Crop:
    slices = convert_box_to_slices(box)
    return Crop(
        int(cells.numbers[index]),
        box,
        image.read(1, slices) if isinstance(image, Slide) else image.pixels[slices].copy(),
        draw_mask([cells.polygons[index]], box),
        draw_mask(cells.nuclei[cells.nucleus_indices[index]], box),
    )


def iterate_crops(cells: Cells, image: RasterImage | Slide, padding_px: int) -> Iterator[Crop]:
    """The crops in the order of `cells`, each read when it is requested."""
    if not isinstance(padding_px, int | np.integer) or padding_px < 0:
        raise SPCNetError(f"padding_px must be an integer of at least 0, got {padding_px!r}")
    boxes = compute_crop_boxes(cells, padding_px)
    return (read_crop(cells, image, index, box) for index, box in enumerate(boxes))
