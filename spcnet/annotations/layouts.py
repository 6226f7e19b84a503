"""Searching the directory layouts of labelling tools for images, label files and splits."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from spcnet.annotations import yolo
from spcnet.annotations.coco import ANNOTATIONS_FILE
from spcnet.annotations.file_names import is_crop_directory, is_hidden, is_smear
from spcnet.annotations.pairing import normalise_name
from spcnet.annotations.readers import is_label_file
from spcnet.annotations.splits import find_splits

LAYOUT_DIRECTORIES = ("images", "labels", "annotations", "masks")
"""CVAT, YOLO and StarDist keep images and labels in sibling directories of these names."""


def walk_directory(directory: Path) -> Iterator[tuple[list[Path], list[str]]]:
    """Each directory's files, and the names of its subdirectories, which the caller may remove."""
    visited = set()
    for parent, directory_names, file_names in os.walk(directory, followlinks=True):
        if (resolved := Path(parent).resolve()) in visited:
            directory_names.clear()
            continue
        visited.add(resolved)
        directory_names[:] = sorted(
            name
            for name in directory_names
            if not is_hidden(Path(name)) and not is_crop_directory(Path(name))
        )
        yield [Path(parent, name) for name in sorted(file_names)], directory_names


def find_smears(directory: Path) -> list[Path]:
    return [file for files, _ in walk_directory(directory) for file in files if is_smear(file)]


def find_label_files(directory: Path) -> Iterator[Path]:
    """The search stops at a directory that has annotations.json, or images with sidecar files."""
    for files, subdirectory_names in walk_directory(directory):
        label_files = [file for file in files if is_label_file(file)]
        coco_files = [file for file in label_files if file.name == ANNOTATIONS_FILE]
        stems = {normalise_name(file.stem).removesuffix(".ome") for file in files if is_smear(file)}
        if coco_files or any(not stems.isdisjoint(list_prefixes(file.name)) for file in label_files):
            subdirectory_names.clear()
        yield from coco_files or label_files


def list_prefixes(name: str) -> list[str]:
    """The parts of `name` before each of its separators."""
    return [normalise_name(name[: match.start()]) for match in re.finditer(r"[._-]", name)]


def find_class_files(directory: Path) -> Iterator[Path]:
    """YOLO's class names may lie above the directory of a split, as in root/labels/train."""
    for ancestor in (directory, directory.parent, directory.parent.parent):
        yield from filter(Path.is_file, (ancestor / name for name in yolo.USUAL_CLASS_FILES))
        if ancestor.name.lower() not in LAYOUT_DIRECTORIES and not find_splits([ancestor.name]):
            break


def find_layout_directory(directory: Path) -> Path | None:
    """`directory` or its parent, if that has one of the names of `LAYOUT_DIRECTORIES`."""
    return next(
        (path for path in (directory, directory.parent) if path.name.lower() in LAYOUT_DIRECTORIES), None
    )


def find_sibling_directories(directory: Path) -> list[Path]:
    """The other directories of the layout that `directory` is part of, such as images/ for labels/train."""
    if not (own := find_layout_directory(directory)):
        return []
    siblings = (own.parent / name for name in LAYOUT_DIRECTORIES if name != own.name.lower())
    return list(filter(Path.is_dir, siblings))
