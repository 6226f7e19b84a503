"""Publishing and loading, with the real clients against a fake Hub."""

import json
import re
import shutil

import datasets
import numpy as np
import pytest
from gradio_client import Client, handle_file
from huggingface_hub import ModelCard, SpaceCard, snapshot_download
from packaging.requirements import Requirement
from PIL import Image
from pycocotools import mask as rle

from hub.__main__ import main
from spcnet import SPCNet, SPCNetError
from spcnet.annotations import read_labelled_directory
from spcnet.pretrained import BUNDLED_DIRECTORY
from tests.helpers.app_server import serve_app
from tests.helpers.datasets import ROOT, assert_same_cells
from tests.helpers.hub_double import READ_TOKEN, SPARE_WRITE_TOKEN, STRANGER_TOKEN, WRITE_TOKEN, Repo
from training.__main__ import main as training_main
from training.data.datasets import read_datasets

datasets.config.USE_PARQUET_EXPORT = False


def run_hub_command(*arguments):
    assert main(list(map(str, arguments))) == 0


def extract_python_snippet(card):
    return re.search(r"```python\n(.*?)```", card.decode(), re.DOTALL)[1]


def test_from_training_to_a_space_that_gives_the_same_cells(
    hub, tcc, smear_file, tmp_path, monkeypatch, capsys
):
    run_hub_command("dataset", tcc, "lab/tcc", "--with-images")
    options = ["--from", "default", "--steps", "2", "--push-to-hub", "lab/cells"]
    options += ["--batch", "2", "--crop", "96", "--drawn-cells", "10", "--device", "cpu"]
    assert training_main(["train", "--data", "lab/tcc", "--out", str(tmp_path / "run"), *options]) == 0
    monkeypatch.setenv("SPCNET_SPACE_TOKEN", READ_TOKEN)
    run_hub_command("space", "lab/demo", "--model", "lab/cells")
    run_hub_command("model", "default", "lab/cells")  # The Space stays on the revision that it was given.

    space = hub.repos["space", "lab/demo"]
    assert (space.hardware, space.secrets) == ("zero-a10g", {"HF_TOKEN": READ_TOKEN})
    assert all(repo.private for repo in hub.repos.values())
    written = repr([repo.commits for repo in hub.repos.values()]) + repr(capsys.readouterr())
    assert WRITE_TOKEN not in written and READ_TOKEN not in written

    snapshot_download("lab/demo", repo_type="space", local_dir=tmp_path / "space")
    with serve_app(tmp_path / "space", HF_HOME=str(tmp_path / "cache"), **space.secrets) as app:
        collection = Client(app.url, verbose=False).predict(handle_file(smear_file), api_name="/segment")
    actual = [feature["geometry"]["coordinates"][0] for feature in collection["features"]]
    assert_same_cells(
        actual, SPCNet.from_pretrained(tmp_path / "run").segment(smear_file).polygons, iou=0.9995
    )


def test_a_model_is_uploaded_in_one_commit_with_a_card_whose_snippet_runs(
    hub, model, smear, tmp_path, monkeypatch
):
    directory = shutil.copytree(BUNDLED_DIRECTORY / "default", tmp_path / "run")
    (directory / "checkpoint.pt").write_text("not for upload")
    run_hub_command("model", directory, "lab/cells", "--public")
    repo = hub.repos["model", "lab/cells"]
    assert (repo.private, len(repo.commits)) == (False, 2)
    assert set(repo.files) == {
        ".gitattributes",
        "LICENSE",
        "README.md",
        "config.json",
        "model.safetensors",
        "training.json",
    }

    card = ModelCard(repo.files["README.md"].decode())
    validation = json.loads(repo.files["training.json"])["stages"][-1]["validation"]
    expected = {
        (dataset, name, value)
        for dataset, metrics in validation.items()
        for name, value in metrics.items()
        if name not in ("cells", "found", "ignored")
    }
    assert expected == {
        (result.dataset_name, result.metric_type, result.metric_value)
        for result in card.data.eval_results or []
        if result.dataset_split == "validation"
    }
    assert "not a diagnostic device" in card.text and "## Credits" in card.text
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HF_TOKEN")
    Image.fromarray(smear.pixels).save("smear.jpg")
    exec(extract_python_snippet(repo.files["README.md"]), namespace := {})
    assert len(namespace["cells"]) > 8
    assert (namespace["model"].digest, namespace["model"].revision) == (model.digest, repo.head)


