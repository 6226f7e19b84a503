"""Reading a dataset on disk, in which every label file must have its image."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spcnet.annotations import yolo
from spcnet.annotations.assembly import assemble_images
from spcnet.annotations.classes import ClassMap
from spcnet.annotations.coco import ANNOTATIONS_FILE
from spcnet.annotations.document import Document, Format, Frame
from spcnet.annotations.file_names import is_smear
from spcnet.annotations.labels import LabelledImage
from spcnet.annotations.layouts import (
    find_class_files,
    find_label_files,
    find_layout_directory,
    find_sibling_directories,
    find_smears,
)
from spcnet.annotations.pairing import Pair, pair_documents, parse_image_name
from spcnet.annotations.readers import read_documents
from spcnet.annotations.splits import SPLITS, find_splits
from spcnet.errors import SPCNetError
from spcnet.io import read_image
from spcnet.io.raster import RasterImage
from spcnet.io.slide import Slide

logger = logging.getLogger(__name__)

SIDECAR_NAMES = "NAME.geojson, NAME_masks.png or NAME_labels.tif"
EXPECTED_FILES = (
    "COCO or labelme JSON, GeoJSON, ImageJ ROIs, YOLO text files, SIPaKMeD contours, "
    "label images named NAME_masks.png, or a UTF-8 CSV table with the columns image, x and y"
)


def read_labelled_directory(
    path: str | os.PathLike[str], class_map: ClassMap | None = None, split: str | None = None
) -> list[LabelledImage]:
    """Read the labelled images of a directory or of one label file. docs/labels.md lists the layouts.

    `class_map` maps class names to "cell", "nucleus" or "ignore". If `path` holds several splits, `split`
    must be "test", for the test split or else the validation split, or "train", for all the others.
    """
    if not Path(path).exists():
        raise SPCNetError(f"{path}: no such directory or file")
    path = Path(os.path.abspath(path))  # noqa: PTH100  # `resolve` would lose a symlink's name.
    if path.is_file() and yolo.CLASS_FILE_NAME.fullmatch(path.name):
        path = path.parent
    pairs, images = find_pairs(path)
    if not pairs:
        if any(path.glob("*_seg.npy")):
            raise SPCNetError(f"{path}: _seg.npy files are pickles, and are not read; save the masks as PNG")
        raise SPCNetError(f"{path}: no labels found; expected {EXPECTED_FILES}")
    pairs = select_split(pairs, path, split)
    if path.is_dir():
        check_unlabelled_images(pairs, images)
    if not any(pair.document.is_listed for pair in pairs):
        pairs.sort(key=lambda pair: pair.image)
    labelled_images = assemble_images(pairs, class_map, load_image)
    is_coco = pairs[0].document.format == Format.COCO
    if not is_coco and all(image.labels.is_empty for image in labelled_images):
        raise SPCNetError(f"{pairs[0].document.path}: no cells in it, nor in any other labels there")
    return labelled_images


def load_image(path: Path, document: Document) -> RasterImage | Slide | None:
    """COCO states each image's size, so a missing or damaged image is reported only when it is used."""
    if document.format != Format.COCO:
        return read_image(path, 1)
    if document.frame != Frame.STORED:
        with suppress(SPCNetError):
            image = read_image(path, document.page or 1)
            return image if image.orientation != 1 else None
    return None


