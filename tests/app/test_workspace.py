"""Recovery from damaged files in a workspace."""

import pytest

from spcnet import SPCNetError
from spcnet.app.corrections_file import CORRECTIONS_FILE
from spcnet.app.download import write_results_zip
from spcnet.app.jobs import Job
from spcnet.app.predictor import Predictor
from spcnet.app.results import DecodeSettings, apply_edit, load_preview
from spcnet.app.sessions import SessionStore
from spcnet.postprocessing.corrections.edits import StrokeEdit


@pytest.fixture
def predictor(model):
    return Predictor({"default": model})


@pytest.fixture
def record(workspace, import_paths, smear_file):
    import_paths(smear_file)
    return workspace.list_images()[0]


def test_a_download_restores_a_damaged_document_in_a_copy(workspace, record, import_paths, tmp_path):
    edit = StrokeEdit(kind="draw_cell", stroke=[(5, 5), (30, 5), (30, 30)])
    apply_edit(workspace, record.id, "edit", edit, DecodeSettings())
    expected_cells = workspace.load_document(record.id).document.cells
    write_results_zip(workspace, DecodeSettings(), ["coco"], Job(), zip_path := tmp_path / "out.zip")
    (path := workspace.get_image_directory(record.id) / "document.json").write_text('{"docu')
    with pytest.raises(SPCNetError, match=f"{record.id}.document.json is damaged"):
        workspace.load_document(record.id)
    assert import_paths(zip_path).errors == []
    assert workspace.load_document(workspace.list_images()[1].id).document.cells == expected_cells
    assert path.read_text() == '{"docu'


def test_a_damaged_preview_is_made_again(workspace, record):
    expected = (path := workspace.get_preview_path(record)).read_bytes()
    path.write_bytes(expected[:100])
    assert load_preview(workspace, record) == expected
    path.unlink()
    assert load_preview(workspace, record) == expected


def test_the_owner_is_told_of_a_damaged_record(workspace, record, tmp_path):
    (workspace.get_image_directory(record.id) / "image.json").write_text("")
    (event,) = SessionStore(tmp_path, workspace).local_session.jobs.events
    assert event["kind"] == "error" and record.id in event["value"]


def test_a_damaged_corrections_file_is_named_without_a_directory(import_paths, tmp_path):
    (path := tmp_path / CORRECTIONS_FILE).write_text('{"format_version": 1, "images": 3}')
    assert import_paths(path).errors[0].startswith(f"{CORRECTIONS_FILE} is damaged")
