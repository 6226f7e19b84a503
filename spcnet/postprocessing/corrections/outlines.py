"""The geometry of editing: freehand strokes to outlines, and nuclei clipped to their cells."""

import shapely
from shapely.ops import substring

from spcnet.errors import SPCNetError
from spcnet.postprocessing.corrections.document import Outline, Point

MAX_VERTEX_COUNT = 1000
MIN_AREA_PX = 4
GRID_PX = 0.01
"""Edited vertices are snapped to this grid, so that an outline stays valid when an export rounds it."""
STROKE_TOLERANCE = 0.004
"""A stroke is simplified to within this fraction of its extent."""
MIN_INSIDE_FRACTION = 0.5
"""A nucleus with less than this fraction inside its cell is rejected, not clipped."""


def build_polygon(outline: Outline) -> shapely.Geometry:
    """A valid geometry. It is empty if `outline` encloses nothing."""
    polygon = shapely.Polygon(outline if len(outline) >= 3 else None)
    return shapely.make_valid(polygon, method="structure", keep_collapsed=False)


def extract_outline(geometry: shapely.Geometry) -> Outline:
    """The exterior of the largest part of `geometry`, with at most `MAX_VERTEX_COUNT` vertices."""
    parts = shapely.get_parts(
        shapely.set_precision(geometry, GRID_PX) if geometry.area >= MIN_AREA_PX else None
    )
    if not len(parts) or shapely.area(parts).max() < MIN_AREA_PX:
        raise SPCNetError(f"The outline encloses less than {MIN_AREA_PX} px² of the image.")
    polygon, tolerance_px = shapely.Polygon(parts[shapely.area(parts).argmax()].exterior), 0.25
    while len(polygon.exterior.coords) - 1 > MAX_VERTEX_COUNT:
        polygon, tolerance_px = polygon.simplify(tolerance_px), 2 * tolerance_px
    return list(polygon.exterior.coords)[:-1]


def clip_to_image(geometry: shapely.Geometry, shape: tuple[int, int]) -> Outline:
    return extract_outline(geometry.intersection(shapely.box(0, 0, *shape[::-1])))


def simplify_stroke(stroke: list[Point]) -> list[Point]:
    line = shapely.LineString(stroke)
    left, top, right, bottom = line.bounds
    return list(line.simplify(STROKE_TOLERANCE * max(right - left, bottom - top)).coords)


def close_stroke(stroke: list[Point], shape: tuple[int, int]) -> Outline:
    """Join the ends of `stroke`. Where it crosses itself, its largest loop is the outline."""
    return clip_to_image(build_polygon(simplify_stroke(stroke)), shape)


def measure_stroke_gap(outline: Outline, stroke: list[Point]) -> float:
    """The mean distance from the two ends of `stroke` to the edge of `outline`."""
    ends = shapely.points([stroke[0], stroke[-1]])
    return float(shapely.distance(shapely.LinearRing(outline), ends).mean())


def splice_stroke(outline: Outline, stroke: list[Point], anchor: Point, shape: tuple[int, int]) -> Outline:
    """Replace the arc of `outline` between the ends of `stroke` with `stroke`.

    Of the two arcs, the one is replaced that keeps `anchor` inside, and then changes the area least.
    """
    edge, stroke = shapely.LineString([*outline, outline[0]]), simplify_stroke(stroke)
    start, end = (edge.project(shapely.Point(point)) for point in (stroke[0], stroke[-1]))
    if start > end:
        start, end, stroke = end, start, stroke[::-1]
    arcs = [
        list(substring(edge, end, start).coords),
        [*substring(edge, end, edge.length).coords, *substring(edge, 0, start).coords],
    ]
    original = build_polygon(outline)
    best = min(
        (build_polygon([*stroke, *arc]) for arc in arcs),
        key=lambda polygon: (
            not shapely.contains_xy(polygon, *anchor),
            polygon.symmetric_difference(original).area,
        ),
    )
    return clip_to_image(best, shape)


def clip_nucleus(nucleus: Outline, cell: Outline) -> Outline:
    """The part of `nucleus` inside `cell`. A nucleus that is already inside is returned unchanged."""
    nucleus_polygon, cell_polygon = build_polygon(nucleus), build_polygon(cell)
    if cell_polygon.buffer(GRID_PX).covers(nucleus_polygon):
        return nucleus
    inside = nucleus_polygon.intersection(cell_polygon.buffer(-2 * GRID_PX))
    if inside.area < MIN_INSIDE_FRACTION * nucleus_polygon.area:
        raise SPCNetError("A nucleus must stay inside its cell, so the edit was not made.")
    return extract_outline(inside)


def find_interior_point(outline: Outline) -> Point:
    """The centroid, unless it is outside the polygon."""
    polygon = build_polygon(outline)
    point = polygon.centroid if polygon.contains(polygon.centroid) else polygon.point_on_surface()
    return point.x, point.y
