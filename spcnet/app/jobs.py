"""One user's slow work, run in order in the background, so that it outlasts the request and the page."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any

from spcnet.errors import SPCNetError

MAX_QUEUED_JOBS = 32
MAX_EVENTS = 200


class JobCancelledError(Exception):
    pass


@dataclass
class Job:
    """A running job's handle, through which it reports progress and learns that it was cancelled."""

    events: deque[dict[str, Any]] = field(default_factory=deque)
    status: str = "Waiting"
    is_cancelled: bool = False

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise JobCancelledError

    def set_status(self, action: str, index: int, total: int) -> None:
        self.raise_if_cancelled()
        self.status = f"{action} {index + 1} of {total}" if total > 1 else action

    def track_progress[Item](self, action: str, items: Sequence[Item]) -> Iterator[Item]:
        for index, item in enumerate(items):
            self.set_status(action, index, len(items))
            yield item

    def post_event(self, kind: str, value: str) -> None:
        """The page handles each event once. `kind` is "error", "note", "show" or "download".

        The id is the time in microseconds, so that ids also ascend across a restart.
        """
        event_id = max(time.time_ns() // 1000, self.events[-1]["id"] + 1 if self.events else 0)
        self.events.append({"id": event_id, "kind": kind, "value": value})


class JobQueue:
    def __init__(self) -> None:
        self.events: deque[dict[str, Any]] = deque(maxlen=MAX_EVENTS)
        self.entries: deque[tuple[Job, Callable[[], None]]] = deque()
        """The first is running."""
        self.condition = threading.Condition()

    @property
    def status(self) -> str | None:
        """None if the queue is idle."""
        with self.condition:
            return self.entries[0][0].status if self.entries else None

    def submit_job(self, function: Callable[[Job], None]) -> None:
        """`function` runs in the caller's context, from which ZeroGPU reads whose quota to charge."""
        job, context = Job(self.events), copy_context()
        with self.condition:
            if len(self.entries) >= MAX_QUEUED_JOBS:
                raise SPCNetError(f"{MAX_QUEUED_JOBS} of your requests are waiting already. Try again later.")
            self.entries.append((job, lambda: context.run(run_job, function, job)))
            if len(self.entries) == 1:
                threading.Thread(target=self.run_jobs, daemon=True).start()

    def run_jobs(self) -> None:
        while True:
            self.entries[0][1]()
            with self.condition:
                self.entries.popleft()
                if not self.entries:
                    self.condition.notify_all()
                    return

    def cancel_jobs(self) -> None:
        with self.condition:
            for job, _ in self.entries:
                job.is_cancelled = True

    def wait_until_idle(self, timeout_seconds: float) -> None:
        with self.condition:
            self.condition.wait_for(lambda: not self.entries, timeout_seconds)


def run_job(function: Callable[[Job], None], job: Job) -> None:
    """A job that was cancelled before it started still runs, up to its first check, and so cleans up."""
    try:
        function(job)
    except JobCancelledError:
        pass
    except Exception as error:
        if not job.is_cancelled:
            job.post_event("error", describe_error(error))


def describe_error(error: Exception) -> str:
    """A message for the user, without any of the server's paths. An unexpected error is logged."""
    if isinstance(error, SPCNetError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The server ran out of memory."
    if isinstance(error, OSError) and error.strerror:
        return f"The server cannot read or write its files: {error.strerror}."
    logging.getLogger(__name__).error("Unexpected error", exc_info=error)
    return f"The server failed with {type(error).__name__}. Its log has the details."
