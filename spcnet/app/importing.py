"""Adding an upload to a workspace: images, archives, and the labels or corrections that come with them."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from uuid import uuid4

from spcnet.annotations import (
    ClassMap,
    LabelledImage,
    UnknownClassError,
    is_label_file,
    is_smear,
    read_label_files,
)
from spcnet.app.corrections_file import CORRECTIONS_FILE, SavedImage, read_corrections_file
from spcnet.app.ground_truth import save_ground_truth
from spcnet.app.jobs import Job
from spcnet.app.label_conversion import convert_labels
from spcnet.app.nuclear_density import create_density_meter
from spcnet.app.predictor import LARGE_PIXEL_COUNT, Predictor
from spcnet.app.rendering import encode_jpeg
from spcnet.app.results import load_preview, read_original
from spcnet.app.segmentation import segment_images
from spcnet.app.uploads import is_archive, list_files, read_upload, unpack_archive
from spcnet.app.workspace import (
    ImageRecord,
    InferenceSettings,
    StoredDocument,
    Workspace,
    compute_file_digest,
)
from spcnet.errors import SPCNetError, format_error
from spcnet.exports import is_output
from spcnet.io import read_page_count
from spcnet.postprocessing.corrections.document import Document

MAX_LISTED_NAMES = 3


def format_names(names: list[str]) -> str:
    remainder = f" and {len(names) - MAX_LISTED_NAMES} more" if len(names) > MAX_LISTED_NAMES else ""
    return ", ".join(names[:MAX_LISTED_NAMES]) + remainder


@dataclass
class Importer:
    """Imports one upload, whose files are in `directory`. A file that fails gives a message."""

    workspace: Workspace
    directory: Path
    settings: InferenceSettings
    predictor: Predictor
    job: Job
    max_image_count: int
    max_unpacked_bytes: int
    class_map: ClassMap | None = None
    current_image_id: str | None = None
    """Receives a label file whose name matches no image."""
    upload_id: str = field(default_factory=lambda: uuid4().hex)

    def import_files(self) -> None:
        """Labels apply to the images of the upload or, if it has none, to those of the workspace."""
        if not list_files(self.directory):
            raise SPCNetError("The upload has only hidden files, whose names start with a dot. Rename them.")
        paths = self.unpack_files()
        image_paths = [path for path in paths if is_smear(path)]
        saved_images, label_paths = self.read_corrections(paths)
        known_paths = {*image_paths, *filter(is_label_file, paths), *filter(is_output, paths)}
        if others := [
            path.name for path in paths if path not in known_paths and path.name != CORRECTIONS_FILE
        ]:
            self.job.post_event("error", f"{format_names(others)}: neither an image nor a label file")
        if image_paths:
            records = self.add_files(image_paths)
        elif saved_images or any(map(is_label_file, paths)):
            records = self.list_workspace_images()
        else:
            return
        documents = self.collect_documents(records, saved_images, label_paths, has_images=bool(image_paths))
        for path, document in documents.items():
            records[path] = self.attach_document(records[path], document)
        shown_records = [record for path, record in records.items() if image_paths or path in documents]
        self.show_and_segment(shown_records)

    def import_ground_truth(self) -> None:
        if not (records := self.list_workspace_images()):
            raise SPCNetError("Upload the images first, and then their labels.")
        paths = self.unpack_files()
        # A lone file is read as labels whatever its name.
        label_paths = paths if len(paths) == 1 else list(filter(is_label_file, paths))
        if not (entries := self.read_labels(label_paths, records, has_images=False)):
            raise SPCNetError(self.describe_mismatch(paths, records))
        for entry in entries:
            save_ground_truth(self.workspace, records[entry.path], entry)
        self.job.post_event("note", f"The labels match {len(entries)} of {len(records)} images.")

    def open_pages(self, source: ImageRecord, pages: list[int]) -> None:
        """Add `pages` of the file of `source`, each as an image of its own."""
        self.upload_id, path = source.upload_id, self.workspace.get_original_path(source)
        records = []
        for page in self.job.track_progress("Reading page", pages):
            try:
                records.append(self.add_image(path, source.file_name, replace(self.settings, page=page)))
            except SPCNetError as error:
                self.job.post_event("error", str(error))
                break
        self.show_and_segment(records)

    def show_and_segment(self, records: list[ImageRecord]) -> None:
        if records:
            self.job.post_event("show", records[0].id)
        pending = {record.id: record for record in records if not record.prediction_id}
        requests = [
            (record, replace(record.settings, model=self.settings.model)) for record in pending.values()
        ]
        segment_images(self.workspace, requests, self.predictor, self.job)

    def unpack_files(self) -> list[Path]:
        remaining_bytes = self.max_unpacked_bytes
        for path in self.job.track_progress(
            "Unpacking", list(filter(is_archive, list_files(self.directory)))
        ):
            try:
                remaining_bytes -= unpack_archive(path, remaining_bytes)
            except SPCNetError as error:
                self.job.post_event("error", str(error))
        return list_files(self.directory)

    def read_corrections(self, paths: list[Path]) -> tuple[dict[Path, SavedImage], list[Path]]:
        """The saved images of earlier downloads by path, and the label files that these do not supersede."""
        saved_images, digests = dict[Path, SavedImage](), dict[Path, str]()
        for path in paths:
            if path.name == CORRECTIONS_FILE:
                try:
                    corrections = read_corrections_file(path)
                except SPCNetError as error:
                    self.job.post_event("error", str(error))
                    continue
                saved_images |= {path.parent / name: image for name, image in corrections.images.items()}
                digests |= {path.parent / name: digest for name, digest in corrections.export_digests.items()}
        label_paths = [
            path
            for path in paths
            if is_label_file(path) and not (path in digests and digests[path] == compute_file_digest(path))
        ]
        return saved_images, label_paths

    def list_workspace_images(self) -> dict[Path, ImageRecord]:
        """By a path that does not exist, which the label readers match by name."""
        return {self.directory / record.name: record for record in self.workspace.list_images()}

    def add_files(self, paths: list[Path]) -> dict[Path, ImageRecord]:
        records = {}
        for index, path in enumerate(self.job.track_progress("Reading", paths)):
            try:
                page_count = self.count_pages(path)
                settings = replace(self.settings, page=1 if page_count > 1 else None)
                records[path] = self.add_image(path, path.name, settings)
            except WorkspaceFullError as error:
                names = format_names([skipped.name for skipped in paths[index:]])
                self.job.post_event("error", f"{error} Not added: {names}.")
                break
            except SPCNetError as error:
                self.job.post_event("error", str(error))
            except MemoryError:
                self.job.post_event("error", f"{path.name}: the server ran out of memory")
            else:
                if page_count > 1:
                    message = (
                        f"{path.name} holds {page_count} pages. This is the first; the Page menu has all."
                    )
                    self.job.post_event("note", message)
        return records

    def count_pages(self, path: Path) -> int:
        try:
            return read_page_count(path)
        except SPCNetError:
            return 1  # `read_upload` reports the cause.

    def add_image(self, path: Path, file_name: str, settings: InferenceSettings) -> ImageRecord:
        """A file that the workspace has already, under the same name, is reopened with its corrections."""
        stored_name = compute_file_digest(path) + path.suffix.lower()
        records = self.workspace.list_images()
        for record in records:
            if (record.stored_name, record.settings.page) == (stored_name, settings.page) and file_name in (
                record.file_name,
                record.name,
            ):
                return self.reopen_image(record, settings)
        self.check_capacity(len(records))

        def read_preview() -> tuple[tuple[int, int], int, bytes]:
            image = read_upload(path, file_name, settings.page)
            return image.shape, image.page_count, encode_jpeg(image.to_rgb8())

        shape, page_count, preview = self.predictor.read_file(self.job, path, read_preview)
        record = ImageRecord(
            id=uuid4().hex,
            # A download holds a page as a TIFF of its own.
            name=f"{Path(file_name).stem} (page {settings.page}).tif" if settings.page else file_name,
            file_name=file_name,
            stored_name=stored_name,
            shape=shape,
            page_count=page_count,
            position=0,
            upload_id=self.upload_id,
            settings=settings,
        )
        with self.workspace.lock:
            self.job.raise_if_cancelled()
            self.workspace.add_image(record, path, preview)
        return record

    def check_capacity(self, image_count: int) -> None:
        if image_count >= self.max_image_count:
            raise WorkspaceFullError(
                f"The page holds up to {self.max_image_count:,} images; `spcnet segment` takes any number."
            )

    def reopen_image(self, record: ImageRecord, settings: InferenceSettings) -> ImageRecord:
        """An image without corrections is segmented again if `settings` differ from its own."""
        with self.workspace.lock:
            record = self.workspace.get_image(record.id)
            if not record.is_corrected and record.settings != settings:
                record.settings, record.upload_id, record.prediction_id = settings, self.upload_id, None
                self.workspace.save_image(record)
        return record

    def read_labels(
        self, label_paths: list[Path], records: dict[Path, ImageRecord], has_images: bool
    ) -> list[LabelledImage]:
        if not label_paths or not records:
            return []
        self.job.set_status("Reading labels", 0, 1)
        current_paths = (path for path, record in records.items() if record.id == self.current_image_id)
        try:
            return read_label_files(
                label_paths,
                list(records),
                self.class_map,
                default_image=None if has_images else next(current_paths, None),
                read_pixels=lambda path: read_original(self.workspace, records[path]),
            )
        except UnknownClassError as error:
            example = " ".join(f"{name}=cell" for name in error.class_names[:MAX_LISTED_NAMES])
            raise SPCNetError(
                f"The labels have unknown classes: {format_names(list(error.class_names))}. "
                "Map each to cell, nucleus or ignore in Label classes, under More settings "
                f"(such as {example}), and drop the labels again."
            ) from error
        except SPCNetError as error:
            message = format_error(error).replace(f"{self.directory}/", "").replace(f"{self.directory}\\", "")
            raise SPCNetError(message) from error

    def describe_mismatch(self, paths: list[Path], records: dict[Path, ImageRecord]) -> str:
        names = format_names([path.name for path in paths]) or "The upload"
        if not records:
            return f"{names}: no image is here for these labels. Drop them together with their images."
        image_names = format_names([record.name for record in records.values()])
        return f"{names}: no labels match an image's name ({image_names})."

    def collect_documents(
        self,
        records: dict[Path, ImageRecord],
        saved_images: dict[Path, SavedImage],
        label_paths: list[Path],
        has_images: bool,
    ) -> dict[Path, Document]:
        """Labels without cell outlines, such as points, cannot be edited, so they become the ground truth."""
        documents, saved_by_name = {}, {path.name: saved for path, saved in saved_images.items()}
        for path, record in records.items():
            saved = saved_images.get(path) or saved_by_name.get(path.name)
            if saved and saved.shape == record.shape:
                documents[path] = saved.document.model_copy(update={"is_imported": True})
                self.adopt_scale(record, saved.settings.pixel_size, saved.settings.diameter)
        try:
            entries = self.read_labels(label_paths, records, has_images)
        except SPCNetError as error:
            self.job.post_event("error", str(error))
            return documents
        if not (entries or documents) and (label_paths or saved_images):
            self.job.post_event("error", self.describe_mismatch(label_paths or list(saved_images), records))
        ground_truth_names = []
        for entry in self.job.track_progress("Reading labels", entries):
            record, labels = records[entry.path], entry.labels
            if entry.path not in documents:
                self.adopt_scale(record, entry.pixel_size_um, None)
            if not labels.cells and not labels.is_empty:
                save_ground_truth(self.workspace, record, entry)
                ground_truth_names.append(record.name)
            else:
                documents[entry.path] = self.convert_entry(record, entry)
        if ground_truth_names:
            message = "the labels outline no cells, so they are the ground truth under Check"
            self.job.post_event("note", f"{format_names(ground_truth_names)}: {message}.")
        return documents

    def convert_entry(self, record: ImageRecord, entry: LabelledImage) -> Document:
        measure_density = create_density_meter(partial(read_original, self.workspace, record))
        is_large = math.prod(record.shape) > LARGE_PIXEL_COUNT
        document, omitted_count = self.predictor.run_step(
            self.job, partial(convert_labels, entry, measure_density), is_large
        )
        omitted_count += len(entry.labels.points) + len(entry.labels.ignored_regions)
        if omitted_count:
            message = f"left out {omitted_count} labels that are points, ignored regions or nuclei in no cell"
            self.job.post_event("error", f"{record.name}: {message}")
            document.is_reviewed = False
        return document

    def adopt_scale(self, record: ImageRecord, pixel_size: float | None, diameter: float | None) -> None:
        """The scale that was saved with the labels applies to an image that this upload added."""
        if (pixel_size or diameter) and not record.prediction_id:
            record.settings = replace(record.settings, pixel_size=pixel_size, diameter=diameter)
            with self.workspace.lock:
                stored = self.workspace.get_image(record.id)
                self.workspace.save_image(stored.model_copy(update={"settings": record.settings}))

    def attach_document(self, record: ImageRecord, document: Document) -> ImageRecord:
        """Existing corrections are never overwritten: differing labels go to a copy of the image."""
        workspace = self.workspace
        with workspace.lock:
            self.job.raise_if_cancelled()
            records = workspace.list_images()
            copies = [other for other in records if other.stored_name == record.stored_name]
            current = workspace.find_intact_document(record.id)
            if current.is_active if current else workspace.get_image(record.id).is_corrected:
                for other in copies:
                    existing = workspace.find_intact_document(other.id)
                    if existing and other.file_name == record.file_name and is_equal(existing, document):
                        return other
                self.check_capacity(len(records))
                original, record = (
                    record,
                    record.model_copy(update={"id": uuid4().hex, "prediction_id": None}),
                )
                preview = load_preview(workspace, original)
                workspace.add_image(record, workspace.get_original_path(original), preview)
                message = f"{original.name} has corrections already, so these labels are in {record.name}."
                self.job.post_event("note", message)
            workspace.save_document(record.id, StoredDocument(document=document))
        return record


class WorkspaceFullError(SPCNetError):
    pass


def is_equal(first: Document, second: Document) -> bool:
    """Ignoring their histories."""
    return (first.cells, first.is_reviewed) == (second.cells, second.is_reviewed)
