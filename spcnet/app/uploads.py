"""Uploaded files: their limits, safe paths for them, unpacking zip archives, and reading images."""

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from spcnet.annotations import is_roi_archive
from spcnet.errors import SPCNetError, format_error
from spcnet.exports import is_output
from spcnet.io import RasterImage, Slide, read_image
from spcnet.io.raster import PageSelectionError, check_pixel_count

MAX_FILE_MB = 200
MAX_UPLOAD_PIXELS = 110_000_000
MAX_FILE_COUNT = 10_000
MAX_NAME_BYTES = 200
"""Exports append suffixes, and file systems allow 255."""


class Limits(NamedTuple):
    image_count: int
    upload_mb: int
    """Of a zip, and of what the zips of one upload unpack to."""
    file_mb: int = MAX_FILE_MB
    megapixels: int = MAX_UPLOAD_PIXELS // 10**6

    def get_file_limit_mb(self, path: Path) -> int:
        return self.upload_mb if path.suffix.lower() == ".zip" else self.file_mb


def get_limits(is_persistent: bool) -> Limits:
    return Limits(1000, 10_000) if is_persistent else Limits(100, 1000)


def resolve_upload_path(directory: Path, relative_path: str) -> Path:
    """The location of an uploaded file or an archive's member. It is always inside `directory`."""
    parts = PurePosixPath(relative_path.replace("\\", "/").lstrip("/")).parts
    path = directory.joinpath(*parts)
    if "\0" in relative_path or ".." in parts or directory not in path.parents:
        raise SPCNetError(f"{relative_path}: a path must stay inside the upload")
    if any(len(part.encode(errors="replace")) > MAX_NAME_BYTES for part in parts):
        raise SPCNetError(f"{path.name}: a name may have at most {MAX_NAME_BYTES} bytes; shorten it")
    return path


def is_archive(path: Path) -> bool:
    """Whether `path` is a zip to unpack, unlike a set of ImageJ ROIs or an export."""
    return path.suffix.lower() == ".zip" and not is_output(path) and not is_roi_archive(path)


def unpack_archive(path: Path, max_bytes: int) -> int:
    """Replace the zip at `path` with a directory of its contents, or delete it. Returns the unpacked size.

    `zipfile` never reads past a member's declared size, so the limit is checked before anything is written.
    """
    archive_path = path.rename(path.with_name(f".{path.name}"))
    try:
        with zipfile.ZipFile(archive_path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if len(members) > MAX_FILE_COUNT:
                raise SPCNetError(f"it holds {len(members):,} files, over the limit of {MAX_FILE_COUNT:,}")
            if (size_bytes := sum(member.file_size for member in members)) > max_bytes:
                raise SPCNetError(
                    f"it unpacks to {size_bytes >> 20:,} MB, over the limit of {max_bytes >> 20:,} MB"
                )
            for member, target in [(entry, resolve_upload_path(path, entry.filename)) for entry in members]:
                if member.file_size > MAX_FILE_MB << 20:
                    raise SPCNetError(f"{target.name} is over the limit of {MAX_FILE_MB} MB")
                target.parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as source, target.open("wb") as file:
                    shutil.copyfileobj(source, file)
    except (ValueError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        shutil.rmtree(path, ignore_errors=True)
        cause = error if isinstance(error, SPCNetError) else f"cannot unpack it ({error})"
        raise SPCNetError(f"{path.name}: {cause}".replace(str(path), path.name)) from error
    finally:
        archive_path.unlink()
    return size_bytes


def list_files(directory: Path) -> list[Path]:
    """At any depth, without hidden files and the metadata that macOS adds to a zip."""
    return sorted(
        path
        for path in directory.rglob("*")
        if path.is_file()
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(directory).parts)
    )


def read_upload(path: Path, name: str, page: int | None) -> RasterImage | Slide:
    """As `read_image`, with the page's limit. Errors call the file `name`."""
    try:
        image = read_image(path, page)
    except SPCNetError as error:
        if isinstance(cause := error.__cause__, PageSelectionError):
            raise SPCNetError(
                f"{name}: it holds {cause.page_count} {cause.page_kind}; page must be 1 to {cause.page_count}"
            ) from error
        raise SPCNetError(redact_path(error, path, name)) from error
    try:
        check_pixel_count(*image.shape, limit=MAX_UPLOAD_PIXELS)
    except SPCNetError as error:
        raise SPCNetError(f"{name}: {error} of this page; `spcnet segment` takes whole slides") from error
    return image


def redact_path(error: Exception, path: Path, name: str) -> str:
    """Format `error` so that it starts with `name`, which also replaces `path`.

    Codecs and the slide reader quote paths in their messages, and no server directory may reach a user.
    """
    message = format_error(error).replace(str(path.resolve()), name).replace(str(path), name)
    return message if message.startswith(name) else f"{name}: {message}"
