"""YOLO segmentation: a text file for each image, with a class index and a normalised polygon on each line."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from spcnet.annotations.document import Annotation, Document, Format, Frame, attribute_errors
from spcnet.errors import SPCNetError

FILE_NAME = re.compile(r".+\.(?:txt|ya?ml|names)", re.IGNORECASE)
CLASS_FILE_NAME = re.compile(r".+\.(?:ya?ml|names)|classes\.txt", re.IGNORECASE)
USUAL_CLASS_FILES = ("data.yaml", "dataset.yaml", "classes.txt", "obj.names")
LABEL_LINE = re.compile(r"^\s*\d+(?:\.0*)?(?:[ \t]+[-+\d.,eE]+){4}", re.MULTILINE)
COORDINATE_RANGE = (-0.5, 1.5)
"""An outline may reach beyond the image, whose sides are at 0 and 1."""


def read_documents(paths: list[Path]) -> Iterator[Document]:
    """The coordinates stay normalised. An empty text file counts only if another one holds labels."""
    class_files = [path for path in paths if CLASS_FILE_NAME.fullmatch(path.name)]
    texts = {}
    for path in paths:
        if path not in class_files:
            with attribute_errors(path, "YOLO"):
                text = path.read_text("utf-8-sig", errors="replace")
            if LABEL_LINE.match(text) or not text.strip():
                texts[path] = text
    if not any(map(str.strip, texts.values())):
        return
    names_by_file = {path: names for path in class_files if (names := read_class_names(path))}
    indices = {line.split()[0] for text in texts.values() for line in text.splitlines() if line.strip()}
    default_category = "cell" if len(indices) == 1 and not names_by_file else None

    @cache
    def find_class_names(directory: Path) -> dict[int, str]:
        """Those of the class file that shares the most parent directories with `directory`."""
        nearest = max(
            names_by_file,
            key=lambda path: (len(set(path.parents) & {directory, *directory.parents}), -len(path.parts)),
            default=None,
        )
        return names_by_file[nearest] if nearest else {}

    for path, text in texts.items():
        with attribute_errors(path, "YOLO"):
            annotations = [
                parse_line(f"line {number}", line, find_class_names(path.parent), default_category)
                for number, line in enumerate(text.splitlines(), 1)
                if line.strip()
            ]
        yield Document(path, Format.YOLO, (path.stem,), annotations, Frame.UPRIGHT)


def read_class_names(path: Path) -> dict[int, str]:
    """Class names by index, from the `names` of a YAML file or from the lines of a text file."""
    import yaml

    with attribute_errors(path, "YOLO class names"):
        text = path.read_text("utf-8-sig")
        if path.suffix.lower() in (".txt", ".names"):
            return dict(enumerate(map(str.strip, text.strip().splitlines())))
        content = yaml.load(text, yaml.BaseLoader)  # It keeps every scalar a string, "no" and "1.0" too.
        names = content.get("names", []) if isinstance(content, dict) else []
        items = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(index): name.strip() for index, name in items}


def parse_line(location: str, line: str, names: dict[int, str], default_category: str | None) -> Annotation:
    try:
        index, *values = map(float, line.split())
    except ValueError as error:
        raise SPCNetError(f"{location}: expected a class index and x y pairs ({error})") from error
    class_name = names.get(int(index)) or str(int(index))
    if len(values) < 6:
        problem = "is a box, and not an outline; export the labels for segmentation"
        return Annotation(location, class_name, default_category=default_category, problem=problem)
    # A prediction may end with its confidence.
    polygon = np.array(values[: len(values) // 2 * 2]).reshape(-1, 2)
    if not COORDINATE_RANGE[0] <= polygon.min() <= polygon.max() <= COORDINATE_RANGE[1]:
        raise SPCNetError(
            f"{location}: coordinates must be fractions of the image's width and height, "
            f"got {polygon.min():g} to {polygon.max():g}"
        )
    return Annotation(location, class_name, [polygon], default_category=default_category)
