"""Recognising the workspace's owner, since every account on a machine can reach a loopback port."""

import hashlib
import re
import secrets
import webbrowser
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from pathlib import Path
from urllib.parse import urlsplit

from starlette.requests import cookie_parser

from spcnet.app.workspace import Workspace
from spcnet.io.atomic import write_atomically

LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")
TOKEN_FILE = ".access-token"
TOKEN_BYTES = 24
COOKIE_MAX_AGE_SECONDS = 400 * 24 * 3600
"""The longest that browsers allow."""


def is_local_request(headers: Mapping[str, str]) -> bool:
    """Whether a request names a loopback Host, has no other Origin and came through no proxy.

    A reverse proxy, another site's page and a rebound DNS name all reach a loopback port too.
    """
    own_origin = f"http://{headers.get('host', '')}"
    try:
        hostname = urlsplit(own_origin).hostname
    except ValueError:
        return False
    return (
        hostname in LOOPBACK_HOSTS
        and headers.get("origin", own_origin) == own_origin
        and not any(name in headers for name in PROXY_HEADERS)
    )


@dataclass(frozen=True)
class AccessToken:
    value: str

    @property
    def cookie_name(self) -> str:
        """All ports of a host share their cookies, so each workspace has its own name."""
        return f"spcnet-{hashlib.sha256(self.value.encode()).hexdigest()[:12]}"

    def is_equal_to(self, candidate: str) -> bool:
        return secrets.compare_digest(candidate.encode(errors="replace"), self.value.encode())

    def is_owner_request(self, headers: Mapping[str, str]) -> bool:
        cookies = cookie_parser(headers.get("cookie", ""))
        return is_local_request(headers) and self.is_equal_to(cookies.get(self.cookie_name, ""))

    def build_login_url(self, server_url: str) -> str:
        return f"{server_url}/spcnet/login?token={self.value}"


def load_access_token(workspace: Workspace) -> AccessToken:
    """A missing or damaged `TOKEN_FILE` gets a new token, which revokes the old one."""
    path = workspace.directory / TOKEN_FILE
    with workspace.lock:
        with suppress(FileNotFoundError):
            if re.fullmatch(f"[0-9a-f]{{{2 * TOKEN_BYTES}}}", value := path.read_text("ascii", "replace")):
                return AccessToken(value)
        with write_atomically(path) as temporary_path:
            temporary_path.touch(0o600)
            temporary_path.write_text(value := secrets.token_hex(TOKEN_BYTES))
        return AccessToken(value)


def open_browser(url: str, private_directory: Path) -> None:
    """The browser gets a file that redirects to `url`, since other accounts can read its command line."""
    path = private_directory / "open.html"
    path.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={escape(url)}">')
    webbrowser.open(path.as_uri())
