"""The paper's preset, its tables, and its sliding windows."""

import json
from collections import Counter
from dataclasses import replace
from itertools import compress

import numpy as np
import pytest
import shapely
import torch
from PIL import Image
from scipy import ndimage

from spcnet import SPCNet, SPCNetError
from spcnet.annotations import Labels, read_labelled_directory
from spcnet.cli import main as spcnet_main
from spcnet.evaluation.metrics import compute_metrics
from spcnet.geometry import cast_rays, compute_shape_ious
from spcnet.inference import predictor
from spcnet.inference.peak_proposals import MIN_PEAK_HEIGHT
from spcnet.preprocessing import tiling
from spcnet.synthetic.sprite import generate_blob_outline
from training.__main__ import main
from training.data.patch import Instance, Patch, rasterise_outlines
from training.data.targets import build_batch_targets
from training.losses import compute_losses
from training.paper.comparison import measure_polygon_fit
from training.paper.intervals import METRICS, accumulate_by_source, bootstrap_metrics
from training.presets import PAPER, PRESETS
from training.trainer import Trainer


@pytest.fixture(scope="module")
def paper_model():
    """Untrained, so a pixel's probability is its stain and its rays are about 6 px."""
    torch.manual_seed(0)
    model = SPCNet(PAPER).eval()
    torch.nn.init.constant_(model.cell_head.bias, np.log(6))
    model.register_forward_hook(lambda _, __, maps: maps._replace(probability=8 * maps.image[:, 0] - 4))
    return model


@pytest.fixture(scope="module")
def image(tcc):
    return read_labelled_directory(tcc / "test")[0]


