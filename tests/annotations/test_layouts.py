"""Labels are found in each tool's directory layout, and paired with the right images."""

import json
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as rle

from spcnet import SPCNetError
from spcnet.annotations import read_label_files, read_labelled_directory
from tests.annotations.helpers import (
    CELLS,
    OBJECTS,
    WRITERS,
    assert_scene,
    build_coco,
    draw_masks,
    format_yolo,
    write_geojson_gz,
    write_image,
    write_imagej,
    write_labelme,
    write_sipakmed,
    write_text,
)

SPLIT_NAMES = ("train", "valid", "test")
YOLO_NAMES = "path: ../x\nnames:\n  0: Cytoplasm\n  1: Nucleus\n"


def write_roboflow_coco(root, split):
    write_text(root / split / "_annotations.coco.json", json.dumps(build_coco(["a.png"])))
    write_text(root / "README.roboflow.txt", "3 images, in COCO format\n")
    return root / split / "a.png", [split, f"{split}/_annotations.coco.json"]


def write_cvat_coco(root, split):
    write_text(root / f"annotations/instances_{split}.json", json.dumps(build_coco(["a.png"])))
    return root / "images" / split / "a.png", [f"annotations/instances_{split}.json", f"images/{split}"]


def write_roboflow_yolo(root, split):
    write_text(root / split / "labels/a.txt", format_yolo())
    write_text(root / "data.yaml", "nc: 2\nnames: ['Cytoplasm', 'Nucleus']\n")
    return root / split / "images/a.png", [split, f"{split}/images", f"{split}/labels"]


def write_ultralytics_yolo(root, split):
    write_text(root / "labels" / split / "a.txt", format_yolo())
    write_text(root / "data.yaml", YOLO_NAMES)
    write_text(root / f"{split}.txt", f"data/images/{split}/a.png\n")
    return root / "images" / split / "a.png", [f"images/{split}", f"labels/{split}"]


LAYOUTS = [write_roboflow_coco, write_cvat_coco, write_roboflow_yolo, write_ultralytics_yolo]


def read_image_paths(path, **options):
    images = read_labelled_directory(path, **options)
    for image in images:
        assert_scene(image.labels)
    return sorted(image.path for image in images)


@pytest.mark.parametrize("write_split", LAYOUTS)
def test_training_never_reads_the_test_split_and_each_split_can_be_given_alone(tmp_path, write_split):
    (train, _), (valid, valid_paths), (test, _) = splits = [
        write_split(tmp_path, name) for name in SPLIT_NAMES
    ]
    for image, _ in splits:
        write_image(image)
    assert read_image_paths(tmp_path, split="train") == [train, valid]
    assert read_image_paths(tmp_path, split="test") == [test]
    for path in valid_paths:
        assert read_image_paths(tmp_path / path, split="train") == [valid]
    with pytest.raises(SPCNetError, match="holds the splits train, validation, test"):
        read_labelled_directory(tmp_path)


@pytest.mark.parametrize("write_split", LAYOUTS)
def test_without_a_test_split_training_omits_the_split_that_is_evaluated(tmp_path, write_split):
    train, validation = (write_image(write_split(tmp_path, name)[0]) for name in ("train", "val"))
    assert read_image_paths(tmp_path, split="train") == [train]
    assert read_image_paths(tmp_path, split="test") == [validation]


@pytest.mark.parametrize("pattern", ["{split}/{kind}", "{kind}/{split}"])
def test_stardists_masks_directory_labels_the_images_of_the_same_names(tmp_path, pattern):
    for split, polygons in (("test", CELLS[:1]), ("train", CELLS)):
        image, mask = (
            tmp_path / pattern.format(split=split, kind=kind) / "a.tif" for kind in ("images", "masks")
        )
        write_image(image)
        write_image(mask, draw_masks(polygons).max(2))
    for path in (tmp_path, image.parent, mask.parent):
        (labelled_image,) = read_labelled_directory(path, split="train")
        assert labelled_image.path == image
        assert np.array_equal(rle.decode(labelled_image.labels.cells), draw_masks(CELLS))


def test_outlines_take_precedence_over_a_masks_directory(tmp_path):
    image = write_image(write_roboflow_yolo(tmp_path, "train")[0])
    write_image(tmp_path / "train/masks/a.png", draw_masks(CELLS).max(2))
    assert read_image_paths(tmp_path) == [image]


def test_a_cellpose_directory_is_read_without_its_flows_and_outlines(tmp_path):
    image = write_image(tmp_path / "000_img.png")
    (tmp_path / "000_img_seg.npy").touch()
    with pytest.raises(SPCNetError, match="save the masks as PNG"):
        read_labelled_directory(tmp_path)
    write_image(tmp_path / "000_masks.png", draw_masks(CELLS).max(2))
    for suffix in ("outlines.png", "dP.tif", "flows_cp_masks.tif"):
        write_image(tmp_path / f"000_img_{suffix}")
    assert [(item.path, len(item.labels.cells)) for item in read_labelled_directory(tmp_path)] == [(image, 2)]


def test_a_labelme_file_in_an_output_directory_follows_its_image_path(tmp_path):
    write_labelme(image := write_image(tmp_path / "smears/a.png"))
    write_image(image.with_suffix(".jpg"))
    content = json.loads(image.with_suffix(".json").read_bytes()) | {"imagePath": "..\\smears\\a.png"}
    image.with_suffix(".json").unlink()
    path = write_text(tmp_path / "output/a.json", json.dumps(content))
    assert read_image_paths(path) == read_image_paths(path.parent) == read_image_paths(tmp_path) == [image]


