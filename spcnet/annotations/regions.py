"""Telling cells from the regions that people draw around cells in QuPath and ImageJ."""

import shlex
from collections.abc import Iterator

import numpy as np
import shapely

from spcnet.annotations.document import UNCLASSIFIED, Annotation
from spcnet.errors import SPCNetError

MIN_COVERED_FRACTION = 0.95
"""A shape that covers this fraction of another's area counts as containing it."""


def build_geometry(annotation: Annotation) -> shapely.Geometry:
    return shapely.union_all(shapely.make_valid([shapely.Polygon(part) for part in annotation.polygons]))


def drop_regions(cells: list[Annotation], shape: tuple[int, int]) -> Iterator[Annotation]:
    """A region must cover the image, since unannotated cells outside it would be learnt as background."""
    if not any(cell.may_be_region for cell in cells):
        yield from cells
        return
    image_box = shapely.box(0, 0, *shape[::-1])
    tree = shapely.STRtree([build_geometry(cell) for cell in cells])
    for index, (cell, outline) in enumerate(zip(cells, tree.geometries, strict=True)):
        if not cell.may_be_region:
            yield cell
        elif outline.intersection(image_box).area < MIN_COVERED_FRACTION * image_box.area:
            if cell.class_name.endswith("*"):
                raise SPCNetError(
                    f"{cell.location} excludes part of the image, but every cell must be annotated; "
                    "crop the image, or annotate them all and delete that object"
                )
            others = tree.geometries[np.setdiff1d(tree.query(outline), index)]
            covered_areas = shapely.area(shapely.intersection(others, outline))
            contained_count = (covered_areas > MIN_COVERED_FRACTION * shapely.area(others)).sum()
            if contained_count > (cell.class_name != UNCLASSIFIED):
                raise SPCNetError(
                    f"{cell.location} contains others; name nuclei Nucleus, or delete it if it is a region "
                    "and every cell in the image is annotated. If all are cells, "
                    f"give --classes {shlex.quote(f'{cell.class_name}=cell')}"
                )
            yield cell
