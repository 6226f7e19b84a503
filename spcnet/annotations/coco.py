"""COCO, as SPCNet, CVAT and Roboflow write it."""

from pathlib import Path
from typing import Any

import numpy as np

from spcnet.annotations.classes import parse_categories
from spcnet.annotations.document import IGNORED_REGION, Annotation, Document, Format, Frame
from spcnet.annotations.masks import encode_segmentation
from spcnet.errors import SPCNetError
from spcnet.geometry import Array
from spcnet.options import check_scale_options

ANNOTATIONS_FILE = "annotations.json"
CELL_CATEGORY_ID, NUCLEUS_CATEGORY_ID = 1, 2
CATEGORY_LIST = [{"id": CELL_CATEGORY_ID, "name": "cell"}, {"id": NUCLEUS_CATEGORY_ID, "name": "nucleus"}]
STORED_COORDINATES = "stored"
"""The value of the key `coordinates`, in `info` or in an image, for `Frame.STORED`."""


def is_format(path: Path, content: Any) -> bool:
    has_keys = (
        isinstance(content, dict) and "annotations" in content and content.keys() & {"images", "categories"}
    )
    return bool(has_keys) or path.name == ANNOTATIONS_FILE


def parse_documents(path: Path, coco: dict[str, Any]) -> list[Document]:
    class_names = {entry["id"]: entry["name"] for entry in coco["categories"]}
    info = coco.get("info") or {}
    documents = {image["id"]: parse_image(path, image, info) for image in coco["images"]}
    if not documents or len(documents) < len(coco["images"]):
        raise ValueError("two images have the same id" if documents else "it lists no images")
    for entry in coco["annotations"]:
        if entry["image_id"] not in documents or entry["category_id"] not in class_names:
            raise ValueError(f"annotation {entry['id']} has an image_id or category_id that is not listed")
        document = documents[entry["image_id"]]
        assert document.shape
        document.annotations.append(
            parse_annotation(entry, class_names[entry["category_id"]], document.shape)
        )
    return list(documents.values())


def parse_image(path: Path, image: dict[str, Any], info: dict[str, Any]) -> Document:
    pixel_size_um = float(image.get("pixel_size_um") or 0) or None
    check_scale_options(pixel_size_um, None)
    # CVAT, Roboflow and version 1 of SPCNet all show the image upright.
    is_stored = image.get("coordinates", info.get("coordinates")) == STORED_COORDINATES
    return Document(
        path,
        Format.COCO,
        (image["file_name"],),
        frame=Frame.STORED if is_stored else Frame.UPRIGHT,
        shape=(int(image["height"]), int(image["width"])),
        fully_labelled_categories=parse_categories(image.get("fully_labelled", info.get("fully_labelled"))),
        pixel_size_um=pixel_size_um,
        page=image.get("page"),
        is_export=info.get("software") == "spcnet",
        is_listed=True,
    )


def parse_annotation(entry: dict[str, Any], class_name: str, shape: tuple[int, int]) -> Annotation:
    location, segmentation = f"annotation {entry.get('id')}", entry.get("segmentation")
    if "keypoints" in entry and not segmentation:
        point_class = class_name if entry.get("class") is None else str(entry["class"])
        return Annotation(location, point_class, point=parse_keypoints(location, entry["keypoints"], shape))
    # CVAT, whose annotations have `attributes`, sets iscrowd on every object that is drawn with a brush.
    if entry.get("iscrowd") and not ("attributes" in entry and isinstance(segmentation, dict)):
        if not segmentation:
            x, y, width, height = entry["bbox"]
            segmentation = [[x, y, x + width, y, x + width, y + height, x, y + height]]
        geometry = parse_segmentation(segmentation, shape)
        return Annotation(location, "iscrowd", default_category=IGNORED_REGION, **geometry)
    return Annotation(
        location,
        class_name,
        key=entry.get("id"),
        parent_key=entry.get("cell_id"),
        number=entry.get("number"),
        score=entry.get("score"),
        is_edited=bool(entry.get("edited")),
        source=entry.get("source"),
        **parse_segmentation(segmentation, shape),
    )


def parse_segmentation(segmentation: Any, shape: tuple[int, int]) -> dict[str, Any]:
    """The `polygons`, `mask` or `problem` of an `Annotation`."""
    if not segmentation:
        return {"problem": "has no usable outline (no segmentation); export outlines, and not only boxes"}
    try:
        if isinstance(segmentation, list):
            parts = segmentation if isinstance(segmentation[0], list) else [segmentation]
            # Contour tracing leaves parts of one or two vertices, which have no area.
            segmentation = [part for part in parts if len(part) > 4] or parts[:1]
            if len(segmentation) == 1:
                return {"polygons": [np.array(segmentation[0], float).reshape(-1, 2)]}
        return {"mask": encode_segmentation(segmentation, shape)}
    except Exception as error:  # pycocotools raises plain Exception.
        return {"problem": f"has no usable outline ({error})"}


def parse_keypoints(location: str, keypoints: list[float], shape: tuple[int, int]) -> Array:
    if len(keypoints) != 3 or not (0 <= keypoints[0] <= shape[1] and 0 <= keypoints[1] <= shape[0]):
        raise SPCNetError(
            f"{location}: keypoints must be one x, y, visibility "
            f"inside the {shape[1]}×{shape[0]} image, got {keypoints}"
        )
    if not keypoints[2]:
        raise SPCNetError(f"{location}: keypoints has visibility 0, so it labels nothing; remove it")
    return np.array(keypoints[:2], float)
