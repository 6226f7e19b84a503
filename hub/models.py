"""A model's upload: weights, config, the training record and a model card."""

from pathlib import Path

from huggingface_hub import hf_hub_download

from spcnet.io.hub_errors import is_hub_id, translate_hub_errors
from spcnet.model import SPCNet
from spcnet.pretrained import CONFIG_FILE, RECORD_FILE, WEIGHTS_FILE, find_model_directory, read_config

from .cards import LICENSE_FILES
from .model_card import render_model_card
from .publishing import Upload, list_destination_files, publish_upload
from .record import TrainingRecord, read_record


def check_destination(repo: str) -> None:
    """Raise the error that an upload to `repo` would raise. Training calls this before it starts."""
    if CONFIG_FILE in (list_destination_files(repo, "model", CONFIG_FILE) or []):
        with translate_hub_errors(repo):
            read_config(Path(hf_hub_download(repo, CONFIG_FILE)).parent, repo)


def push_model(
    source: str | Path, repo: str, public: bool = False, dry_run_directory: Path | None = None
) -> None:
    """`source` is a model directory or a bundled name, never a Hub id."""
    directory = find_model_directory(Path(source) if is_hub_id(source) else source)
    model = SPCNet.from_pretrained(directory, device="cpu")
    record = read_record(directory)
    names = [CONFIG_FILE, WEIGHTS_FILE, *([RECORD_FILE] if record else [])]
    files = {name: (directory / name).read_bytes() for name in names}
    files["README.md"] = render_model_card(repo, model, record or TrainingRecord())
    if not dry_run_directory:
        check_destination(repo)
    upload = Upload(repo, "model", files, [RECORD_FILE], CONFIG_FILE, default_files=LICENSE_FILES)
    publish_upload(upload, public, dry_run_directory)
