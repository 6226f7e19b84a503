"""The paper's Tables 1 to 4 and Figure 3, with the published values beside the measured ones."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pycocotools import mask as rle

from spcnet.annotations import DATASET_FILE, LabelledImage, Labels, read_labelled_directory
from spcnet.annotations.masks import encode_polygon
from spcnet.errors import SPCNetError
from spcnet.evaluation.matching import compute_mask_ious
from spcnet.geometry import Array, cast_rays, convert_rays_to_polygons
from spcnet.model import SPCNet

from ..data.patch import trace_contour
from ..markdown import print_table
from .experiment import Experiment
from .intervals import METRICS, accumulate_by_source, bootstrap_metrics, format_with_interval

type Predictor = Callable[[Experiment], list[Labels]]


class Row(NamedTuple):
    title: str
    published_metrics: str
    """The paper's DC, TPp, FPp, FN and AP."""
    predict: Predictor


def create_preset_predictor(preset: str, nms: str = "nms") -> Predictor:
    return lambda experiment: experiment.predict_with_spcnet(experiment.load_or_train_model(preset), nms)


def create_bundled_predictor(name: str, estimate_scale: bool = False) -> Predictor:
    return lambda experiment: experiment.predict_with_spcnet(
        SPCNet.from_pretrained(name, device=experiment.device), "pa-nms", estimate_scale
    )


FULL_MODEL_METRICS = "92.57, 86.78, 0.19, 5.46, 89.45"
ROWS = {
    "tcb": Row("TCB", "89.23, 84.49, 0.46, 7.51, 86.04", create_preset_predictor("paper-tcb")),
    "rc": Row("TCB + RC", "90.37, 84.72, 0.41, 7.32, 86.45", create_preset_predictor("paper-tcb-rc")),
    "ffa": Row("TCB + FFA", "91.29, 85.68, 0.38, 7.14, 86.72", create_preset_predictor("paper-tcb-ffa")),
    "rae": Row("RAE", "91.86, 85.97, 0.31, 6.56, 87.35", create_preset_predictor("paper-no-aspp")),
    "aspp": Row("RAE + ASPP", "92.08, 86.15, 0.24, 6.15, 87.93", create_preset_predictor("paper")),
    "pa-nms": Row("RAE + ASPP + PA-NMS", FULL_MODEL_METRICS, create_preset_predictor("paper", "pa-nms")),
    "unet": Row("U-Net", "83.34, 82.49, 0.72, 19.32, 82.73", Experiment.predict_with_unet),
    "stardist": Row("StarDist", "89.23, 84.49, 0.46, 7.51, 86.04", Experiment.predict_with_stardist),
    "paper": Row("Bundled `paper`", FULL_MODEL_METRICS, create_bundled_predictor("paper")),
    "default": Row(
        "Bundled `default`, no settings", "", create_bundled_predictor("default", estimate_scale=True)
    ),
}
CLAIMS = [
    ("Table 1", "rc", "tcb"),
    ("Table 1", "ffa", "tcb"),
    ("Table 1", "rae", "tcb"),
    ("Table 2", "aspp", "rae"),
    ("Table 3", "pa-nms", "aspp"),
    ("Table 4", "pa-nms", "unet"),
    ("Table 4", "pa-nms", "stardist"),
]
"""Each table in which the paper reports that the first row outperforms the second."""
VERTEX_COUNTS = (8, 16, 32, 64)
INTERVAL_COLUMNS = (0, 4)
"""The indices in METRICS of DC and AP, which are printed with confidence intervals."""


def measure_polygon_fit(images: list[LabelledImage], vertex_count: int) -> float:
    """The mean IoU of ground truth cells with the star-convex polygons cast from their centroids."""
    ious = []
    for cell in (cell for image in images for cell in image.labels.cells):
        centre = np.argwhere(mask := rle.decode(cell)).mean(0)[None, ::-1] + 0.5
        (polygon,) = convert_rays_to_polygons(centre, cast_rays(trace_contour(mask), centre, vertex_count))
        ious.append(compute_mask_ious([cell], [encode_polygon(polygon, mask.shape)]).item())
    return float(np.mean(ious))


def format_model_row(row: Row, samples: Array) -> list[str]:
    """`samples` is the result of `bootstrap_metrics`."""
    values = [
        format_with_interval(column) if index in INTERVAL_COLUMNS else f"{column[0]:.2f}"
        for index, column in enumerate(samples.T)
    ]
    return [row.title, *values, row.published_metrics]


def format_claim_row(table: str, better: str, worse: str, samples_by_row: dict[str, Array]) -> list[str]:
    measured_gains = samples_by_row[better] - samples_by_row[worse]
    published = (np.array(ROWS[name].published_metrics.split(","), float) for name in (better, worse))
    published_gains = np.subtract(*published)
    values = [table, f"{ROWS[better].title} over {ROWS[worse].title}"]
    for index in INTERVAL_COLUMNS:
        values += [format_with_interval(measured_gains[:, index], "+"), f"{published_gains[index]:+.2f}"]
    return values


def print_tables(
    tcc_directory: Path,
    output_directory: Path,
    crop_count: int,
    crop_px: int,
    row_names: list[str] | None,
    device: str | None,
) -> None:
    """Train and evaluate the rows `row_names`, or all rows for None, and print the tables."""
    if not (tcc_directory / DATASET_FILE).exists():
        raise SPCNetError(f"--tcc {tcc_directory} has no {DATASET_FILE}; create it with the tcc subcommand")
    if unknown := set(row_names or []) - set(ROWS):
        raise SPCNetError(f"--rows has no row {min(unknown)!r}; choose from: {', '.join(ROWS)}")
    images = read_labelled_directory(tcc_directory / "test")
    experiment = Experiment(tcc_directory, images, output_directory, crop_count, crop_px, device)
    experiment.check_experiment_config()
    samples_by_row = {
        name: bootstrap_metrics(accumulate_by_source(images, ROWS[name].predict(experiment)))
        for name in row_names or ROWS
    }
    sources = [source for image in images for source in image.labels.sources]
    print(f"\n{len(images)} test images hold {len(sources)} copies of {len(set(sources))} source cells.")
    print(f"Each row but the bundled models was trained on {crop_count} crops of {crop_px}².\n")
    print_table(
        ["Model", *METRICS, "The paper's"],
        [format_model_row(ROWS[name], samples) for name, samples in samples_by_row.items()],
    )
    print_table(
        ["Claim", "Gain of", "DC", "The paper's", "AP", "The paper's"],
        [
            format_claim_row(*claim, samples_by_row)
            for claim in CLAIMS
            if set(claim[1:]) <= set(samples_by_row)
        ],
    )
    if not row_names:
        mean_ious = [measure_polygon_fit(images, vertex_count) for vertex_count in VERTEX_COUNTS]
        print_table(["Vertices", *VERTEX_COUNTS], [["Mean IoU", *mean_ious]])
