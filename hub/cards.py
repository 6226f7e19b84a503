"""Rendering the repo cards and the licence in templates/."""

import re
from pathlib import Path
from typing import Any

from huggingface_hub import CardData, RepoCard
from jinja2 import Environment, FileSystemLoader, StrictUndefined

EMPTY_CARD = "---\n{}\n---\n"
TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
LICENSE_METADATA: dict[str, Any] = {
    "license": "other",
    "license_name": "research-use-only",
    "license_link": "LICENSE",
}
LICENSE_FILES = {"LICENSE": (TEMPLATE_DIRECTORY / "LICENSE.txt").read_bytes()}
"""For models and datasets. A Space holds source code, which has the package's licence."""


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with inline Markdown, HTML and table syntax escaped."""
    return re.sub(r"([\\`*_<>\[\]|&!$~])", r"\\\1", " ".join(text.split()))


def render_card(template_name: str, metadata: CardData, **values: Any) -> bytes:
    """Return a README.md with `metadata` as its front matter.

    `RepoCard.from_template` has no includes or custom filters, and renders a missing value as empty text.
    """
    loader = FileSystemLoader(TEMPLATE_DIRECTORY)
    environment = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["escape_markdown"] = escape_markdown
    card = RepoCard(EMPTY_CARD)
    card.data, card.text = metadata, f"\n{environment.get_template(template_name).render(values).strip()}\n"
    return card.content.encode()
