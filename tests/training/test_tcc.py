"""The composed TCC dataset."""

import numpy as np
from pycocotools import mask as rle
from scipy import ndimage

from spcnet.annotations import SPLITS, read_labelled_directory
from tests.helpers.datasets import compose_tcc


def test_tcc_images_hold_3_to_9_cells_that_touch_and_do_not_overlap(tcc):
    splits = {split: read_labelled_directory(tcc / split) for split in SPLITS}
    assert [len(images) for images in splits.values()] == [18, 2, 5]
    for image in (image for images in splits.values() for image in images):
        overlap_counts = rle.decode(image.labels.cells).sum(2)
        assert image.read_pixels().shape == (256, 256)
        assert 3 <= len(image.labels.cells) == len(image.labels.nuclei) <= 9
        assert overlap_counts.max() == 1
        assert ndimage.label(overlap_counts, np.ones((3, 3)))[1] == 1


def test_no_source_image_is_in_two_splits_of_tcc(tcc):
    source_images = [
        {
            source.partition("#")[0]
            for image in read_labelled_directory(tcc / split)
            for source in image.labels.sources
        }
        for split in SPLITS
    ]
    assert len(set.union(*source_images)) == sum(map(len, source_images))
    assert {source.partition("/")[0] for source in source_images[2]} == {"second"}


def test_the_same_seed_gives_the_same_tcc(tcc, labelled, tmp_path):
    compose_tcc(labelled, tmp_path)
    assert all(
        path.read_bytes() == (tmp_path / path.relative_to(tcc)).read_bytes() for path in tcc.rglob("*.*")
    )
