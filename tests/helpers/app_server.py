"""Runs the web app's server in a subprocess, on a free loopback port."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

TIMEOUT_SECONDS = 400
URL_PATTERN = re.compile(r"Running on.*?(http://127\.0\.0\.1:\d+)\s")
LOGIN_URL_PATTERN = re.compile(r"http://\S+\?token=\w+")


@contextmanager
def serve_app(app_directory, *arguments, **environment):
    """Run app.py of `app_directory`. It writes only under `temporary_directory` and `data_directory`."""
    with TemporaryDirectory() as root:
        (temporary_directory := Path(root, "temp")).mkdir()
        directories = {"TMPDIR": str(temporary_directory), "XDG_DATA_HOME": str(Path(root, "data"))}
        with (log := Path(root, "log")).open("w") as log_file:
            process = subprocess.Popen(
                [sys.executable, "-u", "app.py", *map(str, arguments)],
                cwd=app_directory,
                env=os.environ | directories | environment,
                stdout=log_file,
                stderr=log_file,
            )
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not (match := URL_PATTERN.search(log.read_text())):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield SimpleNamespace(
                url=match[1],
                login_url=next(iter(LOGIN_URL_PATTERN.findall(log.read_text())), None),
                temporary_directory=temporary_directory,
                data_directory=Path(root, "data"),
                process=process,
                log=log,
            )
        finally:
            process.terminate()
            process.wait(TIMEOUT_SECONDS)
