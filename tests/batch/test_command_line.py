"""`spcnet segment` on files and directories, with each export opened by an independent reader."""

import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import roifile
import shapely
import tifffile
from PIL import Image
from pycocotools.coco import COCO

from spcnet import SPCNet
from spcnet.annotations import read_labelled_directory, write_labelled_images
from spcnet.cli import main
from spcnet.evaluation.matching import compute_mask_areas
from spcnet.exports import FORMATS
from spcnet.geometry import compute_areas
from tests.batch.helpers import read_run_record, read_table, run_segment
from tests.helpers.datasets import RELEASE_1


@pytest.fixture(scope="module")
def output_directory(smear_file, tmp_path_factory):
    """Every format, for a directory with a smear, an empty image and a file that is not an image."""
    directory = tmp_path_factory.mktemp("run")
    shutil.copy(smear_file, directory)
    Image.new("RGB", (90, 60), "white").save(directory / "empty.png")
    (directory / "notes.txt").write_text("no image")
    assert run_segment(directory, "--out", directory, "--format", ",".join(FORMATS)) == 0
    return directory


@pytest.fixture
def input_directory(smear_file, tmp_path):
    (input_directory := tmp_path / "in").mkdir()
    for name in ("a.png", "b.png"):
        shutil.copy(smear_file, input_directory / name)
    return input_directory


def test_coco_contains_whole_cells_paired_nuclei_and_empty_images(output_directory, cells):
    coco = COCO(output_directory / "annotations.json")
    assert [image["file_name"] for image in coco.imgs.values()] == ["empty.png", "smear.png"]
    cell_annotations, nuclei = (
        coco.loadAnns(coco.getAnnIds(catIds=coco.getCatIds([category]))) for category in ("cell", "nucleus")
    )
    assert [coco.annToMask(annotation).sum() for annotation in cell_annotations] == pytest.approx(
        compute_areas(cells.polygons), rel=0.02
    )
    assert len(nuclei) == len(cells.nuclei) >= len(cells) > 0
    assert [nucleus["cell_id"] for nucleus in nuclei] == [
        cell_annotations[index]["id"] for index in cells.nucleus_cells
    ]
    outlines = np.reshape([nucleus["segmentation"] for nucleus in nuclei], cells.nuclei.shape)
    assert outlines == pytest.approx(cells.nuclei, abs=0.05)
    for nucleus in nuclei:
        assert coco.annToMask(coco.anns[nucleus["cell_id"]])[coco.annToMask(nucleus) > 0].mean() > 0.95


def test_export_import_and_export_again_keeps_the_area(output_directory, cells, tmp_path):
    images = read_labelled_directory(output_directory)
    for _ in range(2):
        write_labelled_images([replace(image, path=tmp_path / image.path.name) for image in images], tmp_path)
        images = read_labelled_directory(tmp_path)
    assert compute_mask_areas(images[1].labels.cells).sum() == pytest.approx(
        compute_areas(cells.polygons).sum(), rel=0.002
    )


@pytest.mark.parametrize(("label_format", "has_nuclei"), [("geojson", True), ("labels", False)])
def test_an_export_is_read_as_sidecar_labels(smear_file, cells, tmp_path, label_format, has_nuclei):
    shutil.copy(smear_file, tmp_path)
    assert run_segment(tmp_path, "--out", tmp_path, "--format", label_format) == 0
    (image,) = read_labelled_directory(tmp_path)
    assert len(image.labels.cells) == len(cells) > 0
    assert len(image.labels.nuclei) == (len(cells.nuclei) if has_nuclei else 0)


def test_geojson_is_what_qupath_imports(output_directory, cells):
    text = (output_directory / "smear.png.geojson").read_text()
    shapes = shapely.get_parts(shapely.from_geojson(text))
    assert shapely.is_valid(shapes).all()
    assert shapely.area(shapes) == pytest.approx(compute_areas(cells.polygons), rel=1e-3)
    for feature, shape in zip(json.loads(text)["features"], shapes, strict=True):
        assert feature["properties"]["objectType"] == "cell"
        assert all(
            type(value) is float and np.isfinite(value)
            for value in feature["properties"]["measurements"].values()
        )
        assert shape.buffer(0.01).contains(shapely.geometry.shape(feature["nucleusGeometry"]))
    assert json.loads((output_directory / "empty.png.geojson").read_text())["features"] == []


