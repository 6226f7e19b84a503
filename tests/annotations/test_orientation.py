"""Labels fit the stored pixels of an image with an EXIF orientation, whichever way their tool showed it."""

import json
from zipfile import ZipFile

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from pycocotools import mask as rle
from roifile import ImagejRoi

from spcnet import SPCNetError
from spcnet.annotations import read_labelled_directory, write_labelled_images
from tests.annotations.helpers import (
    CELLS,
    OBJECTS,
    SHAPE,
    assert_scene,
    build_box,
    build_coco,
    draw_masks,
    write_coco,
    write_geojson_gz,
    write_image,
    write_imagej,
    write_labelme,
    write_text,
    write_yolo,
)
from tests.helpers.datasets import RELEASE_1

pytestmark = pytest.mark.parametrize("orientation", range(2, 9))


def rotate_upright(pixels, orientation):
    """Pillow's implementation is the reference."""
    image = Image.fromarray(pixels)
    image.getexif()[0x0112] = orientation
    return np.asarray(ImageOps.exif_transpose(image))


def build_upright_scene(orientation):
    """The objects and the shape, as a tool that applies `orientation` shows them."""
    masks = [rotate_upright(draw_masks([polygon])[..., 0], orientation) for _, polygon in OBJECTS]
    boxes = [build_box(*rle.toBbox(rle.encode(np.asfortranarray(mask)))) for mask in masks]
    return [(name, box) for (name, _), box in zip(OBJECTS, boxes, strict=True)], masks[0].shape


def write_version_1_coco(image, objects, shape):
    coco = build_coco([image.name], objects, shape) | {"info": {"software": "spcnet"}}
    for entry, (_, polygon) in zip(coco["annotations"], objects, strict=True):
        mask = rle.encode(draw_masks([polygon], shape))[0]
        entry["segmentation"] = mask | {"counts": mask["counts"].decode()}
    write_text(image.parent / "annotations.json", json.dumps(coco))


def write_version_1_geojson(image, objects, shape):
    content = json.loads((RELEASE_1 / "output/smear.png.geojson").read_bytes())
    first, second, nucleus = (
        {"type": "Polygon", "coordinates": [[*polygon.tolist(), polygon[0].tolist()]]}
        for _, polygon in objects
    )
    content["features"] = [
        {"type": "Feature", "geometry": first, "properties": content["features"][0]["properties"]},
        content["features"][1] | {"geometry": second, "nucleusGeometry": nucleus},
    ]
    write_text(image.with_name(f"{image.name}.geojson"), json.dumps(content))


def write_version_1_imagej(image, objects, shape):
    with ZipFile(image.with_name(f"{image.name}.rois.zip"), "w") as archive:
        for name, (_, polygon) in zip(["cell-1", "cell-2", "nucleus-2-1"], objects, strict=True):
            archive.writestr(f"{name}.roi", ImagejRoi.frompoints(polygon, name=name).tobytes())


@pytest.mark.parametrize(
    "write_labels",
    [
        write_labelme,
        write_yolo,
        write_coco,
        write_version_1_coco,
        write_version_1_geojson,
        write_version_1_imagej,
    ],
)
def test_labels_drawn_on_the_upright_image_are_converted_once(tmp_path, orientation, write_labels):
    write_labels(write_image(tmp_path / "a.jpg", orientation=orientation), *build_upright_scene(orientation))
    (image,) = read_labelled_directory(tmp_path)
    assert_scene(image.labels)
    assert image.read_pixels().shape[:2] == SHAPE
    write_labelled_images([image], tmp_path)
    assert_scene(read_labelled_directory(tmp_path)[0].labels)


@pytest.mark.parametrize("write_labels", [write_geojson_gz, write_imagej])
def test_qupath_and_imagej_labels_are_not_converted(tmp_path, orientation, write_labels):
    write_labels(write_image(tmp_path / "a.jpg", orientation=orientation))
    assert_scene(read_labelled_directory(tmp_path)[0].labels)


def test_a_version_1_label_image_is_converted_even_without_contrast(tmp_path, orientation):
    write_image(tmp_path / "a.jpg", np.full(SHAPE, 200, np.uint8), orientation)
    values = rotate_upright(draw_masks(CELLS) @ np.uint8([1, 2]), orientation)
    tifffile.imwrite(tmp_path / "a.jpg.labels.tif", values.astype(np.int32), compression="zlib")
    assert np.array_equal(rle.decode(read_labelled_directory(tmp_path)[0].labels.cells), draw_masks(CELLS))


@pytest.mark.parametrize("is_upright", [False, True])
def test_a_label_image_or_table_of_unknown_origin_goes_where_the_cells_are(tmp_path, orientation, is_upright):
    for name in "ab":
        write_image(tmp_path / name / "a.jpg", orientation=orientation)
    mask = draw_masks(CELLS).max(2)
    write_image(tmp_path / "a/a_masks.png", rotate_upright(mask, orientation) if is_upright else mask)
    assert np.array_equal(rle.decode(read_labelled_directory(tmp_path / "a")[0].labels.cells).max(2), mask)
    objects = build_upright_scene(orientation)[0] if is_upright else OBJECTS
    write_text(tmp_path / "b/a.csv", "x,y\n" + "".join("{},{}\n".format(*box.mean(0)) for _, box in objects))
    points = read_labelled_directory(tmp_path / "b")[0].labels.points
    assert [point[:2] for point in points] == [(12, 9), (34, 11), (33, 10.5)]


def test_an_ambiguous_frame_is_rejected_with_the_cause(tmp_path, orientation):
    write_image(tmp_path / "a.jpg", np.full((80, 80), 200, np.uint8), orientation)
    write_image(tmp_path / "a_masks.png", draw_masks(CELLS, (80, 80)).max(2))
    with pytest.raises(SPCNetError, match=f"a_masks.png: its image has EXIF orientation {orientation}"):
        read_labelled_directory(tmp_path)
