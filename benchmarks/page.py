"""The page's latency as measured in Chromium, and the server's memory use under many uploads."""

import shutil
import socket
import subprocess
import sys
from argparse import ArgumentParser
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from uuid import uuid4

import psutil
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

from spcnet.synthetic.smear import draw_smear
from training.markdown import print_table

HOST = "127.0.0.1"
PROXY_HEADERS = {"X-Forwarded-For": HOST}
CLIENT_COUNT, UPLOAD_COUNT, UPLOADS_PER_PAGE, REPEAT_COUNT = 8, 200, 5, 15
RENDER_TIMER_SCRIPT = Path(__file__).with_name("render_timer.js").read_text()
DISABLE_RENDERING_SCRIPT = Path(__file__).with_name("disable_rendering.js").read_text()


@contextmanager
def start_server(workspace_directory: Path) -> Iterator[tuple[str, psutil.Process]]:
    """Run `spcnet app` on a free loopback port, and yield its URL and process once it listens."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    command = [sys.executable, "-u", "-m", "spcnet", "app", "--host", HOST, "--port", str(port)]
    command += ["--workspace", str(workspace_directory)]
    with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not any("Running on" in line for line in server.stdout):
                sys.exit(f"the server exited with status {server.wait()} before it listened on port {port}")
            yield f"http://{HOST}:{port}", server
        finally:
            server.terminate()


@contextmanager
def launch_browser() -> Iterator[Browser]:
    """The system's Chromium, or else Playwright's own."""
    paths = map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(filter(None, paths), None))


def open_page(browser: Browser, url: str) -> Page:
    """Each page is a visitor with a temporary workspace, as it would be behind a proxy."""
    page = browser.new_page(viewport={"width": 1440, "height": 900}, extra_http_headers=PROXY_HEADERS)
    page.goto(url)
    page.wait_for_selector(".spc-empty")
    page.evaluate(RENDER_TIMER_SCRIPT)
    return page


def measure_upload_ms(page: Page, path: Path) -> float:
    """Upload `path`, and time from the end of the transfer to the frame that shows the cells.

    It gets a new name, since the page would reopen a file that it has already.
    """
    page.evaluate("renderTimer.start()")
    page.locator("#upload input[type=file]").first.set_input_files(
        {"name": f"{uuid4().hex}.jpg", "mimeType": "image/jpeg", "buffer": path.read_bytes()}
    )
    latency_ms = page.evaluate("renderTimer.renderTime.then((time) => time - renderTimer.getUploadEndTime())")
    page.wait_for_selector("#spcnet[aria-busy=false]", state="attached")
    return float(latency_ms)


def benchmark_latency(url: str, image_paths: list[Path]) -> None:
    with launch_browser() as browser:
        page = open_page(browser, url)
        paths = [image_paths[index % len(image_paths)] for index in range(REPEAT_COUNT)]
        latencies_ms = {"Upload's end to cells": [measure_upload_ms(page, path) for path in paths]}
        slider = page.get_by_label("Probability threshold slider")
        for name in ("Slider by keyboard", "Slider by mouse"):
            latencies_ms[name] = []
            for step in range(REPEAT_COUNT):
                page.evaluate("renderTimer.start()")
                if "keyboard" in name:
                    slider.press("ArrowRight")
                else:
                    slider.click(position={"x": 60 + 12 * step, "y": 4})
                latencies_ms[name].append(
                    page.evaluate("renderTimer.renderTime.then((time) => time - renderTimer.lastInputTime)")
                )
        rows = [[name, round(median(values)), round(max(values))] for name, values in latencies_ms.items()]
        print_table([f"With {page.locator('.spc-cell').count()} cells", "Median (ms)", "Slowest (ms)"], rows)


def benchmark_memory(url: str, server: psutil.Process, image_paths: list[Path]) -> None:
    """Each client opens a new session every `UPLOADS_PER_PAGE` uploads, like short-lived users."""
    rss_mb: list[float] = []

    def run_client(client_index: int) -> None:
        with launch_browser() as browser:
            for _ in range(UPLOAD_COUNT // CLIENT_COUNT // UPLOADS_PER_PAGE):
                (page := open_page(browser, url)).evaluate(DISABLE_RENDERING_SCRIPT)
                for index in range(UPLOADS_PER_PAGE):
                    measure_upload_ms(page, image_paths[(client_index + index) % len(image_paths)])
                    rss_mb.append(server.memory_info().rss / 1e6)
                page.close()

    with ThreadPoolExecutor(CLIENT_COUNT) as pool:
        list(pool.map(run_client, range(CLIENT_COUNT)))
    starts = range(0, UPLOAD_COUNT, 40)
    print_table(
        ["Uploads", *(f"{start + 1}–{start + 40}" for start in starts)],
        [["Peak memory (MB)", *(round(max(rss_mb[start : start + 40])) for start in starts)]],
    )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument(
        "--memory", action="store_true", help=f"also make {UPLOAD_COUNT} uploads from {CLIENT_COUNT} browsers"
    )
    options = parser.parse_args()
    with TemporaryDirectory() as directory, start_server(Path(directory, "workspace")) as (url, server):
        image_paths = [Path(directory, f"{seed}.jpg") for seed in range(3)]
        for seed, path in enumerate(image_paths):
            Image.fromarray(draw_smear(seed, (1536, 2048), 130, 0.5, 100).pixels).save(path, quality=92)
        benchmark_latency(url, image_paths)
        if options.memory:
            benchmark_memory(url, server, image_paths)


if __name__ == "__main__":
    main()
