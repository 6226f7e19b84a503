"""Scale pooling and symmetry averaging in `spcnet segment`, with a small untrained version 2 model."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from spcnet import SPCNet
from spcnet.cli import main
from spcnet.config import Config
from spcnet.io import read_image
from spcnet.preprocessing.scale import FALLBACK_ZOOM, SCALE_WARNINGS, Scale

# Each image's (height, width) and estimate. Only images of equal size, in either orientation, are pooled.
IMAGES = {
    "a.png": ((40, 48), Scale(0.7, "estimated", 0.9)),
    "b.png": ((48, 40), Scale(0.8, "estimated", 0.9)),
    "c.png": ((40, 48), Scale(0.9, "estimated", 0.9)),
    "d.png": ((40, 48), Scale(0.8, "uncertain", 0.5)),
    "e.png": ((40, 48), Scale(2.0, "estimated", 0.9)),
    "f.png": ((40, 56), Scale(0.5, "uncertain", 0.5)),
    "g.png": ((40, 64), Scale(FALLBACK_ZOOM, "fallback", 0.1)),
}
# The diameter is 56 / zoom, and the median of the largest cluster is 0.8.
EXPECTED_SCALES = {
    **dict.fromkeys(["a.png", "b.png", "c.png", "d.png"], (70, "pooled")),
    "e.png": (28, "outlier"),
    "f.png": (112, "uncertain"),
    "g.png": (round(56 / FALLBACK_ZOOM, 1), "fallback"),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Contains model/, which proposes cells on any image, and images/. Image i has the value 200 + i."""
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    model = SPCNet(Config(rays=8, widths=[8, 8], head_width=8, input_channels=3, scale_widths=[4, 4]))
    torch.nn.init.constant_(model.map_head.bias, 2)
    model.save_pretrained("model")
    (tmp_path / "images").mkdir()
    for index, (name, (shape, _)) in enumerate(IMAGES.items()):
        Image.fromarray(np.full((*shape, 3), 200 + index, np.uint8)).save(tmp_path / "images" / name)
    return tmp_path


@pytest.fixture
def estimated_names(monkeypatch):
    """Replaces `SPCNet.estimate_scale` with a lookup in `IMAGES`, and lists the names looked up."""
    names = []

    def look_up_scale(model, image):
        names.append(name := list(IMAGES)[read_image(image).to_rgb8()[0, 0, 0] - 200])
        return IMAGES[name][1]

    monkeypatch.setattr(SPCNet, "estimate_scale", look_up_scale)
    return names


def run_segment(*arguments):
    """Returns the contents of run.json."""
    assert main(["segment", *arguments, "--model", "model", "--out", "output", "--format", "coco"]) == 0
    return read_output("run.json")


def read_output(name):
    return json.loads(Path("output", name).read_bytes())


def get_scales(record):
    return {name: (image["diameter_px"], image["scale_source"]) for name, image in record["images"].items()}


def test_scales_are_pooled_and_run_json_records_their_sources(estimated_names):
    assert get_scales(run_segment("images")) == EXPECTED_SCALES
    assert sorted(estimated_names) == list(IMAGES)


def test_each_unreliable_scale_is_reported_on_stderr(estimated_names, capsys):
    run_segment("images")
    assert capsys.readouterr().err.splitlines() == [
        f"spcnet: {name}: {SCALE_WARNINGS[source]}"
        for name, source in [("e.png", "outlier"), ("f.png", "uncertain"), ("g.png", "fallback")]
    ]


def test_a_resumed_run_gives_the_same_scales_without_estimating_again(estimated_names, monkeypatch):
    segment = SPCNet.segment

    def interrupt_at_fourth_image(model, image, **options):
        if image.to_rgb8()[0, 0, 0] == 203:
            raise KeyboardInterrupt
        return segment(model, image, **options)

    with monkeypatch.context() as patch:
        patch.setattr(SPCNet, "segment", interrupt_at_fourth_image)
        assert main(["segment", "images", "--model", "model", "--out", "output", "--format", "coco"]) == 130
    assert not Path("output/run.json").exists()
    estimated_names.clear()

    assert get_scales(run_segment("images")) == EXPECTED_SCALES
    assert get_scales(run_segment("images")) == EXPECTED_SCALES  # Every image is cached now.
    assert estimated_names == []


def test_a_single_image_keeps_its_own_estimate():
    scale = SPCNet.from_pretrained("model").estimate_scale("images/a.png")
    assert get_scales(run_segment("images/a.png")) == {"a.png": (round(56 / scale.zoom, 1), scale.source)}


def test_a_given_scale_is_not_estimated_or_reported(estimated_names, capsys):
    assert get_scales(run_segment("images", "--diameter", "56")) == dict.fromkeys(IMAGES, (56, "given"))
    assert (estimated_names, capsys.readouterr().err) == ([], "")


def test_average_symmetries_changes_the_result_and_the_cache_key():
    Image.fromarray(np.random.default_rng(0).integers(40, 256, (40, 48, 3), np.uint8)).save("noise.png")
    model, results = SPCNet.from_pretrained("model"), []
    for flags in ([], ["--average-symmetries"], []):
        record = run_segment("noise.png", "--diameter", "56", *flags)
        assert record["settings"].get("average_symmetries", False) == bool(flags)
        annotations = read_output("annotations.json")["annotations"]
        polygons = [entry["segmentation"][0] for entry in annotations if entry["category_id"] == 1]
        expected = model.segment("noise.png", diameter=56, average_symmetries=bool(flags)).polygons
        assert len(polygons) == len(expected) > 0
        assert np.reshape(polygons, expected.shape) == pytest.approx(expected, abs=0.01)
        results.append(polygons)
    assert results[0] == results[2] != results[1]
