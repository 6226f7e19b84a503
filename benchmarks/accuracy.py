"""A model's accuracy on the public sets, as Markdown tables."""

from argparse import ArgumentParser
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.grades import build_grade_rows
from spcnet.annotations import LabelledImage, read_labelled_directory
from spcnet.evaluation.evaluate import evaluate_model
from spcnet.evaluation.metrics import compute_metrics
from spcnet.io.pixels import resize_image
from spcnet.model import SPCNet
from spcnet.preprocessing.symmetry import SYMMETRIES
from spcnet.synthetic.smear import draw_smear
from training.data.datasets import read_datasets
from training.markdown import print_table

METRICS = {
    "cric": ["point_recall", "point_precision", "abnormal_recall"],
    "cervix93": ["point_recall", "point_precision"],
    "dyskeratotic": ["fno", "mean_dice", "extra"],
    "sipakmed": ["fno", "mean_dice", "extra"],
    "isbi15": ["ap50", "ap70", "dc", "fno", "fdo"],
    "isbi14": ["ap50", "ap70", "dc", "fno", "fdo"],
    "herlev": ["mean_dice", "fno", "nc_error", "extra"],
    "bttfa": ["nucleus_precision", "nucleus_f1"],
}
RESIZE_FACTORS = [0.4, 0.6, 1, 1.5, 2, 3]
DEBRIS_IMAGE_COUNT, DEBRIS_PER_IMAGE = 20, 60
STABILITY_IMAGE_COUNT, MOSAIC_SIDE = 10, 6


def print_set_metrics(model: SPCNet, sets: dict[str, list[LabelledImage]], options: dict[str, Any]) -> None:
    results = {name: evaluate_model(model, images, options) for name, images in sets.items()}
    rows: list[list[Any]] = [
        [
            name,
            len(sets[name]),
            values["cells"],
            ", ".join(f"{key} {values[key]:.3f}" for key in METRICS[name]),
        ]
        for name, values in results.items()
    ]
    print_table(["Set", "Images", "Cells", "Metrics"], rows)
    counts = Counter(point.cell_class for image in sets["cric"] for point in image.labels.points)
    rows = [[name, count, results["cric"][f"recall_{name}"]] for name, count in counts.most_common()]
    print_table(["Bethesda class", "Cells", "Recall"], rows)


def print_scale_consistency(model: SPCNet, images: list[LabelledImage]) -> None:
    """Each of `images`, which share one magnification, is estimated alone."""
    scales = [model.estimate_scale(image.read_pixels()) for image in images]
    sizes_um = np.array([scale.zoom for scale in scales]) * model.config.pixel_size_um
    median = np.median(sizes_um)
    print_table(
        ["Images", "True µm a pixel", "Median estimate", "Range", "Within 25% of the median", "Uncertain"],
        [
            [
                len(images),
                images[0].pixel_size_um,
                median,
                f"{sizes_um.min():.3f} to {sizes_um.max():.3f}",
                f"{np.mean(np.abs(sizes_um / median - 1) <= 0.25):.0%}",
                sum(scale.source != "estimated" for scale in scales),
            ]
        ],
    )


def print_stability(model: SPCNet, images: list[LabelledImage]) -> None:
    """How much the cell count changes over the symmetries, and per tile of a mosaic."""
    ranges, deviations = list[float](), list[float]()
    for image in images[:: max(1, len(images) // STABILITY_IMAGE_COUNT)]:
        pixels = image.read_pixels()
        counts = [len(model.segment(symmetry.transform_array(pixels))) for symmetry in SYMMETRIES]
        mosaic_count = len(model.segment(np.tile(pixels, (MOSAIC_SIDE, MOSAIC_SIDE, 1))))
        ranges.append(float(np.ptp(counts) / np.mean(counts)))
        deviations.append(abs(mosaic_count / MOSAIC_SIDE**2 / counts[0] - 1))
    values_by_name = {"Range over 8 flips and rotations": ranges, "Deviation in a 6×6 mosaic": deviations}
    print_table(
        [f"Cell count of {len(ranges)} images", "Median", "Largest"],
        [[name, f"{np.median(values):.1%}", f"{max(values):.1%}"] for name, values in values_by_name.items()],
    )


def evaluate_resized(model: SPCNet, images: list[LabelledImage], factor: float) -> dict[str, float]:
    """Segment `images` resized by `factor`, and score the outlines at the labels' size."""
    pairs = []
    for image in images:
        cells = model.segment(resize_image(image.read_pixels(), factor))
        inverse = np.divide(image.labels.shape, cells.shape)[::-1]
        cells = replace(
            cells, shape=image.labels.shape, polygons=cells.polygons * inverse, nuclei=cells.nuclei * inverse
        )
        pairs.append((image.labels, cells.to_masks()))
    return compute_metrics(pairs, images[0].fully_labelled_categories)


def print_overlap_sweeps(model: SPCNet, images: list[LabelledImage]) -> None:
    by_method = {nms: evaluate_model(model, images, {"nms": nms}) for nms in ("nms", "pa-nms")}
    rows = [[nms.upper(), values["ap70"], values["fno"], values["fdo"]] for nms, values in by_method.items()]
    print_table(["Suppression", "ap70", "fno", "fdo"], rows)
    sweep = [evaluate_resized(model, images, factor) for factor in RESIZE_FACTORS]
    rows = [[key, *(values[key] for values in sweep)] for key in ("ap50", "ap70")]
    print_table(["Resized by", *RESIZE_FACTORS], rows)


def print_debris_counts(model: SPCNet, first_seed: int) -> None:
    seeds = range(first_seed, first_seed + DEBRIS_IMAGE_COUNT)
    smears = (draw_smear(seed, cells=0, clutter_count=DEBRIS_PER_IMAGE) for seed in seeds)
    print_table(
        ["Synthetic images with no cell", "Blood cells and debris in them", "Taken for cells"],
        [[len(seeds), len(seeds) * DEBRIS_PER_IMAGE, sum(len(model.segment(s.pixels)) for s in smears)]],
    )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds isbi15-test and the others")
    parser.add_argument("--model", default="default")
    parser.add_argument("--validation", action="store_true", help="use the validation images, for tuning")
    parser.add_argument(
        "--average-symmetries", action="store_true", help="print the first two tables with it"
    )
    options = parser.parse_args()
    model = SPCNet.from_pretrained(options.model)
    if options.validation:
        names = [name for name in METRICS if name != "sipakmed"]
        sets = {name: read_datasets([str(options.data / f"{name}-train")])[0].validation for name in names}
    else:
        sets = {name: read_labelled_directory(options.data / f"{name}-test") for name in METRICS}

    print_set_metrics(model, sets, {"average_symmetries": options.average_symmetries})
    if options.average_symmetries:
        return
    print_scale_consistency(model, sets["cric"])
    print_stability(model, sets["cric"])
    print_overlap_sweeps(model, sets["isbi15"])
    headers = [
        "Grade",
        "Cells",
        "Recall, crops",
        "N/C error, crops",
        "Recall, composed",
        "N/C error, composed",
    ]
    print_table(headers, build_grade_rows(model, sets["herlev"]))
    print_debris_counts(model, 100 if options.validation else 1000)


if __name__ == "__main__":
    main()