def test_push_to_hub_in_python_makes_a_private_repo(hub, model):
    model.push_to_hub("lab/cells")
    assert hub.repos["model", "lab/cells"].private
    assert SPCNet.from_pretrained("lab/cells").digest == model.digest


def test_scores_of_other_weights_are_never_published(hub, tmp_path, run_expecting_error):
    directory = shutil.copytree(BUNDLED_DIRECTORY / "default", tmp_path / "run")
    changed = SPCNet.from_pretrained(directory)
    changed.map_head.bias.data += 1
    changed.save_pretrained(directory)
    assert "describes other weights" in run_expecting_error(main, "model", directory, "lab/cells")
    (directory / "training.json").unlink()
    run_hub_command("model", directory, "lab/cells")
    assert b"model-index" not in hub.repos["model", "lab/cells"].files["README.md"]


def test_a_record_stays_valid_if_the_config_changes_line_endings_but_not_values(
    hub, tmp_path, run_expecting_error
):
    directory = shutil.copytree(BUNDLED_DIRECTORY / "default", tmp_path / "run")
    settings = (path := directory / "config.json").read_text()
    path.write_text(settings, newline="\r\n")
    run_hub_command("model", directory, "lab/cells")
    path.write_text(json.dumps(json.loads(settings) | {"prob_threshold": 0.123}))
    assert "describes other weights" in run_expecting_error(main, "model", directory, "lab/cells")


def test_a_hub_model_opens_at_a_revision_and_offline_once_cached(hub, model, tmp_path):
    run_hub_command("model", "default", "lab/cells")
    first = hub.repos["model", "lab/cells"].head
    SPCNet(model.config).save_pretrained(tmp_path)
    run_hub_command("model", tmp_path, "lab/cells")
    latest = SPCNet.from_pretrained("lab/cells").digest
    assert SPCNet.from_pretrained("lab/cells", revision=first).digest == model.digest != latest
    with pytest.raises(SPCNetError, match="no such revision"):
        SPCNet.from_pretrained("lab/cells@v9")
    hub.is_down = True
    assert SPCNet.from_pretrained("lab/cells").digest == latest
    assert SPCNet.from_pretrained(f"lab/cells@{first}").digest == model.digest
    with pytest.raises(SPCNetError, match="unreachable"):
        SPCNet.from_pretrained("lab/other")


def test_a_repo_that_is_missing_private_or_of_another_kind_is_rejected(hub, monkeypatch, run_expecting_error):
    run_hub_command("model", "default", "lab/cells")
    for name, files in {
        "bert": {"config.json": b'{"model_type": "bert"}'},
        "notes": {"README.md": b"# Notes"},
    }.items():
        hub.repos["model", f"lab/{name}"] = repo = Repo(False)
        repo.commit(files)
        assert "another kind of model" in run_expecting_error(main, "model", "default", f"lab/{name}")
        assert repo.files == files
    monkeypatch.setenv("HF_TOKEN", STRANGER_TOKEN)
    causes = {
        "lab/bert": "another kind",
        "lab/notes": "no config.json",
        "weights/tiny": "no such directory",
        "lab/cells": "private",
    }
    for name, cause in causes.items():
        with pytest.raises(SPCNetError, match=cause):
            SPCNet.from_pretrained(name)


@pytest.mark.parametrize(
    ("token", "cause"), [("", "no Hub token"), ("hf_old", "does not accept"), (READ_TOKEN, "write access")]
)
def test_a_push_without_the_right_token_is_rejected(hub, monkeypatch, run_expecting_error, token, cause):
    monkeypatch.setenv("HF_TOKEN", token)
    assert cause in run_expecting_error(main, "model", "default", "lab/cells")
    assert not hub.repos


def test_other_errors_name_their_cause(hub, monkeypatch, run_expecting_error, tmp_path, labelled):
    assert "no such model" in run_expecting_error(main, "model", "runs/typo", "lab/cells")
    assert "USER/REPO" in run_expecting_error(main, "model", "default", "cells")
    assert "no such directory" in run_expecting_error(main, "dataset", tmp_path / "typo", "lab/tcc")
    assert "not a model on the Hub" in run_expecting_error(main, "space", "lab/demo", "--model", "default")
    assert "no hardware" in run_expecting_error(
        main, "space", "lab/demo", "--model", "lab/cells", "--hardware", "big"
    )
    assert "may not write" in run_expecting_error(
        training_main, "train", "--data", labelled[0], "--out", tmp_path, "--push-to-hub", "other/a"
    )
    hub.is_down = True
    assert "unreachable" in run_expecting_error(main, "model", "default", "lab/cells")
    assert "unreachable" in run_expecting_error(
        training_main, "train", "--data", labelled[0], "--out", tmp_path, "--push-to-hub", "lab/a"
    )


