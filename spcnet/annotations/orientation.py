"""Fitting labels to the stored pixels of an image that has an EXIF orientation."""

from dataclasses import replace

import numpy as np
from pycocotools import mask as rle

from spcnet.annotations.conversion import rasterise_annotation
from spcnet.annotations.document import Annotation, Document, Frame
from spcnet.annotations.masks import decode_box_mask, encode_box_mask
from spcnet.errors import SPCNetError
from spcnet.geometry import Array
from spcnet.io.raster import RasterImage, apply_orientation
from spcnet.io.slide import Slide

INVERSE_ORIENTATIONS = {6: 8, 8: 6}
"""Every other orientation is its own inverse."""
MIN_CONTRAST_MARGIN = 0.3
"""How much darker the labelled pixels must be in one frame than in the other, in standard deviations."""


def get_frame_shape(shape: tuple[int, int], orientation: int, frame: Frame) -> tuple[int, int]:
    """The height and width in `frame` of an image whose stored pixels have `shape`."""
    return (shape[1], shape[0]) if frame == Frame.UPRIGHT and orientation > 4 else shape


def find_frame(document: Document, image: RasterImage | Slide) -> Frame:
    """The size that `document` states decides, then its format, and then which frame has darker labels."""
    if image.orientation == 1:
        return Frame.STORED
    frames = [
        frame
        for frame in (Frame.STORED, Frame.UPRIGHT)
        if document.shape in (None, get_frame_shape(image.shape, image.orientation, frame))
    ]
    if len(frames) == 1:
        return frames[0]
    if document.frame != Frame.UNKNOWN:
        return document.frame
    if not frames or not document.annotations or isinstance(image, Slide):
        return Frame.STORED
    stored_contrast, upright_contrast = (
        measure_contrast(document.annotations, grey)
        for grey in (image.grey, apply_orientation(image.grey, image.orientation))
    )
    if abs(stored_contrast - upright_contrast) < MIN_CONTRAST_MARGIN:
        raise SPCNetError(
            f"its image has EXIF orientation {image.orientation}, and it is unclear whether the labels were "
            "drawn with or without that rotation; save the image as it was shown then, without the tag"
        )
    return Frame.STORED if stored_contrast > upright_contrast else Frame.UPRIGHT


def measure_contrast(annotations: list[Annotation], grey: Array) -> float:
    """How much darker than the image its annotated pixels are, in standard deviations. -inf for a misfit."""
    shape = (grey.shape[0], grey.shape[1])
    masks = [rasterise_annotation(item, shape) for item in annotations if item.point is None]
    is_annotated = rle.decode(rle.merge(masks)).astype(bool) if masks else np.zeros(shape, bool)
    points = np.array([item.point for item in annotations if item.point is not None]).reshape(-1, 2)
    if not ((points >= 0) & (points <= shape[::-1])).all():
        return -np.inf
    columns, rows = np.minimum(points.astype(int), np.array(shape[::-1]) - 1).T
    is_annotated[rows, columns] = True
    sample = grey[::4, ::4]
    return float((sample.mean() - grey[is_annotated].mean()) / max(sample.std(), 1e-12))


def convert_to_stored_frame(
    annotation: Annotation, upright_shape: tuple[int, int], orientation: int
) -> Annotation:
    """Undo `orientation` for an annotation that was drawn on the upright image."""

    def convert_points(points: Array) -> Array:
        is_mirrored = [orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)]
        mirrored = np.where(is_mirrored, np.array(upright_shape[::-1]) - points, points)
        return mirrored[..., ::-1] if orientation > 4 else mirrored

    if annotation.mask is not None:
        box_mask, (rows, columns) = decode_box_mask(annotation.mask)
        corners = convert_points(np.array([[columns.start, rows.start], [columns.stop, rows.stop]]))
        left, top = corners.min(0).tolist()
        box_mask = apply_orientation(box_mask, INVERSE_ORIENTATIONS.get(orientation, orientation))
        stored_shape = get_frame_shape(upright_shape, orientation, Frame.UPRIGHT)
        return replace(annotation, mask=encode_box_mask(box_mask, np.s_[top:, left:], stored_shape))
    point = None if annotation.point is None else convert_points(annotation.point)
    return replace(annotation, point=point, polygons=[convert_points(part) for part in annotation.polygons])
