"""The cells of a corrected image, with stable numbers and an undo history. Coordinates are image pixels."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, FiniteFloat

from spcnet.cells import Cells
from spcnet.geometry import Array
from spcnet.polygons import stack_polygons, trim_polygon

MAX_HISTORY_LENGTH = 200

type Point = tuple[FiniteFloat, FiniteFloat]
type Outline = list[Point]


class DocumentCell(BaseModel, frozen=True):
    outline: Outline
    centre: Point
    nuclei: list[Outline] = []
    score: float | None = None
    """None for a cell that the model did not propose."""
    nuclear_optical_density: float | None = None
    crowd_density: float = 0
    is_edited: bool = False
    is_deleted: bool = False
    """A deleted cell stays in the document, so that its number is not reused and it is not suggested."""
    original: tuple[Outline, Point] | None = None
    """The outline and the centre before the first edit."""


class Change(BaseModel, frozen=True):
    cells: dict[int, DocumentCell | None] = {}
    """The new state of each affected cell, by number. None removes it."""
    is_reviewed: bool | None = None
    """None leaves the flag as it is."""


class Document(BaseModel):
    cells: dict[int, DocumentCell]
    """By number."""
    decode_options: dict[str, Any] = {}
    """The keywords of `Prediction.decode` that gave the initial cells."""
    provenance: dict[str, Any] = {}
    """The model that gave them, as in `Cells.provenance`."""
    is_reviewed: bool = False
    is_imported: bool = False
    """Whether the initial cells came from a file."""
    edit_count: int = 0
    undo_stack: list[Change] = []
    redo_stack: list[Change] = []

    @classmethod
    def from_cells(cls, cells: Cells) -> Self:
        settings = cells.settings
        return cls(
            cells=dict(zip(cells.numbers.tolist(), convert_cells(cells), strict=True)),
            decode_options={
                "prob_threshold": settings.prob_threshold,
                "nms_threshold": settings.nms_threshold,
                "nms": settings.nms,
            },
            provenance=cells.provenance,
        )

    @property
    def is_active(self) -> bool:
        """False once every edit is undone. The thresholds then determine the image's cells again."""
        return self.is_imported or self.edit_count > 0

    @property
    def visible_cells(self) -> dict[int, DocumentCell]:
        return {number: cell for number, cell in sorted(self.cells.items()) if not cell.is_deleted}

    @property
    def next_number(self) -> int:
        return max(self.cells, default=0) + 1

    def apply_change(self, change: Change) -> None:
        self.undo_stack = [*self.undo_stack, self._swap_state(change)][-MAX_HISTORY_LENGTH:]
        self.redo_stack = []
        self.edit_count += 1

    def undo_change(self) -> None:
        if self.undo_stack:
            self.redo_stack.append(self._swap_state(self.undo_stack.pop()))
            self.edit_count -= 1

    def redo_change(self) -> None:
        if self.redo_stack:
            self.undo_stack.append(self._swap_state(self.redo_stack.pop()))
            self.edit_count += 1

    def _swap_state(self, change: Change) -> Change:
        """Apply `change`, and return its inverse."""
        inverse = Change(
            cells={number: self.cells.get(number) for number in change.cells}, is_reviewed=self.is_reviewed
        )
        self.cells = {number: cell for number, cell in (self.cells | change.cells).items() if cell}
        if change.is_reviewed is not None:
            self.is_reviewed = change.is_reviewed
        return inverse

    def to_cells(self, template: Cells) -> Cells:
        """`template` is any result for the same image. It gives the scale, the margin and the warnings."""
        visible_cells = self.visible_cells
        cells = visible_cells.values()
        return replace(
            template,
            polygons=stack_polygons([np.array(cell.outline) for cell in cells]),
            centres=np.array([cell.centre for cell in cells], float).reshape(-1, 2),
            scores=np.array([cell.score for cell in cells], float),
            nuclear_optical_density=np.array([cell.nuclear_optical_density for cell in cells], float),
            crowd_densities=np.array([cell.crowd_density for cell in cells], float),
            nuclei=stack_polygons([np.array(nucleus) for cell in cells for nucleus in cell.nuclei]),
            nucleus_cells=np.repeat(np.arange(len(cells)), [len(cell.nuclei) for cell in cells]),
            settings=replace(template.settings, **self.decode_options),
            assigned_numbers=np.array(list(visible_cells), int),
            edited=np.array([cell.is_edited for cell in cells], bool),
            is_reviewed=self.is_reviewed,
            provenance=self.provenance,
        )


def convert_cells(cells: Cells) -> list[DocumentCell]:
    def convert_value(value: Array) -> float | None:
        return None if math.isnan(value) else float(value)

    return [
        DocumentCell(
            outline=trim_polygon(cells.polygons[index]).tolist(),
            centre=cells.centres[index].tolist(),
            nuclei=[nucleus.tolist() for nucleus in nuclei],
            score=convert_value(cells.scores[index]),
            nuclear_optical_density=convert_value(cells.nuclear_optical_density[index]),
            crowd_density=float(cells.crowd_densities[index]),
        )
        for index, nuclei in enumerate(cells.group_nuclei_by_cell())
    ]
