"""The darkness of a nucleus that a user drew, changed or imported, which the network has not measured."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

from spcnet.geometry import convert_to_fixed_point
from spcnet.io import RasterImage, Slide
from spcnet.io.pixels import LUMA
from spcnet.postprocessing.corrections.document import Outline
from spcnet.preprocessing.illumination import Illumination, estimate_illumination

CORE_FRACTION = 0.8
"""The outline is shrunk by this factor, since the network too samples only the nucleus's interior."""


def create_density_meter(read_pixels: Callable[[], RasterImage | Slide]) -> Callable[[Outline], float]:
    """Returns a function from a nucleus to its mean optical density. The image is read at its first call."""

    @cache
    def load_image() -> tuple[RasterImage | Slide, Illumination]:
        return (image := read_pixels()), estimate_illumination(image)

    def measure_density(nucleus: Outline) -> float:
        (image, illumination), outline = load_image(), np.array(nucleus)
        core = outline.mean(0) + CORE_FRACTION * (outline - outline.mean(0))
        size = np.array(image.shape[::-1])
        start = np.clip(np.floor(core.min(0)), 0, size - 1).astype(int)
        stop = np.clip(np.ceil(core.max(0)), start + 1, size).astype(int)
        box = slice(int(start[1]), int(stop[1])), slice(int(start[0]), int(stop[0]))
        pixels = image.read(1, box) if isinstance(image, Slide) else image.pixels[box]
        density = np.atleast_3d(illumination.compute_optical_density(pixels, box))
        grey = density @ np.array(LUMA) if density.shape[2] == 3 else density[..., 0]
        mask = cv2.fillPoly(
            np.zeros(grey.shape, np.uint8), [convert_to_fixed_point(core - start)], 1, shift=4
        )
        return float(grey[mask > 0].mean() if mask.any() else grey.mean())

    return measure_density
