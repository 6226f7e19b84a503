"""Partly labelled images, ignored regions, and the scale of labels that state none."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as rle

from spcnet.annotations import LabelledImage, Labels, NucleusPoint
from spcnet.synthetic.smear import draw_smear
from tests.helpers.datasets import build_labels
from training.data.completeness import declare_completeness, detect_partly_labelled_images
from training.data.datasets import DatasetSplit
from training.data.patch import KNOWN, UNKNOWN
from training.data.pixel_sizes import estimate_missing_pixel_sizes
from training.data.scene_source import SceneSource
from training.distributed import DistributedContext


@pytest.fixture(scope="module")
def complete(tmp_path_factory):
    """Twelve labelled cells, in a file that does not declare its completeness."""
    smear = draw_smear(0, (400, 400), cells=12, clumping=0, clutter_count=3, pixel_size_um=0.8)
    Image.fromarray(smear.pixels).save(path := tmp_path_factory.mktemp("images") / "smear.png")
    return LabelledImage(path, build_labels(smear), frozenset({"cell"}), 0.8)


@pytest.fixture(scope="module")
def partial(complete):
    return replace(complete, labels=Labels(complete.labels.shape, complete.labels.cells[:2]))


def build_dataset(*images):
    return DatasetSplit("smears", list(images), [], [])


def detect_completeness(model, *images):
    dataset = detect_partly_labelled_images(model, build_dataset(*images), verbose=True)
    return [bool(image.fully_labelled_categories) for image in dataset.images]


def build_source(model, images, teacher):
    return SceneSource.from_images(images, model.config, DistributedContext(torch.device("cpu")), teacher)


def test_an_image_with_many_unlabelled_cells_is_detected_and_reported(model, complete, partial, capsys):
    assert detect_completeness(model, complete) == [True]
    assert capsys.readouterr().out == ""
    assert detect_completeness(model, complete, partial) == [True, False]
    output = capsys.readouterr().out
    assert "1 of 2 images are treated as partly labelled" in output
    assert "--fully-labelled yes" in output


def test_a_directory_is_partly_labelled_if_most_of_its_images_are(model, complete, partial):
    assert detect_completeness(model, partial, partial, complete) == [False] * 3


def test_missing_point_labels_are_detected(model, complete):
    boxes = rle.toBbox(complete.labels.nuclei)
    points = [NucleusPoint(*centre) for centre in boxes[:, :2] + boxes[:, 2:] / 2]
    images = (
        LabelledImage(complete.path, Labels((400, 400), points=subset), frozenset({"nucleus"}), 0.8)
        for subset in (points, points[:2])
    )
    assert detect_completeness(model, *images) == [True, False]


def test_a_declaration_overrides_detection_and_the_option_overrides_both(model, complete, partial):
    assert detect_completeness(model, replace(partial, is_completeness_declared=True)) == [True]
    declared_partial = replace(partial, fully_labelled_categories=frozenset(), is_completeness_declared=True)
    for is_fully_labelled in (True, False):
        dataset = declare_completeness(build_dataset(complete, partial, declared_partial), is_fully_labelled)
        assert detect_completeness(model, *dataset.images) == [is_fully_labelled] * 3


def test_the_teacher_outlines_only_the_images_of_a_directory_that_are_not_fully_labelled(model, partial):
    images = [partial, replace(partial, fully_labelled_categories=frozenset())]
    reviewed, unreviewed = build_source(model, images, model).images
    assert len(reviewed.instances) == 2
    assert len(unreviewed.instances) > 6


def test_a_teacher_that_reports_no_nuclei_gives_outlines_without_them(model, partial, monkeypatch):
    monkeypatch.setattr(model, "config", replace(model.config, nuclei=False))
    (image,) = build_source(model, [replace(partial, fully_labelled_categories=frozenset())], model).images
    assert len(image.instances) > 6
    assert all(instance.nucleus is None for instance in image.instances)


def test_an_ignored_region_is_neither_background_nor_debris(model, complete, partial):
    regions = complete.labels.cells[2:]
    crowded = replace(partial, labels=replace(partial.labels, ignored_regions=regions))
    with_regions, without_regions = (build_source(model, [image], None) for image in (crowded, partial))
    is_region = rle.decode(rle.merge(regions)) > 0
    assert np.mean(without_regions.images[0].ignore_mask[is_region] == KNOWN) > 0.3
    assert np.mean(with_regions.images[0].ignore_mask[is_region] == UNKNOWN) > 0.9
    assert len(with_regions.debris) < len(without_regions.debris)


def test_labelling_only_the_smallest_cells_does_not_change_the_scale(model, complete):
    smallest = sorted(complete.labels.cells, key=rle.area)[:2]
    image = replace(complete, labels=Labels(complete.labels.shape, smallest), pixel_size_um=None)
    (estimated,) = estimate_missing_pixel_sizes(model, build_dataset(image)).images
    assert estimated.pixel_size_um == pytest.approx(0.8, rel=0.3)
