"""Validating arrays and tensors, and converting decoded samples to the pixels of a `RasterImage`."""

from typing import Any, Protocol, runtime_checkable

import numpy as np

from spcnet.errors import SPCNetError
from spcnet.geometry import Array
from spcnet.io.missing_pixels import (
    find_transparent_pixels,
    is_transparency_mask,
    repair_isolated_pixels,
    select_fill_value,
)
from spcnet.io.raster import RasterImage, check_pixel_count, select_page_index

MAX_CHANNELS = 4


@runtime_checkable
class Tensor(Protocol):
    """Matches `torch.Tensor`, so that this package does not import torch."""

    def detach(self) -> Any: ...

    def is_floating_point(self) -> bool: ...


def convert_tensor(tensor: Tensor) -> Array:
    """Convert a tensor in CHW or HWC order, or a batch of one, to an array in HWC order."""
    try:
        detached = tensor.detach().cpu()
        array = (
            detached.float() if tensor.is_floating_point() else detached
        ).numpy()  # NumPy has no bfloat16.
    except (TypeError, NotImplementedError) as error:
        raise SPCNetError(f"the tensor cannot be converted to an array ({error})") from error
    if array.ndim == 4:
        if len(array) != 1:
            raise SPCNetError(
                f"a tensor of shape {array.shape} is a batch; give one image, or use `segment_batch`"
            )
        array = array[0]
    is_channel_first = array.ndim == 3 and array.shape[0] <= MAX_CHANNELS < array.shape[2]
    return np.moveaxis(array, 0, -1) if is_channel_first else array


def read_array(array: Array, page: int | None = None) -> RasterImage:
    """Read grey or RGB pixels. A second or fourth channel is alpha only if it is a transparency mask."""
    if array.ndim not in (2, 3) or not array.size or array.shape[2:] > (MAX_CHANNELS,):
        raise SPCNetError(
            f"an array of shape {array.shape} is not an image: "
            f"give (height, width), or (height, width, channels) with 1 to {MAX_CHANNELS} channels"
        )
    check_pixel_count(*array.shape[:2])
    check_dtype(array.dtype)
    array = np.atleast_3d(np.asarray(array))
    channel_count = array.shape[2]
    if channel_count in (1, 3) or is_alpha_channel(array[..., -1]):
        return RasterImage(convert_samples(array))
    if page is None:
        colour_index = ":3" if channel_count == 4 else "0"
        raise SPCNetError(
            f"the last of the array's {channel_count} channels is not a transparency mask; "
            f"give the image's channels only, such as array[..., {colour_index}], or choose one with `page`"
        )
    index = select_page_index(channel_count, page, "channels")
    return RasterImage(convert_samples(array[..., index : index + 1]), page_count=channel_count)


def is_alpha_channel(channel: Array) -> bool:
    """Whether an undeclared `channel` is constant, or is a mask whose maximum means opaque in its dtype."""
    opaque_values = {"b": (1,), "f": (1, 255, 65535)}.get(channel.dtype.kind, (255, 65535))
    maximum = channel.max()
    return bool(
        channel.min() == maximum or (maximum.item() in opaque_values and is_transparency_mask(channel))
    )


def check_dtype(dtype: np.dtype) -> None:
    if dtype.kind not in "buif":
        raise SPCNetError(f"pixels must be real numbers, got dtype {dtype}")


def convert_dtype(samples: Array) -> Array:
    """Convert to native uint8, uint16 or float32, with no copy if `samples` already is. Values are kept."""
    check_dtype(samples.dtype)
    if samples.dtype.kind == "b":
        return np.where(samples, np.uint8(255), np.uint8(0))
    if samples.dtype.kind == "u" and samples.itemsize <= 2:
        return samples.astype(f"u{samples.itemsize}", copy=False)
    with np.errstate(over="ignore"):
        return samples.astype(np.float32, copy=False)


def convert_samples(samples: Array, is_missing: Array | None = None) -> Array:
    """Convert `samples` (height, width, 1 to 4) to grey or RGB pixels. A second or fourth sample is alpha.

    Transparent and non-finite pixels, and those in the mask `is_missing`, get a constant fill value.
    """
    pixels, is_missing = split_missing_pixels(samples, is_missing)
    if is_missing is not None:
        if is_missing.all():
            raise SPCNetError("every pixel is NaN, infinite or equal to the no-data value")
        pixels[is_missing] = select_fill_value(pixels, is_missing)
    return pixels


def split_missing_pixels(samples: Array, is_missing: Array | None) -> tuple[Array, Array | None]:
    """Return grey or RGB pixels, and the mask of missing pixels or None. With a mask, they are a copy."""
    samples = np.atleast_3d(samples)
    pixels = convert_dtype(samples[..., :3] if samples.shape[2] >= 3 else samples[..., 0])
    masks = [] if is_missing is None else [is_missing]
    if pixels.dtype.kind == "f" and not np.isfinite([pixels.min(), pixels.max()]).all():
        masks.append(~np.isfinite(np.atleast_3d(pixels)).all(axis=2))
    # Writers declare any extra channel as alpha. Ignoring one that is no mask leaves the colours intact.
    if samples.shape[2] in (2, 4):
        alpha = samples[..., -1]
        if alpha.min() == 0 < alpha.max() and is_transparency_mask(alpha):
            masks.append(find_transparent_pixels(alpha))
    if not any(mask.any() for mask in masks):
        return np.ascontiguousarray(pixels), None
    pixels, is_missing = np.array(pixels, order="C"), np.ascontiguousarray(np.logical_or.reduce(masks))
    repair_isolated_pixels(pixels, is_missing)
    return pixels, is_missing
