"""Pairing documents with images by file name, and choosing among the documents of one image."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from spcnet.annotations.document import ONLY_IMAGE, Document, Format
from spcnet.annotations.file_names import is_in_mask_directory
from spcnet.annotations.splits import extract_words, find_splits
from spcnet.errors import SPCNetError

PRECEDENCE = {Format.COCO: 0, Format.GEOJSON: 1, Format.LABEL_IMAGE: 1, Format.POINT_TABLE: 5}
"""Of the documents of one image, that with the lowest value is used."""
DEFAULT_PRECEDENCE, EXPORTED_ROIS_PRECEDENCE, DERIVED_LABEL_IMAGE_PRECEDENCE = 2, 3, 4


class Pair(NamedTuple):
    image: Path
    document: Document


def normalise_name(name: str) -> str:
    """File systems differ in case and in how they compose accents."""
    return unicodedata.normalize("NFC", name).casefold()


def parse_image_name(name: str) -> PurePosixPath:
    return PurePosixPath(name.replace("\\", "/"))


def score_image(image: Path, name: str, directory: Path, document: Document) -> tuple[int, ...] | None:
    """How well `image` fits a document that expects `name` in `directory`. None if it is in another split."""
    shared_count = len({directory, *directory.parents} & set(image.parents))
    image_parts = image.parent.parts[shared_count:]
    document_parts = [*directory.parts[shared_count:], document.path.stem if document.is_listed else ""]
    image_splits, document_splits = find_splits(image_parts), find_splits(document_parts)
    if image_splits and document_splits and set(image_splits).isdisjoint(document_splits):
        return None
    return image.name == name, shared_count, len(extract_words(image_parts) & extract_words(document_parts))


class ImageIndex:
    def __init__(self, images: Iterable[Path]) -> None:
        self.images: dict[tuple[Path | None, str], list[Path]] = defaultdict(list)
        """By name or stem, within each directory and, under None, overall."""
        for image in dict.fromkeys(images):
            for name in {
                normalise_name(name) for name in (image.name, image.stem, image.stem.removesuffix(".ome"))
            }:
                self.images[None, name].append(image)
                self.images[image.parent, name].append(image)
            self.images[image.parent, ONLY_IMAGE].append(image)

    def find_image(self, document: Document) -> tuple[Path, bool] | None:
        """The image of `document`, and whether it is in the directory that `document` implies."""
        for name in map(parse_image_name, document.image_names):
            directory = Path(os.path.normpath(document.path.parent / name.parent))
            key = normalise_name(name.name)
            if key == ONLY_IMAGE and len(self.images.get((directory, key), [])) > 1:
                continue
            scores = {
                image: score
                for image in self.images.get((directory, key)) or self.images.get((None, key), [])
                if (score := score_image(image, name.name, directory, document))
            }
            best_score = max(scores.values(), default=None)
            best_images = [image for image, score in scores.items() if score == best_score]
            if len(best_images) > 1:
                raise SPCNetError(f"{document.path}: several images named {name.name} could be its image")
            if best_images:
                return best_images[0], best_images[0].parent == directory
        return None


def pair_documents(documents: list[Document], images: Iterable[Path]) -> tuple[list[Pair], list[Document]]:
    """The pairs, and the documents that have no image."""
    index = ImageIndex(images)
    matches = [index.find_image(document) for document in documents]
    claimed = {
        (match[0], item.format) for item, match in zip(documents, matches, strict=True) if match and match[1]
    }
    pairs, unpaired = [], []
    for document, match in zip(documents, matches, strict=True):
        # An image that has its own labels does not stand in for a missing image of the same name.
        if match and (match[1] or (match[0], document.format) not in claimed):
            pairs.append(Pair(match[0], document))
        else:
            unpaired.append(document)
    return pairs, unpaired


def get_precedence(document: Document) -> int:
    if document.is_export and document.format == Format.IMAGEJ:
        return EXPORTED_ROIS_PRECEDENCE
    # Beside outlines, a masks directory was drawn from them, and has lost their overlaps.
    if document.format == Format.LABEL_IMAGE and (document.is_export or is_in_mask_directory(document.path)):
        return DERIVED_LABEL_IMAGE_PRECEDENCE
    return PRECEDENCE.get(document.format, DEFAULT_PRECEDENCE)


def select_documents(pairs: list[Pair]) -> list[tuple[Path, list[Document]]]:
    """For each image, its main document first, and then those that add to it."""
    documents_by_image = defaultdict(list)
    for image, document in pairs:
        documents_by_image[image].append(document)
    selected = []
    for image, documents in documents_by_image.items():
        nucleus_images = [item for item in documents if item.format == Format.NUCLEUS_IMAGE]
        others = [item for item in documents if item.format != Format.NUCLEUS_IMAGE]
        best_precedence = min(map(get_precedence, others), default=None)
        best = [item for item in others if get_precedence(item) == best_precedence]
        if best and best[0].format == Format.COCO:
            # One file may list an image once for each of its pages.
            if any((item.path, item.image_names) != (best[0].path, best[0].image_names) for item in best):
                check_single_document(image, best)
            selected += [(image, [item]) for item in best]
            continue
        check_single_document(image, nucleus_images)
        if not is_one_set(best):
            check_single_document(image, best)
        selected.append((image, best + nucleus_images))
    return selected


def is_one_set(documents: list[Document]) -> bool:
    """Whether `documents` are one directory's contour files, or rows of a table that spell one name."""
    formats = {document.format for document in documents}
    if formats == {Format.SIPAKMED}:
        return len({document.path.name for document in documents}) == len(documents)
    sources = {(document.path, parse_image_name(document.image_names[0]).parent) for document in documents}
    return formats == {Format.POINT_TABLE} and len(sources) == 1


def check_single_document(image: Path, documents: list[Document]) -> None:
    if len(documents) < 2:
        return
    first, second = documents[0].path, documents[1].path
    if first == second:
        raise SPCNetError(
            f"{first}: it lists several images named {image.name}, so it is unclear which is meant"
        )
    names = (first.name, second.name) if first.name != second.name else (first, second)
    raise SPCNetError(f"{image}: both {names[0]} and {names[1]} label it; keep one")
