"""Serving the page, on a CPU, a GPU or a Space's ZeroGPU."""

import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from platformdirs import user_data_path

from spcnet.errors import SPCNetError, SPCNetWarning

MAX_QUEUE_SIZE = 32


def get_gpu_decorator() -> Callable[..., Any] | None:
    """On ZeroGPU, `spaces` must be imported before anything touches CUDA."""
    if os.environ.get("SPACES_ZERO_GPU", "").lower() not in ("1", "true"):
        return None
    import spaces

    return spaces.GPU


def select_workspace_directory(host: str, workspace_directory: Path | None) -> Path | None:
    """None for a shared server, whose visitors get temporary workspaces."""
    from spcnet.app.access import LOOPBACK_HOSTS

    if host.strip("[]") in LOOPBACK_HOSTS and "SPACE_ID" not in os.environ:
        return workspace_directory or user_data_path("spcnet", appauthor=False) / "workspace"
    if workspace_directory:
        raise SPCNetError(
            f"--workspace needs a loopback --host, since HTTP is not encrypted, got {host}; "
            "use an SSH tunnel to reach it"
        )
    return None


def is_desktop_terminal() -> bool:
    """Without a display, `webbrowser` would start a text browser in the terminal."""
    has_display = sys.platform != "linux" or bool(os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY"))
    return has_display and sys.stdout.isatty()


def serve(
    model_names: list[str],
    examples_directory: Path | None,
    device: str | None,
    host: str | None,
    port: int | None,
    workspace_directory: Path | None = None,
) -> None:
    gpu_decorator = get_gpu_decorator()
    warnings.filterwarnings("ignore", category=SPCNetWarning)  # Each user sees their own.
    host = host or os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1")
    workspace_directory = select_workspace_directory(host, workspace_directory)
    with TemporaryDirectory(prefix="spcnet-", ignore_cleanup_errors=True) as temporary_path:
        # Gradio gets a private cache that is deleted on exit.
        os.environ["GRADIO_TEMP_DIR"] = str(Path(temporary_path, "cache"))
        os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
        import gradio as gr
        from fastapi.responses import Response
        from starlette.routing import Route

        from spcnet.app.access import open_browser
        from spcnet.app.examples import load_examples
        from spcnet.app.layout import build_page
        from spcnet.app.predictor import Predictor
        from spcnet.app.routes import EXCEPTION_HANDLERS, Routes
        from spcnet.app.sessions import SessionStore
        from spcnet.app.uploads import MAX_FILE_MB
        from spcnet.app.workspace import Workspace
        from spcnet.model import SPCNet

        workspace = Workspace(workspace_directory) if workspace_directory else None
        store = SessionStore(Path(temporary_path), workspace)
        models: dict[str, SPCNet] = {}
        for name in model_names:
            model = SPCNet.from_pretrained(name, device=device)
            models[model.name if model.name not in models else f"{model.name} ({len(models) + 1})"] = model
        predictor = Predictor(models, gpu_decorator)
        examples = load_examples(Path(temporary_path), examples_directory)
        routes = [
            *Routes(predictor, examples, store).build_router().routes,
            # Gradio's own route would serve uploads back, and relay any URL.
            Route("/gradio_api/file={path:path}", Response(status_code=404)),
        ]
        threading.Thread(target=store.run_eviction_loop, daemon=True).start()
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # A normal exit deletes the temporary files.
        page = build_page(predictor, examples).queue(max_size=MAX_QUEUE_SIZE)
        try:
            _, url, _ = page.launch(
                prevent_thread_lock=True,
                quiet=bool(store.access_token),
                server_name=host,
                server_port=port,
                share=False,
                theme=gr.themes.Base(
                    primary_hue="indigo", font=["system-ui", "sans-serif"], font_mono=["monospace"]
                ),
                max_file_size=f"{MAX_FILE_MB}mb",
                footer_links=["api"],
                state_session_capacity=500,
                enable_monitoring=False,
                run_history=False,
                ssr_mode=False,
                app_kwargs={"routes": routes, "exception_handlers": EXCEPTION_HANDLERS},
            )
            if store.access_token:
                login_url = store.access_token.build_login_url(url := url.rstrip("/"))
                print(
                    f"* Open this private link: {login_url}\n"
                    f"* Images and corrections are kept in {workspace_directory}\n"
                    f"* Running on local URL:  {url} (without the link, work is temporary)",
                    flush=True,
                )
                if is_desktop_terminal():
                    arguments = login_url, Path(temporary_path)
                    threading.Thread(target=open_browser, args=arguments, daemon=True).start()
            page.block_thread()
        finally:
            for session in store.list_sessions():
                session.jobs.cancel_jobs()
