"""Shared fixtures. The Hub's clients read their settings on import, so those are set first."""

import gc
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from PIL import Image

from tests.helpers.hub_double import WRITE_TOKEN, Hub

HUB, HUB_HOME = Hub(), tempfile.TemporaryDirectory()
for name in [name for name in os.environ if name.startswith(("HF_", "HUGGING", "SPCNET_"))]:
    del os.environ[name]
os.environ.update(
    HF_ENDPOINT=HUB.url,
    HF_HOME=HUB_HOME.name,
    HF_HUB_DISABLE_XET="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_unconfigure():
    """The command line calls `gc.freeze` in this process. The frozen objects must be collected at exit."""
    gc.unfreeze()


@pytest.fixture
def hub(monkeypatch):
    """An empty Hub and an empty cache, with the owner of lab/* logged in."""
    HUB.repos.clear()
    HUB.is_down = False
    shutil.rmtree(Path(HUB_HOME.name, "hub"), ignore_errors=True)
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)
    return HUB


@pytest.fixture(scope="session")
def model():
    from spcnet import SPCNet

    return SPCNet.from_pretrained(device="cpu")


@pytest.fixture(scope="session")
def smear():
    from spcnet.synthetic.smear import draw_smear

    return draw_smear(11, (480, 640), cells=12, clumping=0.4, clutter_count=6, pixel_size_um=0.5)


@pytest.fixture(scope="session")
def smear_file(smear, tmp_path_factory):
    Image.fromarray(smear.pixels).save(path := tmp_path_factory.mktemp("smear") / "smear.png")
    return path


@pytest.fixture(scope="session")
def cells(model, smear):
    return model.segment(smear.pixels)


@pytest.fixture(scope="session")
def labelled(tmp_path_factory):
    """Two COCO directories of synthetic smears, named "first" and "second"."""
    from tests.helpers.datasets import write_labelled_directory

    root = tmp_path_factory.mktemp("labelled")
    return write_labelled_directory(root / "first", range(4)), write_labelled_directory(
        root / "second", range(4, 6)
    )


@pytest.fixture(scope="session")
def tcc(labelled, tmp_path_factory):
    from tests.helpers.datasets import compose_tcc

    return compose_tcc(labelled, tmp_path_factory.mktemp("composed") / "tcc")


@pytest.fixture
def run_expecting_error(capsys):
    """Runs a command's `main`, checks that it fails with one line, and returns that line."""

    def run_command(main, *arguments):
        capsys.readouterr()
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as error:
            status = error.code
        lines = capsys.readouterr().err.splitlines()
        assert status != 0
        assert len(lines) == 1, lines
        return lines[0]

    return run_command
