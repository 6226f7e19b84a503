"""Finding the scale of one image."""

import cv2
import numpy as np
import pytest

from spcnet import SPCNet
from spcnet.inference import scale_search
from spcnet.inference.scale_estimation import combine_windows
from spcnet.network.scale import LOG_ZOOM_BINS
from spcnet.preprocessing.scale import FALLBACK_ZOOM
from spcnet.synthetic.smear import draw_smear
from tests.helpers.datasets import RELEASE_1, compute_best_ious


def build_distributions(log_zooms):
    weights = np.exp(-(((LOG_ZOOM_BINS - np.array(log_zooms)[:, None]) / 0.2) ** 2))
    return weights / weights.sum(1, keepdims=True)


def test_windows_of_several_levels_agree_on_one_zoom_despite_an_outlier():
    scale = combine_windows(build_distributions([-1, 0, 0, 1, 1, 2, 2.5]), np.array([0, 1, 1, 2, 2, 3, 0]))
    assert (scale.zoom, scale.source) == (pytest.approx(0.5, rel=0.02), "estimated")


def test_contradicting_windows_are_uncertain_and_flat_ones_give_the_fallback():
    assert combine_windows(build_distributions([-2, -2, 0, 0]), np.zeros(4)).source == "uncertain"
    flat = combine_windows(np.full((4, len(LOG_ZOOM_BINS)), 1 / len(LOG_ZOOM_BINS)), np.arange(4))
    assert (flat.zoom, flat.source) == (FALLBACK_ZOOM, "fallback")


@pytest.mark.parametrize("pixel_size", [0.15, 0.3, 0.6, 1.2])
def test_the_pixel_size_of_a_synthetic_smear_is_estimated(model, pixel_size):
    side = int(300 / pixel_size)
    smears = (draw_smear(seed, (side, side), cells=16, pixel_size_um=pixel_size) for seed in range(3))
    zoom = np.median([model.estimate_scale(smear.pixels).zoom for smear in smears])
    assert zoom * model.config.pixel_size_um == pytest.approx(pixel_size, rel=0.25)


def test_a_blank_image_reports_that_its_scale_is_assumed(model):
    pixels = np.random.default_rng(0).normal(230, 2, (600, 800, 3)).astype(np.uint8)
    assert model.segment(pixels).settings.scale_source == "fallback"


@pytest.mark.parametrize("seed", range(3))
def test_an_ink_dot_does_not_set_the_scale_of_a_sparse_image(model, seed):
    smear = draw_smear(seed, (1000, 1500), cells=1, clutter_count=0, pixel_size_um=0.4)
    x = 1200 if smear.outlines[0][:, 0].mean() < 750 else 300
    marked = cv2.circle(smear.pixels.copy(), (x, 500), 200, (150, 150, 170), -1)
    predicted = model.segment(marked)
    assert len(predicted) == 1
    assert compute_best_ious(smear.outlines, predicted.polygons) > 0.7


@pytest.mark.parametrize(("far_confidence", "zoom"), [(0.6, 0.5), (0.9, 0.0625)])
def test_the_search_needs_more_confidence_for_a_rare_zoom(monkeypatch, far_confidence, zoom):
    confidences = {0.5: 0.5, 0.0625: far_confidence}
    monkeypatch.setattr(
        scale_search,
        "estimate_scale_in_window",
        lambda _, __, zoom: scale_search.WindowEstimate(confidences.get(zoom, 0), zoom),
    )
    model = SPCNet.from_pretrained(RELEASE_1 / "model")
    assert model.estimate_scale(np.full((800, 1000), 200, np.uint8)).zoom == zoom
