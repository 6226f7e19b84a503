"""An image's ground truth: storing it, and comparing the image's cells with it."""

from collections.abc import Iterable
from itertools import compress
from pathlib import Path
from typing import Any

from pycocotools import mask as rle
from pydantic import BaseModel

from spcnet.annotations import LabelledImage, Labels, Mask, NucleusPoint, get_rle_counts
from spcnet.app.rendering import flatten_polygon
from spcnet.app.results import ImageResult
from spcnet.app.workspace import ImageRecord, Workspace, read_model, write_model
from spcnet.evaluation.matching import POINT_RADIUS_UM, find_unmatched_cells, match_points
from spcnet.evaluation.metrics import build_metric_inputs, compute_pooled_metrics
from spcnet.geometry import get_ray_directions

MASK_FIELDS = ("cells", "nuclei", "ignored_regions")

type MetricInputs = tuple[Labels, Labels, float, frozenset[str]]
"""The ground truth, the predicted labels, the µm per pixel and the fully labelled categories."""


class GroundTruth(BaseModel):
    masks: dict[str, list[str]]
    """Compressed run lengths, by the names in `MASK_FIELDS`."""
    nucleus_cells: list[int | None]
    points: list[NucleusPoint]
    cell_outlines: list[list[float]]
    """For display only."""
    fully_labelled_categories: frozenset[str]
    pixel_size_um: float | None

    def to_labels(self, shape: tuple[int, int]) -> Labels:
        def decode_masks(name: str) -> list[Mask]:
            return [{"size": list(shape), "counts": counts.encode()} for counts in self.masks[name]]

        return Labels(
            shape,
            decode_masks("cells"),
            decode_masks("nuclei"),
            self.nucleus_cells,
            points=self.points,
            ignored_regions=decode_masks("ignored_regions"),
        )


def get_ground_truth_path(workspace: Workspace, record: ImageRecord) -> Path:
    return workspace.get_image_directory(record.id) / "ground-truth.json"


def save_ground_truth(workspace: Workspace, record: ImageRecord, entry: LabelledImage) -> None:
    labels = entry.labels
    labels.check_shape(record.shape, record.name)
    ground_truth = GroundTruth(
        masks={name: list(map(get_rle_counts, getattr(labels, name))) for name in MASK_FIELDS},
        nucleus_cells=labels.nucleus_cells,
        points=labels.points,
        cell_outlines=list(map(flatten_polygon, labels.trace_polygons()[0])),
        fully_labelled_categories=entry.fully_labelled_categories,
        pixel_size_um=entry.pixel_size_um,
    )
    with workspace.lock:
        write_model(ground_truth, get_ground_truth_path(workspace, workspace.get_image(record.id)))


def load_ground_truth(result: ImageResult) -> GroundTruth | None:
    """None also for an image that has no cells to compare yet."""
    ground_truth = read_model(GroundTruth, get_ground_truth_path(result.workspace, result.record))
    return ground_truth if ground_truth and (result.is_segmented or result.document) else None


def build_inputs(result: ImageResult, ground_truth: GroundTruth) -> MetricInputs:
    labels = ground_truth.to_labels(result.record.shape)
    inputs = build_metric_inputs(result.prediction.config, labels, result.cells, ground_truth.pixel_size_um)
    return *inputs, ground_truth.fully_labelled_categories


def compare_with_ground_truth(result: ImageResult) -> dict[str, Any] | None:
    """The metrics, and the outlines of false negatives and false positives, as JSON for the viewer.

    A missed point label is a circle of the matching radius. `falsePositives` is None unless every cell
    is outlined in the ground truth.
    """
    if (ground_truth := load_ground_truth(result)) is None:
        return None
    labels, predicted, pixel_size_um, categories = inputs = build_inputs(result, ground_truth)
    missed_indices, false_indices = find_unmatched_cells(labels, predicted)
    false_negatives = [
        ground_truth.cell_outlines[index] for index in missed_indices if rle.area(labels.cells[index])
    ]
    is_matched, _ = match_points(labels, predicted, pixel_size_um)
    circle = POINT_RADIUS_UM / pixel_size_um * get_ray_directions(16)
    false_negatives += [flatten_polygon(circle + point[:2]) for point in compress(labels.points, ~is_matched)]
    false_positives = [flatten_polygon(polygon) for polygon in result.cells.polygons[false_indices]]
    return {
        "metrics": compute_pooled_metrics([inputs]),
        "falseNegatives": false_negatives,
        "falsePositives": false_positives if "cell" in categories else None,
    }


def compute_check_report(results: Iterable[ImageResult]) -> dict[str, Any] | None:
    """The metrics pooled over the images with ground truth, and those of each. None if no image has any."""
    inputs = {
        result.record.name: build_inputs(result, ground_truth)
        for result in results
        if (ground_truth := load_ground_truth(result))
    }
    if not inputs:
        return None
    return {
        "total": compute_pooled_metrics(list(inputs.values())),
        "images": {name: compute_pooled_metrics([entry]) for name, entry in inputs.items()},
    }
