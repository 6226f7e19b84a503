"""Runs the app under the real `spaces` package, with a loopback double of ZeroGPU's scheduler."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import parse_qs, urlsplit

from tests.helpers.app_server import serve_app

# The forked worker would attach a CUDA device. Only that step is skipped, and the model runs on the CPU.
LAUNCHER = """
import runpy
import sys

import spaces.zero.torch

spaces.zero.torch.init = spaces.zero.torch.move = lambda *arguments, **options: None
sys.path.insert(0, {directory!r})
runpy.run_path({directory!r} + "/app.py", run_name="__main__")
"""


class SchedulerHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        url, scheduler = urlsplit(self.path), self.server
        query = {name: value for name, (value,) in parse_qs(url.query).items()}
        status, body = 200, {}
        if url.path == "/schedule" and scheduler.has_quota:
            scheduler.durations.append(int(query["durationSeconds"]))
            scheduler.tokens.append(query.get("token"))
            body = {"idle": True, "nvidiaIndex": 0, "nvidiaUUID": "GPU-0", "allowToken": "allowed"}
        elif url.path == "/schedule":
            status, body = 429, {"left": 0, "wait": 3600}
        # A granted call comes as an event stream, as it does after waiting in ZeroGPU's queue.
        is_stream, text = "idle" in body, json.dumps(body)
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
        self.send_header("X-Approve-Result", "approved" if status == 200 else "quota-exceeded")
        self.end_headers()
        self.wfile.write((f"event: succeeded\ndata: {text}\n\n" if is_stream else text).encode())

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_zero_gpu(app_directory, *arguments, **environment):
    """Yields the app and the scheduler, whose `durations` and `tokens` list the granted GPU calls."""
    with ThreadingHTTPServer(("127.0.0.1", 0), SchedulerHandler) as scheduler, TemporaryDirectory() as home:
        scheduler.durations, scheduler.tokens, scheduler.has_quota = [], [], True
        threading.Thread(target=scheduler.serve_forever, daemon=True).start()
        Path(home, "app.py").write_text(LAUNCHER.format(directory=str(app_directory)))
        environment |= {
            "SPACES_ZERO_GPU": "true",
            "SPACES_ZERO_DEVICE_API_URL": f"http://127.0.0.1:{scheduler.server_port}",
            "HOME": home,
            "OMP_NUM_THREADS": "1",  # OpenMP's threads do not survive the fork.
        }
        try:
            with serve_app(home, "--device", "cpu", *arguments, **environment) as app:
                yield app, scheduler
        finally:
            scheduler.shutdown()
