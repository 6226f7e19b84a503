"""Which of a teacher's outlines become labels, and which pixels are left out of the loss."""

import numpy as np
import pytest

from spcnet.preprocessing.optical_density import compute_optical_density, estimate_background_intensity
from spcnet.synthetic.smear import draw_smear
from tests.helpers.datasets import compute_best_ious
from training.data.patch import (
    KNOWN,
    NO_OUTLINES,
    UNKNOWN,
    Instance,
    Patch,
    create_disc_outline,
    rasterise_outlines,
)
from training.data.preprocessing import create_point_instance
from training.data.pseudo_labels import CONFIDENT_WEIGHT, UNCERTAIN_WEIGHT, add_pseudo_labels
from training.data.teacher import TeacherOutline, predict_outlines

CENTRE = np.array([40, 50], np.float32)
NUCLEUS, CYTOPLASM, BACKGROUND = (50, 40), (50, 55), (50, 110)
"""The row and column of one pixel in each region of the image."""
CELL_OUTLINE, NUCLEUS_OUTLINE = create_disc_outline(CENTRE, 22), create_disc_outline(CENTRE, 4)
POINT = create_point_instance(CENTRE, zoom=1)


def create_image(*instances, optical_density=0.3):
    """One stained cell at CENTRE."""
    return Patch(
        rasterise_outlines([CELL_OUTLINE], (100, 160)) * np.float32(optical_density), list(instances)
    )


def create_outline(peak_height=0.9, quality=0.9, agreement=0.95, centre=CENTRE, nucleus_offset_px=0):
    nucleus = create_disc_outline(centre + np.array([nucleus_offset_px, 0]), 4)
    return TeacherOutline(centre, create_disc_outline(centre, 22), nucleus, peak_height, quality, agreement)


@pytest.mark.parametrize(
    ("options", "expected_weight", "expected_mask"),
    [
        ({}, CONFIDENT_WEIGHT, KNOWN),
        ({"quality": 0.6}, UNCERTAIN_WEIGHT, NO_OUTLINES),
        ({"agreement": 0.8}, UNCERTAIN_WEIGHT, NO_OUTLINES),
    ],
)
def test_a_point_gets_the_teachers_outlines_weighted_by_confidence(options, expected_weight, expected_mask):
    outline = create_outline(**options)
    result = add_pseudo_labels(create_image(POINT), [outline], has_all_nuclei=True)
    (instance,) = result.instances
    assert np.array_equal([instance.cell, instance.nucleus], [outline.cell, outline.nucleus])
    assert instance.weight == expected_weight
    assert (result.ignore_mask[CYTOPLASM], result.ignore_mask[BACKGROUND]) == (expected_mask, KNOWN)


@pytest.mark.parametrize("options", [{"peak_height": 0.1}, {"nucleus_offset_px": 5}])
def test_a_point_that_the_teacher_does_not_detect_stays_a_point(options):
    result = add_pseudo_labels(create_image(POINT), [create_outline(**options)], has_all_nuclei=True)
    (instance,) = result.instances
    assert (instance.is_point, instance.cell) == (True, None)
    assert instance.centre == pytest.approx(CENTRE)
    assert result.ignore_mask[NUCLEUS] == result.ignore_mask[CYTOPLASM] == NO_OUTLINES


def test_a_labelled_nucleus_keeps_its_outline_and_is_ignored_if_its_score_is_low():
    label = Instance(None, create_disc_outline(CENTRE, 6))
    (instance,) = add_pseudo_labels(create_image(label), [create_outline()], has_all_nuclei=True).instances
    assert np.array_equal([instance.cell, instance.nucleus], [CELL_OUTLINE, label.nucleus])
    result = add_pseudo_labels(create_image(label), [create_outline(0.2, 0.2)], has_all_nuclei=True)
    assert (result.instances, result.ignore_mask[NUCLEUS]) == ([], UNKNOWN)


@pytest.mark.parametrize(
    ("has_all_nuclei", "score", "expected"),
    [
        (True, 0.45, "background"),
        (True, 0.55, "ignored"),
        (True, 0.75, "ignored"),
        (True, 0.85, "cell"),
        (False, 0.1, "background"),
        (False, 0.2, "ignored"),
        (False, 0.6, "ignored"),
        (False, 0.75, "cell"),
    ],
)
def test_an_unlabelled_peak_is_background_ignored_or_a_cell_by_its_score(has_all_nuclei, score, expected):
    result = add_pseudo_labels(create_image(), [create_outline(score, score)], has_all_nuclei)
    assert [instance.weight for instance in result.instances] == [CONFIDENT_WEIGHT] * (expected == "cell")
    assert (result.ignore_mask[NUCLEUS] == UNKNOWN) == (expected == "ignored")
    assert result.ignore_mask[CYTOPLASM] != UNKNOWN


def test_a_second_peak_within_a_labelled_cell_is_ignored_and_adds_no_cell():
    label, second_centre = Instance(CELL_OUTLINE, NUCLEUS_OUTLINE), np.array(CYTOPLASM[::-1], np.float32)
    outlines = [create_outline(), create_outline(centre=second_centre)]
    result = add_pseudo_labels(create_image(label), outlines, has_all_nuclei=False)
    (instance,) = result.instances
    assert instance is label
    assert (result.ignore_mask[CYTOPLASM], result.ignore_mask[NUCLEUS]) == (UNKNOWN, NO_OUTLINES)


@pytest.mark.parametrize(("has_all_nuclei", "expected"), [(True, NO_OUTLINES), (False, UNKNOWN)])
def test_a_dark_region_without_peaks_is_ignored_unless_all_nuclei_are_labelled(has_all_nuclei, expected):
    result = add_pseudo_labels(create_image(optical_density=0.8), [], has_all_nuclei)
    assert (result.ignore_mask[NUCLEUS], result.ignore_mask[BACKGROUND]) == (expected, KNOWN)


def test_the_teachers_outlines_follow_the_labels_order_in_the_patchs_coordinates(model):
    smear = draw_smear(0, (280, 360), cells=3, clumping=0, clutter_count=0, pixel_size_um=0.5)
    optical_density = compute_optical_density(smear.pixels, estimate_background_intensity(smear.pixels))
    zoom = 0.5 / model.config.pixel_size_um
    labels = [create_point_instance(nuclei[0].mean(0), zoom) for nuclei in smear.nuclei]
    outlines = predict_outlines(model, Patch(optical_density, labels), zoom)
    for expected, outline in zip(smear.outlines, outlines[:3], strict=True):
        assert compute_best_ious([expected], [outline.cell]) > 0.7


def test_the_teacher_gives_no_outlines_for_a_blank_image(model):
    assert predict_outlines(model, Patch(np.zeros((50, 70, 3), np.float32)), zoom=1) == []
