"""Locating a model's files and loading them strictly: no weight stays random, and no pickle is opened."""

import hashlib
import json
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.utils import tqdm
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from spcnet.config import FORMAT_VERSION, Config
from spcnet.errors import SPCNetError
from spcnet.io.hub_errors import is_hub_id, translate_hub_errors

CONFIG_FILE, WEIGHTS_FILE, RECORD_FILE = "config.json", "model.safetensors", "training.json"
BUNDLED_DIRECTORY = Path(__file__).parent / "weights"


def list_bundled_models() -> list[str]:
    return sorted(config.parent.name for config in BUNDLED_DIRECTORY.glob(f"*/{CONFIG_FILE}"))


def compute_files_digest(directory: Path) -> str:
    """Ties training.json to its weights and config. Adding a field to `Config` does not change it."""
    config_text = json.dumps(json.loads((directory / CONFIG_FILE).read_bytes()), sort_keys=True)
    return hashlib.sha256(config_text.encode() + (directory / WEIGHTS_FILE).read_bytes()).hexdigest()[:16]


def find_model_directory(name: str | Path, revision: str | None = None, **hub_options: Any) -> Path:
    """Resolve `name` as a bundled model, else a directory, else a Hub id with an optional @revision."""
    is_bundled = name in list_bundled_models()
    if is_bundled or Path(name).is_dir():
        if revision:
            raise SPCNetError(
                f"{name} is not on the Hub, so it has no revision {revision!r}; omit `revision`"
            )
        return BUNDLED_DIRECTORY / name if is_bundled else Path(name)
    if not is_hub_id(name):
        raise SPCNetError(
            f"{name}: no such model directory; give a directory with {CONFIG_FILE}, "
            f"a Hub id (USER/REPO) or one of: {', '.join(list_bundled_models())}"
        )
    repo_id, _, pinned_revision = str(name).partition("@")

    def download_files(file_names: list[str], revision: str | None) -> Path:
        with translate_hub_errors(str(name)):
            return Path(
                snapshot_download(
                    repo_id,
                    revision=revision,
                    allow_patterns=file_names,
                    tqdm_class=DisabledProgressBar,
                    **hub_options,
                )
            )

    # The config is validated first, so that the weights of another model type are never downloaded.
    directory = download_files([CONFIG_FILE, ".gitattributes"], revision or pinned_revision or None)
    read_config(directory, str(name))
    return download_files([CONFIG_FILE, WEIGHTS_FILE, RECORD_FILE], directory.name)


class DisabledProgressBar(tqdm):
    """The files are small, and an error must be the only line on stderr."""

    def __init__(self, *args: Any, **options: Any):
        super().__init__(*args, **options | {"disable": True})


def read_config(directory: Path, name: str) -> Config:
    """`name` identifies the model in error messages."""
    try:
        stored = json.loads((directory / CONFIG_FILE).read_bytes())
    except FileNotFoundError:
        raise SPCNetError(f"{name} has no {CONFIG_FILE}; give a model that SPCNet saved") from None
    except ValueError as error:
        raise SPCNetError(f"{name}: {CONFIG_FILE} is damaged ({error}); get the model again") from error
    if not isinstance(stored, dict) or stored.get("model_type") != Config.model_type:
        raise SPCNetError(f"{name} holds another kind of model; give one that SPCNet saved")
    if isinstance(version := stored.get("format_version"), int) and version > FORMAT_VERSION:
        raise SPCNetError(
            f"{name} has format version {version}, and this SPCNet reads up to {FORMAT_VERSION}; "
            "upgrade spcnet"
        )
    try:
        return Config.from_dict(stored)
    except SPCNetError as error:
        raise SPCNetError(f"{name}: {CONFIG_FILE}: {error}; correct it, or get the model again") from error


def load_weights(model: nn.Module, directory: Path, name: str) -> None:
    if not (directory / WEIGHTS_FILE).is_file():
        raise SPCNetError(
            f"{name} has no {WEIGHTS_FILE}, and pickled weights (.bin, .pt) are never opened "
            "since they can run code; save the model with save_pretrained"
        )
    try:
        weights = load_file(directory / WEIGHTS_FILE)
    except SafetensorError as error:
        raise SPCNetError(f"{name}: {WEIGHTS_FILE} is truncated or damaged; get the model again") from error
    expected_shapes, stored_shapes = (
        {(key, value.shape) for key, value in state.items()} for state in (model.state_dict(), weights)
    )
    if mismatches := expected_shapes ^ stored_shapes:
        raise SPCNetError(
            f"{name}: the weights do not match {CONFIG_FILE}, first at {min(mismatches)[0]}; "
            "use the two files that were saved together"
        )
    if not all(value.isfinite().all() for value in weights.values()):
        raise SPCNetError(f"{name}: some weights are NaN or infinite; get or train the model again")
    model.load_state_dict(weights)
