"""A Space's upload: the package's source, and an app.py that names its models at fixed revisions."""

import json
import os
from importlib.metadata import version
from pathlib import Path

from huggingface_hub import HfApi, SpaceCardData, SpaceHardware, get_token

import spcnet
from spcnet.errors import SPCNetError
from spcnet.io.hub_errors import is_hub_id, translate_hub_errors
from spcnet.model import SPCNet

from .cards import render_card
from .installation import read_license, read_requirements
from .publishing import Upload, list_destination_files, publish_upload
from .tokens import is_read_only

PACKAGE_DIRECTORY = Path(spcnet.__file__).parent
SOURCE_PATTERNS = [
    "**/[a-z_]*.py",
    "card.md",
    *(f"app/static/[a-z]*.{suffix}" for suffix in ("js", "css", "html")),
]
EXCLUDED_SUBPACKAGES = ("hub", "training")
"""The wheel has these inside the package, and a Space does not use them."""
MARKER_FILE = "spcnet/cli.py"
FREE_HARDWARE = SpaceHardware.ZERO_A10G
TOKEN_VARIABLE = "SPCNET_SPACE_TOKEN"
NEW_TOKEN_HINT = f"make a read-only token for the Space in your Hub settings, and put it in {TOKEN_VARIABLE}"
APP_TEMPLATE = '''"""Serves the SPCNet page."""

import sys

from spcnet.cli import main

if __name__ == "__main__":
    sys.exit(main({arguments} + sys.argv[1:]))
'''


def pin_model_revision(name: str) -> str:
    """Return USER/REPO@COMMIT. The model is loaded here, to check that the Space will be able to load it."""
    if not is_hub_id(name) or Path(name).is_dir():
        raise SPCNetError(
            f"{name} is not a model on the Hub; push it with `spcnet publish model`, and give its id"
        )
    model = SPCNet.from_pretrained(name, device="cpu")
    return f"{model.name}@{model.revision}"


def get_space_token(repos: list[str]) -> str | None:
    """Return a read-only token if any of `repos` is private or gated. It is never the user's login token."""
    restricted_repos = []
    for repo in repos:
        with translate_hub_errors(repo):
            info = HfApi().model_info(repo)
        restricted_repos += [repo] if info.private or info.gated else []
    if not restricted_repos:
        return None
    if not (token := os.environ.get(TOKEN_VARIABLE, "").strip()):
        raise SPCNetError(
            f"{restricted_repos[0]} is private or gated, so the Space needs a token; {NEW_TOKEN_HINT}"
        )
    try:
        with translate_hub_errors(restricted_repos[0]):
            is_write_token = token == get_token() or not is_read_only(HfApi().whoami(token=token))
            for repo in restricted_repos:
                HfApi().auth_check(repo, token=token)
    except SPCNetError as error:
        raise SPCNetError(
            f"the token in {TOKEN_VARIABLE} cannot read {' and '.join(restricted_repos)}; {NEW_TOKEN_HINT}"
        ) from error
    if is_write_token:
        raise SPCNetError(f"the token in {TOKEN_VARIABLE} may write, and a Space must not; {NEW_TOKEN_HINT}")
    return token


def read_source_files() -> dict[str, bytes]:
    paths = [path for pattern in SOURCE_PATTERNS for path in sorted(PACKAGE_DIRECTORY.glob(pattern))]
    return {
        path.relative_to(PACKAGE_DIRECTORY.parent).as_posix(): path.read_bytes()
        for path in paths
        if path.relative_to(PACKAGE_DIRECTORY).parts[0] not in EXCLUDED_SUBPACKAGES
    }


def build_space_files(models: list[str]) -> dict[str, bytes]:
    repos = [model.partition("@")[0] for model in models]
    metadata = SpaceCardData(
        title="SPCNet",
        short_description="Outlines cervical cells in Pap smear images",
        sdk="gradio",
        sdk_version=version("gradio"),
        python_version="3.12",
        app_file="app.py",
        license="mit",
        models=repos,
    )
    arguments = ["app", *(word for model in models for word in ("--model", model))]
    return {
        "README.md": render_card("space.md", metadata, models=models),
        "app.py": APP_TEMPLATE.format(arguments=json.dumps(arguments)).encode(),
        "requirements.txt": read_requirements(),
        "LICENSE": read_license(),
    } | read_source_files()


def push_space(
    repo: str, model_ids: list[str], hardware: str | None, public: bool, dry_run_directory: Path | None
) -> None:
    if hardware not in (None, *(hardware_names := [kind.value for kind in SpaceHardware])):
        raise SPCNetError(f"no hardware {hardware!r}; choose from: {', '.join(hardware_names)}")
    space_exists = not dry_run_directory and list_destination_files(repo, "space", MARKER_FILE) is not None
    models = [pin_model_revision(name) for name in model_ids]
    token = None if dry_run_directory else get_space_token([model.partition("@")[0] for model in models])

    def configure_space() -> None:
        if token:
            HfApi().add_space_secret(repo, "HF_TOKEN", token, description="Reads the private model")
        if hardware and space_exists:
            HfApi().request_space_hardware(repo, SpaceHardware(hardware))

    options = {"space_sdk": "gradio"} | (
        {} if space_exists else {"space_hardware": hardware or FREE_HARDWARE.value}
    )
    publish_upload(
        Upload(repo, "space", build_space_files(models), ["spcnet/*"], MARKER_FILE, options),
        public,
        dry_run_directory,
        configure_space,
    )
