"""Time and memory on worst-case inputs, at two areas, with a probability threshold of 0.01."""

import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from spcnet.model import SPCNet
from spcnet.synthetic.smear import draw_smear
from training.baselines.stardist.protocol import read_peak_memory_mb
from training.markdown import print_table

TILE_PX, CELLS_PER_TILE, PIXEL_SIZE_UM = 640, 160, 0.8


def measure_input(input_type: str, repeat_count: int) -> list[object]:
    """A table row for a square image of `repeat_count` × `repeat_count` tiles."""
    side_px, model = TILE_PX * repeat_count, SPCNet.from_pretrained()
    if input_type == "Noise":
        pixels = np.random.default_rng(0).integers(256, size=(side_px, side_px, 3), dtype=np.uint8)
    else:
        tile = draw_smear(0, (TILE_PX, TILE_PX), CELLS_PER_TILE, 0.5, CELLS_PER_TILE, PIXEL_SIZE_UM)
        pixels = np.tile(tile.pixels, (repeat_count, repeat_count, 1))
    start_time = time.perf_counter()
    (cells := model.segment(pixels, pixel_size=PIXEL_SIZE_UM, prob_threshold=0.01)).labels()
    seconds = time.perf_counter() - start_time
    return [
        f"{input_type}, {side_px}²",
        len(cells),
        f"{seconds:.1f}",
        round(1e9 * seconds / side_px**2),
        round(read_peak_memory_mb()),
    ]


def main() -> None:
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        rows = [
            executor.submit(measure_input, input_type, repeat_count).result()
            for input_type in ("Noise", "Crowded cells")
            for repeat_count in (3, 9)
        ]
    print_table(["Input", "Cells", "Seconds", "ms per megapixel", "Peak memory (MB)"], rows)


if __name__ == "__main__":
    main()
