"""The files of ImageJ's ROI Manager: a zip of ROIs, or one ROI."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from zipfile import ZIP_STORED, ZipFile, ZipInfo, is_zipfile

import shapely
from roifile import ROI_TYPE, ImagejRoi

from spcnet.annotations.document import (
    COORDINATES_MARKER,
    ONLY_IMAGE,
    UNCLASSIFIED,
    Annotation,
    Document,
    Format,
    Frame,
    attribute_errors,
    check_unpacked_size,
)
from spcnet.annotations.file_names import is_hidden
from spcnet.annotations.planes import find_repeats

FILE_NAME = re.compile(r"(.*?)(?:[._ -]?(?:roi_?set|rois?))?\.(?:zip|roi)", re.IGNORECASE)
"""Group 1 is the image's name or stem."""
EXPORTED_ROI_NAME = re.compile(r"cell-(\d+)|nucleus-(\d+)-\d+")
GENERATED_ROI_NAME = re.compile(r"(?:roi)?[\d\W_]*|[\da-f]{8}(?:-[\da-f]+){4}|f\d+-c\d+", re.IGNORECASE)
"""The names that ImageJ, StarDist and Cellpose give to ROIs."""
OUTLINE_TYPES = (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED, ROI_TYPE.OVAL)


def list_roi_entries(archive: ZipFile) -> list[ZipInfo]:
    """Empty unless the archive holds nothing but ROIs."""
    entries = [
        item for item in archive.infolist() if not item.is_dir() and not is_hidden(Path(item.filename))
    ]
    return entries if all(entry.filename.lower().endswith(".roi") for entry in entries) else []


def is_roi_archive(path: Path) -> bool:
    """Whether `path` is a zip of ROIs. An image with no cells has an empty one, named as SPCNet does."""
    if not is_zipfile(path):
        return False
    with attribute_errors(path, "zip"), ZipFile(path) as archive:
        return bool(list_roi_entries(archive)) or (not archive.infolist() and path.name.endswith(".rois.zip"))


def read_documents(paths: list[Path]) -> Iterator[Document]:
    for path in paths:
        match = FILE_NAME.fullmatch(path.name)
        assert match
        is_single = path.suffix.lower() == ".roi"
        # A damaged archive is reported if it is named as ROIs.
        if is_single or is_roi_archive(path) or (match[1] != path.stem and not is_zipfile(path)):
            document = Document(
                path, Format.IMAGEJ, (match[1], path.stem) if match[1] else (path.stem, ONLY_IMAGE)
            )
            with attribute_errors(path, "ImageJ ROIs"):
                if is_single:
                    document.annotations.extend(parse_roi(path.stem, ImagejRoi.frombytes(path.read_bytes())))
                else:
                    document = read_archive(document)
            yield document


def read_archive(document: Document) -> Document:
    with ZipFile(document.path) as archive:
        entries = list_roi_entries(archive)
        check_unpacked_size(sum(entry.file_size for entry in entries))
        rois = [(Path(entry.filename).stem, ImagejRoi.frombytes(archive.read(entry))) for entry in entries]
        is_marked = archive.comment == COORDINATES_MARKER.encode()
    # ImageJ compresses what it saves, and version 1 of SPCNet did not.
    is_version_1 = not is_marked and all(
        entry.compress_type == ZIP_STORED and EXPORTED_ROI_NAME.fullmatch(Path(entry.filename).stem)
        for entry in entries
    )
    annotations, z_planes = [], []
    for file_stem, roi in rois:
        annotations += (parsed := parse_roi(file_stem, roi))
        z_planes += [roi.z_position or roi.position] * len(parsed)
    # The hull is valid even if a freehand outline crosses itself.
    hulls = [
        shapely.MultiPoint(item.polygons[0] if item.polygons else None).convex_hull for item in annotations
    ]
    repeats = find_repeats(annotations, hulls, z_planes)
    return replace(
        document,
        annotations=[annotation for index, annotation in enumerate(annotations) if index not in repeats],
        frame=Frame.UPRIGHT if is_version_1 else Frame.STORED,
        is_reviewed=any(roi.properties.get("is_reviewed") for _, roi in rois),
        is_export=is_marked or is_version_1,
    )


def parse_roi(file_stem: str, roi: ImagejRoi) -> list[Annotation]:
    """The class is the ROI's name without its trailing numbers."""
    name = roi.name or file_stem
    is_unnamed = bool(GENERATED_ROI_NAME.fullmatch(name))
    exported = EXPORTED_ROI_NAME.fullmatch(name)
    number = int(exported[1] or exported[2]) if exported else None
    annotation = Annotation(
        f"ROI {name!r}",
        UNCLASSIFIED if is_unnamed else name.rstrip("0123456789-_ .#"),
        default_category="cell" if is_unnamed else None,
        may_be_region=is_unnamed,
        key=number,
        parent_key=number,
        number=number,
        is_edited=bool(roi.properties.get("edited")),
    )
    parts = [part.astype(float) for part in roi.coordinates(multi=True)]
    if roi.roitype == ROI_TYPE.POINT:
        return [replace(annotation, point=point) for point in parts[0]]
    if roi.roitype in OUTLINE_TYPES or roi.composite:
        return [replace(annotation, polygons=parts)]
    kind = "rectangle" if roi.roitype == ROI_TYPE.RECT else roi.roitype.name.lower()
    return [replace(annotation, problem=f"is a {kind}, and not an outline; redraw it as a polygon")]
