"""The file in a download from which the page restores its documents exactly, deleted cells included."""

from pathlib import Path

from pydantic import BaseModel

from spcnet.app.workspace import (
    FORMAT_VERSION,
    DamagedFileError,
    InferenceSettings,
    check_format_version,
    read_model,
)
from spcnet.errors import SPCNetError
from spcnet.postprocessing.corrections.document import Document

CORRECTIONS_FILE = "corrections.spcnet"


class SavedImage(BaseModel):
    shape: tuple[int, int]
    settings: InferenceSettings
    document: Document


class CorrectionsFile(BaseModel):
    format_version: int = FORMAT_VERSION
    images: dict[str, SavedImage] = {}
    """By image name."""
    export_digests: dict[str, str] = {}
    """The SHA-256 of each export, by file name. One that was changed since takes precedence over `images`."""


def read_corrections_file(path: Path) -> CorrectionsFile:
    check_format_version(path, path.name)
    try:
        return read_model(CorrectionsFile, path) or CorrectionsFile()
    except DamagedFileError as error:
        raise SPCNetError(f"{path.name} is damaged: {error.cause}") from error
