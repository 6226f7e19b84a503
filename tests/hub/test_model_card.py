"""What the model card shows for each field of training.json."""

import json
import shutil

import pytest
from huggingface_hub import ModelCard
from huggingface_hub.utils import validate_repo_id

from hub.__main__ import main
from spcnet import SPCNet
from spcnet.config import Config
from spcnet.pretrained import compute_files_digest
from tests.helpers.datasets import RELEASE_1


def build_entry(name, **fields):
    counts = {"images": 7, "cells": 20, "nuclei": 21, "validation_images": 1}
    return {"name": name, "weight": 1.5} | counts | fields


def build_stage(*entries, **fields):
    return {
        "recipe": {"batch": 8, "crop_px": 96, "seed": 0, "learning_rate": 0.01},
        "data": entries or [build_entry("mine")],
        "hardware": {"device": "cpu", "cores": 2},
        "steps": 10,
        "minutes": 0.5,
        "validation": {},
    } | fields


@pytest.fixture
def write_model(tmp_path):
    def write(record, **config_fields):
        SPCNet(Config(widths=[8, 8], head_width=8, **config_fields)).save_pretrained(tmp_path / "model")
        record = {"files_digest": compute_files_digest(tmp_path / "model")} | record
        (tmp_path / "model/training.json").write_text(json.dumps(record))
        return tmp_path / "model"

    return write


def render_card(directory):
    output_directory = directory.with_name("upload")
    assert main(["model", str(directory), "lab/cells", "--dry-run", str(output_directory)]) == 0
    return ModelCard.load(output_directory / "README.md")


def test_a_model_saved_by_the_first_release_is_publishable(tmp_path):
    card = render_card(shutil.copytree(RELEASE_1 / "run", tmp_path / "run"))
    assert "| synthetic | 14 | 84 | 86 | 0 | 2 | 1.0 |" in card.text
    assert "| labelled | Supplied by the publisher |" in card.text
    assert not any(text in card.text for text in ("teacher", "Note:", "test sets", "point_recall"))


def test_an_entry_is_credited_by_its_sources_or_by_its_name_if_it_has_none(write_model):
    stages = [build_stage(build_entry("herlev-train")), build_stage(build_entry("tcc", sources=["isbi14"]))]
    credits = render_card(write_model({"stages": stages})).text.partition("## Credits")[2]
    assert "Herlev University Hospital" in credits and "ISBI 2014" in credits
    assert "tcc" not in credits


def test_a_stage_that_kept_its_initial_weights_is_marked_and_not_credited(write_model):
    stages = [build_stage(build_entry("herlev-train")), build_stage(outcome="kept_initial")]
    training, _, credits = render_card(write_model({"stages": stages})).text.partition("## Credits")
    assert "Stage 1:" in training and "Stage 2 (discarded" in training
    assert "Herlev" in credits and "mine" not in credits


def test_stages_with_equal_data_share_one_table(write_model):
    stages = [
        build_stage(build_entry("a")),
        build_stage(build_entry("a", points=30)),
        build_stage(build_entry("a", sources=["a"], points=0)),
    ]
    text = render_card(write_model({"stages": stages})).text
    assert text.count("| a | 7 | 20 | 21 | 0 | 1 | 1.5 |") == 1
    assert text.count("| a | 7 | 20 | 21 | 30 | 1 | 1.5 |") == 1
    assert "same as in stage 1." in text.partition("Stage 3")[2]


def test_a_stage_shows_its_teacher_and_its_escaped_note(write_model):
    teacher = {"name": "run_1", "model_digest": "0123abcd"}
    stages = [build_stage(teacher=None), build_stage(teacher=teacher, note="Warm\n# start <b>[x](y)")]
    first, _, second = render_card(write_model({"stages": stages})).text.partition("Stage 2")
    assert "teacher" not in first
    assert r"(run\_1, digest 0123abcd)" in second and "model-labelled" in second
    assert r"Note: Warm # start \<b\>\[x\](y)" in second


def test_recall_by_class_is_a_table_and_point_metrics_are_defined(write_model):
    validation = {
        "cric": {"cells": 9, "point_recall": 0.8, "recall_NILM": 0.9, "recall_HSIL": 0.6},
        "mine": {"point_recall": 0.5, "recall_a|b": 0.4},
        "isbi": {"ap70": 0.7},
    }
    text = render_card(write_model({"stages": [build_stage(validation=validation)]})).text
    assert "| cric | `point_recall` 0.8 |" in text
    assert (
        "\n\n| Recall by class | HSIL | NILM | a\\|b |\n|---|---|---|---|\n"
        "| cric | 0.6 | 0.9 | – |\n| mine | – | – | 0.4 |\n\n"
    ) in text
    assert "`point_precision`" in text and "`abnormal_recall`" in text


