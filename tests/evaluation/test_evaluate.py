"""`spcnet evaluate` on directories that are labelled with outlines or points."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from spcnet import SPCNetError
from spcnet.annotations import LabelledImage, Labels, NucleusPoint, write_labelled_images
from spcnet.cli import main
from spcnet.evaluation.evaluate import evaluate_model
from tests.helpers.datasets import write_labelled_directory, write_labelme_directory


@pytest.fixture
def point_directory(smear, smear_file, cells, tmp_path):
    """Points of class HSIL, HSIL and NILM lie on predicted nuclei. An NILM and an LSIL point match none."""
    nucleus_centres = (cells.nuclei.min(1) + cells.nuclei.max(1)) / 2
    grid = np.mgrid[20:640:40, 20:480:40].reshape(2, -1).T
    distances = np.linalg.norm(grid[:, None] - nucleus_centres, axis=2).min(1)
    positions = [*nucleus_centres[:3].tolist(), *grid[distances.argsort()[-2:]].tolist()]
    classes = ["HSIL", "HSIL", "NILM", "NILM", "LSIL"]
    points = [NucleusPoint(x, y, name) for (x, y), name in zip(positions, classes, strict=True)]
    shutil.copy(smear_file, path := tmp_path / "smear.png")
    labels = Labels(smear.pixels.shape[:2], points=points)
    write_labelled_images([LabelledImage(path, labels, frozenset({"nucleus"}), 0.5)], tmp_path)
    return tmp_path


def test_evaluate_prints_the_metrics(labelled, capsys):
    assert main(["evaluate", str(labelled[0])]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert metrics["cells"] == 24
    assert metrics["ap50"] > 0.8


def test_evaluate_prints_recall_by_class_for_point_labels(point_directory, capsys):
    assert main(["evaluate", str(point_directory)]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert {name: value for name, value in metrics.items() if "recall" in name} == {
        "point_recall": 0.6,
        "abnormal_recall": 0.6667,
        "recall_HSIL": 1,
        "recall_LSIL": 0,
        "recall_NILM": 0.5,
    }


def test_the_window_option_is_rejected_for_point_labels(point_directory, run_expecting_error):
    assert "requires cell outlines" in run_expecting_error(main, "evaluate", point_directory, "--window", 64)


def test_labelme_files_score_as_the_same_labels_in_coco_do(tmp_path, capsys, run_expecting_error):
    directory = write_labelme_directory(tmp_path / "labelme", [3])
    assert main(["evaluate", str(write_labelled_directory(tmp_path / "coco", [3]))]) == 0
    expected = capsys.readouterr().out
    path = directory / "field3.json"
    path.write_text(path.read_text().replace("Cytoplasm", "HSIL"))
    assert main(["evaluate", str(directory), "--classes", "HSIL=cell"]) == 0
    assert capsys.readouterr().out == expected
    assert "--classes HSIL=cell" in run_expecting_error(main, "evaluate", directory)


class WarningSegmenter:
    """Returns `cells` with a warning for every image."""

    def __init__(self, config, cells):
        self.config, self.cells = config, replace(cells, warnings=("the scale is doubtful",))

    def segment_batch(self, images, **options):
        return (self.cells for _ in images)


def test_warnings_are_reported_and_labels_of_another_size_are_rejected(model, cells):
    segmenter, reports = WarningSegmenter(model.config, cells), []
    image = LabelledImage(Path("a.png"), cells.to_masks(), frozenset({"cell"}))
    metrics = evaluate_model(segmenter, [image], {}, report_warnings=lambda *report: reports.append(report))
    assert (metrics["ap50"], reports) == (1, [(image, ("the scale is doubtful",))])
    with pytest.raises(SPCNetError, match=r"a.png: .* the labels are for 9×8"):
        evaluate_model(segmenter, [replace(image, labels=Labels((8, 9)))], {})
