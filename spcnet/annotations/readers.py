"""The readers, and the file names that each one takes."""

import gzip
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from spcnet.annotations import coco, imagej, label_image, labelme, point_table, qupath, sipakmed, yolo
from spcnet.annotations.document import (
    MAX_UNPACKED_BYTES,
    Document,
    Reader,
    attribute_errors,
    check_unpacked_size,
)
from spcnet.annotations.file_names import is_excluded, is_label_image

JSON_NAME = re.compile(r".+\.(?:geo)?json(?:\.gz)?", re.IGNORECASE)


def read_gzip(path: Path) -> bytes:
    with gzip.open(path) as file:
        content = file.read(MAX_UNPACKED_BYTES + 1)
    check_unpacked_size(len(content))
    return content


def read_json_documents(paths: list[Path]) -> Iterator[Document]:
    """Three formats share the suffix .json, so the contents decide."""
    for path in paths:
        with attribute_errors(path, "JSON"):
            content = json.loads(read_gzip(path) if path.suffix.lower() == ".gz" else path.read_bytes())
        for module, format_name in ((qupath, "GeoJSON"), (labelme, "labelme JSON"), (coco, "COCO")):
            if module.is_format(path, content):
                with attribute_errors(path, format_name):
                    documents = module.parse_documents(path, content)
                yield from documents
                break


def build_name_filter(pattern: re.Pattern[str]) -> Callable[[Path], bool]:
    return lambda path: bool(pattern.fullmatch(path.name))


READERS: list[tuple[Callable[[Path], bool], Reader]] = [
    (build_name_filter(JSON_NAME), read_json_documents),
    (is_label_image, label_image.read_documents),
    (build_name_filter(imagej.FILE_NAME), imagej.read_documents),
    (build_name_filter(sipakmed.FILE_NAME), sipakmed.read_documents),
    (build_name_filter(yolo.FILE_NAME), yolo.read_documents),
    (build_name_filter(point_table.FILE_NAME), point_table.read_documents),
]


def is_label_file(path: Path) -> bool:
    """Whether `path` is named like a file that holds labels or their class names."""
    return any(accepts(path) for accepts, _ in READERS) and not is_excluded(path)


def read_documents(paths: Iterable[Path]) -> list[Document]:
    """Parse every label file among `paths`."""
    paths = [path for path in dict.fromkeys(paths) if not is_excluded(path)]
    return [document for accepts, reader in READERS for document in reader(list(filter(accepts, paths)))]
