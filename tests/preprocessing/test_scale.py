"""Pooling the scale estimates of one run."""

import pytest

from spcnet.config import Config
from spcnet.preprocessing.scale import Scale, contradicts_pixel_size, pool_scales

SHAPE = (600, 800)


def test_images_of_one_size_get_the_median_and_a_confident_outlier_keeps_its_own():
    scales = [Scale(zoom, "estimated") for zoom in (0.45, 0.5, 0.56, 0.25)]
    scales += [Scale(2, "uncertain", 0.4), Scale(0.4, "fallback", 0)]
    pooled = pool_scales(scales, [SHAPE] * 5 + [SHAPE[::-1]])
    assert [scale.zoom for scale in pooled] == pytest.approx([0.5, 0.5, 0.5, 0.25, 0.5, 0.5])
    assert [scale.source for scale in pooled] == ["pooled"] * 3 + ["outlier", "uncertain", "pooled"]


def test_one_barely_confident_estimate_does_not_override_many_others():
    scales = [Scale(0.1, "estimated", 0.81), *[Scale(0.8, "uncertain", 0.79)] * 5]
    assert pool_scales(scales, [SHAPE] * 6) == scales
    scales = [Scale(0.8, "estimated", 0.99), Scale(0.2, "estimated", 0.8), Scale(0.8, "uncertain", 0.79)]
    assert [scale.source for scale in pool_scales(scales, [SHAPE] * 3)] == ["pooled", "outlier", "pooled"]


def test_two_magnifications_in_equal_numbers_are_not_averaged():
    pooled = pool_scales([Scale(zoom, "estimated") for zoom in (0.3, 0.3, 0.6, 0.6)], [SHAPE] * 4)
    assert [scale.zoom for scale in pooled] == pytest.approx([0.3, 0.3, 0.6, 0.6])


@pytest.mark.parametrize(
    ("scales", "shapes"),
    [
        ([Scale(0.5, "estimated"), Scale(0.55, "estimated")], [SHAPE, (600, 801)]),
        ([Scale(0.5, "estimated"), Scale(0.55, "metadata")], [SHAPE, SHAPE]),
        ([Scale(0.5, "uncertain", 0.5), Scale(0.4, "fallback", 0)], [SHAPE, SHAPE]),
    ],
)
def test_other_sizes_known_scales_and_doubtful_groups_are_left_unchanged(scales, shapes):
    assert pool_scales(scales, shapes) == scales


@pytest.mark.parametrize(
    ("source", "pixel_size_um", "expected"),
    [
        ("estimated", 0.5, False),
        ("estimated", 0.8, True),
        ("uncertain", 0.9, False),
        ("uncertain", 1, True),
        ("fallback", 2, False),
    ],
)
def test_a_doubtful_scale_contradicts_only_a_placeholder_or_a_distant_pixel_size(
    source, pixel_size_um, expected
):
    assert contradicts_pixel_size(Scale(0.5, source), pixel_size_um, Config(scale_widths=[8])) == expected