def find_pairs(path: Path) -> tuple[list[Pair], list[Path]]:
    """The documents that `path` stands for, each with its image, and all the images that were found."""
    directory = path if path.is_dir() else path.parent
    if path.is_dir() and (path / ANNOTATIONS_FILE).exists():
        path = path / ANNOTATIONS_FILE
    label_paths = list(find_label_files(path)) if path.is_dir() else [path]
    class_files = list(find_class_files(directory))
    documents = read_documents(label_paths + class_files)
    listed_pairs = [Pair(get_listed_path(item), item) for item in documents if item.format == Format.COCO]
    if (
        documents
        and len(listed_pairs) == len(documents)
        and all(pair.image.exists() for pair in listed_pairs)
    ):
        return listed_pairs, []
    siblings = find_sibling_directories(directory)
    images = find_smears(directory)
    if not documents and path.is_dir():  # It is the images directory of a layout.
        label_paths = [file for sibling in siblings for file in find_label_files(sibling)]
        # The other splits' images take their own labels, which may have the same names.
        layout_images = find_smears(find_layout_directory(directory) or directory)
        pairs, _ = pair_documents(read_documents(label_paths + class_files), layout_images)
        return [pair for pair in pairs if pair.image.is_relative_to(directory)], images
    pairs, unpaired = pair_documents(documents, images)
    if unpaired:
        images += [file for sibling in siblings for file in find_smears(sibling)]
        images += filter(is_smear, filter(Path.is_file, list_implied_paths(unpaired)))
        pairs, unpaired = pair_documents(documents, images)
    return pairs + resolve_unpaired_documents(unpaired, has_pairs=bool(pairs)), images


def get_listed_path(document: Document) -> Path:
    return document.path.parent / parse_image_name(document.image_names[0])


def list_implied_paths(documents: list[Document]) -> Iterator[Path]:
    """Where `documents` may have their images outside the directory that was searched."""
    for document in documents:
        yield Path(os.path.normpath(get_listed_path(document)))
        if document.format == Format.COCO:  # annotations/instances_NAME.json lists the images of NAME/.
            directory = document.path.parent.parent / document.path.stem.partition("_")[2]
            yield directory / parse_image_name(document.image_names[0]).name


def resolve_unpaired_documents(documents: list[Document], has_pairs: bool) -> list[Pair]:
    """A missing image is an error, except that annotations.json keeps its path and a table skips it."""
    pairs, skipped = [], []
    for document in documents:
        if document.path.name == ANNOTATIONS_FILE:
            pairs.append(Pair(get_listed_path(document), document))
        elif document.format == Format.POINT_TABLE and has_pairs:
            skipped.append(document)
        elif document.format != Format.YOLO or document.annotations:
            raise SPCNetError(f"{document.path}: no image named {document.image_names[0]} beside it")
    if skipped:
        logger.warning(
            f"{skipped[0].path}: skipped the points of {len(skipped)} missing images, "
            f"such as {skipped[0].image_names[0]}"
        )
    return pairs


def select_split(pairs: list[Pair], root: Path, split: str | None) -> list[Pair]:
    """A document's split is named by its directories under `root`, or by a COCO file's name."""
    paths = {pair.document.path: pair.document.format == Format.COCO for pair in pairs}
    splits = {
        path: split_name
        for path, is_coco in paths.items()
        if path.parent.is_relative_to(root)
        for split_name in find_splits([*path.parent.relative_to(root).parts, path.stem if is_coco else ""])
    }
    found = [name for name in SPLITS if name in splits.values()]
    if len(found) < 2:
        return pairs
    if split is None:
        raise SPCNetError(
            f"{root}: it holds the splits {', '.join(found)}; give the directory or file of one"
        )
    return [pair for pair in pairs if (splits.get(pair.document.path) == found[-1]) == (split == "test")]


def check_unlabelled_images(pairs: list[Pair], images: list[Path]) -> None:
    """labelme and YOLO tools write no file for an image that was not opened, so such images are skipped."""
    formats = {pair.image.parent: set[Format]() for pair in pairs if not pair.document.is_listed}
    for image, document in pairs:
        formats.get(image.parent, set()).add(document.format)
    labelled = {pair.image for pair in pairs}
    unlabelled = [image for image in images if image.parent in formats and image not in labelled]
    for image in unlabelled:
        if formats[image.parent] & {Format.GEOJSON, Format.LABEL_IMAGE}:
            raise SPCNetError(f"{image}: no labels beside it; add its {SIDECAR_NAMES}, or move it elsewhere")
    if unlabelled:
        logger.warning(f"skipped {len(unlabelled)} images without a label file, such as {unlabelled[0]}")
