"""Assembling `LabelledImage`s from label files and the images that they belong to."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from spcnet.annotations import label_image
from spcnet.annotations.classes import ClassMap, normalise_class_map
from spcnet.annotations.conversion import (
    check_annotations,
    check_class_names,
    convert_annotations,
    find_category,
    is_semantic_mask,
)
from spcnet.annotations.document import Annotation, Document, Format, Frame
from spcnet.annotations.labels import LabelledImage, Labels, check_shape
from spcnet.annotations.orientation import convert_to_stored_frame, find_frame, get_frame_shape
from spcnet.annotations.pairing import Pair, pair_documents, select_documents
from spcnet.annotations.readers import is_label_file, read_documents
from spcnet.errors import SPCNetError
from spcnet.io import is_image, read_image
from spcnet.io.raster import RasterImage
from spcnet.io.slide import Slide

MIN_NUCLEI_PER_CELL = 0.9
"""With fewer, the nuclei of sidecar files do not count as fully labelled."""

type ImageLoader = Callable[[Path, Document], RasterImage | Slide | None]
"""Reads the image of a document. With None, the size that the document states is trusted."""


def read_label_files(
    label_paths: Iterable[Path],
    image_paths: Iterable[Path],
    class_map: ClassMap | None = None,
    *,
    default_image: Path | None = None,
    read_pixels: Callable[[Path], RasterImage | Slide] | None = None,
) -> list[LabelledImage]:
    """Read label files of any format, for those of `image_paths` that they name. Other files are skipped.

    `default_image` gets a sidecar file that names no image, or a label image of any name, if that is the
    only file with labels. `read_pixels` replaces `read_image`.
    """
    label_paths, image_paths = list(label_paths), list(image_paths)
    documents = read_documents(label_paths)
    if default_image and not documents:
        documents = [
            label_image.create_document(path, Format.LABEL_IMAGE, path.name)
            for path in label_paths
            if not is_label_file(path) and is_image(path)
        ]
    pairs, unpaired = pair_documents(documents, image_paths)
    if default_image and not pairs and len({document.image_names for document in unpaired}) == 1:
        pairs = [Pair(default_image, document) for document in unpaired if not document.is_listed]

    def load_image(path: Path, document: Document) -> RasterImage | Slide:
        return read_pixels(path) if read_pixels else read_image(path, document.page or 1)

    return assemble_images(pairs, class_map, load_image)


def assemble_images(
    pairs: list[Pair], class_map: ClassMap | None, load_image: ImageLoader
) -> list[LabelledImage]:
    class_map = normalise_class_map(class_map)
    selected = select_documents(pairs)
    check_class_names([document for _, documents in selected for document in documents], class_map)
    entries = []
    for path, documents in selected:
        main_document = load_document(documents[0])
        image = load_image(path, main_document)
        labels = build_labels(path, [main_document, *documents[1:]], image, class_map)
        entries.append((path, main_document, labels))
    groups: dict[Hashable, list[Labels]] = defaultdict(list)
    for _, document, labels in entries:
        groups[get_completeness_group(document)].append(labels)
    assumed = {key: infer_categories(group, is_coco=isinstance(key, Path)) for key, group in groups.items()}
    images = []
    for path, document, labels in entries:
        declared = document.fully_labelled_categories
        if document.is_reviewed:
            declared = infer_categories([labels], is_coco=False)
        categories = assumed[get_completeness_group(document)] if declared is None else declared
        images.append(
            LabelledImage(
                path, labels, categories, document.pixel_size_um, declared is not None, document.page
            )
        )
    return images


def load_document(document: Document) -> Document:
    return document.load() if document.load else document


def get_completeness_group(document: Document) -> Hashable:
    """Completeness is inferred for each COCO file, each format without cell outlines, and the rest."""
    if document.format == Format.COCO:
        return document.path
    return document.format if document.format in (Format.POINT_TABLE, Format.NUCLEUS_IMAGE) else None


def infer_categories(group: list[Labels], is_coco: bool) -> frozenset[str]:
    """The categories that count as fully labelled where no file declares them."""
    cell_count = sum(len(labels.cells) for labels in group)
    nucleus_count = sum(len(labels.nuclei) for labels in group)
    if any(labels.points for labels in group) or (nucleus_count and not cell_count):
        return frozenset({"nucleus"})
    has_all_nuclei = nucleus_count and (is_coco or nucleus_count >= MIN_NUCLEI_PER_CELL * cell_count)
    return frozenset({"cell", "nucleus"} if has_all_nuclei else {"cell"})


@contextmanager
def prefix_errors(document: Document) -> Iterator[None]:
    try:
        yield
    except SPCNetError as error:
        image_name = f"{document.image_names[0]}: " if document.is_listed else ""
        raise SPCNetError(f"{document.path}: {image_name}{error}") from error


def build_labels(
    path: Path, documents: list[Document], image: RasterImage | Slide | None, class_map: ClassMap
) -> Labels:
    main_document, annotations = documents[0], list[Annotation]()
    shape = image.shape if image else main_document.shape
    assert shape
    for document in documents:
        has_nuclei = any(find_category(annotation, class_map) == "nucleus" for annotation in annotations)
        if document.format == Format.NUCLEUS_IMAGE and has_nuclei:
            if document.is_export:
                continue
            raise SPCNetError(
                f"{path}: both {main_document.path.name} and {document.path.name} contain nuclei; keep one"
            )
        loaded = load_document(document)
        with prefix_errors(document):
            annotations += fit_annotations(loaded, shape, image, class_map)
    with prefix_errors(main_document):
        labels = convert_annotations(annotations, shape, class_map)
        if main_document.format != Format.COCO:
            labels.sources = []  # Only COCO stores them, and a checkpoint's digest covers this list.
        elif is_semantic_mask(labels.cells or labels.nuclei):
            raise SPCNetError("it has one mask for several objects; give each its own annotation")
    return labels


def fit_annotations(
    document: Document, shape: tuple[int, int], image: RasterImage | Slide | None, class_map: ClassMap
) -> list[Annotation]:
    """The validated annotations of `document`, in the coordinates of the stored pixels of `shape`."""
    frame, orientation = (find_frame(document, image), image.orientation) if image else (Frame.STORED, 1)
    frame_shape, annotations = get_frame_shape(shape, orientation, frame), document.annotations
    check_shape(frame_shape, document.shape or frame_shape)
    if document.format == Format.YOLO:
        annotations = [
            replace(item, polygons=[part * frame_shape[::-1] for part in item.polygons])
            for item in annotations
        ]
    check_annotations(annotations, frame_shape, class_map, is_shape_stated=document.shape is not None)
    if frame == Frame.STORED:
        return annotations
    return [convert_to_stored_frame(annotation, frame_shape, orientation) for annotation in annotations]
