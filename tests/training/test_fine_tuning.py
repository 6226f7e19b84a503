"""Fine-tuning a model with --from."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import shapely
from PIL import Image
from pycocotools import mask as rle

from spcnet import SPCNet
from spcnet.annotations import Labels, read_labelled_directory
from spcnet.cli import main as spcnet_main
from spcnet.evaluation.metrics import compute_metrics
from tests.helpers.datasets import RELEASE_1
from tests.training.helpers import (
    build_train_arguments,
    run_training,
)
from training.__main__ import main
from training.data.nucleus_labels import pseudo_label_nuclei
from training.data.patch import (
    trace_contour,
)
from training.record import read_stages


def write_ground_truth_sidecar(image, directory, label_format):
    """Copies `image`, and writes its labels beside it: GeoJSON with nuclei, or a label image without."""
    path = shutil.copy(image.path, directory)
    cells, nuclei = (
        [rle.decode(mask) for mask in masks] for masks in (image.labels.cells, image.labels.nuclei)
    )
    if label_format == "labels":
        label_image = np.max([number * mask for number, mask in enumerate(cells, 1)], axis=0)
        Image.fromarray(label_image).save(f"{path}.labels.tif")
        return
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shapely.Polygon(trace_contour(mask))),
            "nucleusGeometry": shapely.geometry.mapping(
                shapely.Polygon(trace_contour(nuclei[image.labels.nucleus_cells.index(index)]))
            ),
            "properties": {"objectType": "cell"},
        }
        for index, mask in enumerate(cells)
    ]
    Path(f"{path}.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def parse_report_row(output, metric):
    """The metric's values before and after training."""
    row = re.search(rf"^{metric} +(\S+) \(.*?\) +(\S+) \(", output, re.MULTILINE)
    return [float(value) for value in row.groups()]


def test_one_corrected_image_can_be_fine_tuned_on_and_records_no_metrics(smear_file, tmp_path, model):
    shutil.copy(smear_file, tmp_path)
    assert spcnet_main(["segment", str(tmp_path), "--out", str(tmp_path), "--format", "coco"]) == 0
    assert run_training(tmp_path, tmp_path / "run", "--steps", 2, "--from", "default") == 0
    assert read_stages(tmp_path / "run")[-1]["validation"] == {}
    assert SPCNet.from_pretrained(tmp_path / "run").config == model.config


@pytest.mark.parametrize("label_format", ["geojson", "labels"])
def test_fine_tuning_on_labels_beside_images_ends_with_a_report(labelled, tmp_path, capsys, label_format):
    for image in read_labelled_directory(labelled[0]):
        write_ground_truth_sidecar(image, tmp_path, label_format)
    assert run_training(tmp_path, tmp_path / "run", "--steps", 2, "--from", "default") == 0
    assert min(parse_report_row(capsys.readouterr().out, "mean_dice")) > 0.7
    assert all(np.ptp(Image.open(tmp_path / "run" / name)) for name in ("loss.png", "samples.png"))
    assert SPCNet.from_pretrained(tmp_path / "run").config.nuclei


def test_fine_tuning_corrects_a_models_error_and_reports_metrics_before_and_after(labelled, tmp_path, capsys):
    def evaluate_dice(directory, model_name, *options):
        assert spcnet_main(["evaluate", str(directory), "--model", str(tmp_path / model_name), *options]) == 0
        return json.loads(capsys.readouterr().out)["mean_dice"]

    biased = SPCNet.from_pretrained(RELEASE_1 / "model")
    biased.cell_head.bias.data -= 1.1  # Shortens every ray to a third before refinement.
    biased.save_pretrained(tmp_path / "biased")
    options = ["--steps", 30, "--learning-rate", 0.01, "--from", tmp_path / "biased"]
    assert run_training(RELEASE_1 / "tcc", tmp_path / "tuned", *options) == 0
    reported = parse_report_row(capsys.readouterr().out, "mean_dice")
    evaluated = [evaluate_dice(RELEASE_1 / "tcc/validation", name) for name in ("biased", "tuned")]
    assert reported == pytest.approx(evaluated, abs=1e-3)
    stage = read_stages(tmp_path / "tuned")[-1]
    (scores,) = stage["scores"]
    assert stage["outcome"] == "improved"
    assert [scores[name]["value"] for name in ("initial", "saved")] == evaluated
    assert stage["validation"]["tcc"]["mean_dice"] == evaluated[1]
    # With the scale and the threshold fixed, only the weights can change the score on unseen images.
    fixed = ["--pixel-size", "0.8", "--prob-threshold", "0.2"]
    before, after = (evaluate_dice(labelled[1], name, *fixed) for name in ("biased", "tuned"))
    assert after > before + 0.2


