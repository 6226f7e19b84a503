"""int32 label images as TIFF files: of cells, of nuclei, and in layers that keep overlapping cells whole."""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from spcnet.annotations import COORDINATES_MARKER
from spcnet.cells import Cells
from spcnet.geometry import Array
from spcnet.polygons import Box

TILE_PX = 2048


def write_label_pages(cells: Cells, page_drawers: list[Callable[[Box], Array]], path: Path) -> None:
    """Write one page for each of `page_drawers`, holding only one page or tile in memory.

    A slide is stored by tile. Smaller images use strips, which plain ImageJ requires.
    """
    height, width = cells.shape
    boxes: list[Box] = [(0, 0, width, height)]
    layout: dict[str, Any] = {}
    if height * width > 16 * TILE_PX**2:
        corners = product(range(0, height, TILE_PX), range(0, width, TILE_PX))
        boxes = [(left, top, left + TILE_PX, top + TILE_PX) for top, left in corners]
        layout = {"tile": (TILE_PX, TILE_PX), "bigtiff": True, "buffersize": 2**26}
    tifffile.imwrite(
        path,
        (draw_page(box) for draw_page in page_drawers for box in boxes),
        shape=(len(page_drawers), height, width) if len(page_drawers) > 1 else (height, width),
        dtype=np.int32,
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        software=COORDINATES_MARKER,
        metadata={"edited": cells.numbers[cells.is_edited].tolist(), "is_reviewed": bool(cells.is_reviewed)},
        **layout,
    )


def write_labels(cells: Cells, path: Path) -> None:
    write_label_pages(cells, [cells.labels], path)


def write_nucleus_labels(cells: Cells, path: Path) -> None:
    write_label_pages(cells, [cells.draw_nucleus_labels], path)


def write_masks(cells: Cells, path: Path) -> None:
    write_label_pages(
        cells, [partial(cells.draw_label_layer, index) for index in range(cells.layer_count)], path
    )