def test_the_bundled_weights_are_of_the_preset_and_separate_cells_that_touch(tcc, capsys):
    assert SPCNet.from_pretrained("paper").config == replace(PAPER, format_version=1)
    assert spcnet_main(["evaluate", str(tcc / "test"), "--model", "paper", "--pixel-size", "0.8"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert metrics["ap50"] > 0.8
    assert not metrics.keys() & {"nc_error", "nucleus_f1"}


def test_every_pixels_polygon_goes_through_the_papers_algorithm(paper_model, image):
    prediction = paper_model.predict(image.read_pixels(), pixel_size=0.8)
    assert prediction.probability.shape == (256, 256)
    assert len(prediction.proposals) == np.count_nonzero(prediction.probability > MIN_PEAK_HEIGHT)
    remaining = shapely.polygons(prediction.proposals.polygons[prediction.proposals.scores > 0.6])
    kept = []
    while len(remaining):
        kept.append(shapely.get_coordinates(remaining[0])[:-1])
        remaining = remaining[compute_shape_ious(remaining[0], remaining) < 0.4]
    cells = prediction.decode(0.6, 0.4, "nms")
    assert len(kept) > 2
    assert np.array_equal(cells.polygons, kept)
    assert cells.nuclei.shape == (0, 32, 2)


def test_tiles_give_each_pixel_one_proposal_and_too_many_are_rejected(paper_model, image, monkeypatch):
    pixels = np.hstack([image.read_pixels()[96:160]] * 2)
    untiled = paper_model.predict(pixels, pixel_size=0.8).proposals.centres
    monkeypatch.setattr(tiling, "TILE_PX", 128)
    tiled = paper_model.predict(pixels, pixel_size=0.8).proposals.centres
    assert sorted(tiled.tolist()) == sorted(untiled.tolist())
    monkeypatch.setattr(predictor, "MAX_PROPOSALS", 100)
    with pytest.raises(SPCNetError, match="over 100 polygons"):
        paper_model.predict(pixels, pixel_size=0.8)


def test_the_sampled_distance_loss_is_equation_2_on_average():
    rng, network = np.random.default_rng(0), SPCNet(PAPER).eval()
    torch.nn.init.zeros_(network.cell_head.weight)  # Every ray is then 28 px.
    outlines = [
        (generate_blob_outline(rng, radius, 1.3, 0.1) + offset).astype(np.float32)
        for radius, offset in ((8, 16), (17, 44))
    ]
    blank = np.zeros((72, 72), np.float32)
    scene = Patch(blank, [Instance(outline, None) for outline in outlines], blank.astype(np.uint8))
    errors = []
    for outline in outlines:
        distances = ndimage.distance_transform_edt(rasterise_outlines([outline], blank.shape))
        rays = cast_rays(outline, np.argwhere(distances)[:, ::-1] + 0.5, 32)
        errors += list(distances[distances > 0] / distances.max() * np.abs(rays - 28).sum(1) / 256)
    with torch.no_grad():
        loss = compute_losses(network, build_batch_targets(rng, [scene] * 12, PAPER))["cell"]
    assert loss.item() == pytest.approx(np.mean(errors), rel=0.07)


@pytest.mark.parametrize(
    ("preset", "modules"),
    [
        ("paper-tcb", set()),
        ("paper-tcb-rc", {"shortcut"}),
        ("paper-tcb-ffa", {"ffa"}),
        ("paper-no-aspp", {"shortcut", "ffa"}),
        ("paper", {"shortcut", "ffa", "aspp"}),
    ],
)
def test_each_encoder_has_its_modules_and_all_of_them_get_gradients(preset, modules):
    network = SPCNet(PRESETS[preset])
    network(torch.rand(2, 1, 16, 16)).probability.square().sum().backward()
    trained_names = {name for name, weight in network.body.named_parameters() if weight.grad is not None}
    assert len(trained_names) == len(list(network.body.parameters()))
    trained_modules = {module for name in trained_names for module in name.split(".")}
    assert trained_modules & {"shortcut", "ffa", "aspp"} == modules


def test_the_papers_sgd_settings_train_the_papers_model(tcc, tmp_path):
    options = f"--preset paper --optimiser sgd --steps 2 --batch 1 --crop 96 --data {tcc} --out {tmp_path}"
    assert main(["train", *options.split()]) == 0
    (group,) = torch.load(tmp_path / "checkpoint.pt")["parts"][2]["param_groups"]
    assert (group["lr"], group["momentum"], group["weight_decay"]) == (1e-3, 0.99, 1e-8)
    assert SPCNet.from_pretrained(tmp_path).config == PAPER


def test_the_tables_resume_and_keep_one_budget(tcc, tmp_path, capsys, monkeypatch, run_expecting_error):
    command = ["paper", "--tcc", str(tcc), "--out", str(tmp_path), "--rows", "unet", "pa-nms", "default"]
    assert main([*command, "--crops", "4"]) == 0
    first = capsys.readouterr().out
    assert "| Table 4 | RAE + ASPP + PA-NMS over U-Net" in first
    monkeypatch.delattr(Trainer, "run_step")
    monkeypatch.delattr(SPCNet, "segment")
    assert main([*command, "--crops", "4"]) == 0
    assert capsys.readouterr().out == first
    assert "choose another --out" in run_expecting_error(main, *command, "--crops", "8")


def test_intervals_resample_source_cells_and_not_their_copies(tcc):
    images = read_labelled_directory(tcc / "test")
    ground_truth = [image.labels for image in images]
    copy_counts = Counter(source for labels in ground_truth for source in labels.sources)
    missed_source, _ = copy_counts.most_common(1)[0]
    predictions = [
        Labels(labels.shape, list(compress(labels.cells, np.array(labels.sources) != missed_source)))
        for labels in ground_truth
    ]
    pooled = compute_metrics(zip(ground_truth, predictions, strict=True), frozenset({"cell"}))
    once, tenfold = (
        bootstrap_metrics(accumulate_by_source(images * copies, predictions * copies)) for copies in (1, 10)
    )
    assert once[0] == pytest.approx([100 * pooled[name] for name in METRICS.values()])
    assert once[:, -1].std() > 5
    assert tenfold == pytest.approx(once)


def test_more_vertices_fit_better(image):
    fits = [measure_polygon_fit([image], vertex_count) for vertex_count in (8, 16, 32)]
    assert fits[0] < fits[1] < fits[2] > 0.95


def test_sliding_windows_evaluate_the_regions_of_a_large_image_that_hold_cells(tmp_path, capsys, smear):
    pixels = np.tile(np.median(smear.pixels, (0, 1)).astype(np.uint8), (1024, 1100, 1))
    pixels[:480, :512] = smear.pixels[:, :512]
    inside = [
        outline for outline in smear.outlines if outline[:, 0].max() < 505 and outline[:, 1].max() < 475
    ]
    mask = np.zeros(pixels.shape[:2], np.uint8)
    for number, outline in enumerate(inside, 1):
        mask[rasterise_outlines([outline], mask.shape) > 0] = number
    mask[700:740, 490:530] = 99  # A cell that two windows share, where the image has none.
    Image.fromarray(pixels).save(tmp_path / "Im001.jpg", quality=95)
    Image.fromarray(mask).save(tmp_path / "Im001_masks.png")
    assert spcnet_main(["evaluate", str(tmp_path), "--window", "512", "--pixel-size", "0.5"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert metrics["cells"] == len(inside) + 2
    assert round(metrics["cells"] * (1 - metrics["fno"])) >= len(inside) - 1