def test_scores_on_test_sets_have_their_own_section_and_metadata(write_model):
    stage = build_stage(validation={"isbi": {"ap70": 0.9}})
    card = render_card(write_model({"stages": [stage], "test": {"isbi": {"ap70": 0.75}}}))
    section = card.text.partition("## Scores on test sets")[2]
    assert "no options" in section and "| isbi | `ap70` 0.75 |" in section
    results = {(result.dataset_split, result.metric_value) for result in card.data.eval_results}
    assert results == {("validation", 0.9), ("test", 0.75)}


@pytest.mark.parametrize(("input_channels", "expected"), [(1, "It reads grey"), (3, "It reads colour")])
def test_the_card_says_whether_the_model_reads_colour(write_model, input_channels, expected):
    assert expected in render_card(write_model({"stages": []}, input_channels=input_channels)).text


@pytest.mark.parametrize("nuclei", [True, False])
def test_the_limits_of_a_model_with_nuclei_name_the_most_missed_cells(write_model, nuclei):
    limits = render_card(write_model({"stages": []}, nuclei=nuclei)).text.partition("## Limits")[2]
    assert ("small abnormal cells in dense groups" in limits) == nuclei


def test_an_invalid_record_is_rejected_with_the_location_of_the_error(write_model, run_expecting_error):
    directory = write_model({"stages": [], "test": {"isbi": {"ap70": "high"}}})
    arguments = ["model", directory, "lab/cells", "--dry-run", directory.with_name("upload")]
    assert "is damaged (test.isbi.ap70" in run_expecting_error(main, *arguments)
    (directory / "training.json").write_text("{")
    assert "is damaged (Invalid JSON" in run_expecting_error(main, *arguments)


def test_every_directory_name_gives_a_distinct_valid_dataset_id(hub, write_model):
    names = ["isbi14-train", "my smears (2)", "my-smears-2", "细胞", "涂片", "a--b..c.git", "-x", "y" * 200]
    entries = [*map(build_entry, names), build_entry("tcc", hub_id="lab/tcc")]
    stage = build_stage(*entries, validation={entry["name"]: {"ap70": 0.5} for entry in entries})
    assert main(["model", str(write_model({"stages": [stage]})), "lab/cells"]) == 0
    card = ModelCard(hub.repos["model", "lab/cells"].files["README.md"].decode())
    ids = {result.dataset_name: result.dataset_type for result in card.data.eval_results}
    assert len(set(ids.values())) == len(entries)
    assert (ids["isbi14-train"], ids["tcc"]) == ("isbi14-train", "lab/tcc")
    for dataset_id in ids.values():
        validate_repo_id(dataset_id)


@pytest.mark.parametrize("thresholds_tuned", [True, False])
def test_scores_have_their_cell_count_their_interval_and_the_conclusion(write_model, thresholds_tuned):
    saved, initial = {"value": 0.7654, "interval": [0.7, 0.81]}, {"value": 0.71, "interval": None}
    score = {"dataset": "mine", "metric": "mean_dice", "images": 3, "cells": 12}
    stage = build_stage(
        build_entry("mine", partly_labelled_images=5),
        validation={"mine": {"mean_dice": 0.7654}},
        scores=[score | {"saved": saved, "initial": initial}],
        conclusion="Training on <mine> did not beat the starting weights.",
        thresholds_tuned=thresholds_tuned,
    )
    text = render_card(write_model({"stages": [stage]})).text
    estimates = "0.765 (0.700 to 0.810) | 0.710 (too few cells for an interval)"
    assert f"|---|\n| mine | `mean_dice` | 3 | 12 | {estimates} |\n\n" in text
    assert text.count(r"Training on \<mine\> did not beat") == 1
    assert "5 of the images counted as partly labelled" in text and "scale that their labels give" not in text
    assert ("thresholds were chosen on the same images" in text) == thresholds_tuned


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://git.example/lab/spcnet.git", "https://git.example/lab/spcnet.git@abc123"),
        ("https://user:secret@git.example/spcnet", "https://git.example/spcnet@abc123"),
        ("https://git.example/spcnet?token=secret", "REPOSITORY_URL"),
        ("file:///home/user/spcnet", "REPOSITORY_URL"),
    ],
)
def test_the_install_line_names_the_git_url_but_no_credential_or_path(
    write_model, tmp_path, monkeypatch, url, expected
):
    (metadata_directory := tmp_path / "site/spcnet-0.1.0.dist-info").mkdir(parents=True)
    origin = {"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc123"}}
    (metadata_directory / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path / "site")
    assert f'\npip install "spcnet @ git+{expected}"\n' in render_card(write_model({"stages": []})).text