@pytest.mark.parametrize(
    ("token", "cause"),
    [
        ("", "needs a token"),
        (WRITE_TOKEN, "may write"),
        (SPARE_WRITE_TOKEN, "may write"),
        (STRANGER_TOKEN, "cannot read"),
    ],
)
def test_a_space_gets_only_a_read_only_token(hub, monkeypatch, run_expecting_error, token, cause):
    run_hub_command("model", "default", "lab/cells")
    monkeypatch.setenv("SPCNET_SPACE_TOKEN", token)
    assert cause in run_expecting_error(main, "space", "lab/demo", "--model", "lab/cells")
    assert ("space", "lab/demo") not in hub.repos


def test_a_space_has_valid_metadata_and_its_hardware_changes_only_on_request(hub):
    run_hub_command("model", "default", "lab/cells", "--public")
    run_hub_command("space", "lab/demo", "--model", "lab/cells", "--hardware", "cpu-basic")
    space = hub.repos["space", "lab/demo"]
    space.commit(space.files | {"spcnet/outdated.py": b""})
    run_hub_command("space", "lab/demo", "--model", "lab/cells")
    assert (space.hardware, space.secrets, "spcnet/outdated.py" in space.files) == ("cpu-basic", {}, False)
    run_hub_command("space", "lab/demo", "--model", "lab/cells", "--hardware", "t4-small")
    assert space.hardware == "t4-small"
    data = SpaceCard(space.files["README.md"].decode()).data
    assert (data.sdk, data.python_version, data.app_file, data.models) == (
        "gradio",
        "3.12",
        "app.py",
        ["lab/cells"],
    )
    lines = (ROOT / "requirements.txt").read_text().splitlines()
    expected = {Requirement(line) for line in lines if not line.startswith("#")}
    assert set(map(Requirement, space.files["requirements.txt"].decode().splitlines())) == expected
    specifiers = {requirement.name: requirement.specifier for requirement in expected}
    assert "spaces" not in specifiers and "2.11" in specifiers["torch"] and "2.13" in specifiers["torch"]
    assert space.files["LICENSE"].decode() == (ROOT / "LICENSE").read_text()


def test_a_dry_run_writes_exactly_what_would_be_uploaded(hub, tcc, tmp_path):
    for kind, *arguments in [
        ("model", "default", "lab/x", "--public"),
        ("dataset", tcc, "lab/x", "--with-images"),
        ("space", "lab/x", "--model", "lab/x"),
    ]:
        run_hub_command(kind, *arguments, "--dry-run", output_directory := tmp_path / kind)
        assert (kind, "lab/x") not in hub.repos
        run_hub_command(kind, *arguments)
        written = {
            path.relative_to(output_directory).as_posix(): path.read_bytes()
            for path in output_directory.rglob("*")
            if path.is_file()
        }
        assert written | {".gitattributes": b""} == hub.repos[kind, "lab/x"].files


def test_a_dataset_is_only_its_card_without_with_images(hub, tcc):
    run_hub_command("dataset", tcc, "lab/tcc")
    files = hub.repos["dataset", "lab/tcc"].files
    assert set(files) == {".gitattributes", "LICENSE", "README.md", "dataset.json"}
    assert b"| Images | 18 | 2 | 5 |" in files["README.md"]
    with pytest.raises(SPCNetError, match="--with-images"):
        read_datasets(["lab/tcc"])


def test_images_and_overlapping_instances_round_trip_exactly(hub, tcc, labelled, tmp_path):
    directory = shutil.copytree(tcc, tmp_path / "tcc", ignore=shutil.ignore_patterns("train"))
    images = read_labelled_directory(shutil.copytree(labelled[0], directory / "train"))
    assert max(rle.decode(image.labels.cells).sum(2).max() for image in images) > 1
    run_hub_command("dataset", directory, "lab/tcc", "--with-images")
    exec(extract_python_snippet(hub.repos["dataset", "lab/tcc"].files["README.md"]), namespace := {})
    assert np.array_equal(np.dstack(namespace["cells"]), rle.decode(images[0].labels.cells))
    assert np.array_equal(namespace["row"]["image"], images[0].read_pixels())
    assert [image.labels for image in read_datasets(["lab/tcc"])[0].training] == [
        image.labels for image in images
    ]
