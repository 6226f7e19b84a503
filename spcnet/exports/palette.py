"""Outline colours that distinguish overlapping cells."""

import numpy as np
import shapely

from spcnet.geometry import Array

PALETTE = ["#0a58ff", "#f2600c", "#00a046", "#e0007a", "#7a1fff", "#00a5c4", "#d9a400", "#e01b1b"]


def assign_cell_colours(polygons: Array) -> list[int]:
    """An index into `PALETTE` for each polygon: the one that its earlier neighbours use least."""
    shapes = shapely.polygons(polygons)
    indices, neighbours = shapely.STRtree(shapes).query(shapes)
    starts = np.searchsorted(indices, np.arange(len(shapes) + 1))
    colours: list[int] = []
    for index in range(len(shapes)):
        neighbour_colours = [colours[k] for k in neighbours[starts[index] : starts[index + 1]] if k < index]
        colours.append(
            min(((index + k) % len(PALETTE) for k in range(len(PALETTE))), key=neighbour_colours.count)
        )
    return colours
