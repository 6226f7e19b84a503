"""Checkpoints of a slide's tiles, so that a killed run resumes at the first tile that it did not finish."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from spcnet.batch.cache import NPZ_ERRORS
from spcnet.batch.outputs import hash_text
from spcnet.inference.executors import TaskMapper
from spcnet.inference.predictor import NetworkOutput
from spcnet.io.atomic import write_atomically
from spcnet.postprocessing.proposals import Proposals


def save_tile(path: Path, output: NetworkOutput) -> None:
    """The format is .npz, since loading a pickle from a shared directory could execute code."""
    arrays = output._asdict()
    proposals = arrays.pop("proposals")
    arrays |= {field.name: getattr(proposals, field.name) for field in fields(Proposals)}
    with write_atomically(path) as temporary_path:
        np.savez(temporary_path, **arrays)


def load_tile(path: Path) -> NetworkOutput | None:
    """None if the file is missing or unreadable."""
    try:
        with path.open("rb") as file:
            arrays = dict(np.load(file))
        proposals = Proposals(**{field.name: arrays.pop(field.name) for field in fields(Proposals)})
        return NetworkOutput(proposals, **arrays)
    except NPZ_ERRORS:
        return None


@dataclass(frozen=True)
class ResumableTileMapper:
    """A `TaskMapper` for one image's tiles. It stores each result in `directory`, and reuses stored ones."""

    task_mapper: TaskMapper
    directory: Path
    cache_key: str

    def __call__(self, task: Any, tiles: list[Any]) -> Iterator[NetworkOutput]:
        # The tiles' coordinates change with the scale, which `cache_key` lacks if it is estimated.
        directory = self.directory / hash_text(f"{self.cache_key} {tiles}")
        paths = [directory / f"{index}.npz" for index in range(len(tiles))]
        outputs = [load_tile(path) for path in paths]
        missing_tiles = [tile for tile, output in zip(tiles, outputs, strict=True) if output is None]
        new_outputs = iter(self.task_mapper(task, missing_tiles))
        stored_count = len(tiles) - len(missing_tiles)
        with tqdm(total=len(tiles), initial=stored_count, unit="tile", leave=False, disable=None) as progress:
            for path, output in zip(paths, outputs, strict=True):
                if output is None:
                    save_tile(path, output := next(new_outputs))
                    progress.update()
                yield output
        next(new_outputs, None)  # Lets the executor shut down its threads.

    def remove_checkpoints(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)
