"""`Patch`, the value that training data is made of, and conversions between outlines and masks."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from spcnet.geometry import Array, convert_to_fixed_point, get_ray_directions

# Values of `Patch.ignore_mask`: every map has a target, only the anchor map has one, or no map has one.
# Where patches overlap, the highest value applies.
KNOWN, NO_OUTLINES, UNKNOWN = 0, 1, 2
MIN_TRACEABLE_AREA_PX = 4


@dataclass(frozen=True)
class Instance:
    """The outlines (vertices, 2) of a cell and its nucleus. Either may be unlabelled.

    A cell with two nuclei is two instances.
    """

    cell: Array | None
    nucleus: Array | None
    weight: float = 1.0
    """The ray loss weight: below 1 if model-labelled, and 0 for a point label, whose `nucleus` is a disc."""

    @property
    def is_point(self) -> bool:
        return self.weight == 0

    @property
    def anchor_outline(self) -> Array:
        """The outline whose centre proposes the cell: `nucleus` if it is labelled, else `cell`."""
        outline = self.cell if self.nucleus is None else self.nucleus
        assert outline is not None
        return outline

    @property
    def outline(self) -> Array:
        """The outermost labelled outline: `cell` if it is labelled, else `nucleus`."""
        return self.anchor_outline if self.cell is None else self.cell

    @property
    def centre(self) -> Array:
        """The x, y of the anchor."""
        return self.anchor_outline.mean(0)

    def transform_outlines(self, transform: Callable[[Array], Array]) -> "Instance":
        cell, nucleus = (
            None if outline is None else transform(outline) for outline in (self.cell, self.nucleus)
        )
        return Instance(cell, nucleus, self.weight)

    def translate_outlines(self, offset_xy: Array) -> "Instance":
        return self.transform_outlines(lambda points: points + offset_xy.astype(np.float32))


@dataclass(frozen=True)
class Patch:
    """A whole image, a cut-out or a composed scene, with its labels."""

    optical_density: Array
    """(height, width) if grey, else (height, width, 3)."""
    instances: list[Instance] = field(default_factory=list)
    ignore_mask: Array | None = None
    """KNOWN, NO_OUTLINES or UNKNOWN at each pixel. None means KNOWN everywhere."""
    zoom: float = 1.0
    """The factor that resizes the patch to the working scale."""

    @property
    def size(self) -> Array:
        """Width and height in pixels."""
        return np.array(self.optical_density.shape[1::-1])

    @property
    def centres(self) -> Array:
        """(instances, 2): the x, y of each anchor."""
        return np.array([instance.centre for instance in self.instances]).reshape(-1, 2)

    def scale_optical_density(self, gain: float) -> "Patch":
        return replace(self, optical_density=self.optical_density * np.float32(gain))

    def compute_border_margin(self, outline: Array) -> float:
        """The smallest distance in pixels from a vertex of `outline` to the patch's border."""
        return float(min(outline.min(), (self.size - outline).min()))


def trace_contour(mask: Array) -> Array:
    """The outer contour (vertices, 2) of the largest component of `mask`, so holes are filled."""
    mask = np.ascontiguousarray(mask, np.uint8)
    x, y, width, height = cv2.boundingRect(mask)
    # Contours run through pixel centres. After upsampling, those are close to the mask's edge.
    cropped = mask[y : y + height, x : x + width]
    upsampled = cv2.resize(cropped, None, fx=4, fy=4, interpolation=cv2.INTER_NEAREST)
    contours, _ = cv2.findContours(upsampled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    contour = max(contours, key=cv2.contourArea)[:, 0].astype(np.float32)
    vertex_count = int(np.clip(len(contour) // 12, min(len(contour), 24), 96))
    vertices = np.array([segment.mean(0) for segment in np.array_split(contour, 2 * vertex_count)[::2]])
    return ((vertices + 0.5) / 4 + (x, y)).astype(np.float32)


def create_disc_outline(centre: Array, radius_px: float) -> Array:
    return (centre + radius_px * get_ray_directions(16)).astype(np.float32)


def rasterise_outlines(outlines: list[Array], shape: tuple[int, ...]) -> Array:
    """A uint8 mask that is 1 inside any of `outlines`, and on the pixels that they cross."""
    mask = np.zeros(shape[:2], np.uint8)
    for outline in outlines:
        cv2.fillPoly(mask, [convert_to_fixed_point(outline)], 1, shift=4)
    return mask


def rasterise_cells(instances: list[Instance], shape: tuple[int, ...]) -> Array:
    """As `rasterise_outlines`, for those of `instances` that have a cell outline."""
    return rasterise_outlines([instance.cell for instance in instances if instance.cell is not None], shape)


def dilate_mask(mask: Array, radius_px: float) -> Array:
    side_px = 2 * max(1, round(radius_px)) + 1
    return cv2.dilate(mask.astype(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side_px, side_px)))
