"""A workspace's results, corrections included, as one zip archive."""

import json
import shutil
import threading
import zipfile
from contextlib import AbstractContextManager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tifffile

from spcnet import __version__
from spcnet.app.corrections_file import CORRECTIONS_FILE, CorrectionsFile, SavedImage
from spcnet.app.ground_truth import compute_check_report
from spcnet.app.jobs import Job
from spcnet.app.results import DecodeSettings, ImageResult, read_original
from spcnet.app.workspace import ImageRecord, Workspace, compute_file_digest
from spcnet.cells import Cells
from spcnet.errors import SPCNetError
from spcnet.exports.run_record import build_image_record, write_run_record
from spcnet.exports.writers import write_image_files, write_run_files
from spcnet.io.atomic import write_atomically
from spcnet.postprocessing.corrections.document import Document

ZIP_NAME = "spcnet-results.zip"
CHECK_FILE = "check.json"
MODEL_KEYS = ("model", "model_revision", "model_digest")
COMPRESSED_SUFFIXES = {".jpg", ".jpeg", ".png", ".zip", ".webp", ".avif", ".heic"}
DECODING_SEMAPHORE = threading.BoundedSemaphore(2)
"""Bounds the images that all users' downloads hold in memory at once."""


def write_results_zip(
    workspace: Workspace, settings: DecodeSettings, formats: list[str], job: Job, zip_path: Path
) -> None:
    """The "coco" format includes the images, so that the extracted directory is a training dataset.

    An image that has no result is listed under `failed` in run.json, and gives a message.
    """
    if not (records := workspace.list_images()):
        raise SPCNetError("Upload an image first.")
    with TemporaryDirectory(dir=zip_path.parent) as temporary_path:
        directory, corrections = Path(temporary_path), CorrectionsFile()
        cells_by_name: dict[str, Cells] = {}
        image_records, exported_records, failures = {}, [], {}

        def open_output(name: str) -> AbstractContextManager[Path]:
            return write_atomically(directory / name)

        for record in job.track_progress("Writing", records):
            result = ImageResult(workspace, record, settings)
            try:
                if not (result.is_segmented or result.document):
                    raise SPCNetError("it is not segmented yet")
                cells = result.cells
                read_pixels = partial(read_original, workspace, record)
                with DECODING_SEMAPHORE:
                    write_image_files(open_output, record.name, cells, formats, read_pixels)
            except SPCNetError as error:
                failures[record.name] = f"{record.name} is not in the download: {error}"
                continue
            document = result.document or Document.from_cells(cells)
            cells_by_name[record.name] = cells
            exported_records.append(record)
            corrections.images[record.name] = SavedImage(
                shape=record.shape,
                settings=record.settings,
                document=document.model_copy(update={"undo_stack": [], "redo_stack": []}),
            )
            image_records[record.name] = (
                asdict(record.settings)
                | build_image_record(cells)
                | document.decode_options
                | {"corrections": document.edit_count, "is_reviewed": document.is_reviewed}
            )
        for message in failures.values():
            job.post_event("error", message)
        if not cells_by_name:
            raise SPCNetError("No image has a result to download.")

        info = build_info(list(image_records.values()))
        # Only a reviewed image is fully labelled, and its own entry says so.
        write_run_files(open_output, cells_by_name.items, formats, info | {"fully_labelled": []})
        write_run_record(open_output, info, formats, image_records, failures)
        if report := compute_check_report(
            ImageResult(workspace, record, settings) for record in exported_records
        ):
            (directory / CHECK_FILE).write_text(json.dumps(report, indent=1))
        corrections.export_digests = {path.name: compute_file_digest(path) for path in directory.iterdir()}
        (directory / CORRECTIONS_FILE).write_text(corrections.model_dump_json(), "utf-8")
        if "coco" in formats:
            for record in job.track_progress("Copying", exported_records):
                copy_original(workspace, record, directory / record.name)
        with write_atomically(zip_path) as path, zipfile.ZipFile(path, "w") as archive:
            for member in job.track_progress("Compressing", sorted(directory.iterdir())):
                is_compressed = member.suffix.lower() in COMPRESSED_SUFFIXES
                archive.write(
                    member, member.name, zipfile.ZIP_STORED if is_compressed else zipfile.ZIP_DEFLATED
                )


def build_info(image_records: list[dict[str, Any]]) -> dict[str, Any]:
    """The provenance of the whole download. A value is None unless every image has the same."""

    def find_shared_values(keys: tuple[str, ...]) -> dict[str, Any]:
        values = {key: {record.get(key) for record in image_records} for key in keys}
        return {key: distinct.pop() if len(distinct) == 1 else None for key, distinct in values.items()}

    settings = find_shared_values(("prob_threshold", "nms_threshold", "nms"))
    return {
        "software": "spcnet",
        "version": __version__,
        **find_shared_values(MODEL_KEYS),
        "settings": settings,
    }


def copy_original(workspace: Workspace, record: ImageRecord, destination: Path) -> None:
    """A page of a file is written as a TIFF of its own, with its pixel size."""
    if not record.settings.page:
        shutil.copyfile(workspace.get_original_path(record), destination)
        return
    image = read_original(workspace, record)
    resolution = (size := image.pixel_size_um) and (1e4 / size, 1e4 / (size * image.pixel_aspect))
    tifffile.imwrite(
        destination,
        image.pixels,
        resolution=resolution or None,
        resolutionunit="CENTIMETER" if size else None,
    )
