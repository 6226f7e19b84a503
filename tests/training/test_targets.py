"""The targets of scenes and of scale windows, and the losses that they give."""

import numpy as np
import pytest
import torch
from PIL import Image

from spcnet import SPCNet
from spcnet.annotations import LabelledImage, Labels
from spcnet.config import Config
from spcnet.geometry import convert_rays_to_polygons
from spcnet.network.scale import LOG_ZOOM_BINS, WINDOW_PX
from spcnet.preprocessing.symmetry import SYMMETRIES
from spcnet.synthetic.sprite import generate_blob_outline
from tests.helpers.datasets import compute_best_ious
from training.data import scale_windows
from training.data.dihedral import transform_targets
from training.data.patch import Instance, Patch, rasterise_outlines, trace_contour
from training.data.preprocessing import create_point_instance
from training.data.scale_windows import ScaleImage, sample_scale_window
from training.data.targets import build_batch_targets, build_scene_targets
from training.losses import MIN_QUALITY_WEIGHT, POINT_QUALITY, compute_losses


def test_each_of_two_overlapping_cells_has_its_whole_outline_as_the_target_at_its_nucleus():
    centres = np.array([[40, 48], [58, 48]], np.float32)
    cells, nuclei = (
        convert_rays_to_polygons(centres, np.full((2, 64), radius, np.float32)) for radius in (22, 4)
    )
    scene = Patch(
        np.zeros((96, 96), np.float32), list(map(Instance, cells, nuclei)), np.zeros((96, 96), np.uint8)
    )
    targets = build_scene_targets(np.random.default_rng(0), scene, Config())
    polygons = convert_rays_to_polygons(targets["points"], targets["cell_rays"])[targets["is_refined"]]
    assert np.linalg.norm(polygons - centres[:, None], axis=2) == pytest.approx(np.full((2, 32), 22), abs=0.1)
    assert targets["probability"][24, [3, 14, 20]] == pytest.approx([0, 0.5, 1], abs=0.12)
    assert targets["anchor"][24, [20, 24, 29]] == pytest.approx([0.85, 0, 0.85], abs=0.1)


@pytest.mark.parametrize("symmetry", SYMMETRIES[1:])
def test_in_each_view_of_a_scene_the_rays_still_end_on_the_cells_edge(symmetry):
    rng = np.random.default_rng(0)
    outline = (generate_blob_outline(rng, 16, 2, 0.15) + np.array([36, 54])).astype(np.float32)
    mask = rasterise_outlines([outline], (96, 96))
    targets = build_batch_targets(
        rng, [Patch(mask.astype(np.float32), [Instance(outline, None)], 0 * mask)], Config()
    )
    transformed = transform_targets(targets, symmetry)
    polygons = convert_rays_to_polygons(transformed.points.numpy(), transformed.cell_rays.numpy())[0]
    assert (
        compute_best_ious([trace_contour(transformed.optical_density[0, 0].numpy() > 0)], [polygons]) > 0.87
    )
    assert transformed.probability[0][tuple((transformed.points[0] // 2).long().flip(0))] > 0.5
    assert not torch.equal(transformed.probability, targets.probability)


def test_a_cell_with_only_a_point_label_trains_the_anchor_and_quality_but_no_rays(monkeypatch):
    torch.manual_seed(0)
    model = SPCNet(Config())
    torch.nn.init.constant_(model.map_head.bias, -10)  # No false peak then adds to the quality loss.
    zeros = np.zeros((96, 96), np.float32)
    scene = Patch(zeros, [create_point_instance(np.array([41, 51]), zoom=1)], zeros.astype(np.uint8))
    targets = build_batch_targets(np.random.default_rng(0), [scene], model.config)
    assert targets.anchor[0, 25, 20] == pytest.approx(1)

    logit, refine_rays = torch.zeros(1, requires_grad=True), model.refine_rays
    monkeypatch.setattr(model, "refine_rays", lambda *arguments: (refine_rays(*arguments)[0], logit))
    losses = compute_losses(model, targets)
    assert [losses[name] for name in ("cell", "nucleus", "refined_cell", "refined_nucleus")] == [0] * 4
    losses["quality"].backward()
    # The gradient of a weighted cross-entropy is weight * (sigmoid(logit) - target).
    assert logit.grad.item() == pytest.approx(MIN_QUALITY_WEIGHT * (0.5 - POINT_QUALITY))


@pytest.mark.parametrize("source", ["image", "scene"])
@pytest.mark.parametrize("diameter_px", [40, 400])
def test_a_scale_windows_target_resizes_its_cell_to_the_working_diameter(
    tmp_path, monkeypatch, source, diameter_px
):
    """The image holds one disc, which is 56 px wide at the working scale."""
    for name in ("EMPTY_PROBABILITY", "MARK_PROBABILITY"):
        monkeypatch.setattr(scale_windows, name, 0)
    side_px, zoom = 8 * diameter_px, 56 / diameter_px
    pixels = np.full((side_px, side_px), 240, np.uint8)
    offsets = np.arange(side_px, dtype=np.float32) + 0.5 - side_px / 2
    pixels[np.hypot(offsets, offsets[:, None]) < diameter_px / 2] = 140
    instance = create_point_instance(np.full(2, side_px / 2), zoom)
    patch = Patch(np.log(np.float32(240) / pixels), [instance], zoom=zoom)
    if source == "scene":
        image = ScaleImage.from_scene(patch)
    else:
        Image.fromarray(pixels).save(path := tmp_path / "disc.png", compress_level=1)
        image = ScaleImage.from_image(LabelledImage(path, Labels(pixels.shape), frozenset()), zoom, patch)

    rng, diameters_px = np.random.default_rng(0), []
    for _ in range(150):
        window, target = sample_scale_window(rng, image)
        assert (window.shape, target.sum()) == ((3, WINDOW_PX, WINDOW_PX), pytest.approx(1))
        log_zoom, mask = target @ LOG_ZOOM_BINS, window[0] > 0.25
        if abs(log_zoom) < 2.5 and mask.any() and not (mask[[0, -1]].any() or mask[:, [0, -1]].any()):
            diameters_px.append(2 * np.sqrt(mask.sum() / np.pi) * 2**log_zoom)
    # Small crops cut or mirror the disc, so a minority of the windows shows another area.
    assert len(diameters_px) > 20
    assert np.percentile(diameters_px, [30, 70]) == pytest.approx([56, 56], rel=0.04)


def test_a_scale_window_of_a_scene_without_cells_has_a_uniform_target():
    image, rng = ScaleImage.from_scene(Patch(np.zeros((96, 96, 3), np.float32))), np.random.default_rng(0)
    assert all(np.ptp(sample_scale_window(rng, image)[1]) == 0 for _ in range(10))
