"""A JPEG of the image with the cell and nucleus outlines."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from spcnet.cells import Cells
from spcnet.exports.palette import PALETTE, assign_cell_colours
from spcnet.geometry import Array, convert_to_fixed_point
from spcnet.polygons import Box

NUMBER_HEIGHT_PX = 8
"""At the working scale."""
MIN_NUMBER_HEIGHT_PX = 11
FONT = cv2.FONT_HERSHEY_SIMPLEX


def format_cell_numbers(cells: Cells) -> list[str]:
    """An edited cell's number has an asterisk."""
    return [
        f"{number}{'*' * is_edited}"
        for number, is_edited in zip(cells.numbers.tolist(), cells.is_edited.tolist(), strict=True)
    ]


def compute_number_positions(cells: Cells) -> Array:
    """(cells, 2): the top centre of each number. It is below the nuclei, so that it does not hide them."""
    positions = cells.centres.astype(float)
    np.maximum.at(positions[:, 1], cells.nucleus_cells, cells.nuclei[..., 1].max(1))
    return positions


def draw_numbers(canvas: Array, texts: list[str], positions: Array, height_px: int) -> None:
    """Draw white on a dark box, which is legible on any stain. Each box is kept within `canvas`."""
    thickness = max(1, height_px // 12)
    font_scale = cv2.getFontScaleFromHeight(FONT, height_px, thickness)
    for text, (x, y) in zip(texts, positions.tolist(), strict=True):
        width, height = (side + 4 for side in cv2.getTextSize(text, FONT, font_scale, thickness)[0])
        left = max(0, min(round(x - width / 2), canvas.shape[1] - width))
        top = max(0, min(round(y) + 2, canvas.shape[0] - height))
        canvas[top : top + height, left : left + width] //= 3
        origin = left + 2, top + height - 3
        cv2.putText(canvas, text, origin, FONT, font_scale, (255, 255, 255), thickness, cv2.LINE_AA)


def draw_overlay(cells: Cells, rgb: Array, numbers: bool = False, box: Box | None = None) -> Array:
    """`rgb` is uint8 (height, width, 3). It shows `box`, by default the whole image, at any resolution."""
    canvas = np.array(rgb, order="C")
    corner, far_corner = np.reshape(box or (0, 0, *cells.shape[::-1]), (2, 2))
    scale_xy = rgb.shape[1::-1] / (far_corner - corner)
    thickness = max(1, round(0.9 * scale_xy[0] / cells.settings.zoom))
    for polygon, nuclei, colour_index in zip(
        cells.polygons, cells.group_nuclei_by_cell(), assign_cell_colours(cells.polygons), strict=True
    ):
        outlines = [convert_to_fixed_point((outline - corner) * scale_xy) for outline in (polygon, *nuclei)]
        cv2.polylines(
            canvas,
            outlines,
            True,
            tuple(bytes.fromhex(PALETTE[colour_index][1:])),
            thickness,
            cv2.LINE_AA,
            shift=4,
        )
    if numbers:
        height_px = max(MIN_NUMBER_HEIGHT_PX, round(NUMBER_HEIGHT_PX * scale_xy[0] / cells.settings.zoom))
        positions = (compute_number_positions(cells) - corner) * scale_xy
        draw_numbers(canvas, format_cell_numbers(cells), positions, height_px)
    return canvas


def write_overlay(cells: Cells, rgb: Array, path: Path, numbers: bool = False) -> None:
    Image.fromarray(draw_overlay(cells, rgb, numbers)).save(path, "JPEG", quality=90, subsampling=0)
