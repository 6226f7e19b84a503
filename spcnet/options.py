"""Validation of the segmentation options, shared by the Python API, the command line and the web app."""

from spcnet.errors import SPCNetError

NMS_METHODS = ("pa-nms", "nms")
PIXEL_SIZE_RANGE_UM = (0.01, 5.0)
DIAMETER_RANGE_PX = (8.0, 5000.0)


def check_range(name: str, value: float | None, minimum: float, maximum: float) -> None:
    """The bounds are inclusive. None is accepted, and NaN is rejected."""
    if value is not None and not minimum <= value <= maximum:
        raise SPCNetError(f"{name} must be between {minimum:g} and {maximum:g}, got {value:g}")


def check_decoding_options(prob_threshold: float | None, nms_threshold: float | None, nms: str) -> None:
    check_range("prob_threshold", prob_threshold, 0, 1)
    check_range("nms_threshold", nms_threshold, 0, 1)
    if nms not in NMS_METHODS:
        raise SPCNetError(f'nms must be "pa-nms" or "nms", got {nms!r}')


def check_scale_options(pixel_size: float | None, diameter: float | None) -> None:
    check_range("pixel_size (µm)", pixel_size, *PIXEL_SIZE_RANGE_UM)
    check_range("diameter (px)", diameter, *DIAMETER_RANGE_PX)
    if pixel_size is not None and diameter is not None:
        raise SPCNetError(
            f"give pixel_size ({pixel_size:g}) or diameter ({diameter:g}), not both: each sets the scale"
        )
