"""Collecting a run's input files, and naming their outputs."""

import os
from collections import defaultdict
from itertools import chain, count, filterfalse
from pathlib import Path
from typing import Any

from spcnet.errors import SPCNetError
from spcnet.exports import is_output
from spcnet.io.discovery import find_images


def collect_input_files(inputs: list[Path]) -> dict[Path, str]:
    """Map each file's absolute path to its name relative to the first of `inputs` that contains it."""
    files: dict[Path, str] = {}
    for input_path in inputs:
        root = Path(os.path.abspath(input_path))  # noqa: PTH100  # `resolve` would lose a symlink's name.
        if root.is_dir():
            for path in filterfalse(is_output, find_images(root)):
                files.setdefault(path, path.relative_to(root).as_posix())
        elif not is_output(root):  # A shell glob such as *.jpg also matches an earlier run's overlays.
            files.setdefault(root, root.name)
    if not files:
        raise SPCNetError(f"no images in {', '.join(map(str, inputs))}")
    return files


def compute_file_fingerprint(path: Path) -> str | None:
    """Name, size and mtime: unchanged by a move, changed by a rewrite. None if `path` does not exist.

    The format is stored in names.json and in cache keys.
    """
    try:
        status = path.stat()
    except OSError:
        return None
    return f"{path.name} {(status.st_size, status.st_mtime_ns)}"


def assign_output_names(files: dict[Path, str], previous_names: dict[str, Any]) -> dict[Path, str]:
    """Give each file a name that is unique among this and all earlier runs, ignoring case.

    `files` maps paths to preferred names, and `previous_names` maps names to (path, fingerprint).
    A name in use is prefixed with parent directories. A file keeps its previous name, even after a move.
    """
    names_by_path = {path: name for name, (path, _) in previous_names.items()}
    names_by_fingerprint = defaultdict(list)
    for name, (_, fingerprint) in previous_names.items():
        names_by_fingerprint[fingerprint].append(name)

    def claim_moved_name(path: Path) -> str | None:
        candidates = names_by_fingerprint[compute_file_fingerprint(path)]
        for name in candidates:
            if (old_path := Path(previous_names[name][0])) not in files and not os.access(old_path, os.F_OK):
                candidates.remove(name)
                return name
        return None

    used_names = {name.casefold() for name in previous_names}
    names = {}
    for path, preferred in files.items():
        prefixed = (
            "/".join(path.parts[-depth:]) for depth in range(preferred.count("/") + 1, len(path.parts))
        )
        numbered = (f"{preferred} ({number})" for number in count(2))
        unused = (name for name in chain(prefixed, numbered) if name.casefold() not in used_names)
        names[path] = names_by_path.get(str(path)) or claim_moved_name(path) or next(unused)
        used_names.add(names[path].casefold())
    return names
