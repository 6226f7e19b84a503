"""Equivalent label files are read identically, and invalid ones are rejected with the cause."""

import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle

from spcnet import SPCNetError
from spcnet.annotations import NucleusPoint, get_rle_counts, read_labelled_directory, write_labelled_images
from tests.helpers.datasets import read_label_image


def build_square(x, y, side):
    return [x, y, x + side, y, x + side, y + side, x, y + side]


def write_and_read_coco(directory, change=lambda coco: None):
    outlines = [(1, build_square(5, 5, 20)), (1, build_square(35, 5, 20)), (2, build_square(40, 10, 5))]
    coco = {
        "categories": [{"id": 1, "name": "cell"}, {"id": 2, "name": "nucleus"}],
        "images": [{"id": 7, "file_name": "sub/a.png", "width": 60, "height": 30, "pixel_size_um": 0.5}],
        "annotations": [
            {"id": index, "image_id": 7, "category_id": category_id, "segmentation": [outline]}
            for index, (category_id, outline) in enumerate(outlines)
        ],
    }
    change(coco)
    (directory / "annotations.json").write_text(json.dumps(coco), "utf-8-sig")
    return read_labelled_directory(directory)


def merge_cells(coco):
    coco["annotations"][0]["segmentation"] += coco["annotations"].pop(1)["segmentation"]


def test_a_nucleus_is_assigned_to_the_one_cell_that_covers_it(tmp_path):
    assert write_and_read_coco(tmp_path)[0].labels.nucleus_cells == [1]


@pytest.mark.parametrize(
    "change",
    [
        lambda coco: coco.update(info=None),
        lambda coco: coco["categories"][0].update(name="CYTOPLASM"),
        lambda coco: coco["annotations"][0].update(iscrowd=0, area=1, attributes={"occluded": False}),
        lambda coco: coco["categories"][1].update(name=" Nuclei"),
        lambda coco: coco["categories"].append({"id": 0, "name": "unused"}),
        lambda coco: coco["images"][0].update(file_name="sub\\a.png", pixel_size_um="0.5"),
    ],
)
def test_equivalent_coco_files_are_read_identically(tmp_path, change):
    assert write_and_read_coco(tmp_path, change) == write_and_read_coco(tmp_path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda coco: coco["categories"][0].update(name="HSIL"), "'HSIL', 'nucleus'.* --classes HSIL=cell$"),
        (lambda coco: coco.update(info={"fully_labelled": ["HSIL"]}), "fully_labelled must be a list"),
        (lambda coco: coco["annotations"][0].update(image_id=3), "annotation 0 has an image_id"),
        (
            lambda coco: coco["annotations"][1].update(segmentation=[[1, 1, 5, 5]]),
            "annotation 1 has no usable",
        ),
        (lambda coco: coco["annotations"][1].update(segmentation=[]), "annotation 1 has no usable"),
        (lambda coco: coco.pop("images"), "'images' is missing"),
        (merge_cells, "one mask for several"),
    ],
)
def test_invalid_coco_is_rejected(tmp_path, change, cause):
    with pytest.raises(SPCNetError, match=cause):
        write_and_read_coco(tmp_path, change)


def set_points(coco, *points):
    coco["annotations"] = [
        {"id": index, "image_id": 7, "category_id": 2} | point for index, point in enumerate(points)
    ]


POINTS = [
    {"keypoints": [10.5, 20, 2], "class": "HSIL"},
    {"keypoints": [60, 0, 2], "segmentation": []},
    {"keypoints": [30, 15, 2], "category_id": 1, "class": "NILM"},
]


def test_coco_keypoints_are_read_as_nucleus_points_in_any_category(tmp_path):
    (image,) = write_and_read_coco(tmp_path, lambda coco: set_points(coco, *POINTS))
    expected = [NucleusPoint(10.5, 20, "HSIL"), NucleusPoint(60, 0, None), NucleusPoint(30, 15, "NILM")]
    assert sorted(image.labels.points) == sorted(expected)
    assert image.labels.cells == image.labels.nuclei == []
    assert image.fully_labelled_categories == {"nucleus"}


