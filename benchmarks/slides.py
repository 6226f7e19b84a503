"""Time and peak memory of `spcnet segment` on generated slides of two sizes."""

import io
import json
import math
import os
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import tifffile
from PIL import Image

from spcnet.geometry import Array
from spcnet.io.pixels import resize_image
from spcnet.synthetic.smear import draw_smear
from training.markdown import print_table

TILE_PX = 1024
PIXEL_SIZE_UM = 0.46
CELLS_PER_TILE = 72


def encode_jpeg(pixels: Array) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()


def write_slide(path: Path, side_px: int, variant_count: int = 8) -> int:
    """Write a pyramidal Aperio slide with a disc of synthetic tiles, and return its cell count."""
    shape, grid_size = (TILE_PX, TILE_PX), math.ceil(side_px / TILE_PX)
    tiles = [
        draw_smear(seed, shape, CELLS_PER_TILE, 0.15, 30, PIXEL_SIZE_UM).pixels
        for seed in range(variant_count)
    ]
    tiles.append(np.full_like(tiles[0], 240))
    offsets = (np.mgrid[:grid_size, :grid_size] + 0.5) * TILE_PX / side_px - 0.5
    tile_indices = np.where(
        np.hypot(*offsets) < 0.49,
        np.random.default_rng(0).integers(variant_count, size=(grid_size, grid_size)),
        variant_count,
    )

    def encode_tiles(reduction: int) -> Iterator[bytes]:
        encoded = [encode_jpeg(resize_image(tile, 1 / reduction)) for tile in tiles]
        return (encoded[tile_indices[position]] for position in product(range(grid_size), repeat=2))

    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for reduction in (1, 4, 16):
            file.write(
                encode_tiles(reduction),
                shape=(side_px // reduction, side_px // reduction, 3),
                dtype=np.uint8,
                tile=(TILE_PX // reduction,) * 2,
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                description=f"Aperio Image Library\n{side_px}x{side_px}|MPP = {PIXEL_SIZE_UM}",
                metadata=None,
            )
    return int((tile_indices < variant_count).sum()) * CELLS_PER_TILE


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[12_640, 40_000], metavar="PX")
    parser.add_argument("--format", default="geojson,csv")
    options = parser.parse_args()
    rows = []
    for side_px in options.sides:
        with TemporaryDirectory() as directory:
            synthetic_count = write_slide(slide := Path(directory, "slide.svs"), side_px)
            command = ["segment", str(slide), "--out", directory, "--format", options.format]
            start_time = time.perf_counter()
            process = subprocess.Popen([sys.executable, "-m", "spcnet", *command], stdout=subprocess.DEVNULL)
            peak_gb = os.wait4(process.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
            seconds = time.perf_counter() - start_time
            record = json.loads(Path(directory, "run.json").read_bytes())
            cell_counts = f"{synthetic_count:,}", f"{record['images'][slide.name]['cells']:,}"
            rows.append([f"{side_px:,}²", *cell_counts, round(seconds), f"{peak_gb:.2f}"])
    print_table(["Slide", "Synthetic cells", "Cells detected", "Seconds", "Peak memory (GB)"], rows)


if __name__ == "__main__":
    main()
