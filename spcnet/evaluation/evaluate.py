"""Running a model on labelled images and computing its metrics."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any, Protocol

import numpy as np
from pycocotools import mask as rle
from tqdm import tqdm

from spcnet.annotations import LabelledImage, Labels, Mask
from spcnet.cells import Cells
from spcnet.config import Config
from spcnet.errors import SPCNetError
from spcnet.evaluation.matching import compute_boxes_xywh
from spcnet.evaluation.metrics import ImageResult, build_metric_inputs, compute_pooled_metrics
from spcnet.geometry import Array
from spcnet.io import ImageSource, read_image
from spcnet.preprocessing.scale import Scale

type WarningReporter = Callable[[LabelledImage, tuple[str, ...]], None]
"""Takes an image and the `Cells.warnings` of its result."""


class Segmenter(Protocol):
    """The part of `SPCNet` that evaluation uses."""

    config: Config

    def should_pool_scales(self, options: dict[str, Any]) -> bool: ...

    def estimate_scale(self, image: Array) -> Scale: ...

    def segment_batch(self, images: Iterable[ImageSource], **options: Any) -> Iterator[Cells]: ...


def compute_window_starts(length: int, window_px: int) -> list[int]:
    """Offsets of adjacent windows along one axis. The last is shifted back to end at `length`."""
    return sorted({max(0, min(start, length - window_px)) for start in range(0, length, window_px)})


def crop_masks(masks: list[Mask], window: tuple[slice, slice]) -> list[Mask]:
    """The masks that reach into `window`, cropped to it."""
    crops = (rle.decode(mask)[window] for mask in masks)
    return [rle.encode(np.asfortranarray(crop)) for crop in crops if crop.any()]


def crop_windows(pixels: Array, labels: Labels, window_px: int) -> Iterator[tuple[Array, Labels]]:
    """The paper's sliding crop: square windows with their cell masks. Windows without a cell are skipped."""
    corners, sizes = np.hsplit(compute_boxes_xywh(labels.cells), 2)
    for top, left in product(*(compute_window_starts(length, window_px) for length in labels.shape)):
        window, origin = np.s_[top : top + window_px, left : left + window_px], np.array([left, top])
        indices = np.flatnonzero(((corners + sizes > origin) & (corners < origin + window_px)).all(1))
        if cells := crop_masks([labels.cells[index] for index in indices], window):
            ignored_regions = crop_masks(labels.ignored_regions, window)
            yield pixels[window], Labels(pixels[window].shape[:2], cells, ignored_regions=ignored_regions)


def segment_whole_images(
    model: Segmenter, images: list[LabelledImage], options: dict[str, Any]
) -> Iterator[list[tuple[Labels, Cells]]]:
    sources: Iterable[ImageSource] = [image.path for image in images]
    if any(image.page for image in images):
        sources = (read_image(image.path, image.page or options.get("page")) for image in images)
    for image, cells in zip(images, model.segment_batch(sources, **options), strict=True):
        image.labels.check_shape(cells.shape, image.path)
        yield [(image.labels, cells)]


def segment_windows(
    model: Segmenter, images: list[LabelledImage], options: dict[str, Any], window_px: int
) -> Iterator[list[tuple[Labels, Cells]]]:
    """A window may show too few cells for a scale network, so that reads the whole image."""
    if any(image.labels.points for image in images):
        raise SPCNetError(f"--window {window_px} requires cell outlines, but the labels have points; omit it")
    for image in images:
        pixels = image.read_pixels(options.get("page"))
        scale = {"scale": model.estimate_scale(pixels)} if model.should_pool_scales(options) else {}
        windows = list(crop_windows(pixels, image.labels, window_px))
        results = model.segment_batch([window for window, _ in windows], **options | scale)
        yield [(labels, cells) for (_, labels), cells in zip(windows, results, strict=True)]


def segment_labelled_images(
    model: Segmenter,
    images: list[LabelledImage],
    options: dict[str, Any],
    window_px: int | None = None,
    report_warnings: WarningReporter | None = None,
) -> Iterator[ImageResult]:
    """`options` are the keywords of `SPCNet.segment`. The labels' pixel size is not passed to the model.

    With `window_px`, square crops of that size are segmented and scored separately.
    """
    results = (
        segment_windows(model, images, options, window_px)
        if window_px
        else segment_whole_images(model, images, options)
    )
    progress = tqdm(results, total=len(images), unit="image", leave=False, disable=None)
    for image, image_results in zip(images, progress, strict=True):
        # Windows keep no nucleus masks.
        categories = image.fully_labelled_categories - ({"nucleus"} if window_px else set())
        for labels, cells in image_results:
            if report_warnings:
                report_warnings(image, cells.warnings)
            yield *build_metric_inputs(model.config, labels, cells, image.pixel_size_um), categories


def evaluate_model(
    model: Segmenter,
    images: list[LabelledImage],
    options: dict[str, Any],
    window_px: int | None = None,
    report_warnings: WarningReporter | None = None,
) -> dict[str, float]:
    """The pooled metrics of `segment_labelled_images`."""
    return compute_pooled_metrics(segment_labelled_images(model, images, options, window_px, report_warnings))
