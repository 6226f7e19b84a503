"""Synthetic smears as labelled datasets, and comparisons of outlines."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image

from spcnet.annotations import CATEGORIES, LabelledImage, Labels, read_label_files, write_labelled_images
from spcnet.annotations.masks import encode_polygon
from spcnet.synthetic.smear import draw_smear
from training.__main__ import main

ROOT = Path(__file__).parents[2]
RELEASE_1 = ROOT / "tests/fixtures/release_1"
SHARED = Path(os.environ.get("TEST_SHARED", ROOT.parent / "shared"))
"""Third-party data that is not committed: data/, formats/ and tools/score.py."""
needs_shared = pytest.mark.skipif(not (SHARED / "data").is_dir(), reason="the public data is not available")


def build_labels(smear):
    shape = smear.pixels.shape[:2]
    cells = [encode_polygon(outline, shape) for outline in smear.outlines]
    nuclei = [encode_polygon(nucleus, shape) for group in smear.nuclei for nucleus in group]
    return Labels(shape, cells, nuclei, [index for index, group in enumerate(smear.nuclei) for _ in group])


def draw_labelled_smear(seed):
    return draw_smear(seed, (320, 320), cells=6, clumping=0.2, clutter_count=3, pixel_size_um=0.8)


def write_labelled_directory(directory, seeds):
    directory.mkdir()
    images = []
    for seed in seeds:
        smear = draw_labelled_smear(seed)
        Image.fromarray(smear.pixels).save(path := directory / f"field{seed}.png")
        images.append(LabelledImage(path, build_labels(smear), frozenset(CATEGORIES)))
    write_labelled_images(images, directory)
    return directory


def write_labelme_file(path, shapes, shape):
    """`shapes` are (label, points), or (label, points, further keys). `path` is the image's."""
    entries = [
        {"label": label, "points": np.asarray(points).tolist(), "group_id": None, "shape_type": "polygon"}
        | dict(*attributes)
        for label, points, *attributes in shapes
    ]
    content = {"version": "5.7.0", "shapes": entries, "imagePath": path.name, "imageData": None}
    path.with_suffix(".json").write_text(
        json.dumps(content | {"imageHeight": shape[0], "imageWidth": shape[1]})
    )


def write_labelme_directory(directory, seeds):
    """The smears of `write_labelled_directory`, with labelme files."""
    directory.mkdir()
    for seed in seeds:
        smear = draw_labelled_smear(seed)
        Image.fromarray(smear.pixels).save(path := directory / f"field{seed}.png")
        shapes = [("Cytoplasm", outline) for outline in smear.outlines]
        shapes += [("Nucleus", nucleus) for group in smear.nuclei for nucleus in group]
        write_labelme_file(path, shapes, smear.pixels.shape)
    return directory


def read_label_image(path):
    """The labels in a label image of any name, which also stands in for its smear."""
    (image,) = read_label_files([path], [path], default_image=path)
    return image.labels


def write_coco_subset(source, directory, image_count):
    """Copy the first `image_count` images of the COCO directory `source`, with their annotations unparsed."""
    coco = json.loads((source / "annotations.json").read_bytes())
    coco["images"] = coco["images"][:image_count]
    image_ids = {image["id"] for image in coco["images"]}
    coco["annotations"] = [entry for entry in coco["annotations"] if entry["image_id"] in image_ids]
    directory.mkdir()
    for image in coco["images"]:
        shutil.copyfile(source / image["file_name"], directory / image["file_name"])
    (directory / "annotations.json").write_text(json.dumps(coco))
    return directory


def compose_tcc(directories, output_directory):
    options = [
        "--data",
        directories[0],
        "--test-data",
        directories[1],
        "--out",
        output_directory,
        "--images",
        25,
    ]
    assert main(["tcc", *map(str, options)]) == 0
    return output_directory


def compute_best_ious(outlines, others):
    """For each outline, its largest IoU with any of the others."""
    first, second = (
        np.array([shapely.Polygon(outline).buffer(0) for outline in group], object)
        for group in (outlines, others)
    )
    intersection_areas = shapely.area(shapely.intersection(first[:, None], second))
    return (
        intersection_areas / (shapely.area(first)[:, None] + shapely.area(second) - intersection_areas)
    ).max(1, initial=0)


def assert_same_cells(actual, expected, iou=0.97):
    assert len(actual) == len(expected) > 0
    assert compute_best_ious(expected, actual).min() > iou
