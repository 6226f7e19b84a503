"""The index of an output directory: the results and failures of all runs, in an SQLite database.

It also holds each image's fragment of cells.csv and annotations.json, so that a run measures and
serialises only its own images.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, NamedTuple

from spcnet.batch.cache import CacheEntry
from spcnet.batch.outputs import ImageId, OutputDirectory, hash_text
from spcnet.errors import SPCNetError
from spcnet.exports.run_record import build_image_record

CHUNK_BYTES = 1 << 24
"""A slide's fragment is split into chunks of this size, to bound memory."""
# Names are stored as hashes or in JSON, since SQLite rejects file names that are not valid Unicode.
SCHEMA = """
PRAGMA foreign_keys = ON;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS results (image PRIMARY KEY, name_hash, result_id, image_id, record);
CREATE INDEX IF NOT EXISTS results_by_name ON results (name_hash);
CREATE TABLE IF NOT EXISTS failures (image PRIMARY KEY, failure);
CREATE TABLE IF NOT EXISTS fragments (
    image REFERENCES results ON DELETE CASCADE, format, metadata, PRIMARY KEY (image, format)
);
CREATE TABLE IF NOT EXISTS chunks (
    image, format, data, FOREIGN KEY (image, format) REFERENCES fragments ON DELETE CASCADE
);
CREATE INDEX IF NOT EXISTS chunks_by_fragment ON chunks (image, format);
"""


class Failure(NamedTuple):
    name: str
    path: str
    message: str


@dataclass(frozen=True)
class ResultIndex:
    connection: sqlite3.Connection

    def is_empty(self) -> bool:
        return not self.connection.execute(
            "SELECT 1 FROM results UNION ALL SELECT 1 FROM failures"
        ).fetchone()

    def put_result(self, image_id: ImageId, entry: CacheEntry) -> dict[str, Any]:
        """Return the image's record in run.json. If its cells changed, its fragments are deleted."""
        record = build_image_record(entry.cells) | {"settings": entry.settings}
        self.connection.execute(
            "DELETE FROM results WHERE image = ? AND result_id != ?", (image_id.digest, entry.result_id)
        )
        self.connection.execute(
            "INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?)",
            (
                image_id.digest,
                hash_text(image_id.name),
                entry.result_id,
                *map(json.dumps, (image_id, record)),
            ),
        )
        return record

    def delete_result(self, image_id: ImageId) -> None:
        self.connection.execute("DELETE FROM results WHERE image = ?", (image_id.digest,))

    def find_image_ids(self, name: str) -> list[ImageId]:
        """The pages of the input `name` that have a result."""
        rows = self.connection.execute("SELECT image_id FROM results WHERE name_hash = ?", (hash_text(name),))
        return [ImageId(*json.loads(image_id)) for (image_id,) in rows]

    def read_records(self) -> dict[ImageId, dict[str, Any]]:
        rows = self.connection.execute("SELECT image_id, record FROM results")
        return {ImageId(*json.loads(image_id)): json.loads(record) for image_id, record in rows}

    def put_failure(self, failure: Failure) -> None:
        self.connection.execute(
            "INSERT OR REPLACE INTO failures VALUES (?, ?)", (hash_text(failure.name), json.dumps(failure))
        )

    def delete_failure(self, name: str) -> None:
        self.connection.execute("DELETE FROM failures WHERE image = ?", (hash_text(name),))

    def read_failures(self) -> list[Failure]:
        rows = self.connection.execute("SELECT failure FROM failures ORDER BY rowid")
        return [Failure(*json.loads(failure)) for (failure,) in rows]

    def put_fragment(self, image_id: ImageId, format_name: str, metadata: Any, file: IO[bytes]) -> None:
        """Store the rest of `file`. `metadata` is any JSON value."""
        key = image_id.digest, format_name
        self.connection.execute("DELETE FROM fragments WHERE image = ? AND format = ?", key)
        self.connection.execute("INSERT INTO fragments VALUES (?, ?, ?)", (*key, json.dumps(metadata)))
        chunks = iter(partial(file.read, CHUNK_BYTES), b"")
        self.connection.executemany("INSERT INTO chunks VALUES (?, ?, ?)", ((*key, data) for data in chunks))

    def read_fragment_metadata(self, format_name: str) -> dict[ImageId, Any]:
        rows = self.connection.execute(
            "SELECT image_id, metadata FROM fragments JOIN results USING (image) WHERE format = ?",
            (format_name,),
        )
        return {ImageId(*json.loads(image_id)): json.loads(metadata) for image_id, metadata in rows}

    def iterate_chunks(self, image_id: ImageId, format_name: str) -> Iterator[bytes]:
        rows = self.connection.execute(
            "SELECT data FROM chunks WHERE image = ? AND format = ? ORDER BY rowid",
            (image_id.digest, format_name),
        )
        return (data for (data,) in rows)


@contextmanager
def open_index(output_directory: OutputDirectory) -> Iterator[ResultIndex]:
    """Hold the shared lock and one transaction, which is committed unless the block raises."""
    path = output_directory.cache_directory / "index.sqlite"
    try:
        with output_directory.create_lock(), closing(sqlite3.connect(path)) as connection, connection:
            connection.executescript(SCHEMA)
            yield ResultIndex(connection)
    except sqlite3.OperationalError as error:
        raise SPCNetError(f"{path}: {error}") from error
    except sqlite3.DatabaseError as error:
        raise SPCNetError(f"{path} is damaged ({error}); remove it, and the next run rebuilds it") from error
