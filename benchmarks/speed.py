"""SPCNet's time through Python and the command line, on synthetic photographs."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from PIL import Image

from spcnet.model import SPCNet
from spcnet.synthetic.smear import draw_smear
from training.markdown import print_table

PIXEL_SIZE_UM, PHOTOGRAPH_COUNT = 0.4, 40
FORMATS = "csv,coco,geojson,imagej,labels,overlay"
CELL_COUNTS_BY_SHAPE = {(1024, 1024): 45, (1536, 2048): 135, (4000, 6000): 1000}


def measure_median_ms(function: Callable[[], object], repeat_count: int = 5) -> int:
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return round(1000 * median(durations))


def measure_image(model: SPCNet, shape: tuple[int, int], cell_count: int) -> list[object]:
    pixels = draw_smear(0, shape, cell_count, 0.5, cell_count, PIXEL_SIZE_UM).pixels
    prediction = model.predict(pixels)
    return [
        f"{shape[1]}×{shape[0]}, {cell_count} cells",
        measure_median_ms(lambda: model.segment(pixels, pixel_size=PIXEL_SIZE_UM).labels()),
        measure_median_ms(lambda: model.segment(pixels).labels()),
        measure_median_ms(lambda: replace(prediction).decode(0.3, 0.3)),
    ]


def measure_commands(model: SPCNet, directory: Path) -> list[list[object]]:
    (photo_directory := directory / "photos").mkdir()
    images = [draw_smear(seed, (1536, 2048), 135, 0.5, 135, PIXEL_SIZE_UM).pixels for seed in range(4)]
    for index in range(PHOTOGRAPH_COUNT):
        Image.fromarray(images[index % len(images)]).save(photo_directory / f"{index}.jpg", quality=92)

    def run_command(source: Path) -> None:
        shutil.rmtree(output_directory := directory / "out", ignore_errors=True)
        command = ["segment", str(source), "--out", str(output_directory), "--format", FORMATS]
        subprocess.run([sys.executable, "-m", "spcnet", *command], check=True, capture_output=True)

    return [
        [
            "`spcnet segment`, one photograph, from a cold start",
            measure_median_ms(lambda: run_command(photo_directory / "0.jpg"), 3),
        ],
        [
            f"`spcnet segment`, {PHOTOGRAPH_COUNT} photographs",
            measure_median_ms(lambda: run_command(photo_directory), 1),
        ],
        [
            "`model.segment` on the same files, in a loop",
            measure_median_ms(lambda: [model.segment(path) for path in photo_directory.iterdir()], 1),
        ],
        [
            "`model.segment_batch` on the same files",
            measure_median_ms(lambda: list(model.segment_batch(photo_directory.iterdir())), 1),
        ],
    ]


def main() -> None:
    model = SPCNet.from_pretrained()
    headers = [
        "Array to polygons and labels",
        "Scale given (ms)",
        "Scale estimated (ms)",
        "Decoding again (ms)",
    ]
    print_table(
        headers,
        [measure_image(model, shape, cell_count) for shape, cell_count in CELL_COUNTS_BY_SHAPE.items()],
    )
    with TemporaryDirectory() as directory:
        print_table(["2048×1536 JPEG files to six formats", "ms"], measure_commands(model, Path(directory)))


if __name__ == "__main__":
    main()
