"""GeoJSON as QuPath imports it: cell objects with their nuclei and measurements."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import shapely

from spcnet.annotations import COORDINATES_MARKER
from spcnet.cells import Cells
from spcnet.exports.coco import list_fully_labelled_categories
from spcnet.geometry import Array, round_coordinates
from spcnet.measurements import rows
from spcnet.polygons import trim_polygon


def build_geometry(polygons: list[Array]) -> dict[str, Any]:
    """Several polygons become their union, since a MultiPolygon's parts may not overlap."""
    if len(polygons) > 1:
        union = shapely.union_all([shapely.Polygon(round_coordinates(polygon)) for polygon in polygons])
        return dict(json.loads(shapely.to_geojson(union)))
    ring = round_coordinates(polygons[0]).tolist()
    return {"type": "Polygon", "coordinates": [ring + ring[:1]]}


def build_features(cells: Cells) -> Iterator[dict[str, Any]]:
    for polygon, nuclei, row in zip(cells.polygons, cells.group_nuclei_by_cell(), rows(cells), strict=True):
        measurements = {name: float(value) for name, value in row.items() if value is not None}
        yield {
            "type": "Feature",
            "geometry": build_geometry([trim_polygon(polygon)]),
            **({"nucleusGeometry": build_geometry(nuclei)} if nuclei else {}),
            "properties": {"objectType": "cell", "measurements": measurements},
        }


def write_geojson(cells: Cells, path: Path) -> None:
    members = {
        "type": "FeatureCollection",
        "coordinate_frame": COORDINATES_MARKER,
        "is_reviewed": bool(cells.is_reviewed),
    }
    if cells.is_reviewed:
        members["fully_labelled"] = list_fully_labelled_categories(cells)
    with path.open("w", encoding="ascii") as file:
        file.write(json.dumps(members).removesuffix("}") + ', "features": [')
        for index, feature in enumerate(build_features(cells)):
            file.write((",\n" if index else "\n") + json.dumps(feature))
        file.write("\n]}\n")