def test_imagej_rois_keep_their_subpixel_outlines(output_directory, cells):
    rois = {roi.name: roi for roi in roifile.roiread(output_directory / "smear.png.rois.zip")}
    assert len(rois) == len(cells) + len(cells.nuclei)
    assert rois["cell-2"].coordinates() == pytest.approx(cells.polygons[1], abs=0.01)
    assert rois["nucleus-2-1"].coordinates() == pytest.approx(cells.group_nuclei_by_cell()[1][0], abs=0.01)


def test_the_label_image_has_32_bits_and_each_cell_on_its_nucleus(output_directory, cells):
    labels = np.asarray(Image.open(output_directory / "smear.png.labels.tif"))
    x, y = cells.centres.astype(int).T
    assert labels.dtype == np.int32
    assert labels[y, x].tolist() == list(range(1, len(cells) + 1))
    assert (labels > 0).sum() == pytest.approx(
        shapely.union_all(shapely.polygons(cells.polygons)).area, rel=0.01
    )


def test_the_table_has_one_row_per_cell(output_directory, cells):
    assert [float(row["area_px"]) for row in read_table(output_directory)] == pytest.approx(
        compute_areas(cells.polygons), rel=1e-3
    )
    assert {(row["image"], row["area_um2"]) for row in read_table(output_directory)} == {("smear.png", "")}


def test_the_overlay_is_the_image_with_lines_on_the_outlines(output_directory, cells, smear):
    change = np.abs(
        np.asarray(Image.open(output_directory / "smear.png.overlay.jpg"), float) - smear.pixels
    ).max(2)
    x, y = np.minimum(cells.polygons.reshape(-1, 2).astype(int), (639, 479)).T
    assert np.median(change[y, x]) > 50 > 5 > np.median(change)


def test_a_run_records_its_model_settings_and_scale(output_directory, model, cells):
    assert (
        read_run_record(output_directory)["model"],
        read_run_record(output_directory)["model_digest"],
    ) == ("default", model.digest)
    assert read_run_record(output_directory)["settings"]["prob_threshold"] == model.config.prob_threshold
    assert read_run_record(output_directory)["images"]["smear.png"]["diameter_px"] == pytest.approx(
        cells.settings.diameter_px, abs=0.1
    )


def test_outputs_are_not_collected_as_inputs(output_directory):
    for inputs in ([output_directory], sorted(output_directory.glob("*.*g"))):
        assert run_segment(*inputs, "--out", output_directory, "--format", "overlay") == 0
        assert list(read_run_record(output_directory)["images"]) == ["empty.png", "smear.png"]


def test_a_moved_file_keeps_its_output_name(input_directory, smear, tmp_path, predict_calls):
    options = ["--out", output_directory := tmp_path / "out", "--format", "geojson"]
    assert run_segment(input_directory, *options) == 0
    archive = input_directory.rename(tmp_path / "archive")
    (tmp_path / "next").mkdir()
    Image.fromarray(smear.pixels[:200]).save(tmp_path / "next/a.png")
    assert run_segment(tmp_path / "next", *options) == 0
    assert list(read_run_record(output_directory)["images"]) == ["a.png", "b.png", "next/a.png"]
    assert run_segment(archive, *options) == 0
    assert list(read_run_record(output_directory)["images"]) == ["a.png", "b.png", "next/a.png"]
    assert len(predict_calls) == 3


