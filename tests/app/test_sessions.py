"""Whose workspace a request gets, and when temporary sessions expire or are evicted."""

import json
from stat import S_IMODE
from types import SimpleNamespace

import pytest

from spcnet import SPCNetError
from spcnet.app import sessions
from spcnet.app.access import TOKEN_FILE, load_access_token, open_browser
from spcnet.app.server import select_workspace_directory
from spcnet.app.sessions import SessionStore
from spcnet.app.workspace import Workspace

LOCAL_HEADERS = {"host": "127.0.0.1:7860", "origin": "http://127.0.0.1:7860"}


def build_owner_headers(store):
    return LOCAL_HEADERS | {"cookie": f"other=1; {store.access_token.cookie_name}={store.access_token.value}"}


def mark_corrected(session):
    session.workspace.list_images = lambda: [SimpleNamespace(is_corrected=True)]


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "https://lab.example"},
        {"origin": "http://127.0.0.1:3000"},
        {"origin": "null"},
        {"host": "lab.example", "origin": "http://lab.example"},
        {"host": "lab.example"},
        {"host": "localhost.lab.example", "origin": "http://localhost.lab.example"},
        {"host": "[", "origin": "http://["},
        {"x-forwarded-for": "192.0.2.1"},
        {"cookie": ""},
    ],
)
def test_only_a_local_request_with_the_cookie_gets_the_persistent_workspace(workspace, tmp_path, headers):
    store = SessionStore(tmp_path, workspace)
    assert store.open_session("token", build_owner_headers(store)).workspace is workspace
    assert store.open_session("token", build_owner_headers(store) | headers).workspace is not workspace


@pytest.mark.parametrize("value", ["", "0" * 48, "é"])
def test_a_cookie_with_a_wrong_value_gets_no_session(workspace, tmp_path, value):
    store = SessionStore(tmp_path, workspace)
    headers = LOCAL_HEADERS | {"cookie": f"{store.access_token.cookie_name}={value}"}
    assert store.find_session("token", headers) is None


def test_the_workspace_and_its_token_are_private_and_a_damaged_token_is_replaced(tmp_path):
    tmp_path.chmod(0o755)
    token, path = load_access_token(Workspace(tmp_path)), tmp_path / TOKEN_FILE
    assert [S_IMODE(other.stat().st_mode) for other in (tmp_path, path)] == [0o700, 0o600]
    assert load_access_token(Workspace(tmp_path)) == token
    path.write_text("")
    assert load_access_token(Workspace(tmp_path)).value not in ("", token.value)


def test_the_browsers_command_line_has_no_token(tmp_path, monkeypatch):
    monkeypatch.setattr("webbrowser.open", (opened_urls := []).append)
    open_browser(url := "http://127.0.0.1:7860/spcnet/login?token=abc", tmp_path)
    (path,) = tmp_path.iterdir()
    assert opened_urls == [path.as_uri()] and url in path.read_text()


def test_a_shared_server_or_a_space_has_no_persistent_workspace(tmp_path, monkeypatch):
    assert select_workspace_directory("localhost", tmp_path) == tmp_path
    assert select_workspace_directory("0.0.0.0", None) is None
    with pytest.raises(SPCNetError, match="loopback"):
        select_workspace_directory("0.0.0.0", tmp_path)
    monkeypatch.setenv("SPACE_ID", "lab/cells")
    assert select_workspace_directory("127.0.0.1", None) is None


def test_a_workspace_is_neither_a_directory_of_other_files_nor_of_a_later_format(workspace, tmp_path):
    with pytest.raises(SPCNetError, match="neither empty nor a workspace"):
        Workspace(tmp_path)
    (workspace.directory / "workspace.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(SPCNetError, match="format_version is 2"):
        Workspace(workspace.directory)


def test_a_session_expires_soon_after_its_page_closes_and_later_if_it_is_open_or_corrected(
    workspace, tmp_path, monkeypatch
):
    clock = SimpleNamespace(seconds=0)
    monkeypatch.setattr(sessions, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    store = SessionStore(tmp_path, workspace)
    directories = [
        store.open_session(name, {}).workspace.directory for name in ("closed", "open", "corrected")
    ]
    mark_corrected(store.sessions["corrected"])
    for seconds, expected in [(31 * 60, [False, True, True]), (8 * 3600 + 1, [False] * 3)]:
        clock.seconds = seconds
        store.find_session("open", {}, is_heartbeat=True)
        store.evict_sessions()
        assert [directory.exists() for directory in directories] == expected
    assert workspace.directory.exists()


def test_a_full_server_evicts_only_sessions_without_corrections_and_then_refuses_uploads(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 3)
    store = SessionStore(tmp_path, None)
    mark_corrected(store.open_session("a", {}))
    for token in "bcbd":
        store.open_session(token, {})
    assert set(store.sessions) == {"a", "b", "d"}
    store.sessions["a"].size_bytes = sessions.MAX_TOTAL_BYTES + 1
    with pytest.raises(SPCNetError, match="server is full"):
        store.open_session("e", {})
    assert "a" in store.sessions
