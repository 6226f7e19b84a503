"""GeoJSON, as QuPath and SPCNet export it."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import shapely
from shapely.geometry import shape as to_shape

from spcnet.annotations.classes import IGNORE, parse_categories
from spcnet.annotations.document import COORDINATES_MARKER, UNCLASSIFIED, Annotation, Document, Format, Frame
from spcnet.annotations.planes import find_repeats
from spcnet.errors import SPCNetError
from spcnet.geometry import Array

SUFFIX = re.compile(r"\.(?:geo)?json(?:\.gz)?$", re.IGNORECASE)
NON_CELL_OBJECT_TYPES = ("tile", "tmacore", "root")


class QuPathObject(NamedTuple):
    annotation: Annotation
    geometry: shapely.Geometry
    nucleus_geometry: shapely.Geometry | None
    z_plane: int
    time_point: int


def is_format(path: Path, content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else content
    has_type = isinstance(first, dict) and first.get("type") in ("Feature", "FeatureCollection")
    return has_type or ".geojson" in path.name.lower()


def parse_documents(path: Path, content: Any) -> list[Document]:
    collection = {"features": content} if isinstance(content, list) else content
    features = collection.get("features", [collection])
    objects = [
        parse_feature(number, feature)
        for number, feature in enumerate(features, 1)
        if get_object_type(feature) not in NON_CELL_OBJECT_TYPES
    ]
    if len(time_points := {item.time_point for item in objects}) > 1:
        raise SPCNetError(f"its objects lie on {len(time_points)} time points; export those of one image")
    repeats = find_repeats(
        [item.annotation for item in objects],
        [item.geometry for item in objects],
        [item.z_plane for item in objects],
    )
    is_marked = collection.get("coordinate_frame") == COORDINATES_MARKER
    is_version_1 = not is_marked and bool(features) and all(map(is_version_1_feature, features))
    document = Document(
        path,
        Format.GEOJSON,
        (SUFFIX.sub("", path.name),),
        convert_objects([item for index, item in enumerate(objects) if index not in repeats]),
        Frame.UPRIGHT if is_version_1 else Frame.STORED,
        fully_labelled_categories=parse_categories(collection.get("fully_labelled")),
        is_export=is_marked or is_version_1,
    )
    return [document]


def get_object_type(feature: dict[str, Any]) -> str:
    """In lower case. Older versions of QuPath write `object_type`, or an id such as "PathTileObject"."""
    properties = feature.get("properties") or {}
    name = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    return re.sub(r"^Path|Object$|_", "", str(name)).lower()


def is_version_1_feature(feature: dict[str, Any]) -> bool:
    """QuPath gives every object an id, so an export that it saved again does not count."""
    measurements = (feature.get("properties") or {}).get("measurements") or {}
    return "id" not in feature and "cut_by_border" in measurements


def parse_feature(number: int, feature: dict[str, Any]) -> QuPathObject:
    properties = feature.get("properties") or {}
    classification = properties.get("classification") or {}
    if isinstance(classification, str):
        classification = {"name": classification}
    # A derived class, such as "Nucleus: Positive", counts as its base unless it is ignored.
    names = [
        name.strip()
        for name in ":".join(classification.get("names", [classification.get("name", "")])).split(":")
    ]
    class_name = next((name for name in names if name.endswith("*")), names[0])
    is_detection = get_object_type(feature) in ("cell", "detection")
    measurements = properties.get("measurements")
    measurements = measurements if isinstance(measurements, dict) else {}
    annotation = Annotation(
        f"object {number}",
        class_name or UNCLASSIFIED,
        default_category=IGNORE if is_detection and class_name.endswith("*") else "cell",
        may_be_region=not is_detection,
        key=number,
        number=int(measurements["cell"]) if "cell" in measurements else None,
        score=measurements.get("score"),
        is_edited=bool(measurements.get("edited")),
    )
    geometry, nucleus = to_shape(feature["geometry"]), feature.get("nucleusGeometry")
    if geometry.area and not geometry.is_valid:
        geometry = shapely.make_valid(geometry, method="structure", keep_collapsed=False)
    plane = feature["geometry"].get("plane") or {}
    return QuPathObject(
        annotation, geometry, nucleus and to_shape(nucleus), plane.get("z", 0), plane.get("t", 0)
    )


def convert_objects(objects: list[QuPathObject]) -> list[Annotation]:
    """Points count only in a file without outlines, where they cannot be a stray click."""
    has_outlines = any(item.geometry.area for item in objects)
    nuclei, others = [], []
    for annotation, geometry, nucleus_geometry, _, _ in objects:
        if geometry.area:
            others.append(replace(annotation, polygons=get_exterior_rings(geometry)))
        elif geometry.geom_type.endswith("Point") and not has_outlines:
            others += [replace(annotation, point=point) for point in shapely.get_coordinates(geometry)]
        else:
            others.append(replace(annotation, problem=f"is a {geometry.geom_type}, with no area; delete it"))
        if nucleus_geometry:
            rings = get_exterior_rings(nucleus_geometry)
            nuclei.append(Annotation(annotation.location, "nucleus", rings, parent_key=annotation.key))
    return nuclei + others


def get_exterior_rings(geometry: shapely.Geometry) -> list[Array]:
    rings = shapely.get_exterior_ring(shapely.get_parts(geometry))
    return [shapely.get_coordinates(ring)[:-1] for ring in rings]
