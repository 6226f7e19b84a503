"""A browser whose pages are checked for script errors, and a workspace to import files into."""

import shutil
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

from spcnet.app.importing import Importer
from spcnet.app.jobs import Job
from spcnet.app.workspace import Workspace
from tests.helpers.app_page import AppPage
from tests.helpers.browser import find_system_chromium


@pytest.fixture(scope="package")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=find_system_chromium())


@pytest.fixture
def open_page(browser):
    """Opens pages, and asserts afterwards that none had a script error or sent a request to another host."""
    entries = []

    def open_url(url, **options):
        context = browser.new_context(**{"viewport": {"width": 1400, "height": 1000}} | options)
        entries.append((app_page := AppPage(context, url), url.partition("/spcnet/")[0]))
        return app_page

    yield open_url
    for app_page, url in entries:
        app_page.context.close()
        assert app_page.script_errors == []
        assert [
            other for other in app_page.request_urls if not other.startswith((url, "data:", "blob:"))
        ] == []


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "workspace")


@pytest.fixture
def import_paths(workspace, predictor, tmp_path_factory):
    """Imports files and directories as one upload, and returns the job's messages by kind."""

    def run_import(*paths, settings=None, is_ground_truth=False, **options):
        directory, job = tmp_path_factory.mktemp("upload"), Job()
        for path in paths:
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, directory / path.name)
        settings = settings or predictor.parse_settings(None, None, None)
        options = {"workspace": workspace, "max_image_count": 100, "max_unpacked_bytes": 2**24} | options
        importer = Importer(directory=directory, settings=settings, predictor=predictor, job=job, **options)
        importer.import_ground_truth() if is_ground_truth else importer.import_files()
        errors, notes = ([e["value"] for e in job.events if e["kind"] == kind] for kind in ("error", "note"))
        assert not any(str(tmp_path_factory.getbasetemp()) in message for message in errors + notes)
        return SimpleNamespace(errors=errors, notes=notes)

    return run_import
