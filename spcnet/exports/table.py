"""The table with one row per cell, as CSV for spreadsheets and as a pandas DataFrame."""

import csv
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spcnet.cells import Cells
from spcnet.features import measure_features
from spcnet.io import RasterImage, Slide
from spcnet.measurements import COLUMNS, convert_to_rows, measure_cells, rows

if TYPE_CHECKING:
    from pandas import DataFrame

PROVENANCE_COLUMNS = ("page", "model", "model_revision", "model_digest", "average_symmetries")
IMAGE_COLUMNS = (
    *("is_reviewed", *PROVENANCE_COLUMNS, "prob_threshold", "nms_threshold", "nms"),
    *("scale_diameter_px", "pixel_size_um", "warnings"),
)
"""The columns that are the same for all cells of an image."""
TABLE_COLUMNS = ("image", *COLUMNS, *IMAGE_COLUMNS)
# Excel decodes a file as UTF-8 only if it starts with a byte order mark.
CSV_ENCODING = "utf-8-sig"


def escape_formula(name: str) -> str:
    """A spreadsheet would evaluate a value that starts like a formula. An apostrophe marks it as text."""
    is_formula = name.lstrip().startswith(("=", "+", "-", "@")) or name.startswith(("\t", "\r", "\n"))
    return f"'{name}" if is_formula else name


def get_image_values(cells: Cells) -> dict[str, Any]:
    """A value for each of `IMAGE_COLUMNS`. None where it is unknown."""
    provenance = cells.provenance | {"page": cells.page}
    return {
        "is_reviewed": bool(cells.is_reviewed),
        **{column: provenance.get(column) for column in PROVENANCE_COLUMNS},
        "prob_threshold": cells.settings.prob_threshold,
        "nms_threshold": cells.settings.nms_threshold,
        "nms": cells.settings.nms,
        "scale_diameter_px": round(cells.settings.diameter_px, 1),
        "pixel_size_um": cells.pixel_size_um,
        "warnings": "; ".join(cells.warnings) or None,
    }


def build_table_rows(name: str, cells: Cells) -> list[dict[str, Any]]:
    """The CSV rows of one image, with the keys `TABLE_COLUMNS` and with text escaped."""
    image_values = {
        column: escape_formula(value) if isinstance(value, str) else value
        for column, value in get_image_values(cells).items()
    }
    return [{"image": escape_formula(name), **row, **image_values} for row in rows(cells)]


def build_dataframe(cells: Cells, features: bool) -> "DataFrame":
    import pandas as pd

    columns = {"image": cells.source and cells.source.name, **measure_cells(cells), **get_image_values(cells)}
    if features:
        columns |= measure_features(cells, cells.read_image())
    # Fixed dtypes, so that the frames of images with and without a value concatenate cleanly.
    text_columns = ("image", "model", "model_revision", "model_digest", "nms", "warnings")
    dtypes = {"page": "Int64", "average_symmetries": "boolean", "pixel_size_um": "float64"}
    dtypes |= dict.fromkeys(text_columns, "string")
    return pd.DataFrame(columns).astype(dtypes)


def write_rows(table_rows: Iterable[Mapping[str, Any]], columns: Sequence[str], path: Path) -> None:
    with path.open("w", newline="", encoding=CSV_ENCODING, errors="backslashreplace") as file:
        writer = csv.DictWriter(file, columns)
        writer.writeheader()
        writer.writerows(table_rows)


def write_csv(results: Iterable[tuple[str, Cells]], path: Path) -> None:
    write_rows((row for name, cells in results for row in build_table_rows(name, cells)), TABLE_COLUMNS, path)


def merge_csv(results: Collection[tuple[str, Cells]], previous_path: Path, path: Path) -> None:
    """Write `results` and the other images' rows of `previous_path`, an earlier export, to `path`."""
    replaced_keys = {
        (escape_formula(name).encode(errors="backslashreplace").decode(), str(cells.page or ""))
        for name, cells in results
    }
    with previous_path.open(newline="", encoding=CSV_ENCODING) as file:
        kept_rows = (row for row in csv.DictReader(file) if (row["image"], row["page"]) not in replaced_keys)
        added_rows = (row for name, cells in results for row in build_table_rows(name, cells))
        write_rows(chain(kept_rows, added_rows), TABLE_COLUMNS, path)


def write_features(name: str, cells: Cells, image: RasterImage | Slide, path: Path) -> None:
    """The rows of cells.csv for one image, followed by the feature columns."""
    features = measure_features(cells, image)
    row_pairs = zip(build_table_rows(name, cells), convert_to_rows(features), strict=True)
    write_rows((row | feature_row for row, feature_row in row_pairs), [*TABLE_COLUMNS, *features], path)
