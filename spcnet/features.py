"""Shape, optical density and texture features from the original pixels. docs/formats.md defines them."""

import math

import numpy as np
import shapely

from spcnet.cells import Cells
from spcnet.crops import (
    Crop,
    compute_crop_boxes,
    compute_reading_order,
    convert_box_to_slices,
    draw_mask,
    read_crop,
)
from spcnet.geometry import Array, compute_areas
from spcnet.io import RasterImage, Slide
from spcnet.io.pixels import LUMA
from spcnet.measurements import compute_pixel_area_um2
from spcnet.preprocessing.illumination import Illumination, estimate_illumination
from spcnet.preprocessing.margin import draw_margin
from spcnet.preprocessing.optical_density import compute_transmittance

type Features = dict[str, float]

CHANNELS = ("red", "green", "blue")
MIN_TRANSMITTANCE = 1e-3
"""Limits the optical density of a black pixel to 3."""
TEXTURE_LEVEL_COUNT, TEXTURE_MAX_OD = 64, 2
"""The quantisation is the same for all nuclei, so that their textures are comparable."""
TEXTURE_PROPERTIES = ("contrast", "homogeneity", "energy", "correlation", "entropy")

SHAPE_FEATURES = ("perimeter_px", "major_axis_px", "minor_axis_px", "eccentricity", "solidity")
DENSITY_FEATURES = ("od", *(f"od_{channel}" for channel in CHANNELS), "od_sd", "integrated_od_px")
MEASURED_COLUMNS = (
    *(f"nucleus_{name}" for name in (*SHAPE_FEATURES, *DENSITY_FEATURES)),
    *(f"nucleus_texture_{name}" for name in TEXTURE_PROPERTIES),
    *("nucleus_offset_px", "nucleus_relative_offset", "cytoplasm_area_px"),
    *(f"cytoplasm_{name}" for name in (*SHAPE_FEATURES, *DENSITY_FEATURES)),
)
"""Each `_px` column is followed by its conversion to micrometres."""
AREA_SUFFIXES = ("area_px", "integrated_od_px")


def measure_features(cells: Cells, image: RasterImage | Slide) -> dict[str, Array]:
    """An array (cells,) for each feature, with NaN where it is undefined. Only one crop is held at a time."""
    measured = {column: np.full(len(cells), np.nan) for column in MEASURED_COLUMNS}
    illumination, boxes = estimate_illumination(image), compute_crop_boxes(cells, 0)
    is_cell_cut, is_nucleus_cut = cells.cut_by_border, cells.find_cut_polygons(cells.nuclei)
    for index in compute_reading_order(cells):
        crop, nucleus_indices = read_crop(cells, image, index, boxes[index]), cells.nucleus_indices[index]
        features = measure_pixels(crop, illumination, cells.margin)
        nuclei = cells.nuclei[nucleus_indices]
        largest_nucleus = nuclei[compute_areas(nuclei).argmax()] if len(nuclei) else None
        # Sizes and shapes of a cut object would describe only its visible part.
        if largest_nucleus is None or is_nucleus_cut[nucleus_indices].any():
            features.pop("nucleus_integrated_od_px", None)
        else:
            mask = draw_mask([largest_nucleus], crop.box)
            features |= add_prefix("nucleus", measure_shape(largest_nucleus, mask, cells.pixel_aspect))
        if is_cell_cut[index]:
            features.pop("cytoplasm_integrated_od_px", None)
        else:
            polygon = cells.polygons[index]
            features |= add_prefix("cytoplasm", measure_shape(polygon, crop.mask, cells.pixel_aspect))
            if largest_nucleus is not None:
                features["cytoplasm_area_px"] = max(compute_areas(polygon) - compute_areas(nuclei).sum(), 0)
                features |= measure_nucleus_offset(polygon, largest_nucleus, cells.pixel_aspect)
        for column, value in features.items():
            measured[column][index] = value
    return add_micrometre_columns(measured, cells)


def add_prefix(prefix: str, features: Features) -> Features:
    return {f"{prefix}_{name}": value for name, value in features.items()}


def add_micrometre_columns(measured: dict[str, Array], cells: Cells) -> dict[str, Array]:
    columns = {}
    for column, values in measured.items():
        columns[column] = values
        if column.endswith(AREA_SUFFIXES):
            columns[column.replace("_px", "_um2")] = values * compute_pixel_area_um2(cells)
        elif column.endswith("_px"):
            columns[column.replace("_px", "_um")] = values * (cells.pixel_size_um or math.nan)
    return columns


