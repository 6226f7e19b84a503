"""Mapping the class names in label files to the categories cell and nucleus."""

import shlex
import unicodedata
from collections.abc import Iterable, Mapping

from spcnet.errors import SPCNetError

type ClassMap = Mapping[str, str]
"""Maps a class name, in any case, to one of `CLASS_TARGETS`."""

CATEGORIES = ("cell", "nucleus")
IGNORE = "ignore"
CLASS_TARGETS = (*CATEGORIES, IGNORE)
CYTOPLASM_NAMES = ("cytoplasm", "cytoplasms", "cyto", "cyt")
DEFAULT_CLASS_MAP = dict.fromkeys(("cell", "cells", *CYTOPLASM_NAMES), "cell") | dict.fromkeys(
    ("nucleus", "nuclei", "nuc"), "nucleus"
)


class UnknownClassError(SPCNetError):
    """Some class names have no category. `class_names` lists them."""

    def __init__(self, source: object, class_names: list[str], all_class_names: list[str]) -> None:
        # Pickle rebuilds an exception from `args`, so those are the parameters and not the message.
        super().__init__(source, class_names, all_class_names)
        self.class_names = class_names

    def __str__(self) -> str:
        source, class_names, all_class_names = self.args
        example = shlex.join(f"{name}=cell" for name in class_names)
        return (
            f"{source}: unknown class names; the labels use {', '.join(map(repr, all_class_names))}. "
            f"Map each unknown name to cell, nucleus or ignore, as in --classes {example}"
        )


def normalise_class_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def normalise_class_map(class_map: ClassMap | None) -> dict[str, str]:
    """Validate `class_map`, and normalise its names and targets."""
    normalised = {}
    for name, target in (class_map or {}).items():
        target = normalise_class_name(target)
        normalised[normalise_class_name(name)] = category = DEFAULT_CLASS_MAP.get(target, target)
        if category not in CLASS_TARGETS:
            raise SPCNetError(f"--classes: {name!r} must map to cell, nucleus or ignore, got {target!r}")
    return normalised


def parse_class_map(items: Iterable[str] | None) -> dict[str, str]:
    """Parse the values of --classes, each NAME=cell, NAME=nucleus or NAME=ignore."""
    class_map: dict[str, str] = {}
    for item in items or ():
        name, _, target = item.rpartition("=")
        if not name.strip():
            raise SPCNetError(f"--classes: expected NAME=cell, NAME=nucleus or NAME=ignore, got {item!r}")
        ((key, category),) = normalise_class_map({name: target}).items()
        if class_map.setdefault(key, category) != category:
            raise SPCNetError(f"--classes: {name!r} is mapped to both {class_map[key]} and {category}")
    return class_map


def parse_categories(names: Iterable[str] | None) -> frozenset[str] | None:
    """Parse the value of a file's `fully_labelled` key, which is None if the key is absent."""
    if names is None:
        return None
    categories = frozenset(DEFAULT_CLASS_MAP.get(normalise_class_name(name), "") for name in names)
    if "" in categories:
        raise SPCNetError(f'fully_labelled must be a list of "cell" and "nucleus", got {names!r}')
    return categories
