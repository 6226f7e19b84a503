"""The report at the end of a run: metrics before and after training, a loss plot, and sample overlays."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from pycocotools import mask as rle
from scipy.ndimage import uniform_filter1d

from spcnet.annotations import LabelledImage
from spcnet.exports.overlay import draw_overlay
from spcnet.io import read_image
from spcnet.model import SPCNet

from .data.datasets import subsample_images
from .data.patch import MIN_TRACEABLE_AREA_PX, trace_contour
from .saving import ModelSaver
from .selection import Selection, format_count
from .validation import MIN_TUNING_CELLS, ValidationResult

LOSS_PLOT_FILE, SAMPLES_FILE = "loss.png", "samples.png"
MAX_SAMPLE_IMAGES = 4
REPORTED_METRICS = (
    "ap50",
    "ap70",
    "mean_dice",
    "fno",
    "fdo",
    "extra",
    "nucleus_f1",
    "nc_error",
    "point_recall",
    "point_precision",
    "abnormal_recall",
)


def write_report(saver: ModelSaver) -> None:
    """Both models run as a user would run them: with their own thresholds, and estimating the scale."""
    directory, datasets, selection = saver.output_directory, saver.datasets, saver.selection
    for entry in selection.describe_scores():
        print_scores(entry, selection)
    models = ({"before": saver.initial_model} if saver.initial_model else {}) | {"after": saver.trained_model}
    plot_loss(saver.trainer.losses).savefig(directory / LOSS_PLOT_FILE)
    images = [image for dataset in datasets for image in dataset.validation] or datasets[0].training
    plot_samples(subsample_images(images, MAX_SAMPLE_IMAGES), models).savefig(directory / SAMPLES_FILE)
    print()
    if selection.outcome != "kept_initial" and selection.trained and saver.trained_model.config.anchored:
        print(format_thresholds(saver.validation))
    if selection.conclusion:
        print(selection.conclusion)
    if selection.outcome == "kept_initial":
        print("Label more cells, or repeat the command with --keep trained to save the trained weights.")
    print(f"The model is in {directory}, with {LOSS_PLOT_FILE} and {SAMPLES_FILE}.")


def format_thresholds(result: ValidationResult) -> str:
    values = f"The thresholds (probability {result.prob_threshold}, NMS {result.nms_threshold})"
    if result.is_tuned:
        return f"{values} were tuned on these images, so other images will score lower."
    return (
        f"{values} were not tuned: that needs {MIN_TUNING_CELLS} cells in fully labelled validation images."
    )


def format_mean(mean: dict[str, Any]) -> str:
    interval = "{:.3f} to {:.3f}".format(*mean["interval"]) if mean["interval"] else "no interval"
    return f"{mean['value']:.3f} ({interval})"


def print_scores(entry: dict[str, Any], selection: Selection) -> None:
    """`entry` is from `Selection.describe_scores`. Its metric comes first, with the 95% interval."""
    name = entry["dataset"]
    columns = {"after": (entry["trained"], selection.trained[name].metrics)}
    if entry["initial"]:
        columns = {"before": (entry["initial"], selection.initial[name].metrics)} | columns
    rows = {"": list(columns), entry["metric"]: [format_mean(mean) for mean, _ in columns.values()]}
    for metric_name in REPORTED_METRICS:
        if metric_name in selection.trained[name].metrics and metric_name not in rows:
            rows[metric_name] = [f"{metrics.get(metric_name, np.nan):.3f}" for _, metrics in columns.values()]
    cell_count, image_count = (
        format_count(entry["cells"], "cell"),
        format_count(entry["images"], "validation image"),
    )
    print(f"\n{name}: {cell_count} in {image_count}, with 95% intervals")
    for label, values in rows.items():
        print(f"{label:18}{''.join(f'{value:26}' for value in values)}".rstrip())


def plot_loss(losses: list[float]) -> Figure:
    axes = (figure := Figure((7, 4), layout="constrained")).subplots()
    steps = np.arange(1, len(losses) + 1)
    axes.plot(steps, losses, color="lightgrey", label="each step")
    axes.plot(steps, uniform_filter1d(losses, max(1, len(losses) // 20)), label="moving mean")
    axes.set(xlabel="step", ylabel="training loss")
    axes.legend()
    return figure


def plot_samples(images: list[LabelledImage], models: dict[str, SPCNet]) -> Figure:
    """A row for each image: its labels, then each model's cells."""
    figure = Figure((5 * (1 + len(models)), 4.5 * len(images)), layout="constrained")
    for image, row in zip(images, figure.subplots(len(images), 1 + len(models), squeeze=False), strict=True):
        raster = read_image(image.path, image.page)
        row[0].imshow(rgb := raster.to_rgb8())
        row[0].set_title(f"labels of {image.path.name}", parse_math=False)
        zoom = rgb.shape[0] / raster.shape[0]
        for mask in image.labels.cells + image.labels.nuclei:
            if rle.area(mask) >= MIN_TRACEABLE_AREA_PX:
                outline = trace_contour(rle.decode(mask)) * zoom - 0.5
                row[0].fill(*outline.T, fill=False, color="yellow", lw=1)
        for point in image.labels.points:
            row[0].plot(point.x * zoom, point.y * zoom, "+", color="yellow")
        for axes, (name, model) in zip(row[1:], models.items(), strict=True):
            axes.imshow(draw_overlay(model.segment(raster), rgb))
            axes.set_title(name)
        for axes in row:
            axes.set_axis_off()
    return figure
