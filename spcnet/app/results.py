"""An image's current cells, which are its document's or else those at the page's thresholds, and editing."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from pydantic import BaseModel

from spcnet.app.nuclear_density import create_density_meter
from spcnet.app.prediction_files import decode_prediction
from spcnet.app.rendering import encode_jpeg
from spcnet.app.uploads import read_upload
from spcnet.app.workspace import ImageRecord, StoredDocument, Workspace
from spcnet.cells import Cells
from spcnet.errors import SPCNetError
from spcnet.io import RasterImage, Slide
from spcnet.options import check_decoding_options
from spcnet.postprocessing.corrections.document import Document
from spcnet.postprocessing.corrections.edits import Edit, Editor
from spcnet.postprocessing.prediction import Prediction

REMEMBERED_EDIT_COUNT = 1000
JPEG_END_MARKER = b"\xff\xd9"


class DecodeSettings(BaseModel):
    thresholds: dict[str, tuple[float, float]] = {}
    """The probability and NMS thresholds, by model name. A model that is not listed has its own."""
    nms: str = "pa-nms"


def load_preview(workspace: Workspace, record: ImageRecord) -> bytes:
    """A missing or truncated preview is made again."""
    path = workspace.get_preview_path(record)
    if not path.exists() or not (preview := path.read_bytes()).endswith(JPEG_END_MARKER):
        path.write_bytes(preview := encode_jpeg(read_original(workspace, record).to_rgb8()))
    return preview


def read_original(workspace: Workspace, record: ImageRecord) -> RasterImage | Slide:
    return read_upload(workspace.get_original_path(record), record.name, record.settings.page)


@dataclass
class ImageResult:
    """One image at one `DecodeSettings`. It reads each file at most once, so its properties agree."""

    workspace: Workspace
    record: ImageRecord
    settings: DecodeSettings

    @cached_property
    def prediction(self) -> Prediction:
        return self.workspace.load_prediction(self.record)

    @property
    def is_segmented(self) -> bool:
        return bool(self.prediction.probability.size)

    @cached_property
    def stored(self) -> StoredDocument | None:
        return self.workspace.load_document(self.record.id)

    @property
    def document(self) -> Document | None:
        """None for an image without corrections."""
        return self.stored.document if self.stored and self.stored.document.is_active else None

    @cached_property
    def decode_options(self) -> dict[str, Any]:
        config = self.prediction.config
        prob_threshold, nms_threshold = self.settings.thresholds.get(
            self.record.settings.model, (config.prob_threshold, config.nms_threshold)
        )
        check_decoding_options(prob_threshold, nms_threshold, self.settings.nms)
        return {"prob_threshold": prob_threshold, "nms_threshold": nms_threshold, "nms": self.settings.nms}

    def decode_cells(self, nms: str) -> Cells:
        options: dict[str, Any] = self.decode_options | {"nms": nms}
        if not self.is_segmented:
            return self.prediction.decode(**options)
        return decode_prediction(self.workspace.get_prediction_directory(self.record), **options)

    @cached_property
    def predicted_cells(self) -> Cells:
        return self.decode_cells(self.settings.nms)

    @cached_property
    def cells(self) -> Cells:
        if not self.document:
            return self.predicted_cells
        template = self.prediction.decode(1)
        settings = replace(template.settings, prob_threshold=self.prediction.config.prob_threshold)
        return self.document.to_cells(replace(template, settings=settings))


def apply_edit(
    workspace: Workspace, image_id: str, edit_id: str, edit: Edit, settings: DecodeSettings
) -> int | None:
    """Apply and save `edit`, unless `edit_id` was applied before. Returns the affected cell's number."""
    with workspace.lock:
        result = ImageResult(workspace, workspace.get_image(image_id), settings)
        edit_ids = result.stored.edit_ids if result.stored else []
        if edit_id in edit_ids:
            return None
        if result.stored and (result.document or edit.kind in ("undo", "redo")):
            document = result.stored.document
        elif not result.is_segmented and edit.kind == "review":
            raise SPCNetError(f"{result.record.name} is not segmented yet.")
        else:
            document = Document.from_cells(result.predicted_cells)
        measure_density = create_density_meter(partial(read_original, workspace, result.record))
        number = Editor(document, result.prediction, result.decode_options, measure_density).apply_edit(edit)
        edit_ids = [*edit_ids, edit_id][-REMEMBERED_EDIT_COUNT:]
        workspace.save_document(image_id, StoredDocument(document=document, edit_ids=edit_ids))
        return number
