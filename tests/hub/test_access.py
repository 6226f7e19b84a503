"""Tokens, licences and the Hub's error responses, with the real client against a fake Hub."""

import pytest
from huggingface_hub import DatasetCard, ModelCard

from hub.__main__ import main
from hub.models import check_destination
from hub.tokens import can_create_repo
from spcnet import SPCNet, SPCNetError
from tests.helpers.hub_double import (
    FINE_READ_TOKEN,
    FINE_WRITE_TOKEN,
    READ_TOKEN,
    SINGLE_REPO_TOKEN,
    STRANGER_TOKEN,
    HttpError,
    Repo,
)
from training.__main__ import main as training_main

PUBLISH_MODEL = ["model", "default", "lab/cells"]


@pytest.mark.parametrize("repo_exists", [False, True])
@pytest.mark.parametrize("token", [FINE_READ_TOKEN, READ_TOKEN, STRANGER_TOKEN])
def test_a_read_only_token_fails_before_training(
    hub, labelled, tmp_path, monkeypatch, run_expecting_error, token, repo_exists
):
    if repo_exists:
        hub.repos["model", "lab/cells"] = Repo(private=True)
    monkeypatch.setenv("HF_TOKEN", token)
    options = ["--data", labelled[0], "--out", tmp_path / "run", "--steps", 1, "--push-to-hub", "lab/cells"]
    assert "may not write there" in run_expecting_error(training_main, "train", *options)
    assert not (tmp_path / "run").exists()


def test_a_fine_grained_token_writes_only_within_its_scope(hub, monkeypatch):
    for token in (FINE_WRITE_TOKEN, SINGLE_REPO_TOKEN):
        monkeypatch.setenv("HF_TOKEN", token)
        assert main(PUBLISH_MODEL) == 0
        for repo in ["other/cells", *(["lab/other"] if token == SINGLE_REPO_TOKEN else [])]:
            with pytest.raises(SPCNetError, match="may not write there"):
                check_destination(repo)


@pytest.mark.parametrize(("role", "expected"), [("read", False), ("contributor", True), ("admin", True)])
def test_creating_a_repo_in_an_organisation_depends_on_the_role(role, expected):
    organisations = [{"name": "Hospital", "roleInOrg": role}]
    identity = {"name": "lab", "orgs": organisations, "auth": {"accessToken": {"role": "write"}}}
    assert can_create_repo(identity, "hospital/cells") == expected


def test_a_space_accepts_a_fine_grained_token_only_if_it_is_read_only(hub, monkeypatch, run_expecting_error):
    assert main(PUBLISH_MODEL) == 0
    arguments = ["space", "lab/demo", "--model", "lab/cells"]
    monkeypatch.setenv("SPCNET_SPACE_TOKEN", SINGLE_REPO_TOKEN)
    assert "may write" in run_expecting_error(main, *arguments)
    monkeypatch.setenv("SPCNET_SPACE_TOKEN", FINE_READ_TOKEN)
    assert main(arguments) == 0
    assert hub.repos["space", "lab/demo"].secrets == {"HF_TOKEN": FINE_READ_TOKEN}


@pytest.mark.parametrize("token", ["", STRANGER_TOKEN])
def test_a_gated_model_says_how_to_get_access(hub, monkeypatch, token):
    assert main([*PUBLISH_MODEL, "--public"]) == 0
    hub.repos["model", "lab/cells"].gated = True
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(SPCNetError, match="lab/cells: the repo is gated; request access"):
        SPCNet.from_pretrained("lab/cells")


def test_a_space_rejects_a_token_without_access_to_its_gated_model(hub, monkeypatch, run_expecting_error):
    assert main([*PUBLISH_MODEL, "--public"]) == 0
    hub.repos["model", "lab/cells"].gated = True
    monkeypatch.setenv("SPCNET_SPACE_TOKEN", STRANGER_TOKEN)
    assert "cannot read" in run_expecting_error(main, "space", "lab/demo", "--model", "lab/cells")


@pytest.mark.parametrize(
    ("status", "expected"),
    [(402, "requires a paid plan"), (403, "denied permission"), (422, "answered 422"), (500, "answered 500")],
)
def test_an_http_error_gives_the_reason_and_advises_a_retry_only_if_temporary(
    hub, monkeypatch, run_expecting_error, status, expected
):
    error = HttpError(status, body={"error": "The server's\nreason"})
    paths = ["/api/repos/create", "/api/models/lab/cells/revision/main"]
    monkeypatch.setattr(hub, "errors_by_path", dict.fromkeys(paths, error))
    with pytest.raises(SPCNetError) as download_error:
        SPCNet.from_pretrained("lab/cells")
    for message in (str(download_error.value), run_expecting_error(main, *PUBLISH_MODEL)):
        assert expected in message and "The server's reason" in message
        assert ("try again later" in message) == (status == 500)


def test_rejected_card_metadata_gives_the_reasons(hub, monkeypatch, run_expecting_error):
    body = {"errors": [{"message": '"license" is unknown'}, {"message": '"tags" is too long'}]}
    monkeypatch.setattr(hub, "errors_by_path", {"/api/validate-yaml": HttpError(400, body=body)})
    message = run_expecting_error(main, *PUBLISH_MODEL)
    assert 'rejected the metadata of README.md ("license" is unknown; "tags" is too long)' in message
    assert set(hub.repos["model", "lab/cells"].files) == {".gitattributes"}
    hub.errors_by_path.clear()
    assert main(PUBLISH_MODEL) == 0


@pytest.mark.parametrize(("repo_type", "card_class"), [("model", ModelCard), ("dataset", DatasetCard)])
def test_the_card_links_to_a_license_file_that_the_owner_may_replace(hub, tcc, repo_type, card_class):
    arguments = [repo_type, "default" if repo_type == "model" else str(tcc), "lab/cells"]
    assert main(arguments) == 0
    repo = hub.repos[repo_type, "lab/cells"]
    assert b"research use only" in repo.files[card_class(repo.files["README.md"].decode()).data.license_link]
    repo.commit(repo.files | {"LICENSE": b"The owner's terms"})
    assert main(arguments) == 0
    assert repo.files["LICENSE"] == b"The owner's terms"
