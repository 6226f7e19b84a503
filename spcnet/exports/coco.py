"""COCO: one file per run, in the layout that training and `spcnet evaluate` read."""

import json
import math
from collections.abc import Collection, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from spcnet.annotations import CELL_CATEGORY_ID, NUCLEUS_CATEGORY_ID
from spcnet.annotations.coco_writer import CocoWriter, drop_none_values, open_coco_writer
from spcnet.cells import Cells
from spcnet.polygons import trim_polygon


def list_fully_labelled_categories(cells: Cells) -> list[str]:
    """For a reviewed image. Only the border can explain a missing nucleus; any other was not drawn."""
    is_nucleus_missing = np.isnan(cells.nuclear_areas) & ~cells.cut_by_border
    return (
        ["cell"]
        if is_nucleus_missing.any() or (len(cells) and not len(cells.nuclei))
        else ["cell", "nucleus"]
    )


def add_cells(writer: CocoWriter, name: str, cells: Cells) -> None:
    """Add one image with its annotations."""
    writer.add_image(
        name,
        cells.shape,
        cells.pixel_size_um,
        pixel_aspect=None if cells.pixel_aspect == 1 else cells.pixel_aspect,
        settings=drop_none_values(asdict(cells.settings)),
        warnings=list(cells.warnings) or None,
        is_reviewed=bool(cells.is_reviewed),
        fully_labelled=list_fully_labelled_categories(cells) if cells.is_reviewed else None,
        **cells.provenance | {"page": cells.page},
    )
    scores = [None if math.isnan(score) else round(score, 4) for score in cells.scores.tolist()]
    flags = zip(cells.numbers.tolist(), cells.cut_by_border.tolist(), cells.is_edited.tolist(), strict=True)
    cell_ids = [
        writer.add_polygon(
            CELL_CATEGORY_ID,
            trim_polygon(polygon),
            score=score,
            cut_by_border=is_cut,
            number=number,
            edited=is_edited or None,
        )
        for polygon, score, (number, is_cut, is_edited) in zip(cells.polygons, scores, flags, strict=True)
    ]
    for nucleus, index in zip(cells.nuclei, cells.nucleus_cells, strict=True):
        writer.add_polygon(
            NUCLEUS_CATEGORY_ID, trim_polygon(nucleus), score=scores[index], cell_id=cell_ids[index]
        )


def mark_unreviewed_images(images: list[dict[str, Any]]) -> None:
    """Beside reviewed `images`, declare the others partly labelled: their missed cells are not background."""
    if any(image["is_reviewed"] for image in images):
        for image in images:
            image.setdefault("fully_labelled", [])


def write_coco(results: Iterable[tuple[str, Cells]], path: Path, info: dict[str, Any]) -> None:
    with open_coco_writer(path, info) as writer:
        for name, cells in results:
            add_cells(writer, name, cells)
        mark_unreviewed_images(writer.images)


def merge_coco(
    results: Collection[tuple[str, Cells]], previous_path: Path, path: Path, info: dict[str, Any]
) -> None:
    """Write `results` and the other images of `previous_path`, an earlier export, to `path`."""
    write_coco(results, path, info)
    document, added = (json.loads(file.read_bytes()) for file in (previous_path, path))
    replaced_keys = {(name, cells.page) for name, cells in results}
    images = [
        image for image in document["images"] if (image["file_name"], image.get("page")) not in replaced_keys
    ]
    image_ids = {image["id"] for image in images}
    annotations = [entry for entry in document["annotations"] if entry["image_id"] in image_ids]
    image_offset = max(image_ids, default=0)
    annotation_offset = max((entry["id"] for entry in annotations), default=0)
    offsets = {"id": annotation_offset, "cell_id": annotation_offset, "image_id": image_offset}
    images += [image | {"id": image["id"] + image_offset} for image in added["images"]]
    annotations += [
        entry | {key: entry[key] + offset for key, offset in offsets.items() if key in entry}
        for entry in added["annotations"]
    ]
    mark_unreviewed_images(images)
    path.write_text(json.dumps(added | {"annotations": annotations, "images": images}), "ascii")
