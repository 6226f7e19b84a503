"""The installed package's metadata, which replaces the checkout's requirements.txt and LICENSE."""

import json
import re
from importlib.metadata import Distribution, distributions

from spcnet.errors import SPCNetError

LICENSE_PATH = "licenses/LICENSE"


def find_distribution() -> Distribution:
    """Skips the spcnet.egg-info that a build leaves in a checkout, which has no licence file."""
    for distribution in distributions(name="spcnet"):
        if distribution.read_text(LICENSE_PATH):
            return distribution
    raise SPCNetError("spcnet is not installed in this environment; run `pip install -e .` in the checkout")


def read_license() -> bytes:
    return str(find_distribution().read_text(LICENSE_PATH)).encode()


def read_requirements() -> bytes:
    """Return a requirements.txt of the dependencies, without those of extras."""
    return "".join(
        f"{line}\n" for line in find_distribution().requires or [] if "extra ==" not in line
    ).encode()


def find_repository_url() -> str | None:
    """Return URL@COMMIT if spcnet was installed with git over HTTPS.

    The result is published, so it has no credentials or query, and is never a local path.
    """
    for distribution in distributions(name="spcnet"):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        match = re.fullmatch(r"https://(?:[^/]*@)?([\w.:~/-]+)", origin.get("url", ""), re.ASCII)
        if match and origin.get("vcs_info", {}).get("vcs") == "git":
            return f"https://{match[1]}@{origin['vcs_info']['commit_id']}"
    return None
