"""Errors that fail one file of a run: their one-line messages, and continuing after them."""

import errno
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from spcnet.errors import SPCNetError, format_error
from spcnet.inference.executors import TaskMapper

ALLOCATION_ERROR_TEXTS = (
    "can't allocate memory",  # torch's CPU allocator
    "not enough memory",  # The same, on Windows
    "out of memory",  # MPS
    "Insufficient memory",  # OpenCV
    "std::bad_alloc",
    "can't start new thread",
)
"""Native libraries report a failed allocation as a generic exception with one of these texts."""


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether `error`, or an exception in its `__cause__` chain, is a failed allocation."""
    if error is None:
        return False
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    if isinstance(error, SPCNetError):  # Its text may contain a user's file name.
        return is_out_of_memory(error.__cause__)
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        text in str(error) for text in ALLOCATION_ERROR_TEXTS
    )


def format_failure(path: Path, error: Exception) -> str:
    """The message names `path` and the cause."""
    if any(isinstance(cause, torch.OutOfMemoryError) for cause in (error, error.__cause__)):
        message = "out of GPU memory; free some, or give --device cpu"
    elif is_out_of_memory(error):
        message = "out of memory; free some, or crop the image, and run the command again"
    elif isinstance(error, SPCNetError | OSError):
        message = format_error(error)
    else:
        message = f"unexpected {type(error).__name__}: {format_error(error)}"
    return message if str(path) in message else f"{path}: {message}"


def map_despite_crashes[T, R](
    task_mapper: TaskMapper, task: Callable[[Any, T], R], items: list[T]
) -> Iterator[R | SPCNetError]:
    """`task_mapper` raises at an item that kills its workers. Yield that error, and resume after it."""
    done_count = 0
    while done_count < len(items):
        try:
            for result in task_mapper(task, items[done_count:]):
                yield result
                done_count += 1
        except SPCNetError as error:
            yield error
            done_count += 1