def test_a_coco_file_finds_the_directory_that_its_name_ends_with(tmp_path):
    write_image(tmp_path / "val2017/a.png")
    image = write_image(tmp_path / "train2017/a.png")
    path = write_text(tmp_path / "annotations/instances_train2017.json", json.dumps(build_coco(["a.png"])))
    assert read_image_paths(path) == [image]


@pytest.mark.parametrize("write_split", LAYOUTS)
def test_a_layout_without_splits_is_read_whole_by_a_relative_path(tmp_path, write_split, monkeypatch):
    image = write_image(write_split(tmp_path, "default")[0])
    monkeypatch.chdir(tmp_path)
    assert read_image_paths(Path("data.yaml") if Path("data.yaml").exists() else Path()) == [image]


def test_an_image_of_another_split_never_stands_in_for_a_missing_one(tmp_path):
    write_image(write_roboflow_yolo(tmp_path, "test")[0])
    write_roboflow_yolo(tmp_path, "train")
    with pytest.raises(SPCNetError, match=r"train/labels/a.txt: no image named a"):
        read_labelled_directory(tmp_path, split="train")


def test_a_coco_file_of_one_split_never_takes_the_images_of_another(tmp_path):
    write_image(write_cvat_coco(tmp_path, "test")[0])
    _, (label_file, _) = write_cvat_coco(tmp_path, "train")
    with pytest.raises(SPCNetError, match=r"instances_train.json: no image named a.png"):
        read_labelled_directory(tmp_path / label_file)


def test_sipakmed_is_read_from_its_class_directories_without_the_cropped_cells(tmp_path):
    images = [write_image(tmp_path / name / "001.png") for name in ("im_Dyskeratotic", "im_Parabasal")]
    for image in images:
        write_sipakmed(image)
        write_sipakmed(write_image(image.parent / "CROPPED/001_01.png"))
    assert read_image_paths(tmp_path) == images


def test_images_that_labelme_never_opened_are_skipped_with_a_warning(tmp_path, caplog):
    write_labelme(image := write_image(tmp_path / "a.png"))
    write_image(tmp_path / "b.png")
    assert read_image_paths(tmp_path) == [image]
    assert "skipped 1" in caplog.text and "b.png" in caplog.text


def test_an_empty_yolo_file_marks_an_image_without_cells(tmp_path):
    write_image(write_ultralytics_yolo(tmp_path, "train")[0])
    write_image(tmp_path / "images/train/b.png")
    write_text(tmp_path / "labels/train/b.txt", "")
    write_text(tmp_path / "val.txt", "")
    assert [len(image.labels.cells) for image in read_labelled_directory(tmp_path)] == [2, 0]


def test_unrelated_files_beside_the_labels_are_skipped(tmp_path):
    write_geojson_gz(image := write_image(tmp_path / "a.png"))
    write_image(tmp_path / "originals/a.png")
    files = {
        "notes.txt": "2 cells",
        "run.json": '{"images": {}}',
        "a.csv": "area\n3\n",
        "x.yaml": "{{",
        "b.zip": "",
    }
    for name, text in files.items():
        write_text(tmp_path / name, text)
    (tmp_path / "link").symlink_to(tmp_path)
    assert read_image_paths(tmp_path) == [image]


def test_two_label_files_of_equal_precedence_are_rejected(tmp_path):
    write_labelme(image := write_image(tmp_path / "a.png"))
    write_imagej(image)
    with pytest.raises(SPCNetError, match=r"both a.json and a_RoiSet.zip label it"):
        read_labelled_directory(tmp_path)


@pytest.mark.parametrize("write_labels", WRITERS)
def test_uploaded_files_pair_by_name_across_directories(tmp_path, write_labels):
    write_labels(write_image(tmp_path / "a.png"))
    write_labelme(write_image(tmp_path / "other.png"))
    uploads = []
    for index, path in enumerate(sorted(tmp_path.iterdir())):
        (directory := tmp_path / f"upload{index}").mkdir()
        uploads.append(path.rename(directory / path.name))
    (image,) = [path for path in uploads if path.name == "a.png"]
    (labelled_image,) = read_label_files(uploads, [image, tmp_path / "unlabelled.png"])
    assert labelled_image.path == image
    assert_scene(labelled_image.labels)


def test_a_file_that_names_no_image_goes_to_the_default_image(tmp_path):
    image = write_image(tmp_path / "a.png")
    write_labelme(tmp_path / "b.png", OBJECTS[:2])
    write_image(tmp_path / "truth.png", draw_masks(CELLS).max(2))
    for path in (tmp_path / "b.json", tmp_path / "truth.png"):
        assert read_label_files([path], [image]) == []
        (labelled_image,) = read_label_files([path], [image], default_image=image)
        assert np.array_equal(draw_masks(labelled_image.labels.trace_polygons()[0]), draw_masks(CELLS))


def test_an_archive_with_imagejs_default_name_belongs_to_the_only_image_beside_it(tmp_path):
    images = [write_image(tmp_path / name / f"{name}.tif") for name in "ab"]
    for image in images:
        write_imagej(image)
        image.with_name(f"{image.stem}_RoiSet.zip").rename(image.with_name("RoiSet.zip"))
    assert read_image_paths(tmp_path) == images
    write_image(tmp_path / "a/c.png")
    with pytest.raises(SPCNetError, match="no image named RoiSet"):
        read_labelled_directory(tmp_path)
