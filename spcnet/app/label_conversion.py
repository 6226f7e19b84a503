"""Labels of any format as an editable document."""

import math
from collections.abc import Callable
from contextlib import suppress
from itertools import count

import shapely

from spcnet.annotations import LabelledImage
from spcnet.errors import SPCNetError
from spcnet.geometry import Array
from spcnet.postprocessing.corrections.document import Document, DocumentCell, Outline
from spcnet.postprocessing.corrections.outlines import (
    MAX_VERTEX_COUNT,
    build_polygon,
    extract_outline,
    find_interior_point,
)


def convert_polygon(polygon: Array) -> Outline | None:
    """A valid outline is kept exactly. Others are repaired, or None if they enclose nothing."""
    outline = [(x, y) for x, y in polygon.tolist()]
    if 3 <= len(outline) <= MAX_VERTEX_COUNT and shapely.Polygon(outline).is_valid:
        return outline[:-1] if outline[0] == outline[-1] else outline
    with suppress(SPCNetError):
        return extract_outline(build_polygon(outline))
    return None


def convert_labels(entry: LabelledImage, measure_density: Callable[[Outline], float]) -> tuple[Document, int]:
    """The document, and the number of outlines left out: those without an area, and nuclei in no cell."""
    labels = entry.labels
    cell_polygons, nucleus_polygons = labels.trace_polygons()
    outlines = {
        index: outline for index, polygon in enumerate(cell_polygons) if (outline := convert_polygon(polygon))
    }
    indices, tree = list(outlines), shapely.STRtree(list(map(shapely.Polygon, outlines.values())))
    nuclei: dict[int, list[Outline]] = {index: [] for index in outlines}
    # Nuclei with a known parent come first, so that the others prefer the cells that remain empty.
    pairs = sorted(zip(nucleus_polygons, labels.nucleus_cells, strict=True), key=lambda pair: pair[1] is None)
    for polygon, parent_index in pairs:
        if nucleus := convert_polygon(polygon):
            point = find_interior_point(nucleus)
            if parent_index is None:
                parent_index = min(
                    (indices[position] for position in tree.query(shapely.Point(point), "within")),
                    key=lambda index: (
                        len(nuclei[index]),
                        math.dist(point, find_interior_point(outlines[index])),
                    ),
                    default=None,
                )
            if parent_index in nuclei:
                nuclei[parent_index].append(nucleus)

    cells: dict[int, DocumentCell] = {}
    free_numbers = count(max(filter(None, labels.cell_numbers), default=0) + 1)
    for index, outline in outlines.items():
        number = labels.cell_numbers[index]
        cells[number if number and number not in cells else next(free_numbers)] = DocumentCell(
            outline=outline,
            centre=find_interior_point((nuclei[index] or [outline])[0]),
            nuclei=nuclei[index],
            score=labels.cell_scores[index],
            nuclear_optical_density=measure_density(nuclei[index][0]) if nuclei[index] else None,
            is_edited=labels.edited[index],
        )
    omitted_count = len(cell_polygons) + len(nucleus_polygons) - len(cells) - sum(map(len, nuclei.values()))
    is_reviewed = entry.is_completeness_declared and "cell" in entry.fully_labelled_categories
    return Document(cells=cells, is_reviewed=is_reviewed, is_imported=True), omitted_count
