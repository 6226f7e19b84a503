"""A prediction is a false positive only where the labels say that there is no cell."""

from spcnet.annotations import Labels
from spcnet.annotations.masks import encode_polygon
from spcnet.evaluation.matching import find_unmatched_cells
from spcnet.evaluation.metrics import compute_pooled_metrics
from tests.annotations.helpers import build_box

SHAPE, CELL = (60, 100), frozenset({"cell"})
FIRST, SECOND, THIRD = (encode_polygon(build_box(left, 10, 20, 20), SHAPE) for left in (10, 40, 70))


def test_an_unmatched_prediction_in_a_crowd_is_ignored_and_a_matched_one_counts():
    crowd = encode_polygon(build_box(5, 5, 60, 30), SHAPE)
    labels, predicted = Labels(SHAPE, [FIRST], ignored_regions=[crowd]), Labels(SHAPE, [FIRST, SECOND, THIRD])
    metrics = compute_pooled_metrics([(labels, predicted, 0.5, CELL)])
    assert (metrics["found"], metrics["ignored"], metrics["ap50"]) == (2, 1, 0.5)
    assert find_unmatched_cells(labels, predicted)[1].tolist() == [2]


def test_false_positives_are_counted_in_the_fully_labelled_images_only():
    complete = (Labels(SHAPE, [FIRST, SECOND]), Labels(SHAPE, [FIRST, SECOND]), 0.5, CELL)
    partial = (Labels(SHAPE, [FIRST, SECOND]), Labels(SHAPE, [FIRST, THIRD]), 0.5, frozenset())
    metrics = compute_pooled_metrics([partial, complete])
    assert metrics == compute_pooled_metrics([complete, partial])
    assert (metrics["cells"], metrics["fno"], metrics["fdo"], metrics["ap50"]) == (4, 0.25, 0, 1)
    assert "ap50" not in compute_pooled_metrics([partial])
