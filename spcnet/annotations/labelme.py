"""labelme's JSON files, one for each image."""

import base64
from collections.abc import Hashable
from dataclasses import replace
from io import BytesIO
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image

from spcnet.annotations.document import IGNORED_REGION, UNCLASSIFIED, Annotation, Document, Format, Frame
from spcnet.annotations.masks import Mask, encode_box_mask
from spcnet.geometry import Array, get_ray_directions

CIRCLE_VERTEX_COUNT = 64
DEFAULT_CATEGORIES = {"__ignore__": IGNORED_REGION, "_background_": "ignore"}


def is_format(path: Path, content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content


def parse_documents(path: Path, content: dict[str, Any]) -> list[Document]:
    """Polygons with one label and one `group_id` are parts of one object. A group also links a nucleus."""
    height, width = content.get("imageHeight"), content.get("imageWidth")
    shape = (int(height), int(width)) if height and width else None
    annotations: dict[Hashable, Annotation] = {}
    for number, entry in enumerate(content["shapes"], 1):
        annotation = parse_shape(f"shape {number}", entry, shape)
        is_part = annotation.key is not None and annotation.polygons
        object_key = (annotation.class_name, annotation.key) if is_part else number
        if earlier := annotations.get(object_key):
            annotation = replace(earlier, polygons=earlier.polygons + annotation.polygons)
        annotations[object_key] = annotation
    image_names: tuple[str, ...] = (path.stem,)
    if image_path := content.get("imagePath"):
        is_stale = PureWindowsPath(image_path).stem != path.stem  # As it is once both files are renamed.
        image_names = (path.stem, image_path) if is_stale else (image_path, path.stem)
    return [Document(path, Format.LABELME, image_names, list(annotations.values()), Frame.UPRIGHT, shape)]


def parse_shape(location: str, entry: dict[str, Any], shape: tuple[int, int] | None) -> Annotation:
    class_name, shape_type = str(entry["label"] or UNCLASSIFIED), entry.get("shape_type") or "polygon"
    points = np.array(entry["points"], float).reshape(-1, 2)
    category, group = DEFAULT_CATEGORIES.get(class_name), entry.get("group_id")
    annotation = Annotation(location, class_name, default_category=category, key=group, parent_key=group)
    if shape_type == "polygon":
        return replace(annotation, polygons=[points])
    if shape_type == "circle":
        radius = np.linalg.norm(points[1] - points[0])
        return replace(annotation, polygons=[points[0] + radius * get_ray_directions(CIRCLE_VERTEX_COUNT)])
    if shape_type == "point":
        return replace(annotation, point=points[0])
    if shape_type == "mask" and shape:
        return replace(annotation, mask=decode_mask(entry["mask"], points[0], shape))
    if shape_type == "rectangle" and category == IGNORED_REGION:
        (left, top), (right, bottom) = points.min(0), points.max(0)
        corners = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
        return replace(annotation, polygons=[corners])
    return replace(annotation, problem=f"is a {shape_type}, and not an outline; redraw it as a polygon")


def decode_mask(encoded_png: str, top_left: Array, shape: tuple[int, int]) -> Mask:
    left, top = top_left.astype(int).tolist()
    pixels = np.asarray(Image.open(BytesIO(base64.b64decode(encoded_png)), formats=["PNG"]).convert("L")) > 0
    visible = pixels[max(-top, 0) : max(shape[0] - top, 0), max(-left, 0) : max(shape[1] - left, 0)]
    return encode_box_mask(visible, np.s_[max(top, 0) :, max(left, 0) :], shape)
