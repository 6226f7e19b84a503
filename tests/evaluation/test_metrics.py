"""The metrics on rectangles, whose expected values are computed by hand in the comments."""

import numpy as np
import pytest
from pycocotools import mask as rle

from spcnet.annotations import Labels, NucleusPoint
from spcnet.evaluation.metrics import compute_metrics

IMAGE_SHAPE = (100, 200)
ALL_CATEGORIES = frozenset({"cell", "nucleus"})
SQUARE = (10, 10, 20, 20)


def encode_box(x, y, width, height):
    mask = np.zeros(IMAGE_SHAPE, np.uint8, order="F")
    mask[y : y + height, x : x + width] = 1
    return rle.encode(mask)


def build_labels(cells=(), nuclei=(), nucleus_cells=()):
    """`cells` and `nuclei` are boxes (x, y, width, height). `nucleus_cells` indexes `cells`."""
    cell_masks, nucleus_masks = ([encode_box(*box) for box in boxes] for boxes in (cells, nuclei))
    return Labels(IMAGE_SHAPE, cell_masks, nucleus_masks, list(nucleus_cells))


def score_boxes(ground_truth, predicted):
    return compute_metrics([(build_labels(ground_truth), build_labels(predicted))], ALL_CATEGORIES)


def assert_metrics(metrics, **expected):
    """Metrics are rounded to four decimals."""
    assert {name: metrics[name] for name in expected} == pytest.approx(expected, abs=6e-5)


def test_a_perfect_prediction_has_the_best_value_of_every_metric():
    labels = build_labels([SQUARE], [(15, 15, 5, 5)], [0])
    assert compute_metrics([(labels, labels)], ALL_CATEGORIES) == {
        **dict.fromkeys(["cells", "found", "ap50", "ap70", "ap80", "dc", "tpp", "mean_dice"], 1),
        **dict.fromkeys(["nucleus_f1", "nucleus_precision"], 1),
        **dict.fromkeys(["ignored", "fpp", "fno", "fdo", "extra", "nc_error"], 0),
    }


def test_pixel_metrics_of_one_match():
    # Ground truth 50×80 = 4000, prediction 60×80 = 4800, intersection 45×80 = 3600.
    metrics = score_boxes([(10, 10, 50, 80)], [(15, 10, 60, 80)])
    assert_metrics(metrics, dc=7200 / 8800, mean_dice=7200 / 8800, tpp=3600 / 4000)
    assert_metrics(metrics, fpp=(4800 - 3600) / (100 * 200 - 4000))


@pytest.mark.parametrize(
    ("width", "expected"),
    [(49, [0, 0, 0]), (51, [1, 0, 0]), (69, [1, 0, 0]), (71, [1, 1, 0]), (79, [1, 1, 0]), (81, [1, 1, 1])],
)
def test_each_average_precision_uses_its_own_iou_threshold(width, expected):
    metrics = score_boxes([(10, 10, 100, 20)], [(10, 10, width, 20)])  # IoU = width / 100.
    assert [metrics[name] for name in ("ap50", "ap70", "ap80")] == expected


@pytest.mark.parametrize(("width", "error_rate"), [(53, 1), (54, 0)])
def test_a_good_match_has_a_dice_over_70_percent(width, error_rate):
    metrics = score_boxes([(10, 10, 100, 20)], [(10, 10, width, 20)])  # 106 / 153 < 0.7 < 108 / 154.
    assert_metrics(metrics, fno=error_rate, fdo=error_rate, mean_dice=2 * width / (100 + width))


def test_false_negatives_and_false_positives_both_lower_average_precision():
    # One true positive, two false negatives and three false positives.
    ground_truth = [SQUARE, (40, 10, 20, 20), (70, 10, 20, 20)]
    predicted = [SQUARE, (10, 50, 20, 20), (40, 50, 20, 20), (70, 50, 20, 20)]
    metrics = score_boxes(ground_truth, predicted)
    assert_metrics(metrics, cells=3, found=4, ap70=1 / 6, fno=2 / 3, fdo=3 / 4)
    assert_metrics(metrics, dc=1, mean_dice=1 / 3, extra=0)


def test_a_duplicate_is_a_false_positive_and_an_extra_cell():
    # The duplicate has IoU 0.9, and the exact prediction is the one that is matched.
    assert_metrics(score_boxes([SQUARE], [(10, 10, 18, 20), SQUARE]), ap50=1 / 2, fdo=1 / 2, extra=1, dc=1)


def test_matching_maximises_the_match_count():
    # IoUs are [[38/42, 32/48], [32/48, 22/58]]. Greedy matching takes 38/42 and leaves 22/58 < 0.5.
    ground_truth, predicted = [(30, 10, 40, 20), (40, 10, 40, 20)], [(32, 10, 40, 20), (22, 10, 40, 20)]
    assert_metrics(score_boxes(ground_truth, predicted), ap50=1, fno=0, dc=64 / 80)


def test_only_unmatched_predictions_at_the_border_are_ignored():
    matched, unmatched, interior = (0, 40, 20, 20), (180, 40, 20, 20), (100, 40, 20, 20)
    metrics = score_boxes([matched], [matched, unmatched, interior])
    assert_metrics(metrics, found=2, ignored=1, ap50=1 / 2, fdo=1 / 2)


