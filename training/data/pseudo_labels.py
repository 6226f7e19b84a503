"""Self-training: which of a teacher's outlines become labels, and what stays out of the loss."""

from dataclasses import replace

import numpy as np

from spcnet.geometry import Array, compute_diameters
from spcnet.io.pixels import convert_to_grey
from spcnet.synthetic.sprite import blur_image

from .patch import (
    KNOWN,
    NO_OUTLINES,
    UNKNOWN,
    Instance,
    Patch,
    create_disc_outline,
    dilate_mask,
    rasterise_cells,
    rasterise_outlines,
)
from .preprocessing import compute_stain_mask, create_point_instance
from .teacher import TeacherOutline

CONFIDENT_WEIGHT, UNCERTAIN_WEIGHT = 0.5, 0.15
MIN_QUALITY, MIN_AGREEMENT = 0.7, 0.86
"""An outline that reaches both is confident."""
MIN_LABEL_PEAK_HEIGHT = 0.15
"""Below this the teacher has not detected the labelled cell, and its outline is not used."""
MAX_OFFSET_PX = 4
"""The outline is not used if the centre of its nucleus is further than this from the point label."""
MIN_NUCLEUS_SCORE = 0.25
"""Outlines of nuclei may include those of white blood cells. One that scores less is ignored."""
UNLABELLED_SCORE_RANGES = {True: (0.5, 0.8), False: (0.15, 0.65)}
"""By `has_all_nuclei`. An unlabelled peak is background below the range, ignored in it, and a cell above."""
CLUMP_OPTICAL_DENSITY = 0.45
"""The teacher misses cells in darker regions, so incomplete labels give no background there."""
ASSUMED_CELL_RADIUS_PX, MIN_IGNORED_RADIUS_PX = 30, 6
"""At the working scale: around a point without an outline, and around an ignored peak."""


def create_pseudo_label(outline: TeacherOutline, nucleus: Array | None) -> Instance:
    is_confident = outline.quality >= MIN_QUALITY and outline.agreement >= MIN_AGREEMENT
    return Instance(outline.cell, nucleus, CONFIDENT_WEIGHT if is_confident else UNCERTAIN_WEIGHT)


def complete_instance(label: Instance, outline: TeacherOutline, zoom: float) -> Instance | None:
    """`label` with the teacher's outlines for what it lacks, or None if it may be a white blood cell."""
    if label.cell is not None:
        return label
    if not label.is_point:
        return (
            create_pseudo_label(outline, label.anchor_outline) if outline.score >= MIN_NUCLEUS_SCORE else None
        )
    if outline.nucleus is None:  # An outline without a nucleus would move the anchor off the point.
        return label
    offset_px = np.linalg.norm(outline.nucleus.mean(0) - label.centre) * zoom
    if outline.peak_height < MIN_LABEL_PEAK_HEIGHT or offset_px > MAX_OFFSET_PX:
        return create_point_instance(outline.centre, zoom)
    return create_pseudo_label(outline, outline.nucleus)


def select_instances(
    image: Patch, outlines: list[TeacherOutline], has_all_nuclei: bool
) -> tuple[list[Instance], list[TeacherOutline]]:
    """The instances to train on, and the outlines that count as neither cell nor background."""
    instances, ignored = list[Instance](), list[TeacherOutline]()
    label_count = len(image.instances)
    for label, outline in zip(image.instances, outlines[:label_count], strict=True):
        if instance := complete_instance(label, outline, image.zoom):
            instances.append(instance)
        else:
            ignored.append(outline)
    # A second peak within a labelled cell is no cell, or the metric `extra` would grow with each round.
    labelled_mask = rasterise_cells(image.instances, image.optical_density.shape)
    max_background_score, min_cell_score = UNLABELLED_SCORE_RANGES[has_all_nuclei]
    for outline in outlines[label_count:]:
        column, row = outline.centre.astype(int)
        if outline.score >= min_cell_score and not labelled_mask[row, column]:
            instances.append(create_pseudo_label(outline, outline.nucleus))
        elif outline.score > max_background_score:
            ignored.append(outline)
    return instances, ignored


def compute_outlined_mask(image: Patch, instances: list[Instance], ignored: list[TeacherOutline]) -> Array:
    """True on and around confident cells, except where an uncertain or ignored cell may overlap them."""
    confident, uncertain = [], [outline.cell for outline in ignored]
    for instance in instances:
        if instance.weight >= CONFIDENT_WEIGHT:
            confident.append(instance.outline)
        elif instance.cell is not None:
            uncertain.append(instance.cell)
        else:
            uncertain.append(create_disc_outline(instance.centre, ASSUMED_CELL_RADIUS_PX / image.zoom))
    is_confident, is_uncertain = (
        dilate_mask(rasterise_outlines(outlines, image.optical_density.shape), 3) > 0
        for outlines in (confident, uncertain)
    )
    return is_confident & ~is_uncertain


def compute_unlabelled_clump_mask(image: Patch, instances: list[Instance]) -> Array:
    """True in dark regions, except in the labelled cells of `image` and on the nuclei of `instances`."""
    shape = image.optical_density.shape
    is_dark = blur_image(convert_to_grey(image.optical_density), 6) > CLUMP_OPTICAL_DENSITY
    nucleus_mask = rasterise_outlines([instance.anchor_outline for instance in instances], shape)
    return is_dark & ((rasterise_cells(image.instances, shape) | nucleus_mask) == 0)


def build_ignore_mask(
    image: Patch, instances: list[Instance], ignored: list[TeacherOutline], has_all_nuclei: bool
) -> Array:
    shape = image.optical_density.shape
    instance_mask = rasterise_outlines([instance.outline for instance in instances], shape)
    is_foreground = (dilate_mask(compute_stain_mask(image), 3) | instance_mask) > 0
    ignore_mask = np.where(is_foreground, NO_OUTLINES, KNOWN).astype(np.uint8)
    if has_all_nuclei:
        ignore_mask[compute_outlined_mask(image, instances, ignored)] = KNOWN
    else:
        ignore_mask[is_foreground & compute_unlabelled_clump_mask(image, instances)] = UNKNOWN
    discs = []
    for outline in ignored:
        nucleus_px = 0 if outline.nucleus is None else float(compute_diameters(outline.nucleus))
        radius_px = max(MIN_IGNORED_RADIUS_PX / image.zoom, 0.8 * nucleus_px)
        discs.append(create_disc_outline(outline.centre, radius_px))
    ignore_mask[rasterise_outlines(discs, shape) > 0] = UNKNOWN
    return ignore_mask


def add_pseudo_labels(image: Patch, outlines: list[TeacherOutline], has_all_nuclei: bool) -> Patch:
    """`image` with new instances and a new ignore mask, given `outlines` from `predict_outlines`.

    `has_all_nuclei` says that every nucleus has an outline or a point label.
    """
    instances, ignored = select_instances(image, outlines, has_all_nuclei)
    ignore_mask = build_ignore_mask(image, instances, ignored, has_all_nuclei)
    return replace(image, instances=instances, ignore_mask=ignore_mask)
