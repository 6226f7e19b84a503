"""A teacher's pixel sizes for images whose labels state none."""

import sys
from dataclasses import replace

import numpy as np

from spcnet.annotations import LabelledImage
from spcnet.evaluation.matching import LOOSE_IOU, MATCH_IOU, compute_mask_ious, match_instances
from spcnet.model import SPCNet
from spcnet.preprocessing.scale import SCALE_WARNINGS, pool_scales

from .datasets import DatasetSplit, subsample_images
from .preprocessing import MAX_CROP_PX, compute_median_side_px, resolve_pixel_sizes

UNRELIABLE_SOURCES = ("uncertain", "fallback")
AGREEMENT_OCTAVES = 0.25
"""Within this log2 distance the outlines' scale is used, so that rounds of self-training cannot drift."""
MAX_PROBE_IMAGES = 8
MIN_MATCH_RATIO = 0.9
"""The teacher's scale must match this fraction of the labels that are matched at the outlines' scale."""


def estimate_missing_pixel_sizes(teacher: SPCNet, dataset: DatasetSplit) -> DatasetSplit:
    """Images without `pixel_size_um` get the teacher's estimate, unless their outlines give a better scale.

    The size of the outlines misleads where only small or only large cells are labelled, and training at
    that scale would shift the model's estimate for every other image.
    """
    images = dataset.images
    has_outlines = any(image.labels.cells or image.labels.nuclei for image in dataset.training)
    if all(image.pixel_size_um for image in images):
        return dataset
    if has_outlines and compute_median_side_px(dataset.training, teacher.config) <= MAX_CROP_PX:
        return dataset  # A single-cell crop shows too little for an estimate.
    estimates = [teacher.estimate_scale(image.read_pixels()) for image in images]
    scales = pool_scales(estimates, [image.labels.shape for image in images])
    estimated = dataset.replace_images(
        [
            replace(image, pixel_size_um=image.pixel_size_um or scale.zoom * teacher.config.pixel_size_um)
            for image, scale in zip(images, scales, strict=True)
        ]
    )
    unreliable = [
        (image, scale)
        for image, scale in zip(images, scales, strict=True)
        if not image.pixel_size_um and scale.source in UNRELIABLE_SOURCES
    ]
    if not has_outlines:
        for image, scale in unreliable:
            warning = SCALE_WARNINGS[scale.source]
            print(f"{image.path}: {warning}; add its pixel_size_um to annotations.json", file=sys.stderr)
        return estimated
    pixel_sizes_um, outline_pixel_sizes_um = (
        resolve_pixel_sizes(split.images, teacher.config, split.training) for split in (estimated, dataset)
    )
    distance_octaves = np.abs(np.log2(pixel_sizes_um) - np.log2(outline_pixel_sizes_um)).mean()
    if distance_octaves < AGREEMENT_OCTAVES or 2 * len(unreliable) > len(images):
        return dataset
    match_count, outline_match_count = (
        count_matched_labels(teacher, split.training) for split in (estimated, dataset)
    )
    return estimated if match_count >= max(1, MIN_MATCH_RATIO * outline_match_count) else dataset


def count_matched_labels(model: SPCNet, images: list[LabelledImage]) -> int:
    """The cells and nuclei that `model` finds in a sample of `images`, at their given or outlines' scale."""
    sample, match_count = subsample_images(images, MAX_PROBE_IMAGES), 0
    for image, pixel_size_um in zip(sample, resolve_pixel_sizes(sample, model.config, images), strict=True):
        predicted = model.segment(image.read_pixels(), pixel_size=pixel_size_um).to_masks()
        match_count += len(
            match_instances(compute_mask_ious(image.labels.cells, predicted.cells), MATCH_IOU)[0]
        )
        match_count += len(
            match_instances(compute_mask_ious(image.labels.nuclei, predicted.nuclei), LOOSE_IOU)[0]
        )
    return match_count
