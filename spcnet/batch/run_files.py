"""cells.csv, annotations.json and run.json, assembled from the index for all images of the directory."""

from collections.abc import Collection, Iterator
from io import TextIOWrapper
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from spcnet.annotations.coco_writer import CocoWriter, open_coco_writer
from spcnet.batch.cache import load_entry
from spcnet.batch.index import Failure, ResultIndex
from spcnet.batch.job import Job
from spcnet.batch.outputs import ImageId, OutputDirectory
from spcnet.cells import Cells
from spcnet.exports import RUN_FILES
from spcnet.exports.coco import add_cells
from spcnet.exports.run_record import write_run_record
from spcnet.exports.table import write_csv

LOST_ENTRY_MESSAGE = "its cached result is missing or damaged; segment the image again"


def write_directory_files(index: ResultIndex, job: Job) -> dict[ImageId, dict[str, Any]]:
    """Return the records of all images. Files that only an earlier run requested are updated too."""
    output_directory = job.output_directory
    run_formats = [
        name
        for name, file_name in RUN_FILES.items()
        if name in job.formats or output_directory.is_unmodified_output(file_name)
    ]
    positions = {name: position for position, name in enumerate(output_directory.read_names())}

    def read_sorted_records() -> dict[ImageId, dict[str, Any]]:
        items = index.read_records().items()
        return dict(sorted(items, key=lambda item: (positions.get(item[0].name, -1), item[0].page or 0)))

    image_ids = list(read_sorted_records())
    if "coco" in run_formats:
        update_coco_fragments(index, output_directory, image_ids)
    if "csv" in run_formats:
        header = update_csv_fragments(index, output_directory, image_ids)
    records = read_sorted_records()  # Without the images whose cache entry was lost.
    if "coco" in run_formats:
        with output_directory.open_output(RUN_FILES["coco"]) as path:
            concatenate_coco_fragments(index, records.keys(), path, job.info)
    if "csv" in run_formats:
        with output_directory.open_output(RUN_FILES["csv"]) as path, path.open("wb") as file:
            file.write(header)
            for image_id in records:
                file.writelines(index.iterate_chunks(image_id, "csv"))
    errors = {failure.name: failure.message for failure in index.read_failures()}
    write_run_record(
        output_directory.open_output,
        job.info | {"errors": errors},
        sorted({*job.formats, *run_formats}),
        {image_id.stem: record for image_id, record in records.items()},
        errors.keys(),
    )
    return records


def iterate_cached_cells(
    index: ResultIndex, output_directory: OutputDirectory, image_ids: list[ImageId]
) -> Iterator[tuple[ImageId, Cells]]:
    """An image whose cache entry is unreadable is recorded as failed."""
    for image_id in image_ids:
        if entry := load_entry(output_directory, image_id):
            yield image_id, entry.cells
        else:
            index.delete_result(image_id)
            input_path = output_directory.read_names().get(image_id.name, [""])[0]
            index.put_failure(Failure(image_id.name, input_path, LOST_ENTRY_MESSAGE))


def update_csv_fragments(
    index: ResultIndex, output_directory: OutputDirectory, image_ids: list[ImageId]
) -> bytes:
    """Store the rows of each image that has none under the current header, and return that header."""
    stored_headers = index.read_fragment_metadata("csv")
    with TemporaryDirectory() as directory:
        write_csv([], path := Path(directory, "table.csv"))
        header = path.read_bytes()
        missing_ids = [image_id for image_id in image_ids if stored_headers.get(image_id) != header.decode()]
        for image_id, cells in iterate_cached_cells(index, output_directory, missing_ids):
            write_csv([(image_id.name, cells)], path)
            with path.open("rb") as file:
                file.seek(len(header))
                index.put_fragment(image_id, "csv", header.decode(), file)
    return header


def update_coco_fragments(
    index: ResultIndex, output_directory: OutputDirectory, image_ids: list[ImageId]
) -> None:
    """Store the annotations of each image that has none. Their ids follow the highest ones in use."""
    stored = index.read_fragment_metadata("coco")
    with TemporaryFile() as binary_file, TextIOWrapper(binary_file, "ascii") as file:
        writer = CocoWriter(file)
        writer.images = [{}] * max((metadata["image"]["id"] for metadata in stored.values()), default=0)
        writer.annotation_count = max((metadata["last_id"] for metadata in stored.values()), default=0)
        missing_ids = [image_id for image_id in image_ids if image_id not in stored]
        for image_id, cells in iterate_cached_cells(index, output_directory, missing_ids):
            file.seek(0)
            file.truncate()
            add_cells(writer, image_id.name, cells)
            file.seek(0)
            metadata = {"image": writer.images[-1], "last_id": writer.annotation_count}
            index.put_fragment(image_id, "coco", metadata, binary_file)


def concatenate_coco_fragments(
    index: ResultIndex, image_ids: Collection[ImageId], path: Path, info: dict[str, Any]
) -> None:
    stored, separator = index.read_fragment_metadata("coco"), b""
    with open_coco_writer(path, info) as writer:
        writer.file.flush()
        for image_id in image_ids:
            writer.images.append(stored[image_id]["image"])
            chunks = index.iterate_chunks(image_id, "coco")
            if first_chunk := next(chunks, None):
                # A fragment starts with a comma unless it has the annotation with id 1.
                writer.file.buffer.write(separator + first_chunk.removeprefix(b","))
                writer.file.buffer.writelines(chunks)
                separator = b","
