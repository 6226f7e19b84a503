"""Encoding images, maps and polygons for the browser."""

import io
from base64 import b64encode
from typing import Any

import cv2
import numpy as np
from PIL import Image

from spcnet.geometry import Array
from spcnet.io.pixels import resize_image
from spcnet.postprocessing.prediction import Prediction

MAX_PREVIEW_SIDE_PX = 4096


def encode_data_url(data: bytes, image_format: str) -> str:
    """Images are inlined in the response, so that none has a URL that another user could request."""
    return f"data:image/{image_format};base64,{b64encode(data).decode()}"


def encode_jpeg(rgb: Array, max_side_px: int = MAX_PREVIEW_SIDE_PX) -> bytes:
    resized = resize_image(rgb, max_side_px / max(rgb.shape)) if max(rgb.shape) > max_side_px else rgb
    Image.fromarray(resized).save(buffer := io.BytesIO(), "JPEG", quality=90)
    return buffer.getvalue()


def flatten_polygon(polygon: Array) -> list[float]:
    """From (vertices, 2) to x, y, x, y..., rounded to 0.1 px."""
    return list(polygon.astype(float).round(1).ravel().tolist())


def render_heatmap(values: Array, max_value: float, colormap: int) -> dict[str, Any]:
    """A PNG of `values` from 0 to `max_value`, transparent at NaN, and the stops of its colour bar.

    `colormap` is a `cv2.COLORMAP_*` constant.
    """
    palette = cv2.applyColorMap(np.linspace(0, 255, 255).astype(np.uint8), colormap).reshape(-1, 3)[:, ::-1]
    indices = np.nan_to_num(np.clip(values / max_value, 0, 1) * 254, nan=255).round().astype(np.uint8)
    image = Image.fromarray(indices)
    image.putpalette(palette.tobytes() + b"\0\0\0")
    image.save(buffer := io.BytesIO(), "PNG", transparency=255, compress_level=1)
    stops = [f"#{bytes(palette[int(index)]).hex()}" for index in np.linspace(0, 254, 12)]
    return {"url": encode_data_url(buffer.getvalue(), "png"), "maxValue": max_value, "colourStops": stops}


def render_probability_map(prediction: Prediction) -> dict[str, Any]:
    return render_heatmap(prediction.probability, 1, cv2.COLORMAP_MAGMA)


def render_distance_map(prediction: Prediction, ray_index: int | None) -> dict[str, Any]:
    """One ray's length, or with None the mean of all: in µm if the pixel size is known, else in pixels."""
    units_per_working_px = (prediction.pixel_size_um or 1) / prediction.scale.zoom
    distances = prediction.working_distances
    is_foreground = ~np.isnan(distances[0])
    values = np.full(is_foreground.shape, np.nan, np.float32)
    if ray_index is None:
        values[is_foreground] = sample = distances[:, is_foreground].mean(0, np.float32)
    else:
        values[is_foreground] = distances[ray_index][is_foreground]
        # The sample does not depend on `ray_index`, so all rays share one colour bar.
        sample = distances[::4, ::3, ::3][:, is_foreground[::3, ::3]].astype(np.float32)
    max_distance = float(np.percentile(sample, 99.5)) * units_per_working_px if sample.size else 1
    step = 10 ** np.floor(np.log10(max_distance / 2))
    max_value = float(np.ceil(max_distance / step) * step)
    heatmap = render_heatmap(values * units_per_working_px, max_value, cv2.COLORMAP_VIRIDIS)
    return heatmap | {"unit": "µm" if prediction.pixel_size_um else "px"}