def test_an_annotation_with_an_outline_and_keypoints_is_read_as_an_outline(tmp_path):
    (image,) = write_and_read_coco(tmp_path, lambda coco: coco["annotations"][0].update(keypoints=[9, 9, 2]))
    assert (len(image.labels.cells), image.labels.points) == (2, [])


@pytest.mark.parametrize(
    "keypoints",
    [[], [5, 5], [5, 5, 2, 9, 9, 2], [-1, 5, 2], [61, 5, 2], [5, 31, 2], [float("nan"), 5, 2]],
    ids=str,
)
def test_keypoints_must_be_one_point_inside_the_image(tmp_path, keypoints):
    with pytest.raises(SPCNetError, match=r"annotation 0: keypoints must be .* 60×30 image, got \["):
        write_and_read_coco(tmp_path, lambda coco: set_points(coco, {"keypoints": keypoints}))


@pytest.mark.parametrize(
    "change", [lambda coco: None, lambda coco: set_points(coco, *POINTS)], ids=["masks", "points"]
)
def test_written_labels_are_read_back_unchanged(tmp_path, change):
    (expected,) = write_and_read_coco(tmp_path, change)
    write_labelled_images([expected], tmp_path)
    (actual,) = read_labelled_directory(tmp_path)
    for image in (actual, expected):  # pycocotools gives counts as bytes, and JSON as text.
        for mask in image.labels.cells + image.labels.nuclei:
            mask["counts"] = get_rle_counts(mask)
    assert actual == replace(expected, is_completeness_declared=True)


def build_feature(x, y, side, class_name=None, **attributes):
    ring = np.reshape([*build_square(x, y, side), x, y], (-1, 2)).tolist()
    properties = {"objectType": "annotation"} | (
        {"classification": {"name": class_name}} if class_name else {}
    )
    return {
        "type": "Feature",
        "geometry": {"type": "Polygon", "coordinates": [ring]},
        "properties": properties,
    } | attributes


def build_label_image(*boxes, shape=(30, 60)):
    labels = np.zeros(shape, np.uint16)
    for number, (x, y, side) in enumerate(boxes, 1):
        labels[y : y + side, x : x + side] = 300 * number
    return labels


CELLS, NUCLEUS = [(5, 5, 20), (35, 5, 20)], (40, 10, 5)
ANNOTATED = [build_feature(*CELLS[0]), build_feature(*CELLS[1]), build_feature(*NUCLEUS, "Nucleus: Positive")]
DETECTED = [
    build_feature(*CELLS[0]),
    build_feature(*CELLS[1], nucleusGeometry=build_feature(*NUCLEUS)["geometry"]),
]


def write_and_read_sidecars(directory, files):
    for name, content in ({"a b.png": build_label_image()} | files).items():
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(directory / name)
        else:
            (directory / name).write_text(json.dumps(content), "utf-8-sig")
    return read_labelled_directory(directory)


