"""One image at one set of thresholds, as JSON for the viewer."""

from dataclasses import asdict, replace
from typing import Any

from spcnet.app.ground_truth import compare_with_ground_truth
from spcnet.app.rendering import flatten_polygon
from spcnet.app.results import ImageResult
from spcnet.cells import Cells
from spcnet.errors import SPCNetError
from spcnet.exports.palette import PALETTE, assign_cell_colours
from spcnet.geometry import Array
from spcnet.measurements import rows
from spcnet.polygons import trim_polygon
from spcnet.postprocessing.corrections.edits import find_low_score_numbers
from spcnet.postprocessing.corrections.suggestions import find_suggestions


def build_view(result: ImageResult) -> dict[str, Any]:
    """If the thresholds are refused, `error` says why, and only a document's cells are shown."""
    record, prediction, document = result.record, result.prediction, result.document
    view: dict[str, Any] = {
        "paNmsOnlyOutlines": None,
        "suggestions": [],
        "lowScoreNumbers": [],
        "error": None,
    }
    try:
        if not document:
            view["paNmsOnlyOutlines"] = flatten_polygons(find_pa_nms_only_polygons(result))
        elif not document.is_reviewed:
            predicted = result.predicted_cells
            view["suggestions"] = flatten_polygons(predicted.polygons[find_suggestions(document, predicted)])
            view["lowScoreNumbers"] = find_low_score_numbers(document, predicted.settings.prob_threshold)
    except SPCNetError as error:
        view["error"] = str(error)
    has_cells = bool(document) or not view["error"]
    cells = result.cells if has_cells else replace(prediction.decode(1), warnings=())
    history = result.stored and result.stored.document
    return view | {
        "imageId": record.id,
        "predictionId": record.prediction_id if result.is_segmented else None,
        "settings": asdict(record.settings),
        "modelDigest": prediction.provenance.get("model_digest"),
        "defaultThresholds": [prediction.config.prob_threshold, prediction.config.nms_threshold],
        "pageCount": record.page_count,
        "cells": describe_cells(cells),
        "nms": cells.settings.nms,
        "shape": record.shape,
        "rayCount": prediction.config.rays,
        "hasNuclei": prediction.config.nuclei or bool(len(cells.nuclei)),
        "diameterPx": cells.settings.diameter_px,
        "scaleSource": prediction.scale.source,
        "warnings": cells.warnings,
        "pixelSizeUm": cells.pixel_size_um,
        "isCorrected": bool(document),
        "isReviewed": cells.is_reviewed,
        "editCount": document.edit_count if document else 0,
        "canUndo": bool(history and history.undo_stack),
        "canRedo": bool(history and history.redo_stack),
        "evaluation": compare_with_ground_truth(result) if has_cells else None,
    }


def flatten_polygons(polygons: Array) -> list[list[float]]:
    return [flatten_polygon(polygon) for polygon in polygons]


def find_pa_nms_only_polygons(result: ImageResult) -> Array:
    """The cells that PA-NMS keeps and plain NMS suppresses."""
    cells = result.predicted_cells
    if (cells.crowd_densities <= cells.settings.nms_threshold).all():
        return cells.polygons[:0]  # No kept cell raises its threshold, so the two methods agree.
    adaptive, plain = (result.decode_cells(nms) for nms in ("pa-nms", "nms"))
    plain_centres = set(map(tuple, plain.centres.tolist()))
    return adaptive.polygons[[tuple(centre) not in plain_centres for centre in adaptive.centres.tolist()]]


def describe_cells(cells: Cells) -> list[dict[str, Any]]:
    nuclei, colour_indices = cells.group_nuclei_by_cell(), assign_cell_colours(cells.polygons)
    nms_thresholds = cells.settings.compute_nms_thresholds(cells.crowd_densities)
    return [
        row
        | {
            "outlines": [
                flatten_polygon(outline) for outline in (trim_polygon(cells.polygons[index]), *nuclei[index])
            ],
            "centre": cells.centres[index].tolist(),
            "colour": PALETTE[colour_indices[index]],
            "crowdDensity": float(cells.crowd_densities[index]),
            "nmsThreshold": float(nms_thresholds[index]),
        }
        for index, row in enumerate(rows(cells))
    ]
