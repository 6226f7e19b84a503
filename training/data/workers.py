"""Worker processes that prepare training data while a GPU trains."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import DataLoader, Dataset

MAX_WORKERS = 14


@dataclass(frozen=True)
class FunctionDataset(Dataset[Any]):
    function: Callable[[int], Any]

    def __getitem__(self, index: int) -> Any:
        return self.function(index)


def map_indices[T](function: Callable[[int], T], indices: Iterable[int], worker_count: int) -> Iterator[T]:
    """`function` of each index in order, prefetched by forked workers unless `worker_count` is 0."""
    start_method = "fork" if worker_count else None
    return iter(
        DataLoader(
            FunctionDataset(function),
            None,
            sampler=indices,
            num_workers=worker_count,
            collate_fn=lambda result: result,
            multiprocessing_context=start_method,
        )
    )


def get_worker_count(device_type: str) -> int:
    """On a CPU the cores are busy with training. Only on Linux can workers share the data by a fork."""
    if device_type == "cpu" or sys.platform != "linux":
        return 0
    core_count = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return min(MAX_WORKERS, max(1, core_count - 1))