@pytest.mark.parametrize(
    "files",
    [
        {"a b.geojson": {"type": "FeatureCollection", "features": ANNOTATED}},
        {"a b.png.geojson": [*DETECTED, build_feature(0, -15, 60, "Tumor")], "._a b.png": "hidden"},
        {"a b_masks.png": build_label_image(*CELLS), "a b_nuclei.png": build_label_image(NUCLEUS)},
        {
            "a b_masks.png": np.uint8(255 * (build_label_image(*CELLS) == 0)),
            "a b_nuclei_masks.png": build_label_image(NUCLEUS),
        },
        {
            "a b_masks.tif": np.where(
                build_label_image((28, 0, 4)), -1, build_label_image(*CELLS).astype(np.int32)
            ),
            "a b_nuclei.png": np.uint8(np.sign(build_label_image(NUCLEUS))[..., None] * [255, 0, 0, 255]),
        },
        {"A B.png.labels.TIF": build_label_image(*CELLS), "a b-nuclei.tif": build_label_image(NUCLEUS)},
    ],
)
def test_sidecar_labels_equal_the_same_labels_in_coco(tmp_path, files):
    ((sidecar,), (coco,)) = write_and_read_sidecars(tmp_path, files), write_and_read_coco(tmp_path)
    assert (sidecar.path.name, sidecar.fully_labelled_categories, sidecar.labels.nucleus_cells) == (
        "a b.png",
        {"cell"},
        [1],
    )
    assert np.array_equal(
        *(rle.decode(image.labels.cells + image.labels.nuclei) for image in (sidecar, coco))
    )


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"a b_masks.png": build_label_image(*CELLS, shape=(40, 60))}, "a b_masks.png: .* 60×30, .* 60×40"),
        ({"a b.geojson": ANNOTATED, "c.png": build_label_image()}, "c.png: no labels beside it"),
        ({"a b.geojson": ANNOTATED, "c_masks.png": build_label_image()}, "c_masks.png: no image named c"),
        ({"a b.geojson": ANNOTATED, "a b.tif": build_label_image()}, "several images named a b"),
        (
            {"a b.geojson": ANNOTATED, "a b_masks.png": build_label_image()},
            "both a b.geojson and a b_masks.png",
        ),
        ({"a b_masks.png": build_label_image()}, "a b_masks.png: no cells"),
        ({"a b.geojson": [build_feature(*CELLS[1]), build_feature(*NUCLEUS)]}, "object 1 contains others"),
        ({"a b.geojson": [build_feature(500, 5, 20)]}, "object 1 lies outside"),
        (
            {"a b.geojson": [*ANNOTATED, {"geometry": {"type": "Point", "coordinates": [3, 3]}}]},
            "object 4 is a Point",
        ),
        (
            {"a b.geojson": [*ANNOTATED, build_feature(0, 0, 4, "Ignore*")]},
            "object 4 excludes part of the image",
        ),
        (
            {
                "a b_masks.png": np.minimum(build_label_image(*CELLS), 1)
                + np.minimum(build_label_image(NUCLEUS, (9, 9, 5)), 1)
            },
            "mask of classes",
        ),
        ({"a b_masks.png": build_label_image(CELLS[1], NUCLEUS)}, "one value lies inside the other"),
        ({"a b.geojson": "text"}, "a b.geojson: not valid GeoJSON"),
    ],
)
def test_invalid_sidecar_labels_are_rejected_with_the_file_name(tmp_path, files, cause):
    with pytest.raises(SPCNetError, match=cause):
        write_and_read_sidecars(tmp_path, files)


def test_a_palette_is_not_applied_to_a_label_image(tmp_path):
    image = Image.fromarray(np.uint8(build_label_image(*CELLS) // 300))
    image.putpalette([255, 255, 255, 9, 9, 9, 9, 9, 9])
    image.save(tmp_path / "a b_masks.png")
    assert rle.area(write_and_read_sidecars(tmp_path, {})[0].labels.cells).tolist() == [400, 400]


@pytest.mark.parametrize("image_type", ["colour", "colour on uniform background", "grey", "16-bit noise"])
def test_a_photograph_is_rejected_as_a_label_image(smear, tmp_path, image_type):
    pixels = {
        "colour": smear.pixels,
        "colour on uniform background": np.minimum(smear.pixels, 225),
        "grey": smear.pixels[..., 1],
        "16-bit noise": np.random.default_rng(0).integers(20_000, size=(600, 600), dtype=np.uint16),
    }
    Image.fromarray(pixels[image_type]).save(path := tmp_path / "photo.png")
    with pytest.raises(SPCNetError, match="as in a photograph"):
        read_label_image(path)


def test_outlines_beside_points_do_not_count_as_all_the_cells(tmp_path):
    def add_point(coco, keypoints):
        coco.pop("info", None)
        coco["annotations"].append(
            coco["annotations"][0] | {"id": 99, "segmentation": [], "keypoints": keypoints}
        )

    (image,) = write_and_read_coco(tmp_path, lambda coco: add_point(coco, [9, 9, 2]))
    assert image.labels.cells and image.fully_labelled_categories == {"nucleus"}
    with pytest.raises(SPCNetError, match="visibility 0"):
        write_and_read_coco(tmp_path, lambda coco: add_point(coco, [0, 0, 0]))
