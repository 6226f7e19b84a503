"""The types that every annotation reader returns."""

from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import shapely
from pycocotools import mask as rle

from spcnet.annotations.masks import Mask, trace_mask
from spcnet.errors import SPCNetError
from spcnet.geometry import Array
from spcnet.io import read_image

NORMAL_CLASS = "NILM"


class NucleusPoint(NamedTuple):
    """A cell that is labelled only by a point on its nucleus."""

    x: float
    y: float
    cell_class: str | None = None
    """Such as a Bethesda class. Every class but `NORMAL_CLASS` counts as abnormal."""


@dataclass
class Labels:
    """The cells and nuclei of one image. Masks may overlap."""

    shape: tuple[int, int]
    cells: list[Mask] = field(default_factory=list)
    nuclei: list[Mask] = field(default_factory=list)
    nucleus_cells: list[int | None] = field(default_factory=list)
    """For each nucleus, the index of the cell that contains it."""
    sources: list[str | None] = field(default_factory=list)
    """For each cell of a composed image, the source that it was cut from."""
    points: list[NucleusPoint] = field(default_factory=list)
    ignored_regions: list[Mask] = field(default_factory=list)
    """Areas that are neither cell nor background, such as COCO's crowds. Cells inside them still count."""
    cell_polygons: list[Array | None] = field(default_factory=list, compare=False)
    """For each cell that a reader returns, its source polygon (vertices, 2), or None for a mask."""
    nucleus_polygons: list[Array | None] = field(default_factory=list, compare=False)
    """The same for each nucleus."""
    cell_numbers: list[int | None] = field(default_factory=list, compare=False)
    """For each cell that a reader returns, its number in an SPCNet export, or None."""
    cell_scores: list[float | None] = field(default_factory=list, compare=False)
    """For each cell that a reader returns, the model's score in an SPCNet export, or None."""
    edited: list[bool] = field(default_factory=list, compare=False)
    """For each cell that a reader returns, whether an SPCNet export marks it as changed by a person."""

    @property
    def is_empty(self) -> bool:
        return not (self.cells or self.nuclei or self.points)

    def select_evaluated_categories(self, predicts_nuclei: bool) -> "Labels":
        """Drop the nucleus masks for a model that predicts none, so that it gets no nucleus metrics."""
        return self if predicts_nuclei else replace(self, nuclei=[], nucleus_cells=[], nucleus_polygons=[])

    def check_shape(self, shape: tuple[int, ...], name: object) -> None:
        check_shape(shape, self.shape, f"{name}: ")

    def trace_polygons(self) -> tuple[list[Array], list[Array]]:
        """The outlines of the cells and of the nuclei: the source polygon, or else the mask's contour."""
        cells, nuclei = (
            [
                trace_mask(mask) if polygon is None else polygon
                for mask, polygon in zip_longest(masks, polygons)
            ]
            for masks, polygons in ((self.cells, self.cell_polygons), (self.nuclei, self.nucleus_polygons))
        )
        return cells, nuclei


@dataclass(frozen=True)
class LabelledImage:
    path: Path
    labels: Labels
    fully_labelled_categories: frozenset[str]
    """The categories of which every instance is annotated. For others, unannotated is not background."""
    pixel_size_um: float | None = None
    is_completeness_declared: bool = False
    """Whether the file states `fully_labelled_categories`. Otherwise they are assumed from its contents."""
    page: int | None = None
    """The page that the labels name, from 1. It overrides the `page` of `read_pixels`."""

    def read_pixels(self, page: int | None = None) -> Array:
        pixels = read_image(self.path, self.page or page).pixels
        self.labels.check_shape(pixels.shape, self.path)
        return pixels


def check_shape(image_shape: tuple[int, ...], labels_shape: tuple[int, int], prefix: str = "") -> None:
    if image_shape[:2] != labels_shape:
        image_size, labels_size = ("{1}×{0}".format(*sides) for sides in (image_shape, labels_shape))
        is_rotated = image_shape[1::-1] == labels_shape
        hint = "; the image was rotated, or lost its EXIF orientation, after labelling" if is_rotated else ""
        raise SPCNetError(f"{prefix}the image is {image_size}, but the labels are for {labels_size}{hint}")


def assign_parent_cells(labels: Labels) -> None:
    """Give each nucleus without a parent the cell that covers over half of it, if there is exactly one."""
    if None not in labels.nucleus_cells:
        return
    tree = shapely.STRtree([build_bounding_box(cell) for cell in labels.cells])
    for index, nucleus in enumerate(labels.nuclei):
        if labels.nucleus_cells[index] is None and (nearby := tree.query(build_bounding_box(nucleus))).size:
            cells = [labels.cells[cell_index] for cell_index in nearby]
            parents = nearby[rle.iou([nucleus], cells, [True] * len(cells))[0] > 0.5]
            labels.nucleus_cells[index] = int(parents[0]) if len(parents) == 1 else None


def build_bounding_box(mask: Mask) -> shapely.Geometry:
    left, top, width, height = rle.toBbox(mask)
    return shapely.box(left, top, left + width, top + height)
