"""Files that version 0.1.0 wrote still load, resume and are added to. See fixtures/release_1/README.md."""

import hashlib
import json
import lzma
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import roifile
import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.nn.utils import parameters_to_vector

from spcnet import SPCNet
from spcnet.batch.cache import REVISION_1_WARNING
from spcnet.cli import main as spcnet_main
from tests.batch.helpers import read_table
from tests.helpers.datasets import RELEASE_1, assert_same_cells
from training.__main__ import main as training_main

IMAGE_MTIME_S = 1_700_000_000
TRAIN = ["train", "--from", "model", "--batch", "2", "--crop", "96", "--drawn-cells", "10", "--device", "cpu"]
SEGMENT = ["segment", "images", "--out", "output", "--model", "model", "--device", "cpu"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """A copy of the fixtures. It is the working directory because the checkpoint stores relative paths."""
    monkeypatch.chdir(shutil.copytree(RELEASE_1, tmp_path / "release_1"))
    os.utime("images/smear.png", (IMAGE_MTIME_S, IMAGE_MTIME_S))  # Git does not store it.


@pytest.fixture
def forward_calls():
    """The type of each module that runs, in any thread."""
    calls = []
    with register_module_forward_pre_hook(lambda module, _: calls.append(type(module))):
        yield calls


def read_json(path):
    return json.loads(Path(path).read_bytes())


def load_parameters(directory):
    parameters = SPCNet.from_pretrained(directory, device="cpu").parameters()
    return parameters_to_vector(parameter.detach().contiguous() for parameter in parameters)


def test_a_released_model_keeps_its_digest():
    assert SPCNet.from_pretrained("model", device="cpu").digest == read_json("expected.json")["digest"]


@pytest.mark.parametrize("case", ["estimated_scale", "given_pixel_size"])
def test_a_released_model_finds_the_same_scale_cells_and_nuclei(case):
    """The tolerances allow for CPUs that compute in bfloat16."""
    expected = read_json("expected.json")[case]
    cells = SPCNet.from_pretrained("model", device="cpu").segment("images/smear.png", **expected["options"])
    assert cells.settings.zoom == pytest.approx(expected["zoom"], rel=0.02)
    assert cells.settings.diameter_px == pytest.approx(expected["diameter_px"], rel=0.02)
    assert cells.scores == pytest.approx(expected["scores"], abs=0.03)
    assert_same_cells(cells.polygons, expected["polygons"], iou=0.95)
    assert_same_cells(cells.nuclei, expected["nuclei"], iou=0.85)


def test_a_released_checkpoint_resumes_with_more_steps():
    Path("run/checkpoint.pt").write_bytes(lzma.decompress(Path("run/checkpoint.pt.xz").read_bytes()))
    *inherited, interrupted = read_json("run/training.json")["stages"]
    initial_parameters, saved_parameters = load_parameters("model"), load_parameters("run")

    assert training_main([*TRAIN, "--data", "labelled", "--out", "run", "--steps", "21"]) == 0

    *earlier, resumed = read_json("run/training.json")["stages"]
    assert earlier == inherited
    # A restarted run would have no entry for step 20.
    assert [entry["step"] for entry in resumed["history"]] == [20, 21]
    assert resumed["history"][0] == interrupted["history"][0]
    change = torch.dist(load_parameters("run"), saved_parameters)
    assert 0 < change < 0.25 * torch.dist(initial_parameters, saved_parameters)


@pytest.mark.parametrize(("split", "cell_count"), [("train", 33), ("validation", 6), ("test", 9)])
def test_every_cell_of_a_released_tcc_dataset_is_read(capsys, split, cell_count):
    assert spcnet_main(["evaluate", f"tcc/{split}", "--model", "model", "--pixel-size", "0.8"]) == 0
    metrics = json.loads(capsys.readouterr().out)
    assert metrics["cells"] == cell_count
    assert min(metrics["ap50"], metrics["nucleus_f1"]) > 0.1
    assert "nc_error" in metrics  # It requires each nucleus to be paired with its cell.


def test_a_released_tcc_dataset_trains_with_its_own_splits():
    assert training_main([*TRAIN, "--data", "tcc", "--out", "tcc_run", "--steps", "2"]) == 0
    stage = read_json("tcc_run/training.json")["stages"][-1]
    expected = {"sources": ["first"], "images": 5, "cells": 33, "nuclei": 33, "validation_images": 1}
    assert {key: stage["data"][0][key] for key in expected} == expected
    assert (stage["steps"], stage["validation"]["tcc"]["cells"]) == (2, 6)


def read_released_results():
    """The table's rows, and COCO's annotations and images."""
    coco = read_json("output/annotations.json")
    return read_table("output"), coco["annotations"], coco["images"]


def write_released_entry(name, page=None):
    """Add the released cache entry of smear.png under `name`, as an earlier run of 0.1.0 left it."""
    names = read_json(names_path := Path("output/.spcnet/names.json"))
    names_path.write_text(json.dumps(names | {name: [f"/example/{name}", "fingerprint"]}))
    with np.load(next((RELEASE_1 / "output/.spcnet/cells").iterdir())) as stored:
        arrays = dict(stored)
    metadata, key, _ = json.loads(str(arrays["note"]))
    *key_values, settings = json.loads(key)
    key = json.dumps([*key_values, settings | ({"page": page} if page else {})])
    digest = hashlib.sha256(ascii(f"{name}.page{page}" if page else name).encode()).hexdigest()[:32]
    np.savez(f"output/.spcnet/cells/{digest}.npz", **arrays | {"note": json.dumps([metadata, key, []])})


def test_a_released_output_directory_is_added_to_and_keeps_its_results():
    expected_results, expected_record = read_released_results(), read_json("output/run.json")
    expected_geojson = Path("output/smear.png.geojson").read_bytes()
    shutil.move("images/smear.png", "images/next.png")

    assert spcnet_main([*SEGMENT, "--format", "csv"]) == 0

    for items, expected_items in zip(read_released_results(), expected_results, strict=True):
        assert len(items) > len(expected_items)
        for item, expected in zip(items, expected_items, strict=False):
            assert {key: item[key] for key in expected} == expected
    assert Path("output/smear.png.geojson").read_bytes() == expected_geojson
    images = read_json("output/run.json")["images"]
    assert list(images) == ["smear.png", "next.png"]
    provenance = {key: expected_record[key] for key in ("model", "model_digest", "settings")}
    assert images["smear.png"].items() >= (expected_record["images"]["smear.png"] | provenance).items()
    assert images["smear.png"]["warnings"] == [REVISION_1_WARNING]
    assert {(row["model"], row["model_digest"]) for row in read_table("output")} == {
        ("model", expected_record["model_digest"])
    }
    assert [image.get("coordinates") for image in read_released_results()[2]] == ["upright", None]


def test_results_that_a_later_released_run_dropped_are_restored_once():
    write_released_entry("dropped.png")
    write_released_entry("stack.tif", page=2)
    write_released_entry("dropped.png", page=1)
    assert spcnet_main([*SEGMENT, "--format", "csv"]) == 0
    assert Counter(row["image"] for row in read_table("output") if row["warnings"] == REVISION_1_WARNING) == {
        "dropped.png": 4,
        "stack.tif": 4,
    }


@pytest.mark.parametrize("input_moved", [False, True], ids=["same path", "moved input"])
def test_a_released_result_is_recomputed_once_under_its_name(forward_calls, input_moved):
    """Orientation, margins and pixel sizes are handled differently now, so the cached cells may be wrong."""
    if not input_moved:
        names = read_json(names_path := Path("output/.spcnet/names.json"))
        names["smear.png"][0] = str(Path("images/smear.png").absolute())
        names_path.write_text(json.dumps(names))

    assert spcnet_main([*SEGMENT, "--format", "csv"]) == 0

    assert forward_calls != []
    ((name, record),) = read_json("output/run.json")["images"].items()
    assert name == "smear.png"
    assert REVISION_1_WARNING not in record.get("warnings", [])
    forward_calls.clear()
    assert spcnet_main([*SEGMENT, "--format", "imagej"]) == 0
    assert forward_calls == []
    assert len(roifile.roiread("output/smear.png.rois.zip")) == 2 * record["cells"] > 0


def test_a_released_cache_is_not_used_for_other_settings(forward_calls):
    assert spcnet_main([*SEGMENT, "--format", "geojson", "--prob-threshold", "1"]) == 0
    assert forward_calls != []
    assert read_json("output/smear.png.geojson")["features"] == []
