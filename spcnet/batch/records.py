"""Recording a file's result or failure in the index, and removing the results that it supersedes."""

import json
import os
from dataclasses import replace
from typing import Any

from spcnet.batch.cache import CacheEntry, get_entry_path, iterate_entries, load_entry, save_entry
from spcnet.batch.index import Failure, ResultIndex
from spcnet.batch.inputs import compute_file_fingerprint
from spcnet.batch.job import InputFile, Job
from spcnet.batch.outputs import ImageId, OutputDirectory
from spcnet.exports import IMAGE_FILE_SUFFIXES, RUN_RECORD

UNKNOWN_ERROR_MESSAGE = "it failed in an earlier run"


def prepare_index(index: ResultIndex, output_directory: OutputDirectory) -> None:
    """Fill a new index, and delete the failures of inputs that no longer exist."""
    if index.is_empty():
        rebuild_index(index, output_directory)
    for failure in index.read_failures():
        if not os.path.lexists(failure.path):
            index.delete_failure(failure.name)


def rebuild_index(index: ResultIndex, output_directory: OutputDirectory) -> None:
    """Fill `index` from the cache entries and run.json."""
    run_path = output_directory.root / RUN_RECORD
    run = json.loads(run_path.read_bytes()) if run_path.exists() else {}
    for image_id, entry in iterate_entries(output_directory):
        provenance = entry.cells.provenance
        # For an entry of revision 1, only run.json has the model's name, and this run will replace it.
        if "model" not in provenance and provenance["model_digest"] == run.get("model_digest"):
            provenance = {key: run[key] for key in ("model", "model_revision")} | provenance
            entry = replace(entry, cells=replace(entry.cells, provenance=provenance))
            save_entry(output_directory, image_id, entry)
        add_result(index, output_directory, image_id, entry)
    names = output_directory.read_names()
    for name in filter(names.__contains__, run.get("failed", [])):
        index.put_failure(
            Failure(name, names[name][0], run.get("errors", {}).get(name, UNKNOWN_ERROR_MESSAGE))
        )


def add_result(
    index: ResultIndex, output_directory: OutputDirectory, image_id: ImageId, entry: CacheEntry
) -> dict[str, Any]:
    """Return the image's record. A file has either one result without a page, or one for each page."""
    for other_id in index.find_image_ids(image_id.name):
        if bool(other_id.page) != bool(image_id.page):
            delete_result(index, output_directory, other_id)
    return index.put_result(image_id, entry)


def delete_result(index: ResultIndex, output_directory: OutputDirectory, image_id: ImageId) -> None:
    index.delete_result(image_id)
    get_entry_path(output_directory, image_id).unlink(missing_ok=True)


def record_result(index: ResultIndex, job: Job, image_id: ImageId) -> dict[str, Any] | None:
    """Return the image's record, or None if a concurrent run has deleted its cache entry."""
    if (entry := load_entry(job.output_directory, image_id)) is None:
        return None
    index.delete_failure(image_id.name)
    return add_result(index, job.output_directory, image_id, entry)


def record_failure(index: ResultIndex, job: Job, file: InputFile, message: str) -> None:
    """An earlier result and its unmodified outputs are deleted only if the file has changed since."""
    output_directory, fingerprint = job.output_directory, compute_file_fingerprint(file.path)
    for image_id in job.list_image_ids(file.name):
        if (entry := load_entry(output_directory, image_id)) is None:
            continue
        if fingerprint in (None, entry.fingerprint):
            index.put_result(image_id, entry)
            continue
        delete_result(index, output_directory, image_id)
        for suffix in IMAGE_FILE_SUFFIXES.values():
            if output_directory.is_unmodified_output(image_id.stem + suffix):
                (output_directory.root / (image_id.stem + suffix)).unlink()
    # Users share run.json, so it has no absolute paths.
    for prefix in (f"{file.path}: ", f"{os.path.realpath(file.path)}: ", f"{output_directory.root}{os.sep}"):
        message = message.replace(prefix, "")
    index.put_failure(Failure(file.name, str(file.path), message))
