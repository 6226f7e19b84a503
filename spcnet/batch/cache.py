"""The resume cache: each image's cells in an .npz file, with the key that they are valid for."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import shapely

from spcnet.batch.outputs import ImageId, OutputDirectory
from spcnet.cells import Cells, Settings
from spcnet.io.atomic import write_atomically

RESULT_REVISION = 2
"""Part of the cache key. Increment it when the same file, model and settings give different cells."""
ARRAY_FIELDS_BY_KEY = {
    "polygons": "polygons",
    "centres": "centres",
    "scores": "scores",
    "darkness": "nuclear_optical_density",
    "densities": "crowd_densities",
    "nuclei": "nuclei",
    "nucleus_cells": "nucleus_cells",
    "assigned_numbers": "assigned_numbers",
    "edited": "edited",
}
"""The `Cells` field of each array in a cache file. The keys are a stored format and must not change."""
JSON_FIELDS = ("pixel_size_um", "pixel_aspect", "is_reviewed", "provenance")
METADATA_KEY = "note"
NPZ_ERRORS = (OSError, EOFError, BadZipFile, KeyError, TypeError, ValueError)
REVISION_1_WARNING = "an earlier release computed this result; segment the image again to update it"


@dataclass(frozen=True)
class CacheEntry:
    cells: Cells
    key: str
    """From `build_cache_key`."""
    formats: list[str]
    """The per-image formats that were written from `cells`."""
    result_id: str
    """Changes whenever the cells are computed again."""

    @property
    def fingerprint(self) -> str:
        return str(json.loads(self.key)[0])

    @property
    def settings(self) -> dict[str, Any]:
        """The `settings` of `build_run_info`."""
        return dict(json.loads(self.key)[3])


def build_cache_key(fingerprint: str | None, info: dict[str, Any], page: int | None) -> str:
    """`info` is from `build_run_info`. `page` replaces its setting, which a single-page file ignores."""
    settings = {name: value for name, value in info["settings"].items() if name != "page"}
    settings |= {"page": page} if page else {}
    return json.dumps([fingerprint, info["version"], info["model_digest"], settings, RESULT_REVISION])


def get_entry_path(output_directory: OutputDirectory, image_id: ImageId) -> Path:
    return output_directory.cache_directory / "cells" / f"{image_id.digest}.npz"


def save_entry(output_directory: OutputDirectory, image_id: ImageId, entry: CacheEntry) -> None:
    cells = entry.cells
    arrays = {key: getattr(cells, field) for key, field in ARRAY_FIELDS_BY_KEY.items()}
    metadata = {field: getattr(cells, field) for field in JSON_FIELDS} | {
        "shape": cells.shape,
        "settings": asdict(cells.settings),
        "margin": shapely.to_wkb(cells.margin, hex=True),
        "warnings": cells.warnings,
        "result_id": entry.result_id,
    }
    arrays[METADATA_KEY] = json.dumps([metadata, entry.key, entry.formats])
    with write_atomically(get_entry_path(output_directory, image_id)) as path:
        np.savez(path, **{key: array for key, array in arrays.items() if array is not None})


def load_entry(output_directory: OutputDirectory, image_id: ImageId) -> CacheEntry | None:
    """None if the entry is missing or unreadable. The image is then segmented again."""
    return read_entry(get_entry_path(output_directory, image_id))


def read_entry(path: Path) -> CacheEntry | None:
    try:
        with path.open("rb") as file:
            stored = dict(np.load(file))
        metadata, cache_key, formats = json.loads(str(stored[METADATA_KEY]))
        cells = Cells(
            shape=tuple(metadata["shape"]),
            settings=Settings(**metadata["settings"]),
            margin=shapely.from_wkb(metadata.get("margin")),
            warnings=tuple(metadata.get("warnings", ())),
            **{field: metadata[field] for field in JSON_FIELDS if field in metadata},
            **{field: stored[key] for key, field in ARRAY_FIELDS_BY_KEY.items() if key in stored},
        )
    except NPZ_ERRORS:
        return None
    if "result_id" not in metadata:
        cells = migrate_revision_1_cells(cells, cache_key)
    return CacheEntry(cells, cache_key, formats, metadata.get("result_id", cache_key))


def migrate_revision_1_cells(cells: Cells, cache_key: str) -> Cells:
    """Revision 1 stored provenance only in `cache_key`, and outlined images after their EXIF rotation."""
    _, _, model_digest, settings = json.loads(cache_key)
    provenance = {
        "model_digest": model_digest,
        "average_symmetries": settings.get("average_symmetries", False),
        "page": settings.get("page"),
        "coordinates": "upright",
    }
    return replace(cells, provenance=provenance, warnings=(REVISION_1_WARNING,))


def iterate_entries(output_directory: OutputDirectory) -> Iterator[tuple[ImageId, CacheEntry]]:
    """Every readable entry of an input in names.json, oldest first."""
    names, names_by_digest = output_directory.read_names(), dict[int | None, dict[str, str]]()
    paths = (output_directory.cache_directory / "cells").glob("[!.]*.npz")
    for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns):
        if (entry := read_entry(path)) is None:
            continue
        if (page := entry.settings.get("page") or None) not in names_by_digest:
            names_by_digest[page] = {ImageId(name, page).digest: name for name in names}
        if name := names_by_digest[page].get(path.stem):
            yield ImageId(name, page), entry
