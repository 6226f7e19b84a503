"""Per-cell measurements for tables and exports. docs/formats.md defines them."""

import math

import numpy as np
import shapely

from spcnet.cells import Cells
from spcnet.geometry import Array, compute_areas, compute_diameters

Row = dict[str, float | int | bool | None]

COLUMNS = (
    *("cell", "x_px", "y_px", "score", "area_px", "nucleus_area_px", "diameter_px"),
    *("area_um2", "nucleus_area_um2", "diameter_um", "nc_ratio", "circularity"),
    *("nuclear_darkness", "overlap", "nuclei", "cut_by_border", "edited"),
)


def compute_pixel_area_um2(cells: Cells) -> float:
    """NaN unless the pixel size is known."""
    return (cells.pixel_size_um or math.nan) ** 2 * cells.pixel_aspect


def measure_cells(cells: Cells) -> dict[str, Array]:
    """An array (cells,) for each of `COLUMNS`. The µm columns are NaN unless the pixel size is known."""
    area, nuclear_area = compute_areas(cells.polygons), cells.nuclear_areas
    diameter = compute_diameters(cells.polygons)
    pixel_area_um2 = compute_pixel_area_um2(cells)
    # In pixel widths along both axes, so that a round cell is round for any `pixel_aspect`.
    perimeter = shapely.length(shapely.polygons(cells.polygons * [1, cells.pixel_aspect]))
    return {
        "cell": cells.numbers,
        "x_px": cells.centres[:, 0],
        "y_px": cells.centres[:, 1],
        "score": cells.scores,
        "area_px": area,
        "nucleus_area_px": nuclear_area,
        "diameter_px": diameter,
        "area_um2": area * pixel_area_um2,
        "nucleus_area_um2": nuclear_area * pixel_area_um2,
        "diameter_um": diameter * pixel_area_um2**0.5,
        "nc_ratio": cells.nc_ratios,
        "circularity": 4 * np.pi * area * cells.pixel_aspect / perimeter**2,
        "nuclear_darkness": np.where(np.isnan(nuclear_area), np.nan, cells.nuclear_optical_density),
        "overlap": cells.overlap_fractions,
        "nuclei": np.bincount(cells.nucleus_cells, minlength=len(cells)),
        "cut_by_border": cells.cut_by_border,
        "edited": cells.is_edited,
    }


def rows(cells: Cells) -> list[Row]:
    """`measure_cells` as one dict per cell, rounded to four decimals, with None for NaN."""
    return convert_to_rows(measure_cells(cells))


def convert_to_rows(columns: dict[str, Array]) -> list[Row]:
    value_lists = [convert_to_python_values(values) for values in columns.values()]
    return [dict(zip(columns, row, strict=True)) for row in zip(*value_lists, strict=True)]


def convert_to_python_values(values: Array) -> list[float | None]:
    if values.dtype.kind != "f":
        return list(values.tolist())
    return [None if math.isnan(value) else value for value in values.astype(float).round(4).tolist()]
