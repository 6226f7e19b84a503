"""The bundled model and the metrics on public data, by the reference scorer."""

import json
import subprocess
import sys

import pytest

from spcnet.annotations import read_labelled_directory
from spcnet.cli import main
from spcnet.evaluation.metrics import compute_metrics
from tests.helpers.datasets import SHARED, needs_shared, write_coco_subset

pytestmark = needs_shared


def compute_reference_metrics(directory, output_directory):
    assert main(["segment", str(directory), "--out", str(output_directory), "--format", "coco"]) == 0
    command = [sys.executable, SHARED / "tools/score.py", directory, output_directory / "annotations.json"]
    return json.loads(subprocess.check_output(command))


def score_output_directory(directory, output_directory):
    images = read_labelled_directory(directory)
    predicted = {image.path.name: image.labels for image in read_labelled_directory(output_directory)}
    pairs = [(image.labels, predicted[image.path.name], image.pixel_size_um) for image in images]
    return compute_metrics(pairs, images[0].fully_labelled_categories)


def test_real_overlapping_cells_are_outlined_with_no_settings(tmp_path):
    metrics = compute_reference_metrics(SHARED / "data/isbi15-test", tmp_path)
    assert metrics["ap70"] >= 0.55
    assert metrics["dc"] >= 0.89
    assert metrics["fno"] <= 0.12


def test_abnormal_cells_of_real_colour_smears_are_found_at_one_scale(tmp_path):
    metrics = compute_reference_metrics(SHARED / "data/cric-test", tmp_path)
    assert metrics["abnormal_recall"] >= 0.7
    assert metrics["recall_HSIL"] >= 0.5
    assert metrics["point_precision"] >= 0.8
    images = json.loads((tmp_path / "run.json").read_bytes())["images"].values()
    assert sum(image["scale_source"] == "pooled" for image in images) >= 0.95 * len(images)


@pytest.mark.parametrize("name", ["isbi15-train", "isbi14-nuclei-train", "sipakmed-test"])
def test_the_metrics_agree_with_the_reference_scorer(tmp_path, name):
    expected = compute_reference_metrics(SHARED / "data" / name, tmp_path)
    assert score_output_directory(SHARED / "data" / name, tmp_path) == pytest.approx(expected, abs=1e-4)


def test_the_point_metrics_agree_with_the_reference_scorer(tmp_path):
    directory = write_coco_subset(SHARED / "data/cric-train", tmp_path / "cric", image_count=6)
    expected = compute_reference_metrics(directory, tmp_path / "output")
    assert expected["point_recall"] > 0
    assert expected.keys() >= {"point_precision", "abnormal_recall", "recall_NILM"}
    assert score_output_directory(directory, tmp_path / "output") == pytest.approx(expected, abs=1e-4)
