"""The output directory, and its protection against overwriting a user's files."""

import hashlib
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from filelock import BaseFileLock, FileLock

from spcnet.batch.inputs import assign_output_names, compute_file_fingerprint
from spcnet.errors import SPCNetError
from spcnet.io.atomic import write_atomically

CACHE_DIRECTORY = ".spcnet"
BLOCK_BYTES = 1 << 20


def hash_text(text: str) -> str:
    """A file name for any `text`. Cache paths are derived from it, so it must not change."""
    return hashlib.sha256(ascii(text).encode()).hexdigest()[:32]


class ImageId(NamedTuple):
    """An image of the output directory. `page` is None for a file with only one."""

    name: str
    page: int | None = None

    @property
    def stem(self) -> str:
        """The prefix of the image's output file names."""
        return f"{self.name}.page{self.page}" if self.page else self.name

    @property
    def digest(self) -> str:
        return hash_text(self.stem)


@dataclass(frozen=True)
class OutputDirectory:
    root: Path

    @property
    def cache_directory(self) -> Path:
        return self.root / CACHE_DIRECTORY

    def create_lock(self, image_name: str | None = None) -> BaseFileLock:
        """An inter-process lock on one input's files or, without `image_name`, on the shared files.

        The operating system releases it if its holder is killed.
        """
        return FileLock(self.cache_directory / "locks" / (hash_text(image_name) if image_name else "shared"))

    def get_checksum_marker_path(self, path: Path) -> Path:
        """An empty file named by the size and checksum of `path`. It exists if SPCNet wrote that content.

        Every run checks the directory's whole tables, so this is CRC-32, which is much faster than SHA-256.
        """
        checksum = 0
        with path.open("rb") as file:
            while block := file.read(BLOCK_BYTES):
                checksum = zlib.crc32(block, checksum)
            return self.cache_directory / "written" / f"{file.tell()}-{checksum:08x}"

    def is_unmodified_output(self, name: str) -> bool:
        if not (path := self.root / name).is_file():
            return False
        if self.get_checksum_marker_path(path).exists():
            return True
        with path.open("rb") as file:  # The first release named its markers by SHA-256.
            digest = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        return (self.cache_directory / "written" / digest).exists()

    def check_writable(self, name: str) -> None:
        if (path := self.root / name).exists() and not self.is_unmodified_output(name):
            raise SPCNetError(
                f"{path} was changed or not written by SPCNet, so it is not overwritten; "
                "move it, or choose another --out"
            )

    @contextmanager
    def open_output(self, name: str) -> Iterator[Path]:
        self.check_writable(name)
        with write_atomically(self.root / name) as path:
            yield path
            (marker_path := self.get_checksum_marker_path(path)).parent.mkdir(parents=True, exist_ok=True)
            marker_path.touch()

    def read_names(self) -> dict[str, Any]:
        """Map each output name of earlier runs to its input's (path, fingerprint), oldest name first."""
        path = self.cache_directory / "names.json"
        try:
            return dict(json.loads(path.read_bytes())) if path.exists() else {}
        except ValueError as error:
            raise SPCNetError(f"{path} is damaged; remove it, or choose another --out") from error

    def reserve_names(self, files: dict[Path, str]) -> dict[Path, str]:
        """Apply `assign_output_names` to `files`, and store the names. A mistyped path reserves none."""
        with self.create_lock():
            stored_names = self.read_names()
            names = assign_output_names(files, stored_names)
            stored_names |= {
                name: [str(path), fingerprint]
                for path, name in names.items()
                if (fingerprint := compute_file_fingerprint(path))
            }
            with write_atomically(self.cache_directory / "names.json") as temporary_path:
                temporary_path.write_text(json.dumps(stored_names))
        return names
