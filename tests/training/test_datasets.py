"""Splitting datasets into training and validation images."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from spcnet.annotations import LabelledImage, Labels, read_labelled_directory
from tests.training.helpers import write_unlabelled_directory
from training.data.datasets import (
    DatasetSplit,
    drop_validation_copies,
    enlarge_validation,
    get_dataset_name,
    read_datasets,
    split_validation,
)
from training.data.preprocessing import load_patch


@given(st.lists(st.booleans(), min_size=1, max_size=20), st.integers(0, 3))
def test_validation_takes_no_empty_image_and_never_the_last_with_cells(labelled, has_cells, validation_count):
    first = read_labelled_directory(labelled[0])[0]
    images = [
        first if is_labelled else replace(first, labels=Labels(first.labels.shape))
        for is_labelled in has_cells
    ]
    dataset = split_validation("cells", images, validation_count, [])
    assert dataset.validation == [first] * max(0, min(validation_count, sum(has_cells) - 1))
    assert len(dataset.training + dataset.validation) == len(images)


def test_training_on_tcc_uses_its_own_validation_split_and_never_its_test_split(tcc):
    (dataset,) = read_datasets([str(tcc)])
    assert [
        {image.path.parent.name for image in images} for images in (dataset.training, dataset.validation)
    ] == [
        {"train"},
        {"validation"},
    ]


def test_a_small_labelled_directory_is_validated_on_beside_a_larger_unlabelled_one(labelled, tmp_path):
    unlabelled = write_unlabelled_directory(tmp_path / "unlabelled", image_count=5)
    datasets = read_datasets([str(unlabelled), str(labelled[0])])
    assert [(len(dataset.training), len(dataset.validation)) for dataset in datasets] == [(5, 0), (3, 1)]


def test_only_reviewed_images_are_held_out_from_a_directory_that_has_several(labelled):
    reviewed = read_labelled_directory(labelled[0])[0]
    unreviewed = replace(reviewed, fully_labelled_categories=frozenset())
    dataset = split_validation("cells", [unreviewed] * 14 + [reviewed] * 2, 2, [])
    assert dataset.validation == [reviewed]


def test_more_images_are_held_out_until_they_have_enough_cells_or_are_a_quarter(labelled):
    image = read_labelled_directory(labelled[0])[0]
    dataset, cell_count = split_validation("cells", [image] * 16, 2, []), len(image.labels.cells)
    for min_cell_count, expected in [(1, 2), (2 * cell_count + 1, 3), (1000, 4)]:
        (enlarged,) = enlarge_validation([dataset], min_cell_count)
        assert (len(enlarged.validation), len(enlarged.images)) == (expected, 16)


def test_augmented_copies_of_a_validation_image_are_not_trained_on(labelled):
    image = read_labelled_directory(labelled[0])[0]
    held_out, copy, other = (
        replace(image, path=image.path.with_name(name))
        for name in ("a_png.rf.1.jpg", "a_png.rf.2.jpg", "b_png.rf.3.jpg")
    )
    assert drop_validation_copies(DatasetSplit("cells", [copy, other], [held_out], [])).training == [other]
    assert drop_validation_copies(DatasetSplit("cells", [copy], [held_out], [])).validation == []


def test_a_dataset_is_not_named_for_its_layout_or_split(tmp_path):
    (path := tmp_path / "smears/annotations/instances.json").parent.mkdir(parents=True)
    path.touch()
    assert get_dataset_name(path) == get_dataset_name(tmp_path / "smears/train") == "smears"


def test_a_black_margin_is_empty_slide_in_training_as_in_inference(smear, tmp_path):
    Image.fromarray(np.pad(smear.pixels, ((60, 0), (0, 0), (0, 0)))).save(path := tmp_path / "padded.png")
    patch = load_patch(LabelledImage(path, Labels((540, 640)), frozenset()), zoom=1, channel_count=3)
    assert np.abs(patch.optical_density[:60]).max() < 0.02
