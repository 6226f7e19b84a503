"""Reading regions of a scanner's own format, through OpenSlide."""

from pathlib import Path

import cv2
import numpy as np

from spcnet.errors import SPCNetError
from spcnet.geometry import Array
from spcnet.io.missing_pixels import find_transparent_pixels
from spcnet.io.pixel_size import convert_to_micrometres, validate_pixel_size

SUFFIXES = {".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".dcm"}


class OpenSlideReader:
    """The `RegionReader` for the scanned region of a slide. Coordinates start there, as in QuPath."""

    orientation = 1

    def __init__(self, path: Path) -> None:
        try:
            import openslide
        except ImportError as error:
            raise SPCNetError('it is a whole slide; to read those, install "spcnet[slides]"') from error
        self.file = openslide.OpenSlide(path)
        properties = self.file.properties
        defaults = zip(("x", "y", "width", "height"), (0, 0, *self.file.dimensions), strict=True)
        self.left, self.top, width, height = (
            int(properties.get(f"openslide.bounds-{name}", value)) for name, value in defaults
        )
        self.shape = height, width
        self.level_downsamples = list(self.file.level_downsamples)
        self.pixel_size = validate_pixel_size(
            *(convert_to_micrometres(properties.get(f"openslide.mpp-{axis}", 0), "µm") for axis in "xy")
        )

    def read_region(
        self, level_index: int, corner: tuple[float, float], shape: tuple[int, int]
    ) -> tuple[Array, Array | None]:
        location = self.left + round(corner[1]), self.top + round(corner[0])
        rgba = np.asarray(self.file.read_region(location, level_index, shape[::-1]))
        alpha = rgba[..., 3]  # OpenSlide returns unscanned pixels as transparent.
        return cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), None if alpha.all() else find_transparent_pixels(alpha)
