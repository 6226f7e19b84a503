"""SPCNet outlines cervical cells and their nuclei in Pap smear images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spcnet.errors import SPCNetError, SPCNetWarning

if TYPE_CHECKING:
    from spcnet import measurements
    from spcnet.cells import Cells
    from spcnet.exports.saving import save_results
    from spcnet.model import SPCNet
    from spcnet.plotting import plot_gallery
    from spcnet.postprocessing.prediction import Prediction

__version__ = "0.1.0"
__all__ = [
    "Cells",
    "Prediction",
    "SPCNet",
    "SPCNetError",
    "SPCNetWarning",
    "measurements",
    "plot_gallery",
    "save_results",
]

_MODULES = {
    "Cells": "cells",
    "Prediction": "postprocessing.prediction",
    "SPCNet": "model",
    "plot_gallery": "plotting",
    "save_results": "exports.saving",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `spcnet --help` does not wait for torch."""
    if name in ("annotations", "measurements"):
        return import_module(f"spcnet.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'spcnet' has no attribute {name!r}")
    return getattr(import_module(f"spcnet.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
