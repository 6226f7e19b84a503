"""One owner for an accelerator, which runs the work that all threads have queued as one batch.

A thread queues its item and waits for the device. The thread that gets it also runs the others' compatible
items. There is no server thread, so this works in a forked process too.
"""

from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

import torch

BYTES_PER_PIXEL = 1500
"""A bound on the network's peak memory for each input pixel."""
MAX_BATCH_PIXELS = 2**24
"""A larger batch is no faster."""


@dataclass(eq=False)
class Request:
    key: Hashable
    item: Any
    result: Future[Any] = field(default_factory=Future)


class Batcher:
    def __init__(self, max_batch_pixels: int):
        self.max_batch_pixels = max_batch_pixels
        self.queue: list[Request] = []
        self.queue_lock, self.device_lock = Lock(), Lock()

    def run[T, R](
        self, function: Callable[[list[T]], list[R]], item: T, key: Hashable, pixel_count: int
    ) -> R:
        """`function([item])[0]`. Items with an equal `key` have the same `function` and `pixel_count`."""
        request = Request(key, item)
        with self.queue_lock:
            self.queue.append(request)
        try:
            # The timeout lets a thread leave with its result while another one starts the next batch.
            while not request.result.done():
                if self.device_lock.acquire(timeout=0.001):
                    try:
                        self.run_batch(function, request, pixel_count)
                    finally:
                        self.device_lock.release()
        finally:
            with self.queue_lock:
                self.queue.remove(request)
        return request.result.result()

    def run_batch(self, function: Callable[[list[Any]], list[Any]], first: Request, pixel_count: int) -> None:
        """Complete `first` and others like it, or halve the batch size if the device runs out of memory."""
        if first.result.done():
            return
        with self.queue_lock:
            others = [
                request
                for request in self.queue
                if request is not first and request.key == first.key and not request.result.done()
            ]
        batch = [first, *others][: max(1, self.max_batch_pixels // pixel_count)]
        try:
            results = function([request.item for request in batch])
        except torch.OutOfMemoryError as error:
            if len(batch) == 1:
                raise MemoryError("the GPU has too little free memory for one tile") from error
            self.max_batch_pixels = len(batch) * pixel_count // 2
            return
        except Exception:
            if len(batch) == 1:
                raise
            batch, results = [first], function([first.item])  # The error may be another item's.
        for request, result in zip(batch, results, strict=True):
            request.result.set_result(result)


_batchers: dict[torch.device, Batcher] = {}


def get_batcher(device: torch.device) -> Batcher | None:
    """None for a CPU, where a batch is no faster and each thread runs its own items."""
    if device.type == "cpu":
        return None
    if device not in _batchers:
        free_bytes = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 2**32
        _batchers.setdefault(device, Batcher(min(MAX_BATCH_PIXELS, free_bytes // BYTES_PER_PIXEL)))
    return _batchers[device]


def run_batched[T, R](
    function: Callable[[list[T]], list[R]], item: T, device: torch.device, key: Hashable, pixel_count: int
) -> R:
    """See `Batcher.run`."""
    batcher = get_batcher(device)
    return batcher.run(function, item, key, pixel_count) if batcher else function([item])[0]
