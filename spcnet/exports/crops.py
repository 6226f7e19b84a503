"""A zip with each cell's original pixels, its masks, and an index of the crops' positions."""

import csv
from io import BytesIO, StringIO
from pathlib import Path
from zipfile import ZipFile

import imagecodecs
import numpy as np
import tifffile

from spcnet.cells import Cells
from spcnet.crops import PADDING_PX, compute_crop_boxes, compute_reading_order, read_crop
from spcnet.geometry import Array
from spcnet.io import RasterImage, Slide

INDEX_COLUMNS = ("cell", "file", "left", "top", "right", "bottom", "edited", "is_reviewed")


def encode_pixels(pixels: Array) -> tuple[str, bytes]:
    """A suffix and a lossless encoding. Deeper pixels are TIFF, since many PNG readers truncate them."""
    if pixels.dtype == np.uint8:
        return ".png", bytes(imagecodecs.png_encode(pixels, level=1))
    photometric = "rgb" if pixels.ndim == 3 else "minisblack"
    tifffile.imwrite(buffer := BytesIO(), pixels, photometric=photometric, compression="zlib")
    return ".tif", buffer.getvalue()


def write_crops(cells: Cells, image: RasterImage | Slide, path: Path) -> None:
    boxes, is_edited, index_rows = compute_crop_boxes(cells, PADDING_PX), cells.is_edited, []
    with ZipFile(path, "w") as archive:
        for index in compute_reading_order(cells):
            crop = read_crop(cells, image, index, boxes[index])
            suffix, data = encode_pixels(crop.pixels)
            archive.writestr(file_name := f"images/cell-{crop.number}{suffix}", data)
            for directory, mask in (("cell_masks", crop.mask), ("nucleus_masks", crop.nucleus_mask)):
                archive.writestr(
                    f"{directory}/cell-{crop.number}.png", encode_pixels(mask * np.uint8(255))[1]
                )
            index_rows.append((crop.number, file_name, *crop.box, is_edited[index], cells.is_reviewed))
        csv.writer(text := StringIO()).writerows([INDEX_COLUMNS, *sorted(index_rows)])
        archive.writestr("crops.csv", text.getvalue())
