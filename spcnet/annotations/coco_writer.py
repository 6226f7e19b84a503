"""Writing COCO files, for both predictions and labelled datasets."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any, TextIO

import numpy as np
from pycocotools import mask as rle

from spcnet.annotations.coco import (
    ANNOTATIONS_FILE,
    CATEGORY_LIST,
    CELL_CATEGORY_ID,
    NUCLEUS_CATEGORY_ID,
    STORED_COORDINATES,
)
from spcnet.annotations.labels import LabelledImage, NucleusPoint
from spcnet.annotations.masks import Mask, get_rle_counts
from spcnet.geometry import Array, compute_areas, round_coordinates
from spcnet.io.atomic import write_atomically


def drop_none_values(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


class CocoWriter:
    """Streams annotations to `file`, so that a long run is never held in memory.

    An annotation belongs to the most recently added image, and adding one returns its id.
    `attributes` become further keys, except those that are None.
    """

    def __init__(self, file: TextIO):
        self.file = file
        self.images: list[dict[str, Any]] = []
        self.annotation_count = 0

    def add_image(
        self, name: str, shape: tuple[int, int], pixel_size_um: float | None, **attributes: Any
    ) -> None:
        image = {"id": len(self.images) + 1, "file_name": name, "width": shape[1], "height": shape[0]}
        self.images.append(drop_none_values(image | {"pixel_size_um": pixel_size_um or None} | attributes))

    def add_polygon(self, category_id: int, polygon: Array, **attributes: Any) -> int:
        polygon = round_coordinates(polygon)
        return self._add_annotation(
            category_id,
            area=round(float(compute_areas(polygon)), 2),
            bbox=round_coordinates(np.concatenate([polygon.min(0), np.ptp(polygon, axis=0)])).tolist(),
            segmentation=[polygon.ravel().tolist()],
            **attributes,
        )

    def add_mask(self, category_id: int, mask: Mask, **attributes: Any) -> int:
        return self._add_annotation(
            category_id,
            area=int(rle.area(mask)),
            bbox=rle.toBbox(mask).tolist(),
            segmentation={"size": list(mask["size"]), "counts": get_rle_counts(mask)},
            **attributes,
        )

    def add_point(self, point: NucleusPoint) -> int:
        attributes = {"keypoints": [point.x, point.y, 2], "class": point.cell_class}  # 2 means visible.
        return self._add_annotation(NUCLEUS_CATEGORY_ID, **attributes)

    def _add_annotation(self, category_id: int, **attributes: Any) -> int:
        self.annotation_count += 1
        ids = {"id": self.annotation_count, "image_id": len(self.images), "category_id": category_id}
        separator = ",\n" if self.annotation_count > 1 else "\n"
        self.file.write(separator + json.dumps(ids | {"iscrowd": 0} | drop_none_values(attributes)))
        return self.annotation_count


@contextmanager
def open_coco_writer(path: Path, info: dict[str, Any]) -> Iterator[CocoWriter]:
    info = info | {"coordinates": STORED_COORDINATES}
    with path.open("w", encoding="ascii") as file:
        file.write(
            f'{{"info": {json.dumps(info)},\n"categories": {json.dumps(CATEGORY_LIST)},\n"annotations": ['
        )
        yield (writer := CocoWriter(file))
        file.write(f'\n],\n"images": {json.dumps(writer.images)}}}\n')


def write_labelled_images(images: list[LabelledImage], directory: Path) -> None:
    """Write the annotations.json of `images`, which must be under `directory`. Masks are compressed RLE."""
    categories = images[0].fully_labelled_categories
    info = {"fully_labelled": sorted(categories)}
    with write_atomically(directory / ANNOTATIONS_FILE) as path, open_coco_writer(path, info) as writer:
        for image in images:
            labels, own_categories = image.labels, image.fully_labelled_categories
            writer.add_image(
                image.path.relative_to(directory).as_posix(),
                labels.shape,
                image.pixel_size_um,
                fully_labelled=None if own_categories == categories else sorted(own_categories),
                page=image.page,
            )
            cell_ids = [
                writer.add_mask(CELL_CATEGORY_ID, mask, source=source)
                for mask, source in zip_longest(labels.cells, labels.sources)
            ]
            for mask, index in zip(labels.nuclei, labels.nucleus_cells, strict=True):
                writer.add_mask(NUCLEUS_CATEGORY_ID, mask, cell_id=None if index is None else cell_ids[index])
            for point in labels.points:
                writer.add_point(point)
            for mask in labels.ignored_regions:
                writer.add_mask(CELL_CATEGORY_ID, mask, iscrowd=1)
