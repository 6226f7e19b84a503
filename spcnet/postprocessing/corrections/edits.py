"""The edits that a user can make, and the change that each makes to a document."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
import shapely
from pydantic import BaseModel, Field, NonNegativeInt

from spcnet.errors import SPCNetError
from spcnet.geometry import round_coordinates
from spcnet.postprocessing.corrections.document import (
    Change,
    Document,
    DocumentCell,
    Outline,
    Point,
    convert_cells,
)
from spcnet.postprocessing.corrections.outlines import (
    build_polygon,
    clip_nucleus,
    close_stroke,
    find_interior_point,
    measure_stroke_gap,
    splice_stroke,
)
from spcnet.postprocessing.corrections.suggestions import find_suggestions, predict_cell_at
from spcnet.postprocessing.prediction import Prediction

MAX_STROKE_LENGTH = 5000
MAX_STROKE_GAP = 0.25
"""A redrawing stroke must start and end within this fraction of a typical cell's diameter of an outline."""
CENTRE_TOLERANCE_PX = 0.01


class CellReference(BaseModel):
    """Numbers depend on the thresholds until the first edit, and a later edit may move a centre."""

    number: int
    centre: Point


class CellEdit(BaseModel):
    kind: Literal["delete", "delete_nuclei"]
    cell: CellReference


class VertexEdit(BaseModel):
    kind: Literal["move"]
    cell: CellReference
    outline_index: NonNegativeInt
    """0 for the cell, and 1 or more for its nuclei."""
    vertex_index: NonNegativeInt
    point: Point


class PointEdit(BaseModel):
    kind: Literal["add"]
    point: Point


class StrokeEdit(BaseModel):
    kind: Literal["draw_cell", "draw_nucleus", "redraw"]
    stroke: Annotated[list[Point], Field(min_length=2, max_length=MAX_STROKE_LENGTH)]
    cell: CellReference | None = None
    """The selected cell, which takes precedence if the stroke fits it."""


class ImageEdit(BaseModel):
    kind: Literal["undo", "redo", "review", "unreview", "add_suggestions", "delete_low_scores"]


type Edit = Annotated[CellEdit | VertexEdit | PointEdit | StrokeEdit | ImageEdit, Field(discriminator="kind")]


def find_low_score_numbers(document: Document, prob_threshold: float) -> list[int]:
    """The model's unedited cells that `prob_threshold` would not give."""
    return [
        number
        for number, cell in document.visible_cells.items()
        if not cell.is_edited and cell.score is not None and cell.score <= prob_threshold
    ]


