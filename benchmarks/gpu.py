"""On a GPU if there is one: latency, throughput, and whether the cells match those of the CPU."""

import time
from argparse import ArgumentParser
from pathlib import Path
from statistics import median

import numpy as np
import shapely
import torch

from spcnet.annotations import read_labelled_directory
from spcnet.cells import Cells
from spcnet.geometry import Array, compute_shape_ious
from spcnet.model import SPCNet
from training.markdown import print_table

PIXEL_SIZE_UM = 0.39
"""That of the isbi15 images, as the sizes of their cells give it."""
LATENCY_ROUND_COUNT, THROUGHPUT_ROUND_COUNT = 10, 100
MIN_IOU = 0.95


def measure_latency_ms(model: SPCNet, pixels: Array, pixel_size: float | None) -> float:
    start_time = time.perf_counter()
    model.segment(pixels, pixel_size=pixel_size).labels()
    return 1000 * (time.perf_counter() - start_time)


def measure_throughput(model: SPCNet, images: list[Array], pixel_size: float | None) -> float:
    """Images per second, from arrays to polygons in one process."""
    list(model.segment_batch(images * LATENCY_ROUND_COUNT, pixel_size=pixel_size))  # A warm-up.
    start_time = time.perf_counter()
    image_count = sum(1 for _ in model.segment_batch(images * THROUGHPUT_ROUND_COUNT, pixel_size=pixel_size))
    return image_count / (time.perf_counter() - start_time)


def count_matches(expected: Cells, cells: Cells) -> int:
    ious = compute_shape_ious(shapely.polygons(expected.polygons)[:, None], shapely.polygons(cells.polygons))
    return int(np.count_nonzero(ious.max(1, initial=0) >= MIN_IOU))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds isbi15-test")
    images = [
        image.read_pixels() for image in read_labelled_directory(parser.parse_args().data / "isbi15-test")
    ]
    model = SPCNet.from_pretrained()
    name = torch.cuda.get_device_name() if model.device.type == "cuda" else model.device.type
    expected = list(SPCNet.from_pretrained(device="cpu").segment_batch(images))
    results = list(model.segment_batch(images))
    print_table(
        ["Cells on the CPU", f"On {name}", f"Matched at IoU {MIN_IOU}"],
        [[sum(map(len, expected)), sum(map(len, results)), sum(map(count_matches, expected, results))]],
    )
    rows = [
        [
            label,
            f"{median(measure_latency_ms(model, image, size) for image in images * LATENCY_ROUND_COUNT):.1f}",
            f"{measure_throughput(model, images, size):.1f}",
        ]
        for label, size in (("Scale given", PIXEL_SIZE_UM), ("Scale estimated", None))
    ]
    print_table([name, "One image to polygons and labels (ms)", "`segment_batch` (images per second)"], rows)


if __name__ == "__main__":
    main()
