"""Several runs into one output directory, with the small model of the released fixtures."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import fields, replace
from pathlib import Path
from tempfile import mkdtemp

import cv2
import numpy as np
import pytest
import shapely
import tifffile
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from spcnet import SPCNet, SPCNetError
from spcnet.batch import index, run_files
from spcnet.batch.cache import CacheEntry, load_entry, save_entry
from spcnet.batch.outputs import ImageId, OutputDirectory
from spcnet.batch.run import segment_files
from spcnet.cli import main
from spcnet.inference import predictor
from spcnet.io import Slide, read_image
from spcnet.preprocessing import tiling
from spcnet.preprocessing.scale import Scale
from tests.batch.helpers import read_run_record, read_table, run_segment
from tests.helpers.datasets import RELEASE_1

OPTIONS = ["--model", str(RELEASE_1 / "model"), "--diameter", "45", "--device", "cpu"]
PIXELS = np.asarray(Image.open(RELEASE_1 / "images/smear.png").convert("RGB"))
NAMES = ["a.png", "b.png", "c.png"]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name, pixels in zip(NAMES, [PIXELS, PIXELS[::-1], PIXELS[:, ::-1]], strict=True):
        Image.fromarray(pixels).save(f"in/{name}")


def add_run(*arguments, output_directory="out"):
    return run_segment(*OPTIONS, "--out", output_directory, *arguments)


def count_cells(output_directory="out"):
    """Each image's cell count, after checking that the three per-directory files agree on it."""
    counts = {name: image["cells"] for name, image in read_run_record(output_directory)["images"].items()}

    def get_stem(name, page):
        return f"{name}.page{page}" if page else name

    assert Counter(get_stem(row["image"], row["page"]) for row in read_table(output_directory)) == Counter(
        counts
    )
    coco = COCO(Path(output_directory, "annotations.json"))
    assert len(coco.anns) == len(coco.dataset["annotations"])
    assert counts == {
        get_stem(image["file_name"], image.get("page")): len(coco.getAnnIds(image["id"], catIds=1))
        for image in coco.dataset["images"]
    }
    for nucleus in coco.loadAnns(coco.getAnnIds(catIds=2)):
        cell = coco.anns[nucleus["cell_id"]]
        assert (cell["image_id"], cell["category_id"]) == (nucleus["image_id"], 1)
    return counts