def test_each_page_of_a_file_has_separate_outputs(smear, tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", np.stack([smear.pixels, smear.pixels * 0]), metadata={"axes": "TYXS"}
    )
    for page in (1, 2):
        assert run_segment(tmp_path / "a.tif", "--out", tmp_path, "--format", "geojson", "--page", page) == 0
    assert [b"Polygon" in (tmp_path / f"a.tif.page{n}.geojson").read_bytes() for n in (1, 2)] == [True, False]


def test_formats_of_an_earlier_run_are_never_left_stale(input_directory, tmp_path):
    assert (
        run_segment(input_directory, "--out", output_directory := tmp_path / "out", "--format", "csv,geojson")
        == 0
    )
    assert (
        run_segment(input_directory, "--out", output_directory, "--format", "overlay", "--prob-threshold", 1)
        == 0
    )
    assert (
        read_table(output_directory)
        == json.loads((output_directory / "a.png.geojson").read_bytes())["features"]
        == []
    )


def test_symlinked_directories_are_searched_once(input_directory, tmp_path):
    (root := tmp_path / "top").mkdir()
    (root / "linked").symlink_to(input_directory)
    (input_directory / "back").symlink_to(root)
    assert run_segment(root, "--out", tmp_path / "out", "--format", "csv") == 0
    assert list(read_run_record(tmp_path / "out")["images"]) == ["linked/a.png", "linked/b.png"]


def test_a_name_that_looks_like_a_formula_stays_text(smear_file, tmp_path):
    shutil.copy(smear_file, tmp_path / "=1+1,é.png")
    assert run_segment(tmp_path / "=1+1,é.png", "--out", tmp_path, "--format", "csv") == 0
    assert read_table(tmp_path)[0]["image"] == "'=1+1,é.png"


def test_a_corrupt_file_is_reported_and_the_run_continues(input_directory, tmp_path, run_expecting_error):
    (input_directory / "a2.jpg").write_bytes(b"\xff\xd8\xff\xe0broken")
    (input_directory / "a.png").rename(input_directory / "no-suffix")
    assert "a2.jpg" in run_expecting_error(main, "segment", input_directory, "--out", tmp_path / "out")
    assert list(read_run_record(tmp_path / "out")["images"]) == ["b.png", "no-suffix"]


def test_equal_names_never_share_an_output_in_one_run_or_in_two(input_directory, smear, tmp_path):
    Image.fromarray(smear.pixels).save(input_directory / "a.tif")
    second, third = (shutil.copytree(input_directory, tmp_path / name / "in") for name in ("second", "third"))
    assert (
        run_segment(
            input_directory, second, "--out", tmp_path / "out", "--format", "geojson", "--diameter", 90
        )
        == 0
    )
    assert run_segment(third, "--out", tmp_path / "out", "--format", "geojson", "--diameter", 90) == 0
    assert len(list((tmp_path / "out").rglob("*.geojson"))) == 9


@pytest.mark.parametrize("name", ["annotations.json", "cells.csv", "a.png.geojson"])
def test_a_file_that_a_user_modified_is_never_overwritten(input_directory, run_expecting_error, name):
    arguments = ["segment", input_directory, "--out", input_directory, "--format", "coco,csv,geojson"]
    assert run_segment(*arguments[1:]) == 0
    (input_directory / name).write_text("manual edits")
    assert f"{name} was changed" in run_expecting_error(main, *arguments, "--prob-threshold", 0.7)
    assert (input_directory / name).read_text() == "manual edits"


def test_inference_is_repeated_only_for_a_changed_file_option_or_model(
    input_directory, tmp_path, predict_calls, model
):
    def count_predict_calls(*options):
        predict_calls.clear()
        assert run_segment(input_directory, "--out", tmp_path / "out", *options) == 0
        return len(predict_calls)

    assert [count_predict_calls(), count_predict_calls(), count_predict_calls("--format", "labels")] == [
        2,
        0,
        0,
    ]
    assert (tmp_path / "out/b.png.labels.tif").exists()
    Image.new("L", (50, 50), 255).save(input_directory / "a.png")
    assert count_predict_calls() == 1
    assert {row["image"] for row in read_table(tmp_path / "out")} == {"b.png"}
    assert count_predict_calls("--nms", "nms") == 2
    other_model = SPCNet.from_pretrained()
    other_model.map_head.bias.data += 0.1
    other_model.save_pretrained(tmp_path / "other")
    assert count_predict_calls("--nms", "nms", "--model", tmp_path / "other") == 2


