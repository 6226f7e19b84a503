"""Who is asking, which workspace is theirs, and when a visitor's temporary workspace expires."""

import shutil
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from spcnet.app.access import load_access_token
from spcnet.app.jobs import Job, JobQueue
from spcnet.app.workspace import Workspace
from spcnet.errors import SPCNetError

HEARTBEAT_TIMEOUT_SECONDS = 30 * 60
"""An open page sends a heartbeat every minute. A temporary session expires this long after the last one,
unless it has corrections: a sleeping laptop looks like a closed page."""
IDLE_TIMEOUT_SECONDS = 8 * 3600
"""Every temporary session expires this long after its last use. A heartbeat is not a use."""
MAX_TOTAL_BYTES = 10 * 2**30
"""Of all temporary sessions. Above this or `MAX_SESSIONS`, those without corrections are evicted."""
MAX_SESSIONS = 200
CANCEL_TIMEOUT_SECONDS = 5
SERVER_FULL_MESSAGE = "The server is full, and it deletes no one's corrections to make room. Try again later."


class Session:
    def __init__(self, temporary_directory: Path, workspace: Workspace | None = None):
        """Without `workspace`, the session has a temporary one."""
        self.temporary_directory, self.is_persistent = temporary_directory, workspace is not None
        self.workspace = workspace or Workspace(temporary_directory / "workspace")
        self.uploads_directory = temporary_directory / "uploads"
        self.downloads_directory = temporary_directory / "downloads"
        self.jobs = JobQueue()
        self.view_lock = threading.Lock()
        """Decoding can be slow, so each user gets at most one thread for it."""
        self.last_use_time = self.last_heartbeat_time = time.monotonic()
        self.size_bytes = 0

    @property
    def has_corrections(self) -> bool:
        return any(record.is_corrected for record in self.workspace.list_images())

    @property
    def is_expired(self) -> bool:
        now = time.monotonic()
        if now > self.last_use_time + IDLE_TIMEOUT_SECONDS:
            return True
        return now > self.last_heartbeat_time + HEARTBEAT_TIMEOUT_SECONDS and not self.has_corrections

    def update_size(self) -> None:
        size_bytes = 0
        for path in self.temporary_directory.rglob("*"):
            with suppress(OSError):  # A running job may delete it.
                size_bytes += path.stat().st_size
        self.size_bytes = size_bytes

    def stop_jobs(self) -> None:
        self.jobs.cancel_jobs()
        self.jobs.wait_until_idle(CANCEL_TIMEOUT_SECONDS)

    def delete_downloads(self) -> None:
        shutil.rmtree(self.downloads_directory, ignore_errors=True)

    def delete_everything(self) -> int:
        """Stop the jobs, and delete the images, uploads and downloads. Returns the number of images."""
        self.stop_jobs()
        image_count = self.workspace.delete_all_images()
        self.delete_downloads()
        shutil.rmtree(self.uploads_directory, ignore_errors=True)
        self.jobs.events.clear()
        self.size_bytes = 0
        return image_count


class SessionStore:
    """The workspace owner's session, and visitors' sessions by a token that only their browser knows."""

    def __init__(self, temporary_directory: Path, workspace: Workspace | None):
        self.temporary_directory = temporary_directory
        self.local_session = Session(temporary_directory / uuid4().hex, workspace) if workspace else None
        self.access_token = load_access_token(workspace) if workspace else None
        if self.local_session:
            for message in self.local_session.workspace.describe_damaged_records():
                Job(self.local_session.jobs.events).post_event("error", message)
        self.sessions: dict[str, Session] = {}
        self.lock = threading.RLock()

    def list_sessions(self) -> list[Session]:
        with self.lock:
            return list(filter(None, [self.local_session, *self.sessions.values()]))

    def is_owner_request(self, headers: Mapping[str, str]) -> bool:
        return bool(self.access_token and self.access_token.is_owner_request(headers))

    def find_session(
        self, token: str, headers: Mapping[str, str], is_heartbeat: bool = False
    ) -> Session | None:
        """Also postpones the session's expiry."""
        if self.local_session and self.is_owner_request(headers):
            with self.lock:
                if visitor := self.sessions.get(token):
                    # This browser worked as a visitor before it had the cookie.
                    visitor.stop_jobs()
                    self.local_session.workspace.copy_images(visitor.workspace)
                    self.delete_session(token)
            return self.local_session
        if session := self.sessions.get(token):
            session.last_heartbeat_time = time.monotonic()
            if not is_heartbeat:
                session.last_use_time = session.last_heartbeat_time
        return session

    def open_session(self, token: str, headers: Mapping[str, str]) -> Session:
        """The session that is to receive new files. Raises `SPCNetError` if there is no room for them."""
        with self.lock:
            session = self.find_session(token, headers)
            if session and session.is_persistent:
                return session
            if not self.evict_sessions(session, reserved_count=session is None):
                raise SPCNetError(SERVER_FULL_MESSAGE)
            if session is None:
                session = self.sessions[token] = Session(self.temporary_directory / uuid4().hex)
            return session

    def evict_sessions(self, exempt_session: Session | None = None, reserved_count: int = 0) -> bool:
        """Delete expired sessions and then, above the limits, the least recently used without corrections.

        Returns whether the remaining ones and `reserved_count` new ones are within the limits.
        """

        def is_within_limits() -> bool:
            total_bytes = sum(session.size_bytes for session in self.sessions.values())
            return len(self.sessions) + reserved_count <= MAX_SESSIONS and total_bytes <= MAX_TOTAL_BYTES

        with self.lock:
            for token, session in list(self.sessions.items()):
                if session.is_expired:
                    self.delete_session(token)
            for token, session in sorted(self.sessions.items(), key=lambda item: item[1].last_use_time):
                if is_within_limits():
                    break
                if session is not exempt_session and not session.has_corrections:
                    self.delete_session(token)
            return is_within_limits()

    def delete_session(self, token: str) -> None:
        session = self.sessions.pop(token)
        session.jobs.cancel_jobs()
        shutil.rmtree(session.temporary_directory, ignore_errors=True)

    def run_eviction_loop(self) -> None:
        while True:
            time.sleep(60)
            self.evict_sessions()
