"""Segmenting one file of a run and writing its per-image outputs. This is the task that workers execute."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from spcnet.batch.cache import CacheEntry, build_cache_key, load_entry, save_entry
from spcnet.batch.failures import format_failure, is_out_of_memory
from spcnet.batch.inputs import compute_file_fingerprint
from spcnet.batch.outputs import ImageId, OutputDirectory
from spcnet.batch.tiles import ResumableTileMapper
from spcnet.exports import IMAGE_FILE_SUFFIXES
from spcnet.exports.writers import write_image_files
from spcnet.inference.executors import TaskMapper
from spcnet.io import Slide, read_image
from spcnet.model import SPCNet
from spcnet.preprocessing.scale import Scale


class InputFile(NamedTuple):
    path: Path
    name: str
    scale: Scale | None = None
    """Pooled over the run, or None if `SPCNet.segment` determines it."""


@dataclass(frozen=True)
class Job:
    """The parameters that all files of a run have in common."""

    output_directory: OutputDirectory
    formats: list[str]
    options: dict[str, Any]
    """The keywords of `SPCNet.segment`."""
    info: dict[str, Any]
    """From `build_run_info`."""

    def list_image_ids(self, name: str) -> list[ImageId]:
        """The ids that the input `name` can have in this run. Its page count decides between them."""
        return [ImageId(name, page) for page in dict.fromkeys([None, self.options["page"]])]


@dataclass(frozen=True)
class FileResult:
    """Exactly one field is set."""

    image_id: ImageId | None = None
    """The file's cells are in the cache under this id."""
    error_message: str | None = None
    is_deferred: bool = False


def segment_file(
    model: SPCNet, file: InputFile, job: Job, tile_mapper: TaskMapper | None = None
) -> FileResult:
    """Without a `tile_mapper`, this is one of several concurrent tasks.

    It then defers a slide, and a file that runs out of memory, which another task may be holding.
    """
    try:
        # A concurrent run waits here, and then finds this one's result in the cache.
        with job.output_directory.create_lock(file.name):
            return update_outputs(model, file, job, tile_mapper)
    except Exception as error:  # No single file may end the run.
        if tile_mapper is None and is_out_of_memory(error):
            return FileResult(is_deferred=True)
        return FileResult(error_message=format_failure(file.path, error))


def update_outputs(model: SPCNet, file: InputFile, job: Job, tile_mapper: TaskMapper | None) -> FileResult:
    """Compute the cells unless they are cached, and write the per-image formats that are not up to date."""
    output_directory, fingerprint = job.output_directory, compute_file_fingerprint(file.path)
    for image_id in job.list_image_ids(file.name):
        entry = load_entry(output_directory, image_id)
        if entry is not None and entry.key == build_cache_key(fingerprint, job.info, image_id.page):
            if not partition_formats(job, image_id, entry.formats)[1]:
                return FileResult(image_id)
            break
    else:
        entry = None
    image = read_image(file.path, job.options["page"])
    if isinstance(image, Slide) and tile_mapper is None:
        return FileResult(is_deferred=True)
    image_id = ImageId(file.name, job.options["page"] if image.page_count > 1 else None)
    written_formats, missing_formats = partition_formats(job, image_id, entry.formats if entry else [])
    for format_name in missing_formats:
        output_directory.check_writable(image_id.stem + IMAGE_FILE_SUFFIXES[format_name])

    if entry is None:
        cache_key = build_cache_key(fingerprint, job.info, image_id.page)
        tile_directory = output_directory.cache_directory / "tiles" / image_id.digest
        resumable_mapper = (
            ResumableTileMapper(tile_mapper, tile_directory, cache_key) if tile_mapper else None
        )
        cells = model.segment(image, scale=file.scale, task_mapper=resumable_mapper, **job.options)
        cells = replace(cells, provenance=cells.provenance | {"page": image_id.page})
        entry = CacheEntry(cells, cache_key, [], uuid4().hex)
        save_entry(output_directory, image_id, entry)
        if resumable_mapper:
            resumable_mapper.remove_checkpoints()
    if missing_formats:
        write_image_files(
            output_directory.open_output, image_id.stem, entry.cells, missing_formats, lambda: image
        )
        save_entry(output_directory, image_id, replace(entry, formats=written_formats + missing_formats))
    return FileResult(image_id)


def partition_formats(job: Job, image_id: ImageId, cached_formats: list[str]) -> tuple[list[str], list[str]]:
    """The per-image formats that are up to date, and those that must be written.

    Formats that only an earlier run requested are rewritten too. Otherwise they would show stale cells.
    """
    file_names = {name: image_id.stem + suffix for name, suffix in IMAGE_FILE_SUFFIXES.items()}
    written = [name for name in cached_formats if (job.output_directory.root / file_names[name]).exists()]
    missing = [
        name
        for name, file_name in file_names.items()
        if name not in written
        and (name in job.formats or job.output_directory.is_unmodified_output(file_name))
    ]
    return written, missing
