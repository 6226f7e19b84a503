"""Labelled images as patches near the working scale."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
from pycocotools import mask as rle

from spcnet.annotations import LabelledImage, Labels
from spcnet.config import Config
from spcnet.errors import SPCNetError
from spcnet.geometry import Array, compute_diameters
from spcnet.inference.scale_search import compute_zoom_from_diameters
from spcnet.io import RasterImage
from spcnet.io.pixels import convert_to_grey, resize_image
from spcnet.preprocessing.illumination import estimate_illumination, get_frame_box
from spcnet.preprocessing.optical_density import compute_optical_density, estimate_background_intensity

from .patch import (
    MIN_TRACEABLE_AREA_PX,
    NO_OUTLINES,
    UNKNOWN,
    Instance,
    Patch,
    create_disc_outline,
    dilate_mask,
    rasterise_cells,
    rasterise_outlines,
    trace_contour,
)

MAX_THREADS = 4
MAX_CROP_PX = 192
"""Images are single-cell crops if their median longer side, at the working scale, is at most this."""
STORED_SCALE = 1.4
"""Patches are kept this much larger than the working scale, so that enlarged ones stay sharp."""
MIN_STAIN_OPTICAL_DENSITY = 0.045
"""A pixel is foreground if its optical density exceeds the local background's by this much."""
POINT_NUCLEUS_RADIUS_PX, POINT_CELL_RADIUS_PX = 5.5, 45
"""The assumed radii of the nucleus and of the cell at a point label, at the working scale."""


def compute_zoom_from_outlines(images: list[LabelledImage], config: Config) -> float:
    """The zoom to the working scale, from the median sizes of the labelled cells and nuclei of `images`."""
    cell_areas = [rle.area(mask) for image in images for mask in image.labels.cells]
    nucleus_areas = [rle.area(mask) for image in images for mask in image.labels.nuclei]
    if not cell_areas and not nucleus_areas:
        raise SPCNetError(
            f"{images[0].path.parent}: no outline gives the scale; "
            "add pixel_size_um to each image in annotations.json, or give --from or --teacher"
        )
    cell_px, nucleus_px = (
        2 * np.sqrt(np.median(areas) / np.pi) if areas else None for areas in (cell_areas, nucleus_areas)
    )
    return compute_zoom_from_diameters(
        config, cell_px, nucleus_px if config.anchored or not cell_px else None
    )


def resolve_pixel_sizes(
    images: list[LabelledImage], config: Config, reference_images: list[LabelledImage] | None = None
) -> list[float]:
    """Each image's `pixel_size_um`, else the one that the labels of `reference_images` or `images` imply."""
    get_zoom = cache(lambda: compute_zoom_from_outlines(reference_images or images, config))
    return [image.pixel_size_um or get_zoom() * config.pixel_size_um for image in images]


def compute_image_zooms(images: list[LabelledImage], config: Config) -> list[float]:
    """For each image, the factor that resizes it to the working scale."""
    return [
        float(pixel_size_um / config.pixel_size_um) for pixel_size_um in resolve_pixel_sizes(images, config)
    ]


def compute_median_side_px(images: list[LabelledImage], config: Config) -> float:
    """The median longer side of `images` at the working scale."""
    zooms = compute_image_zooms(images, config)
    return float(
        np.median([max(image.labels.shape) * zoom for image, zoom in zip(images, zooms, strict=True)])
    )


def load_grey_patches(images: list[LabelledImage], config: Config) -> list[Patch]:
    """The patches have one channel, whatever `config.input_channels` is."""
    with ThreadPoolExecutor(MAX_THREADS) as executor:
        return list(executor.map(load_patch, images, compute_image_zooms(images, config)))


def resize_and_correct(pixels: Array, zoom: float) -> Array:
    """Resize by `zoom`, with the margin and the shading removed as in inference."""
    illumination = estimate_illumination(RasterImage(pixels))
    return illumination.correct_pixels(resize_image(pixels, zoom), get_frame_box(pixels.shape))


def load_patch(image: LabelledImage, zoom: float, channel_count: int = 1) -> Patch:
    """`zoom` resizes `image` to the working scale.

    A grey image has one channel even if `channel_count` is 3, so that scenes tint it.
    """
    original = image.read_pixels()
    if channel_count == 1 or is_grey(original):
        original = convert_to_grey(original)
    storage_zoom = min(1, zoom * STORED_SCALE)
    pixels, patch_zoom = resize_and_correct(original, storage_zoom), zoom / storage_zoom
    factors_xy = np.divide(pixels.shape[1::-1], original.shape[1::-1]).astype(np.float32)
    outlined = [
        instance.transform_outlines(lambda points: points * factors_xy) for instance in trace_instances(image)
    ]
    points = [
        create_point_instance(factors_xy * (point.x, point.y), patch_zoom) for point in image.labels.points
    ]
    optical_density = compute_optical_density(pixels, estimate_background_intensity(pixels))
    patch = Patch(optical_density, outlined + points, zoom=patch_zoom)

    if "cell" in image.fully_labelled_categories:
        ignore_mask = build_border_ignore_mask(patch)
    elif "nucleus" in image.fully_labelled_categories:
        return add_ignored_regions(filter_nucleus_labels(patch), image.labels)
    else:
        labelled_mask = rasterise_outlines([instance.outline for instance in patch.instances], pixels.shape)
        ignore_mask = UNKNOWN * (1 - dilate_mask(labelled_mask, 1))
    point_cells = [create_disc_outline(point.centre, POINT_CELL_RADIUS_PX / patch_zoom) for point in points]
    point_mask = rasterise_outlines(point_cells, pixels.shape)
    patch = replace(patch, ignore_mask=np.maximum(ignore_mask, NO_OUTLINES * point_mask))
    return add_ignored_regions(patch, image.labels)


