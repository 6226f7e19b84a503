"""Tables with a point on each nucleus, such as CRIC's classifications.csv."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spcnet.annotations.document import UNCLASSIFIED, Annotation, Document, Format, Frame, attribute_errors
from spcnet.errors import SPCNetError

FILE_NAME = re.compile(r".+\.[ct]sv", re.IGNORECASE)
COLUMN_NAMES = {
    "image": ("imagefilename", "filename", "imagename", "imagepath", "image", "file"),
    "x": ("nucleusx", "x", "xpx", "centroidxpx"),
    "y": ("nucleusy", "y", "ypx", "centroidypx"),
    "class": ("bethesdasystem", "class", "classification", "category", "label"),
}
"""By preference, in lower case and without spaces or punctuation."""
MEASUREMENTS_COLUMN = "ncratio"
"""It marks SPCNet's own cells.csv, which holds measurements and not labels."""
MAX_HEADER_LINE = 20


class Header(NamedTuple):
    line_number: int
    delimiter: str
    column_count: int
    column_indices: dict[str, int]


def read_documents(paths: list[Path]) -> Iterator[Document]:
    for path in paths:
        with attribute_errors(path, "CSV"):
            lines = path.read_text("utf-8-sig", errors="replace").splitlines(keepends=True)
            documents = parse_table(path, lines, header) if (header := find_header(lines)) else []
        yield from documents


def find_header(lines: list[str]) -> Header | None:
    """The first line that names an x and a y column. Titles and comments may come before it."""
    for line_number, line in enumerate(islice(lines, MAX_HEADER_LINE), 1):
        for delimiter in ",;\t":
            names = [re.sub(r"[\W_]", "", name).lower() for name in line.split(delimiter)]
            indices = {
                role: names.index(name)
                for role, candidates in COLUMN_NAMES.items()
                for name in reversed(candidates)
                if name in names
            }
            if "x" in indices and "y" in indices and MEASUREMENTS_COLUMN not in names:
                return Header(line_number, delimiter, len(names), indices)
    return None


def parse_table(path: Path, lines: list[str], header: Header) -> list[Document]:
    """Without an image column, the table is the sidecar file of one image."""
    is_listed = "image" in header.column_indices
    annotations: dict[str, list[Annotation]] = {} if is_listed else {path.stem: []}
    reader = csv.reader(lines[header.line_number :], delimiter=header.delimiter, skipinitialspace=True)
    for row in reader:
        location = f"line {header.line_number + reader.line_num}"
        if not "".join(row).strip() or row[0].startswith("#"):
            continue
        if "".join(row[header.column_count :]).strip():
            raise SPCNetError(f"{location} has {len(row)} values, but the header has {header.column_count}")
        row += [""] * header.column_count
        values = {role: row[index].strip() for role, index in header.column_indices.items()}
        if "\ufffd" in "".join(values.values()):
            raise SPCNetError(f"{location} is not UTF-8 text; save the table as CSV UTF-8")
        if not (image_name := values.get("image", path.stem)):
            raise SPCNetError(f"{location} names no image")
        point = np.array([parse_coordinate(location, axis, values[axis], header.delimiter) for axis in "xy"])
        annotation = Annotation(location, values.get("class") or UNCLASSIFIED, point=point)
        annotations.setdefault(image_name, []).append(annotation)
    return [
        Document(path, Format.POINT_TABLE, (name,), points, Frame.UNKNOWN, is_listed=is_listed)
        for name, points in annotations.items()
    ]


def parse_coordinate(location: str, axis: str, text: str, delimiter: str) -> float:
    # A table with semicolons comes from a locale in which a full stop may separate thousands.
    if re.fullmatch(r"[1-9]\d?[.,]\d{3}" if delimiter == ";" else r"[1-9]\d?,\d{3}", text):
        raise SPCNetError(
            f"{location}: {axis} is {text!r}, which may have decimals or a thousands separator; "
            "save numbers without separators, and with at most two decimals"
        )
    try:
        return float(text.replace(",", "."))
    except ValueError as error:
        raise SPCNetError(f"{location}: {axis} must be a number of pixels, got {text!r}") from error