@dataclass
class Editor:
    document: Document
    prediction: Prediction
    decode_options: dict[str, Any]
    """The keywords of `Prediction.decode` at which the user saw the image, with no None."""
    measure_density: Callable[[Outline], float]
    """Returns the mean optical density inside a nucleus."""

    def apply_edit(self, edit: Edit) -> int | None:
        """Returns the number of the cell that was added or changed. A rejected edit changes nothing."""
        if edit.kind == "undo":
            self.document.undo_change()
        elif edit.kind == "redo":
            self.document.redo_change()
        else:
            self.document.apply_change(change := self.build_change(edit))
            if not isinstance(edit, ImageEdit) and edit.kind != "delete":
                return next(iter(change.cells))
        return None

    def build_change(self, edit: Edit) -> Change:
        document, shape = self.document, self.prediction.shape
        match edit:
            case ImageEdit(kind="review" | "unreview"):
                return Change(is_reviewed=edit.kind == "review")
            case ImageEdit(kind="add_suggestions"):
                predicted = self.prediction.decode(**self.decode_options)
                additions = convert_cells(predicted[find_suggestions(document, predicted)])
                return Change(cells=dict(enumerate(additions, document.next_number)))
            case ImageEdit():
                return self.delete_cells(
                    find_low_score_numbers(document, self.decode_options["prob_threshold"])
                )
            case CellEdit(kind="delete"):
                return self.delete_cells([self.find_cell(edit.cell)])
            case CellEdit():
                number = self.find_cell(edit.cell)
                return self.set_outlines(number, [document.cells[number].outline])
            case VertexEdit():
                return self.move_vertex(edit)
            case PointEdit():
                return self.add_cell(predict_cell_at(self.prediction, document, np.array(edit.point)))
            case StrokeEdit(kind="draw_cell"):
                outline = close_stroke(edit.stroke, shape)
                return self.add_cell(DocumentCell(outline=outline, centre=find_interior_point(outline)))
            case StrokeEdit(kind="draw_nucleus"):
                return self.add_nucleus(close_stroke(edit.stroke, shape), edit.cell)
            case _:
                return self.redraw_outline(edit)

    def find_cell(self, reference: CellReference) -> int:
        cells = self.document.visible_cells
        for number in sorted(cells, key=lambda number: number != reference.number):
            if math.dist(cells[number].centre, reference.centre) < CENTRE_TOLERANCE_PX:
                return number
        cell = cells.get(reference.number)
        if cell and cell.is_edited and shapely.contains_xy(build_polygon(cell.outline), *reference.centre):
            return reference.number
        raise SPCNetError(f"Cell {reference.number} no longer exists, so the edit was not made.")

    def add_cell(self, cell: DocumentCell) -> Change:
        return Change(cells={self.document.next_number: cell.model_copy(update={"is_edited": True})})

    def delete_cells(self, numbers: list[int]) -> Change:
        cells = self.document.cells
        return Change(
            cells={number: cells[number].model_copy(update={"is_deleted": True}) for number in numbers}
        )

    def set_outlines(self, number: int, outlines: list[Outline]) -> Change:
        """`outlines` are the cell's, followed by those of its nuclei."""
        cell, outline = self.document.cells[number], outlines[0]
        nuclei = [clip_nucleus(nucleus, outline) for nucleus in outlines[1:]]
        centre, density = cell.centre, cell.nuclear_optical_density
        if not shapely.contains_xy(build_polygon(core := (nuclei or outlines)[0]), *centre):
            centre = find_interior_point(core)
        if nuclei[:1] != cell.nuclei[:1]:
            density = self.measure_density(nuclei[0]) if nuclei else None
        fields = {
            "outline": outline,
            "nuclei": nuclei,
            "centre": centre,
            "nuclear_optical_density": density,
            "is_edited": True,
            "original": cell.original or (cell.outline, cell.centre),
        }
        return Change(cells={number: cell.model_copy(update=fields)})

    def get_outlines(self, number: int) -> list[Outline]:
        cell = self.document.cells[number]
        return [list(outline) for outline in (cell.outline, *cell.nuclei)]

    def move_vertex(self, edit: VertexEdit) -> Change:
        outlines = self.get_outlines(number := self.find_cell(edit.cell))
        if edit.outline_index >= len(outlines) or edit.vertex_index >= len(outlines[edit.outline_index]):
            raise SPCNetError("That vertex no longer exists, so the edit was not made.")
        x, y = np.clip(edit.point, 0, self.prediction.shape[::-1]).tolist()
        (outline := outlines[edit.outline_index])[edit.vertex_index] = x, y
        if not shapely.Polygon(round_coordinates(np.array(outline))).is_valid:
            raise SPCNetError("An outline may not cross itself, so the vertex was put back.")
        return self.set_outlines(number, outlines)

    def add_nucleus(self, nucleus: Outline, selection: CellReference | None) -> Change:
        """`nucleus` replaces those of its cell that it overlaps.

        Of the cells that contain it, it goes to the first of: one whose nucleus it overlaps, the selected
        one, one without a nucleus, the nearest. A selected cell without a nucleus precedes them all.
        """
        polygon, point = build_polygon(nucleus), find_interior_point(nucleus)
        cells, selected_number = self.document.visible_cells, selection and self.find_cell(selection)

        def is_overlapped(outline: Outline) -> bool:
            return bool(polygon.intersects(build_polygon(outline)))

        def rank_cell(number: int) -> tuple[bool, bool, bool, bool, float]:
            cell, is_selected = cells[number], number == selected_number
            return (
                is_selected and not cell.nuclei,
                any(map(is_overlapped, cell.nuclei)),
                is_selected,
                not cell.nuclei,
                -math.dist(cell.centre, point),
            )

        numbers = [n for n, cell in cells.items() if shapely.contains_xy(build_polygon(cell.outline), *point)]
        if not numbers:
            raise SPCNetError("A nucleus must lie inside a cell. Draw the cell first.")
        cell = cells[number := max(numbers, key=rank_cell)]
        kept_nuclei = [other for other in cell.nuclei if not is_overlapped(other)]
        return self.set_outlines(number, [cell.outline, *kept_nuclei, nucleus])

    def redraw_outline(self, edit: StrokeEdit) -> Change:
        """Redraw the outline nearest to the stroke's ends, preferring those of the selected cell."""
        max_gap_px = MAX_STROKE_GAP * self.prediction.config.cell_diameter_px / self.prediction.scale.zoom
        selected_number = edit.cell and self.find_cell(edit.cell)
        candidates = [
            (number != selected_number, gap_px, number, index)
            for number in self.document.visible_cells
            for index, outline in enumerate(self.get_outlines(number))
            if (gap_px := measure_stroke_gap(outline, edit.stroke)) <= max_gap_px
        ]
        if not candidates:
            raise SPCNetError("Start and end the stroke on the outline that it should redraw.")
        *_, number, index = min(candidates)
        outlines = self.get_outlines(number)
        anchor = find_interior_point(outlines[index]) if index else self.document.cells[number].centre
        outlines[index] = splice_stroke(outlines[index], edit.stroke, anchor, self.prediction.shape)
        return self.set_outlines(number, outlines)