def test_cells_labelled_without_nuclei_get_the_models_only_if_it_detects_them(labelled, model):
    images = read_labelled_directory(labelled[0])
    without_nuclei = [
        replace(image, labels=Labels(image.labels.shape, image.labels.cells)) for image in images
    ]
    completed = pseudo_label_nuclei(model, without_nuclei)
    pairs = [(expected.labels, image.labels) for expected, image in zip(images, completed, strict=True)]
    assert compute_metrics(pairs, images[0].fully_labelled_categories)["nucleus_f1"] > 0.85
    mismatched = [replace(image, path=images[index - 1].path) for index, image in enumerate(without_nuclei)]
    assert pseudo_label_nuclei(model, mismatched) == mismatched


def test_training_that_harms_the_model_saves_the_starting_weights_and_says_so(labelled, tmp_path, capsys):
    initial = SPCNet.from_pretrained(RELEASE_1 / "model")
    options = ["--steps", 3, "--learning-rate", 0.1, "--from", RELEASE_1 / "model"]
    assert run_training(labelled[0], tmp_path, *options) == 0
    output, stage = capsys.readouterr().out, read_stages(tmp_path)[-1]
    (scores,) = stage["scores"]
    assert SPCNet.from_pretrained(tmp_path).digest == initial.digest
    assert (stage["outcome"], stage["thresholds_tuned"]) == ("kept_initial", False)
    assert scores["saved"] == scores["initial"] != scores["trained"]
    assert "did not beat the starting weights" in stage["conclusion"]
    assert stage["conclusion"] in output
    assert f"{scores['cells']} cells in 1 validation image," in output
    assert "{:.3f} to {:.3f}".format(*scores["saved"]["interval"]) in output

    assert run_training(labelled[0], tmp_path, *options, "--keep", "trained") == 0
    trained, stage = SPCNet.from_pretrained(tmp_path), read_stages(tmp_path)[-1]
    assert trained.digest != initial.digest
    assert trained.config == initial.config  # Too few cells to tune the thresholds.
    assert (stage["steps"], stage["scores"][0]["saved"]) == (3, scores["trained"])


@pytest.mark.parametrize("option", ["--from", "--teacher"])
def test_a_run_does_not_resume_after_its_starting_model_or_teacher_changed(
    labelled, tmp_path, run_expecting_error, option
):
    model_directory = shutil.copytree(RELEASE_1 / "model", tmp_path / "model")
    arguments = build_train_arguments([labelled[1]], tmp_path / "run", option, model_directory, "--steps")
    assert main([*arguments, "1"]) == 0
    changed = SPCNet.from_pretrained(model_directory)
    changed.cell_head.bias.data += 0.1
    changed.save_pretrained(model_directory)
    assert f"the {option} model changed" in run_expecting_error(main, *arguments, "2")


def test_class_names_are_mapped_in_a_label_file_that_is_given_by_its_path(
    labelled, tmp_path, run_expecting_error
):
    path = shutil.copytree(labelled[1], tmp_path / "data") / "annotations.json"
    coco = json.loads(path.read_bytes())
    del coco["info"]
    next(entry for entry in coco["categories"] if entry["name"] == "cell")["name"] = "HSIL"
    path.write_text(json.dumps(coco))
    arguments = build_train_arguments([path], tmp_path / "run", "--steps", 1, "--preset", "paper-tcb")
    assert "--classes HSIL=cell" in run_expecting_error(main, *arguments)
    assert main([*arguments, "--classes", "HSIL=cell", "--fully-labelled", "no"]) == 0
    (entry,) = read_stages(tmp_path / "run")[-1]["data"]
    assert (entry["name"], entry["partly_labelled_images"]) == ("data", 1)
    assert entry["cells"] > 0
