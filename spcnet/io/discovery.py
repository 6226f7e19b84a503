"""Finding the image files in a directory."""

from collections.abc import Iterator
from pathlib import Path

from spcnet.io import is_image


def find_images(directory: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Search recursively, skipping hidden files. An unreadable directory is yielded, to be reported."""
    try:
        paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    except OSError:
        yield directory
        return
    ancestors |= {directory.resolve()}
    for path in paths:
        if not path.is_dir():
            if is_image(path):
                yield path
        # A symlink may form a cycle, and a MIRAX slide keeps its tiles in a directory of the same name.
        elif path.resolve() not in ancestors and not Path(f"{path}.mrxs").exists():
            yield from find_images(path, ancestors)