@pytest.fixture
def single_thread():
    """The network's rounding depends on the thread count, which differs between one image and several."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


def test_a_shell_loop_writes_the_same_files_as_one_run(monkeypatch, capsys, single_thread):
    assert add_run("in", output_directory="whole") == 0
    monkeypatch.setattr(index, "CHUNK_BYTES", 100)
    assert [add_run(f"in/{name}") for name in NAMES] == [0, 0, 0]
    assert capsys.readouterr().out.endswith("Results are in out, with 2 images from other runs\n")
    assert list(count_cells()) == NAMES
    assert min(count_cells().values()) > 0
    for name in ("cells.csv", "annotations.json", "run.json"):
        assert Path("out", name).read_bytes() == Path("whole", name).read_bytes()


def test_a_run_does_not_load_the_cells_of_other_runs(monkeypatch):
    add_run("in/a.png", "in/b.png")
    loaded_names = set()
    monkeypatch.setattr(
        run_files,
        "load_entry",
        lambda directory, image_id: loaded_names.add(image_id.name) or load_entry(directory, image_id),
    )
    add_run("in/c.png")
    assert loaded_names == {"c.png"}


def test_concurrent_processes_lose_no_image():
    """Both have one input in common, and one whose name the other also uses."""
    for directory in ("first", "second"):
        shutil.copytree("in", directory)
    command = [sys.executable, "-m", "spcnet", "segment", *OPTIONS, "--out", "out", "in/c.png"]
    processes = [subprocess.Popen([*command, f"{directory}/a.png"]) for directory in ("first", "second")]
    assert [process.wait() for process in processes] == [0, 0]
    assert set(count_cells()) in ({"c.png", "a.png", f"{name}/a.png"} for name in ("first", "second"))


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(
            st.sets(st.sampled_from(NAMES), min_size=1),
            st.sampled_from(["0.3", "0.75", "1.0"]),
            st.sampled_from(["coco", "csv", "geojson"]),
        ),
        min_size=2,
        max_size=4,
    )
)
def test_each_image_has_the_result_of_its_latest_run(runs):
    output_directory, expected_thresholds = mkdtemp(dir="."), {}
    for names, threshold, formats in [*runs, ({"a.png"}, "0.3", "coco,csv")]:
        arguments = [
            *(f"in/{name}" for name in sorted(names)),
            "--prob-threshold",
            threshold,
            "--format",
            formats,
        ]
        assert add_run(*arguments, output_directory=output_directory) == 0
        expected_thresholds |= dict.fromkeys(names, float(threshold))
    counts = count_cells(output_directory)
    images = read_run_record(output_directory)["images"]
    assert {
        name: image["settings"]["prob_threshold"] for name, image in images.items()
    } == expected_thresholds
    for row in read_table(output_directory):
        assert float(row["score"]) >= float(row["prob_threshold"]) == expected_thresholds[row["image"]]
    for path in Path(output_directory).glob("*.geojson"):
        assert len(json.loads(path.read_bytes())["features"]) == counts[path.stem]


def test_rows_name_the_model_that_made_them(capsys):
    other_model = SPCNet.from_pretrained(RELEASE_1 / "run")
    add_run("in/a.png")
    add_run("in/b.png", "--model", RELEASE_1 / "run")
    assert "mixes 2 combinations of model and settings" in capsys.readouterr().out
    expected = {
        ("a.png", "model", json.loads((RELEASE_1 / "expected.json").read_bytes())["digest"]),
        ("b.png", "run", other_model.digest),
    }
    assert {(row["image"], row["model"], row["model_digest"]) for row in read_table("out")} == expected
    images = read_run_record("out")["images"]
    assert {(name, image["model"], image["model_digest"]) for name, image in images.items()} == expected
    images = COCO("out/annotations.json").dataset["images"]
    assert {(image["file_name"], image["model"], image["model_digest"]) for image in images} == expected


def test_a_file_that_became_unreadable_loses_its_result_and_is_failed_until_it_is_repaired():
    add_run("in/a.png")
    Path("in/a.png").write_bytes(b"xx")
    assert add_run("in/a.png") == 1
    assert (count_cells(), read_run_record("out")["failed"]) == ({}, ["a.png"])
    assert not Path("out/a.png.overlay.jpg").exists()
    assert read_run_record("out")["errors"]["a.png"].startswith("not a PNG")
    assert add_run("in/b.png") == 0
    assert read_run_record("out")["failed"] == ["a.png"]
    shutil.copy("in/b.png", "in/a.png")
    assert add_run("in/a.png") == 0
    assert (list(count_cells()), read_run_record("out")["failed"]) == (["a.png", "b.png"], [])


def test_a_missing_input_keeps_its_result_and_a_mistyped_one_leaves_no_trace():
    add_run("in/a.png")
    expected_counts = count_cells()
    Path("in/a.png").unlink()
    assert add_run("in/a.png", "mistyped/b.png") == 1
    assert (count_cells(), read_run_record("out")["failed"]) == (expected_counts, ["a.png", "b.png"])
    assert add_run("in/b.png") == 0
    assert (list(count_cells()), read_run_record("out")["failed"]) == (["a.png", "b.png"], [])


def test_the_page_option_separates_pages_and_does_not_duplicate_single_page_files(predict_calls):
    tifffile.imwrite("in/t.tif", np.stack([PIXELS, PIXELS[::-1]]), metadata={"axes": "TYXS"})
    assert add_run("in") == 1
    assert [add_run("in", "--page", page) for page in (2, 1)] == [0, 0]
    expected_stems = [*NAMES, "t.tif.page1", "t.tif.page2"]
    assert (list(count_cells()), read_run_record("out")["failed"]) == (expected_stems, [])
    assert sorted(path.name for path in Path("out").glob("*.jpg")) == [
        f"{s}.overlay.jpg" for s in expected_stems
    ]
    assert len(predict_calls) == 5

    tifffile.imwrite("in/t.tif", PIXELS)
    assert add_run("in") == 0
    assert list(count_cells()) == [*NAMES, "t.tif"]


def raise_opencv_memory_error():
    raise cv2.error("OpenCV(4) alloc.cpp:73: error: (-4:Insufficient memory) Failed to allocate 900 bytes")


def raise_gpu_memory_error():
    raise MemoryError from torch.OutOfMemoryError()


@pytest.mark.parametrize(
    ("fail", "cause"),
    [
        (lambda: np.empty(2**60, np.uint8), "out of memory"),
        (lambda: torch.empty(2**60, dtype=torch.uint8), "out of memory"),
        (raise_opencv_memory_error, "out of memory"),
        (raise_gpu_memory_error, "out of GPU memory"),
        (lambda: 1 / 0, "unexpected ZeroDivisionError"),
    ],
)
def test_an_error_in_one_image_is_named_and_the_run_continues(monkeypatch, run_expecting_error, fail, cause):
    Image.fromarray(PIXELS[:100]).save("in/b.png")
    segment = SPCNet.segment
    monkeypatch.setattr(
        SPCNet,
        "segment",
        lambda model, image, **options: fail() if image.shape[0] == 100 else segment(model, image, **options),
    )
    assert f"b.png: {cause}" in run_expecting_error(main, "segment", "in", "--out", "out", *OPTIONS)
    assert (list(count_cells()), read_run_record("out")["failed"]) == (["a.png", "c.png"], ["b.png"])


def test_an_image_that_runs_out_of_memory_beside_others_is_retried_alone(monkeypatch):
    errors, segment = [MemoryError()], SPCNet.segment

    def fail_once(model, image, **options):
        if errors:
            raise errors.pop()
        return segment(model, image, **options)

    monkeypatch.setattr(SPCNet, "segment", fail_once)
    assert add_run("in") == 0
    assert (list(count_cells()), errors) == (NAMES, [])


@pytest.mark.parametrize("pools_scales", [False, True])
def test_a_file_that_kills_its_workers_fails_alone(monkeypatch, pools_scales):
    model = SPCNet.from_pretrained(RELEASE_1 / "model", device="cpu")
    monkeypatch.setattr(SPCNet, "should_pool_scales", lambda *_: pools_scales)
    monkeypatch.setattr(SPCNet, "estimate_scale", lambda *_: Scale(1, "estimated"))

    def map_tasks(task, files):
        for file in files:
            if file.name == "b.png":
                raise SPCNetError("one task killed several Dask workers")
            yield task(model, file)

    options = {"diameter": 45, "page": None}
    assert segment_files(model, map_tasks, [Path("in")], Path("out"), ["coco", "csv"], options) == 1
    assert (list(count_cells()), read_run_record("out")["failed"]) == (["a.png", "c.png"], ["b.png"])


def test_an_interrupted_slide_resumes_by_tile(monkeypatch):
    description = "Aperio Image Library\n624x528|MPP = 1.0"
    tifffile.imwrite(
        "a.svs", np.tile(PIXELS, (3, 3, 1)), tile=(64, 64), description=description, metadata=None
    )
    assert isinstance(read_image("a.svs"), Slide)
    monkeypatch.setattr(tiling, "TILE_PX", 256)
    tiles, run_tile, interrupt_indices = [], predictor.run_tile, []

    def record_tile(network, tile, **options):
        if len(tiles) in interrupt_indices:
            raise KeyboardInterrupt
        tiles.append(tile)
        return run_tile(network, tile, **options)

    def count_tiles(*arguments, expected_status=0, **options):
        tiles.clear()
        assert add_run("a.svs", *arguments, **options) == expected_status
        return len(tiles)

    monkeypatch.setattr(predictor, "run_tile", record_tile)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    tile_count = count_tiles(output_directory="whole")
    interrupt_indices.append(4)
    count_tiles(expected_status=130)
    count_tiles(expected_status=130, output_directory="other")
    interrupt_indices.clear()
    next(Path("out/.spcnet/tiles").rglob("0.npz")).write_bytes(b"PK truncated")

    assert count_tiles() == tile_count - 3 > 0
    assert read_table("out") == read_table("whole") != []
    assert list(Path("out/.spcnet/tiles").iterdir()) == []
    assert count_tiles("--prob-threshold", 0.1, output_directory="other") == tile_count


def test_warnings_are_printed_and_recorded_also_from_the_cache(monkeypatch, capsys):
    segment = SPCNet.segment
    monkeypatch.setattr(
        SPCNet,
        "segment",
        lambda *args, **options: replace(segment(*args, **options), warnings=("it is odd",)),
    )
    for name in ("d.png", "e.png"):
        shutil.copy("in/a.png", f"in/{name}")
    for _ in range(2):
        assert add_run("in") == 0
        assert capsys.readouterr().err == "spcnet: a.png, b.png, c.png and 2 more: it is odd\n"
        assert read_run_record("out")["images"]["e.png"]["warnings"] == ["it is odd"]


def test_the_cache_keeps_every_field_of_cells():
    cells = SPCNet.from_pretrained(RELEASE_1 / "model").segment(PIXELS, diameter=45)
    cells = replace(
        cells,
        pixel_size_um=0.5,
        pixel_aspect=1.3,
        margin=shapely.box(0, 0, 208, 176) - shapely.Point(100, 90).buffer(80),
        warnings=("first", "second"),
        assigned_numbers=cells.numbers + 7,
        edited=cells.numbers == 1,
        is_reviewed=True,
        source=None,
    )
    output_directory = OutputDirectory(Path("out"))
    save_entry(output_directory, ImageId("a"), CacheEntry(cells, "key", [], "id"))
    loaded = load_entry(output_directory, ImageId("a")).cells
    for field in fields(cells):
        np.testing.assert_equal(getattr(loaded, field.name), getattr(cells, field.name), field.name)


def test_a_damaged_index_is_reported_and_rebuilt_without_inference(run_expecting_error, predict_calls):
    Path("in/bad.png").write_bytes(b"xx")
    add_run("in")
    expected_files = {path: path.read_bytes() for path in Path("out").glob("*.*n")}
    (index_path := Path("out/.spcnet/index.sqlite")).write_bytes(b"x" * 200)
    assert "remove it" in run_expecting_error(main, "segment", "in/a.png", "--out", "out", *OPTIONS)
    index_path.unlink()
    assert add_run("in/a.png") == 0
    assert {path: path.read_bytes() for path in expected_files} == expected_files
    assert (list(count_cells()), len(predict_calls)) == (NAMES, 3)


def test_a_lost_cache_entry_is_recorded_as_a_failure():
    add_run("in/a.png", "--format", "geojson")
    shutil.rmtree("out/.spcnet/cells")
    add_run("in/b.png")
    assert (list(count_cells()), read_run_record("out")["failed"]) == (["b.png"], ["a.png"])


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems require valid Unicode names")
def test_a_name_that_is_not_unicode_is_recorded():
    Path("in/a.png").rename(f"in/{(name := os.fsdecode(b'\xe9.png'))}")
    assert add_run("in") == 0
    assert read_run_record("out")["images"][name]["cells"] > 0


def test_features_and_numbers_are_added_to_the_formats_without_inference(predict_calls):
    add_run("in/a.png")
    assert add_run("in/a.png", "--features", "--numbers") == 0
    assert read_run_record("out")["formats"] == ["coco", "csv", "features", "numbered", "overlay"]
    assert len(Path("out/a.png.features.csv").read_text().splitlines()) == count_cells()["a.png"] + 1
    assert Image.open("out/a.png.numbered.overlay.jpg").size == PIXELS.shape[1::-1]
    assert len(predict_calls) == 1