def measure_shape(polygon: Array, mask: Array, pixel_aspect: float) -> Features:
    """Lengths are in pixel widths. `mask` is `polygon` rasterised.

    The perimeter and the solidity come from `polygon`, since the steps of a mask's edge bias both.
    """
    from skimage.measure import regionprops

    if not mask.any():
        return {}
    (region,) = regionprops(mask.view(np.uint8), spacing=(pixel_aspect, 1))
    shape = shapely.Polygon(polygon * [1, pixel_aspect])
    return {
        "perimeter_px": shape.length,
        "major_axis_px": region.axis_major_length,
        "minor_axis_px": region.axis_minor_length,
        "eccentricity": region.eccentricity,
        "solidity": shape.area / (shape.convex_hull.area or math.nan),
    }


def measure_nucleus_offset(polygon: Array, nucleus: Array, pixel_aspect: float) -> Features:
    """The distance between the centroids, in pixel widths and over the radius of the cell's equal circle."""
    cell_shape, nucleus_shape = (
        shapely.Polygon(outline * [1, pixel_aspect]) for outline in (polygon, nucleus)
    )
    offset = cell_shape.centroid.distance(nucleus_shape.centroid)
    radius = math.sqrt(cell_shape.area / math.pi) or math.nan
    return {"nucleus_offset_px": offset, "nucleus_relative_offset": offset / radius}


def measure_pixels(crop: Crop, illumination: Illumination, margin: shapely.Geometry | None) -> Features:
    """The density and texture features. They omit `margin`, which a cut cell's outline may enter."""
    slices = convert_box_to_slices(crop.box)
    # The network's density is natural-log and offset. Densitometry uses −log10 of the plain transmittance.
    transmittance = compute_transmittance(illumination.compute_optical_density(crop.pixels, slices))
    planes = (
        [transmittance @ LUMA, *np.moveaxis(transmittance, 2, 0)]
        if transmittance.ndim == 3
        else [transmittance]
    )
    optical_density = -np.log10(np.maximum(np.dstack(planes), MIN_TRANSMITTANCE))
    is_visible = True if margin is None else ~draw_margin(margin, slices, crop.mask.shape)
    nucleus_mask, cytoplasm_mask = crop.nucleus_mask & is_visible, crop.cytoplasm_mask & is_visible
    return {
        **add_prefix("nucleus", measure_density(optical_density[nucleus_mask])),
        **add_prefix("nucleus_texture", measure_texture(optical_density[..., 0], nucleus_mask)),
        **add_prefix("cytoplasm", measure_density(optical_density[cytoplasm_mask])),
    }


def measure_density(optical_density: Array) -> Features:
    """`optical_density` is (pixels, planes): grey, then red, green and blue if the image has colour."""
    if not len(optical_density):
        return {}
    grey_mean, *channel_means = optical_density.mean(0, dtype=float)
    return {
        "od": grey_mean,
        **{f"od_{channel}": mean for channel, mean in zip(CHANNELS, channel_means, strict=False)},
        "od_sd": optical_density[:, 0].std(dtype=float),
        "integrated_od_px": grey_mean * len(optical_density),
    }


def measure_texture(optical_density: Array, mask: Array) -> Features:
    """Haralick features of the pairs of adjacent pixels, in four directions, that both lie in `mask`."""
    from skimage.feature import graycomatrix, graycoprops

    if not mask.any():
        return {}
    region = np.ix_(*(np.arange(indices.min(), indices.max() + 1) for indices in mask.nonzero()))
    levels = np.clip(
        optical_density[region] * (TEXTURE_LEVEL_COUNT / TEXTURE_MAX_OD), 0, TEXTURE_LEVEL_COUNT - 1
    )
    # Pixels outside the mask get an extra level, whose row and column are then dropped.
    levels = np.where(mask[region], levels, TEXTURE_LEVEL_COUNT).astype(np.uint8)
    counts = graycomatrix(levels, [1], np.arange(4) * np.pi / 4, TEXTURE_LEVEL_COUNT + 1, symmetric=True)
    counts = counts[:-1, :-1].sum(3, keepdims=True)
    if not counts.any():
        return {}
    return {name: graycoprops(counts, name).item() for name in TEXTURE_PROPERTIES}
