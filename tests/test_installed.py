"""The wheel, built from a git URL and installed in another environment, with no checkout on the path."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from tests.helpers.datasets import ROOT, write_labelme_directory

PACKAGE_PREFIXES = {"spcnet": "spcnet", "training": "spcnet/training", "hub": "spcnet/hub"}
PIP_OPTIONS = ["--no-deps", "--no-index", "--no-build-isolation"]


def run_command(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(
        list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def list_files(directory):
    return [path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()]


@pytest.fixture(scope="module")
def source_directory(tmp_path_factory):
    """A git repository of the working tree's package files."""
    directory = tmp_path_factory.mktemp("source")
    for name in PACKAGE_PREFIXES:
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    for name in (".gitignore", "pyproject.toml", "requirements.txt", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, directory)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "."], ["commit", "--message", "Add the source"]):
        run_command(*git, *arguments, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def wheel_path(source_directory, tmp_path_factory):
    directory, requirement = tmp_path_factory.mktemp("wheel"), f"spcnet @ git+{source_directory.as_uri()}"
    run_command(sys.executable, "-m", "pip", "wheel", *PIP_OPTIONS, requirement, cwd=directory)
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="module")
def scripts_directory(wheel_path, tmp_path_factory):
    """Of a new environment that has the wheel, and imports its dependencies from this environment.

    Python does not read the .pth files of a directory that a .pth file lists, so the editable install of
    the checkout is not active there.
    """
    venv.create(prefix := tmp_path_factory.mktemp("environment"), symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", vars={"base": prefix, "platbase": prefix})
    Path(paths["purelib"], "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = [Path(paths["scripts"], "python"), "-m", "pip"]
    run_command(*pip, "install", *PIP_OPTIONS, "--ignore-installed", wheel_path, cwd=prefix)
    return Path(paths["scripts"])


def test_the_wheel_has_every_source_file_under_spcnet_and_nothing_else(source_directory, wheel_path):
    expected = {
        f"{prefix}/{file_name}"
        for name, prefix in PACKAGE_PREFIXES.items()
        for file_name in list_files(source_directory / name)
    }
    with zipfile.ZipFile(wheel_path) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_from_labelme_files_to_a_fine_tuned_model_on_the_hub_and_back_to_cells(
    hub, source_directory, scripts_directory, tcc, smear_file, tmp_path
):
    spcnet, python = scripts_directory / "spcnet", scripts_directory / "python"
    write_labelme_directory(tmp_path / "my smears", range(3))
    options = ["--data", "my smears", "--from", "default", "--out", "run", "--steps", 2, "--device", "cpu"]
    options += [
        "--batch",
        2,
        "--crop",
        96,
        "--drawn-cells",
        10,
        "--keep",
        "trained",
        "--push-to-hub",
        "lab/cells",
        "--public",
    ]
    report = run_command(spcnet, "train", *options, cwd=tmp_path)

    files = hub.repos["model", "lab/cells"].files
    assert files["model.safetensors"] == (tmp_path / "run/model.safetensors").read_bytes()
    card, stage = files["README.md"].decode(), json.loads(files["training.json"])["stages"][-1]
    assert (stage["steps"], stage["data"][0]["name"]) == (2, "my smears")
    cell_count, value = re.search(r"\| my smears \| `mean_dice` \| 1 \| (\d+) \| ([\d.]+)", card).groups()
    assert value in report and f"{cell_count} cells" in report

    script = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1] + "import spcnet; print(spcnet.__file__)"
    shutil.copy(smear_file, tmp_path / "smear.jpg")
    summary, package_file = run_command(python, "-c", script, cwd=tmp_path).splitlines()
    assert int(summary.removesuffix(" cells")) > 8
    assert Path(package_file).is_relative_to(scripts_directory.parent)

    run_command(spcnet, "publish", "dataset", tcc, "lab/tcc", cwd=tmp_path)
    assert b"| Images | 18 | 2 | 5 |" in hub.repos["dataset", "lab/tcc"].files["README.md"]
    run_command(spcnet, "publish", "space", "lab/demo", "--model", "lab/cells", cwd=tmp_path)
    space_files = hub.repos["space", "lab/demo"].files
    source_files = list_files(source_directory / "spcnet")
    assert {name.removeprefix("spcnet/") for name in space_files if name.startswith("spcnet/")} == {
        name for name in source_files if not name.startswith("weights/") and name != "py.typed"
    }
    assert b"torch" in space_files["requirements.txt"] and b"MIT" in space_files["LICENSE"]
