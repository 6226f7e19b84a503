"""One small scene, written as each labelling tool writes it."""

import gzip
import json
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from PIL import ExifTags, Image
from pycocotools import mask as rle
from roifile import ImagejRoi

from spcnet.annotations.masks import encode_polygon
from tests.helpers.datasets import write_labelme_file

SHAPE = (40, 80)


def build_box(left, top, width, height):
    return np.array([[0, 0], [width, 0], [width, height], [0, height]], float) + np.array([left, top])


CELLS, NUCLEUS = [build_box(4, 2, 16, 14), build_box(24, 4, 20, 14)], build_box(30, 8, 6, 5)
OBJECTS = [("Cytoplasm", CELLS[0]), ("Cytoplasm", CELLS[1]), ("Nucleus", NUCLEUS)]


def draw_masks(polygons, shape=SHAPE):
    """(height, width, polygons)."""
    return rle.decode([encode_polygon(polygon, shape) for polygon in polygons])


def write_image(path, pixels=None, orientation=1):
    """By default, the scene: dark cells on a bright background."""
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(230 - 100 * draw_masks(CELLS).max(2) if pixels is None else pixels).save(path, exif=exif)
    return path


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def build_coco(file_names, objects=OBJECTS, shape=SHAPE):
    class_names = ["unused", *dict(objects)]
    entries = [
        {
            "image_id": index,
            "category_id": class_names.index(name),
            "segmentation": [polygon.ravel().tolist()],
        }
        for index in range(len(file_names))
        for name, polygon in objects
    ]
    return {
        "categories": [{"id": index, "name": name} for index, name in enumerate(class_names)],
        "images": [
            {"id": index, "file_name": name, "height": shape[0], "width": shape[1]}
            for index, name in enumerate(file_names)
        ],
        "annotations": [entry | {"id": index, "iscrowd": 0} for index, entry in enumerate(entries)],
    }


def build_qupath_feature(class_name, polygon, object_type="annotation", z=0):
    ring = [*polygon.tolist(), polygon[0].tolist()]
    return {
        "type": "Feature",
        "id": "2f0d6c1e",
        "geometry": {"type": "Polygon", "coordinates": [ring], "plane": {"c": -1, "z": z, "t": 0}},
        "properties": {"objectType": object_type, "classification": {"name": class_name}},
    }


def format_yolo(objects=OBJECTS, shape=SHAPE):
    class_names = list(dict(objects))
    return "".join(
        f"{class_names.index(name)} {' '.join(map(str, (polygon / shape[::-1]).ravel().tolist()))}\n"
        for name, polygon in objects
    )


def write_roi_archive(path, rois):
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for roi in rois:
            archive.writestr(f"{roi.name}.roi", roi.tobytes())


def write_coco(image, objects=OBJECTS, shape=SHAPE):
    write_text(image.parent / "_annotations.coco.json", json.dumps(build_coco([image.name], objects, shape)))


def write_labelme(image, objects=OBJECTS, shape=SHAPE):
    write_labelme_file(image, objects, shape)


def write_yolo(image, objects=OBJECTS, shape=SHAPE):
    write_text(image.with_suffix(".txt"), format_yolo(objects, shape))
    write_text(image.parent / "classes.txt", "\n".join(dict(objects)))


def write_geojson_gz(image, objects=OBJECTS, shape=SHAPE):
    content = {"type": "FeatureCollection", "features": [build_qupath_feature(*item) for item in objects]}
    image.with_suffix(".geojson.gz").write_bytes(gzip.compress(json.dumps(content).encode()))


def write_imagej(image, objects=OBJECTS, shape=SHAPE):
    rois = [
        ImagejRoi.frompoints(polygon, name=f"{name} {index}") for index, (name, polygon) in enumerate(objects)
    ]
    write_roi_archive(image.with_name(f"{image.stem}_RoiSet.zip"), rois)


def write_sipakmed(image, objects=OBJECTS, shape=SHAPE):
    for index, (name, polygon) in enumerate(objects, 1):
        path = image.with_name(f"{image.stem}_{name[:3].lower()}{min(index, 2):02}.dat")
        write_text(path, "".join(f"{x},{y}\r\n" for x, y in [*polygon, polygon[0]]))


WRITERS = [write_coco, write_labelme, write_yolo, write_geojson_gz, write_imagej, write_sipakmed]


def assert_scene(labels):
    assert np.array_equal(rle.decode(labels.cells + labels.nuclei), draw_masks([*CELLS, NUCLEUS]))
    assert labels.nucleus_cells == [1]
