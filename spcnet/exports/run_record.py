"""run.json: the model, the settings and each image's cell count, for the command line and the web app."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from spcnet.cells import Cells
from spcnet.exports import RUN_RECORD, OutputOpener


def build_image_record(cells: Cells) -> dict[str, Any]:
    """The cell count, the scale, the warnings and the provenance. Keys without a value are omitted."""
    record = {
        "cells": len(cells),
        "diameter_px": round(cells.settings.diameter_px, 1),
        "scale_source": cells.settings.scale_source,
        "warnings": list(cells.warnings) or None,
    }
    return {key: value for key, value in (record | cells.provenance).items() if value is not None}


def write_run_record(
    open_output: OutputOpener,
    info: dict[str, Any],
    formats: Collection[str],
    images: Mapping[str, dict[str, Any]],
    failed: Collection[str],
) -> None:
    """`info` comes from `build_run_info`. `images` maps names to image records, and `failed` lists names."""
    record = info | {"formats": list(formats), "images": dict(images), "failed": list(failed)}
    with open_output(RUN_RECORD) as path:
        path.write_text(json.dumps(record, indent=1))
