"""Training on point labels and unlabelled images, with and without a teacher."""

import pytest

from spcnet import SPCNet
from tests.helpers.datasets import RELEASE_1
from tests.training.helpers import (
    build_train_arguments,
    run_training,
    write_point_directory,
    write_unlabelled_directory,
)
from training.__main__ import main
from training.data.patch import (
    UNKNOWN,
)
from training.data.scene_source import SceneSource
from training.record import read_stages

GREY_MODEL = RELEASE_1 / "model"


@pytest.fixture(scope="module")
def points(tmp_path_factory):
    return write_point_directory(tmp_path_factory.mktemp("data") / "points")


@pytest.fixture(scope="module")
def points_without_scale(tmp_path_factory):
    return write_point_directory(tmp_path_factory.mktemp("data") / "points", pixel_size_um=None)


@pytest.fixture(scope="module")
def unlabelled(tmp_path_factory):
    return write_unlabelled_directory(tmp_path_factory.mktemp("data") / "unlabelled")


@pytest.fixture
def pseudo_labelled_images(monkeypatch):
    """The images of each directory as scenes are composed from them, with the teacher's outlines."""
    images, from_images = [], SceneSource.from_images

    def record_source(*arguments):
        images.append((source := from_images(*arguments)).images)
        return source

    monkeypatch.setattr(SceneSource, "from_images", record_source)
    return images


def count_outlines(images):
    return sum(instance.cell is not None for image in images for instance in image.instances)


@pytest.mark.parametrize("options", [[], ["--from", "default"]], ids=["from scratch", "fine-tuning"])
def test_point_labels_train_and_are_validated_with_point_metrics(
    points, tmp_path, capsys, pseudo_labelled_images, options
):
    assert run_training(points, tmp_path, "--steps", 2, *options) == 0
    stage = read_stages(tmp_path)[-1]
    (entry,), metrics = stage["data"], stage["validation"]["points"]
    assert (entry["points"], entry["cells"], entry["validation_images"], metrics["cells"]) == (8, 0, 1, 4)
    assert metrics.keys() >= {
        "point_recall",
        "point_precision",
        "abnormal_recall",
        "recall_HSIL",
        "recall_NILM",
    }
    assert "point_recall" in capsys.readouterr().out
    assert SPCNet.from_pretrained(tmp_path).config.nuclei
    if options:
        assert count_outlines(pseudo_labelled_images[0]) >= 6
        assert metrics["point_recall"] >= 0.75
    else:
        assert (count_outlines(pseudo_labelled_images[0]), stage["teacher"]) == (0, None)


def test_a_grey_teacher_labels_points_for_a_colour_student_and_is_recorded_without_its_path(
    points, tmp_path, pseudo_labelled_images
):
    teacher = SPCNet.from_pretrained(GREY_MODEL)
    assert run_training(points, tmp_path, "--steps", 1, "--teacher", GREY_MODEL) == 0
    assert (teacher.config.input_channels, SPCNet.from_pretrained(tmp_path).config.input_channels) == (1, 3)
    assert count_outlines(pseudo_labelled_images[0]) > 0
    (stage,) = read_stages(tmp_path)
    assert stage["teacher"] == {"name": "model", "model_digest": teacher.digest}
    record = (tmp_path / "training.json").read_text()
    assert not any(path.name in record for path in (RELEASE_1, points.parent, tmp_path))


def test_points_without_pixel_sizes_train_at_the_scale_that_the_teacher_estimates(
    points_without_scale, tmp_path, pseudo_labelled_images, model
):
    assert run_training(points_without_scale, tmp_path, "--steps", 1, "--from", "default") == 0
    zooms = [image.zoom for image in pseudo_labelled_images[0]]
    assert zooms == pytest.approx([0.8 / model.config.pixel_size_um] * 2, rel=0.3)
    assert "point_recall" in read_stages(tmp_path)[-1]["validation"]["points"]


def test_points_without_pixel_sizes_are_rejected_without_a_teacher(
    points_without_scale, tmp_path, run_expecting_error
):
    error = run_expecting_error(main, *build_train_arguments([points_without_scale], tmp_path, "--steps", 1))
    assert all(text in error for text in (str(points_without_scale), "pixel_size_um", "--teacher"))


@pytest.mark.parametrize("options", [[], ["--from", "default"]], ids=["no teacher", "teacher"])
def test_an_unlabelled_directory_trains_beside_a_labelled_one(
    labelled, unlabelled, tmp_path, pseudo_labelled_images, options
):
    assert main(build_train_arguments([labelled[1], unlabelled], tmp_path, "--steps", 2, *options)) == 0
    stage = read_stages(tmp_path)[-1]
    assert [(entry["images"], entry["validation_images"]) for entry in stage["data"]] == [(1, 1), (2, 0)]
    assert list(stage["validation"]) == ["second"]
    if options:
        assert count_outlines(pseudo_labelled_images[1]) > 0
    else:
        assert all((image.ignore_mask == UNKNOWN).all() for image in pseudo_labelled_images[1])


def test_fine_tuning_on_unlabelled_images_alone_keeps_the_models_nuclei(unlabelled, tmp_path):
    assert run_training(unlabelled, tmp_path, "--steps", 1, "--from", GREY_MODEL) == 0
    assert SPCNet.from_pretrained(tmp_path).config.nuclei


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--preset", "paper"], "cannot train on point labels"),
        (["--preset", "paper", "--teacher", GREY_MODEL], "--teacher"),
        (["--teacher", "paper"], "--teacher"),
    ],
)
def test_the_papers_network_rejects_points_and_teachers(
    points, tmp_path, run_expecting_error, options, expected
):
    assert expected in run_expecting_error(main, *build_train_arguments([points], tmp_path, *options))