def add_ignored_regions(patch: Patch, labels: Labels) -> Patch:
    """Set the ignore mask to UNKNOWN in `labels.ignored_regions`, except under the cells of `patch`."""
    if not labels.ignored_regions:
        return patch
    assert patch.ignore_mask is not None
    region_mask = np.ascontiguousarray(rle.decode(rle.merge(labels.ignored_regions)))
    region_mask = cv2.resize(region_mask, patch.size.tolist(), interpolation=cv2.INTER_NEAREST_EXACT)
    is_ignored = region_mask > rasterise_cells(patch.instances, region_mask.shape)
    return replace(patch, ignore_mask=np.where(is_ignored, np.uint8(UNKNOWN), patch.ignore_mask))


def is_grey(pixels: Array) -> bool:
    """True also for a grey image that was saved as RGB."""
    sample = np.atleast_3d(pixels[::4, ::4]).astype(np.float32)
    return bool(np.ptp(sample, axis=2).max() <= 0.01 * sample.max())


def create_point_instance(centre: Array, zoom: float) -> Instance:
    return Instance(None, create_disc_outline(centre, POINT_NUCLEUS_RADIUS_PX / zoom), weight=0)


def trace_instances(image: LabelledImage) -> list[Instance]:
    """One instance for each nucleus mask, then one for each cell mask that has no nucleus."""
    labels = image.labels
    cells, nuclei = (
        [
            trace_contour(rle.decode(mask)) if rle.area(mask) >= MIN_TRACEABLE_AREA_PX else None
            for mask in masks
        ]
        for masks in (labels.cells, labels.nuclei)
    )
    with_nucleus = [
        Instance(None if cell_index is None else cells[cell_index], nucleus)
        for nucleus, cell_index in zip(nuclei, labels.nucleus_cells, strict=True)
        if nucleus is not None
    ]
    paired_ids = {id(instance.cell) for instance in with_nucleus}
    return with_nucleus + [
        Instance(cell, None) for cell in cells if cell is not None and id(cell) not in paired_ids
    ]


def subtract_background(image: Patch) -> Array:
    """The optical density minus that of the local background, which shading and padding can raise above 0."""
    smoothed = cv2.GaussianBlur(image.optical_density, (0, 0), 2)
    kernel = np.ones((2 * int(60 / image.zoom) + 1,) * 2, np.uint8)
    background = cv2.blur(cv2.morphologyEx(smoothed, cv2.MORPH_OPEN, kernel), kernel.shape)
    max_background = np.percentile(background, 60, axis=(0, 1)).astype(np.float32) + 0.03
    return image.optical_density - np.minimum(background, max_background)


def compute_stain_mask(image: Patch) -> Array:
    smoothed = cv2.GaussianBlur(convert_to_grey(subtract_background(image)), (0, 0), 0.8)
    return (smoothed > MIN_STAIN_OPTICAL_DENSITY).astype(np.uint8)


def build_border_ignore_mask(image: Patch) -> Array:
    """UNKNOWN on unlabelled stain that touches the border: even full labels omit many cells that it cuts."""
    cell_mask = rasterise_cells(image.instances, image.optical_density.shape)
    _, components = cv2.connectedComponents(compute_stain_mask(image) & (1 - dilate_mask(cell_mask, 3)))
    strips = (components[:3], components[-3:], components[:, :3], components[:, -3:])
    border_labels = np.concatenate([strip.flat for strip in strips])
    touches_border = np.isin(components, border_labels[border_labels > 0])
    return UNKNOWN * (dilate_mask(touches_border, 2) & (1 - cell_mask))


def filter_nucleus_labels(image: Patch) -> Patch:
    """Remove probable white blood cells from nucleus-only labels, and set the ignore mask.

    A small nucleus with background around it becomes background. A very small one on cytoplasm is UNKNOWN.
    """
    stain_mask = compute_stain_mask(image)
    ignore_mask, instances = NO_OUTLINES * dilate_mask(stain_mask, 3), []
    for instance in image.instances:
        if instance.is_point or instance.cell is not None:
            instances.append(instance)
            continue
        nucleus_mask = rasterise_outlines([instance.anchor_outline], stain_mask.shape)
        ring = dilate_mask(nucleus_mask, 7 / image.zoom) > dilate_mask(nucleus_mask, 4 / image.zoom)
        diameter_px = compute_diameters(instance.anchor_outline) * image.zoom
        if stain_mask[ring].mean() < 0.5 and diameter_px < 11:
            continue
        if diameter_px < 6:
            ignore_mask[dilate_mask(nucleus_mask, 3) > 0] = UNKNOWN
        else:
            instances.append(instance)
    return replace(image, instances=instances, ignore_mask=ignore_mask)
