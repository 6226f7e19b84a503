"""Locates Chromium. When run as a module, installs Playwright's build if the system has none."""

import shutil
import subprocess
import sys


def find_system_chromium():
    """The executable's path, or None, which makes Playwright use its own build."""
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


if __name__ == "__main__" and not find_system_chromium():
    install_command = [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"]
    if subprocess.run(install_command, capture_output=True).returncode:
        sys.exit(
            "The tests need Chromium: install it with your package manager, such as `apt install chromium`."
        )