def test_a_killed_run_resumes_where_it_stopped(input_directory, tmp_path, predict_calls, cells):
    for number in range(22):
        shutil.copy(input_directory / "a.png", input_directory / f"{number}.png")
    arguments = [input_directory, "--out", output_directory := tmp_path / "out", "--format", "geojson,csv"]
    with subprocess.Popen([sys.executable, "-m", "spcnet", "segment", *arguments]) as process:
        while len(list(output_directory.glob("[!.]*.geojson"))) < 4 and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert run_segment(*arguments) == 0
    assert 0 < len(predict_calls) <= 20
    assert len(read_table(output_directory)) == 24 * len(cells)
    assert {
        len(json.loads(path.read_bytes())["features"]) for path in output_directory.glob("[!.]*.geojson")
    } == {len(cells)}


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("missing.png", [], "No such file"),
        ("text.png", [], "not a PNG"),
        ("void.png", [], "empty"),
        ("nothing", [], "no images in"),
        ("text.png", ["--prob-threshold", "2"], "between 0 and 1"),
        ("text.png", ["--nms-threshold", "high"], "invalid float"),
        ("text.png", ["--format", "pdf"], "no format 'pdf'"),
        ("text.png", ["--device", "tpu"], "no device"),
        ("text.png", ["--model", "./no/such"], "no such model directory"),
    ],
)
def test_invalid_input_gives_one_line_that_names_the_cause(
    tmp_path, run_expecting_error, name, options, cause
):
    (tmp_path / "text.png").write_text("words")
    (tmp_path / "void.png").touch()
    (tmp_path / "nothing").mkdir()
    assert cause in run_expecting_error(main, "segment", tmp_path / name, "--out", tmp_path / "out", *options)


def test_help_imports_no_torch():
    process = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "spcnet", "segment", "--help"],
        capture_output=True,
        text=True,
    )
    assert "--pixel-size" in process.stdout
    assert "spcnet.cli" in process.stderr
    assert "torch" not in process.stderr


@pytest.mark.parametrize(("command", "option"), [(["train"], "--data"), (["publish", "model"], "--dry-run")])
def test_train_and_publish_have_their_own_options(capsys, command, option):
    with pytest.raises(SystemExit, match="0"):
        main([*command, "--help"])
    output = capsys.readouterr().out
    assert output.startswith(f"usage: spcnet {' '.join(command)} ")
    assert option in output


def test_evaluate_takes_a_label_file_and_class_names_and_prints_warnings(
    tmp_path, monkeypatch, capsys, run_expecting_error
):
    monkeypatch.chdir(shutil.copytree(RELEASE_1 / "labelled", tmp_path / "labelled"))
    coco = json.loads((label_path := Path("annotations.json")).read_bytes())
    coco["categories"] = [{"id": 1, "name": "HSIL"}, {"id": 2, "name": "Nucleus"}]
    del coco["info"]
    label_path.rename("export.json").write_text(json.dumps(coco))
    arguments = ["evaluate", "export.json", "--model", str(RELEASE_1 / "model"), "--diameter", "45"]
    assert "--classes" in run_expecting_error(main, *arguments)

    segment = SPCNet.segment
    monkeypatch.setattr(
        SPCNet,
        "segment",
        lambda *args, **options: replace(segment(*args, **options), warnings=("it is odd",)),
    )
    assert main([*arguments, "--classes", "HSIL=cell"]) == 0
    output = capsys.readouterr()
    assert json.loads(output.out)["cells"] == sum(entry["category_id"] == 1 for entry in coco["annotations"])
    assert output.err == "spcnet: smear20.png, smear21.png: it is odd\n"