def test_counts_are_pooled_over_images():
    # 1 of 1 and 0 of 3 cells match, and an empty image has a false positive. Pooled AP is 1 / (1 + 3 + 1).
    one, three = build_labels([SQUARE]), build_labels([SQUARE, (40, 10, 20, 20), (70, 10, 20, 20)])
    metrics = compute_metrics([(one, one), (three, build_labels()), (build_labels(), one)], ALL_CATEGORIES)
    assert_metrics(metrics, cells=4, found=2, ap50=1 / 5, fno=3 / 4, fdo=1 / 2)


def test_an_empty_prediction_misses_every_cell():
    assert_metrics(score_boxes([SQUARE], []), found=0, ap50=0, fno=1, fdo=0, dc=0, mean_dice=0)


def test_nucleus_metrics_and_the_nc_ratio_error():
    cells = [SQUARE, (40, 10, 20, 20)]
    ground_truth = build_labels(cells, [(12, 12, 10, 10), (42, 12, 10, 10)], [0, 1])
    # IoUs are 0.4, 0.2 and 0, so one of the three matches at 0.3.
    predicted = build_labels(cells, [(12, 12, 10, 4), (42, 12, 10, 2), (42, 24, 10, 4)], [0, 1, 1])
    metrics = compute_metrics([(ground_truth, predicted)], ALL_CATEGORIES)
    assert_metrics(metrics, nucleus_precision=1 / 3, nucleus_f1=2 / (2 + 3))
    assert_metrics(metrics, nc_error=((100 - 40) / 400 + (100 - 20 - 40) / 400) / 2)


@pytest.mark.parametrize(
    ("fully_labelled", "omitted"),
    [
        ("cell", {"nucleus_f1", "nucleus_precision"}),
        ("nucleus", {"ap50", "ap70", "ap80", "fdo"}),
    ],
)
def test_metrics_that_count_false_positives_need_a_fully_labelled_category(fully_labelled, omitted):
    pairs = [(build_labels([SQUARE], [(15, 15, 5, 5)], [0]),) * 2]
    assert (
        compute_metrics(pairs, ALL_CATEGORIES).keys()
        - compute_metrics(pairs, frozenset({fully_labelled})).keys()
        == omitted
    )


def build_centred_cells(*centres):
    """A 16×16 cell with a 4×4 nucleus at each (x, y)."""
    cells, nuclei = ([(x - side // 2, y - side // 2, side, side) for x, y in centres] for side in (16, 4))
    return build_labels(cells, nuclei, range(len(centres)))


def score_points(points, predicted, pixel_size_um=1, fully_labelled=("nucleus",)):
    ground_truth = Labels(IMAGE_SHAPE, points=[NucleusPoint(*point) for point in points])
    return compute_metrics([(ground_truth, predicted, pixel_size_um)], frozenset(fully_labelled))


def test_point_recall_is_computed_overall_and_by_class():
    matched = [(20, 20, "NILM"), (50, 20, "LSIL"), (80, 20, "HSIL"), (110, 20, "HSIL"), (140, 20, None)]
    missed = [(20, 80, "NILM"), (50, 80, "NILM"), (80, 80, "HSIL")]
    # One unmatched prediction is a false positive. The other touches the border and is ignored.
    predicted = build_centred_cells(*(point[:2] for point in matched), (100, 50), (192, 50))
    assert score_points(matched + missed, predicted) == pytest.approx(
        {
            **{"cells": 8, "found": 7, "ignored": 0, "point_recall": 5 / 8, "point_precision": 5 / 6},
            **{"recall_NILM": 1 / 3, "recall_LSIL": 1, "recall_HSIL": 2 / 3, "abnormal_recall": 3 / 4},
        },
        abs=6e-5,
    )


@pytest.mark.parametrize(
    ("distance_px", "pixel_size_um", "expected"), [(5.9, 1, 1), (6.1, 1, 0), (11.8, 0.5, 1), (12.2, 0.5, 0)]
)
def test_a_point_matches_a_nucleus_within_6_um(distance_px, pixel_size_um, expected):
    metrics = score_points([(50 + distance_px, 50)], build_centred_cells((50, 50)), pixel_size_um)
    assert_metrics(metrics, point_recall=expected, point_precision=expected)


def test_one_nucleus_matches_only_the_nearest_point():
    metrics = score_points([(46, 50, "NILM"), (52, 50, "HSIL")], build_centred_cells((50, 50)))
    assert_metrics(metrics, point_recall=1 / 2, point_precision=1, recall_NILM=0, recall_HSIL=1)


def test_points_are_matched_with_cell_centres_if_no_nuclei_are_predicted():
    metrics = score_points([(20, 20)], build_labels([SQUARE, (50, 50, 20, 20)]))
    assert_metrics(metrics, point_recall=1, point_precision=1 / 2)


def test_an_empty_prediction_misses_every_point():
    assert_metrics(score_points([(20, 20, "HSIL")], build_labels()), point_recall=0, abnormal_recall=0)


def test_point_precision_requires_a_point_on_every_cell():
    assert "point_precision" not in score_points([(20, 20)], build_centred_cells((20, 20)), fully_labelled=())
