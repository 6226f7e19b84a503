"""What one labelled directory contributes to scenes: images, cut-out cells and debris."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from spcnet.annotations import LabelledImage
from spcnet.config import Config
from spcnet.geometry import Array
from spcnet.model import SPCNet

from ..distributed import DistributedContext
from .cutouts import cut_isolated_objects, cut_labelled_cells, cut_small_cells
from .patch import Patch
from .preprocessing import (
    MAX_CROP_PX,
    add_ignored_regions,
    compute_image_zooms,
    compute_median_side_px,
    load_patch,
)
from .pseudo_labels import CONFIDENT_WEIGHT, add_pseudo_labels
from .scale_windows import ScaleImage
from .teacher import TeacherOutline, predict_outlines
from .workers import get_worker_count, map_indices

HARD_CELL_PRIORITY = 2.5
"""How much more often a scene is centred on a cell that has no confident outline."""


@dataclass(frozen=True)
class SceneSource:
    images: list[Patch]
    cutouts: list[Patch]
    debris: list[Patch]
    scale_images: list[ScaleImage]
    has_cell_crops: bool
    """Whether `images` are small crops of one cell each, with nothing else labelled."""

    @classmethod
    def from_images(
        cls,
        images: list[LabelledImage],
        config: Config,
        context: DistributedContext,
        teacher: SPCNet | None = None,
    ) -> "SceneSource":
        """`teacher` outlines the cells of images that are not fully labelled."""
        zooms = compute_image_zooms(images, config)
        has_cell_crops = (
            not any(image.fully_labelled_categories for image in images)
            and any(image.labels.cells for image in images)
            and compute_median_side_px(images, config) <= MAX_CROP_PX
        )
        lacks_outlines = [
            not has_cell_crops and "cell" not in image.fully_labelled_categories for image in images
        ]
        indices, worker_count = range(len(images)), get_worker_count(context.device.type)
        patches = list(
            map_indices(lambda index: load_patch(images[index], zooms[index], 3), indices, worker_count)
        )

        def predict_missing_outlines(index: int) -> list[TeacherOutline] | None:
            if not (teacher and lacks_outlines[index]):
                return None
            teacher_zoom = config.pixel_size_um / teacher.config.pixel_size_um
            return predict_outlines(teacher, patches[index], patches[index].zoom * teacher_zoom)

        teacher_outlines = context.map_items(predict_missing_outlines, list(indices))

        def prepare_image(index: int) -> tuple[Patch, list[Patch], ScaleImage | None]:
            patch, fully_labelled_categories = patches[index], images[index].fully_labelled_categories
            if (outlines := teacher_outlines[index]) is not None:
                patch = add_pseudo_labels(patch, outlines, "nucleus" in fully_labelled_categories)
                patch = add_ignored_regions(patch, images[index].labels)
            if has_cell_crops:
                cutouts = cut_labelled_cells(patch)
            else:
                cutouts = cut_isolated_objects(patch, fully_labelled_categories)
            if lacks_outlines[index]:
                cutouts += cut_small_cells(patch)
            if not config.scale_widths:
                return patch, cutouts, None
            return patch, cutouts, ScaleImage.from_image(images[index], zooms[index], patch)

        prepared = list(map_indices(prepare_image, indices, worker_count))
        cutouts = [cutout for _, image_cutouts, _ in prepared for cutout in image_cutouts]
        return cls(
            images=[patch for patch, _, _ in prepared],
            cutouts=[cutout for cutout in cutouts if cutout.instances],
            debris=[cutout for cutout in cutouts if not cutout.instances],
            scale_images=[scale_image for _, _, scale_image in prepared if scale_image],
            has_cell_crops=has_cell_crops,
        )

    @cached_property
    def cell_priorities(self) -> list[Array]:
        """For each image, the relative frequency with which each instance is a scene's centre."""
        image_weights = (np.array([instance.weight for instance in image.instances]) for image in self.images)
        return [np.where(weights < CONFIDENT_WEIGHT, HARD_CELL_PRIORITY, 1) for weights in image_weights]

    @cached_property
    def image_probabilities(self) -> Array:
        weights = np.array([priorities.sum() + 1 for priorities in self.cell_priorities]) ** 0.6
        return weights / weights.sum()
