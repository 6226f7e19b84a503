"""The training targets of a scene: dense maps, and ray distances at sampled pixels."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from spcnet.config import Config
from spcnet.geometry import (
    Array,
    cast_rays,
    compute_border_distances,
    compute_diameters,
    convert_to_fixed_point,
)

from .patch import KNOWN, UNKNOWN, Instance, Patch, rasterise_outlines

ANCHOR_SAMPLE_COUNT = 3
BODY_SAMPLE_COUNT = 5
BODY_WEIGHT = 0.2
"""Distances away from the nucleus propose nothing. They are trained because users look at them."""
PAPER_SAMPLE_COUNT = 48
"""The paper's distance loss is a mean over all pixels of cells. This many pixels per cell estimate it."""


class Targets(NamedTuple):
    """`optical_density` is (batch, channels, side, side), and the other maps are (batch, rows, columns).

    The fields from `batch_indices` to `is_refined` have one row for each sampled pixel.
    """

    optical_density: Tensor
    probability: Tensor
    anchor: Tensor
    edge: Tensor
    outlines_known: Tensor
    anchors_known: Tensor
    batch_indices: Tensor
    points: Tensor
    cell_rays: Tensor
    nucleus_rays: Tensor
    cell_weight: Tensor
    nucleus_weight: Tensor
    is_refined: Tensor
    """True for one pixel of each anchor: the refiners are trained on its polygons."""
    scale_windows: Tensor = torch.empty(0, 0, 0, 0)
    """(windows, channels, side, side): the scale network's input."""
    scale_targets: Tensor = torch.empty(0)
    """(windows, bins): the scale network's target distributions."""


MAP_FIELDS = Targets._fields[: Targets._fields.index("batch_indices")]


def compute_probability_map(outline: Array, shape: tuple[int, ...]) -> Array:
    """The paper's object probability: the distance to the background, divided by its maximum."""
    distances = cv2.distanceTransform(rasterise_outlines([outline], shape), cv2.DIST_L2, 3)
    return distances / max(distances.max(), 1)


def compute_anchor_sigma_px(instance: Instance) -> float:
    return float(np.clip(0.28 * compute_diameters(instance.anchor_outline), 2.2, 6))


def build_cell_maps(instances: list[Instance], side_px: int, stride: int) -> tuple[Array, Array, Array]:
    """The probability map, the edge map, and the index of the most probable instance (-1 on background)."""
    shape = (side_px // stride, side_px // stride)
    probability, instance_map = np.zeros(shape, np.float32), np.full(shape, -1, np.int16)
    edge_pixels = np.zeros((side_px, side_px), np.uint8)
    for index, instance in enumerate(instances):
        if instance.cell is not None:
            cell_probability = compute_probability_map(instance.cell / stride, shape)
            np.copyto(instance_map, index, where=cell_probability > probability)
            np.maximum(probability, cell_probability, out=probability)
            cv2.polylines(
                edge_pixels, [convert_to_fixed_point(instance.cell)], True, 255, 1, cv2.LINE_AA, shift=4
            )
    edge = np.minimum(cv2.resize(edge_pixels, shape, interpolation=cv2.INTER_AREA) * (stride / 300), 1)
    return probability, edge, instance_map


def build_scene_targets(rng: Generator, scene: Patch, config: Config) -> dict[str, Array]:
    """The fields of `Targets` for one scene, except `batch_indices` and those of the scale network."""
    assert scene.ignore_mask is not None
    stride, side_px = config.stride, len(scene.optical_density)
    probability, edge, instance_map = build_cell_maps(scene.instances, side_px, stride)
    anchor, ignore_mask = np.zeros_like(probability), scene.ignore_mask[::stride, ::stride].copy()
    grid = (np.arange(len(anchor), dtype=np.float32) + 0.5) * stride
    body_sample_count = BODY_SAMPLE_COUNT if config.anchored else PAPER_SAMPLE_COUNT
    no_points = np.empty((0, 2))

    ray_targets = []
    for index, instance in enumerate(scene.instances):
        centre, sigma_px = instance.centre, compute_anchor_sigma_px(instance)
        gaussian_x, gaussian_y = np.exp(-((grid - centre[:, None]) ** 2) / (2 * sigma_px**2))
        gaussian, anchor_points = np.outer(gaussian_y, gaussian_x), no_points
        is_inside = ((centre > 0) & (centre < side_px)).all()
        if config.anchored and is_inside:
            anchor = np.maximum(anchor, gaussian)
            jittered = centre + rng.normal(0, 0.45 * sigma_px, (ANCHOR_SAMPLE_COUNT, 2))
            anchor_points = grid[np.clip(jittered // stride, 0, len(grid) - 1).astype(int)]
        elif config.anchored:  # Part of the nucleus may still show, so a peak there is not penalised.
            ignore_mask[gaussian > 0.1] = UNKNOWN
        pixels = np.flatnonzero(instance_map == index)
        sampled = pixels[rng.integers(len(pixels), size=body_sample_count)] if len(pixels) else pixels
        rows, columns = np.divmod(sampled, len(grid))
        body_points = np.stack([grid[columns], grid[rows]], 1)
        ray_targets.append(build_ray_targets(instance, anchor_points, body_points, side_px, config.rays))
        if not config.anchored and len(pixels):
            sample_weight = len(pixels) / body_sample_count / np.count_nonzero(instance_map >= 0)
            ray_targets[-1]["cell_weight"] = probability[rows, columns] * sample_weight
    # This entry has no rows. It gives the arrays their shapes in a scene without instances.
    ray_targets.append(build_ray_targets(Instance(None, None), no_points, no_points, side_px, config.rays))
    return {
        "optical_density": np.atleast_3d(scene.optical_density).transpose(2, 0, 1),
        "probability": probability,
        "anchor": anchor,
        "edge": edge,
        "outlines_known": ignore_mask == KNOWN,
        "anchors_known": (ignore_mask != UNKNOWN) | (anchor > 0.3),
    } | {name: np.concatenate([entry[name] for entry in ray_targets]) for name in ray_targets[-1]}


def build_ray_targets(
    instance: Instance, anchor_points: Array, body_points: Array, side_px: int, ray_count: int
) -> dict[str, Array]:
    """Ray lengths, clipped at the scene's border, and their loss weights. Unlabelled rays have weight 0."""
    points = np.concatenate([anchor_points, body_points]).astype(np.float32)
    is_anchor = np.arange(len(points)) < len(anchor_points)
    border_distances = compute_border_distances(points, (side_px, side_px), ray_count)
    cell_rays, nucleus_rays = np.ones_like(border_distances), np.ones_like(border_distances)
    if instance.cell is not None:
        cell_rays = np.minimum(cast_rays(instance.cell, points, ray_count), border_distances)
    if instance.nucleus is not None and len(anchor_points):
        lengths = cast_rays(instance.nucleus, points[is_anchor], ray_count)
        nucleus_rays[is_anchor] = np.minimum(lengths, border_distances[is_anchor])
    return {
        "points": points,
        "cell_rays": cell_rays,
        "nucleus_rays": nucleus_rays,
        "cell_weight": np.where(is_anchor, 1, BODY_WEIGHT) * (instance.cell is not None) * instance.weight,
        "nucleus_weight": is_anchor * float(instance.nucleus is not None) * instance.weight,
        "is_refined": is_anchor & (np.arange(len(points)) == 0),
    }


def build_batch_targets(rng: Generator, scenes: list[Patch], config: Config) -> Targets:
    scene_targets = [build_scene_targets(rng, scene, config) for scene in scenes]
    for index, entry in enumerate(scene_targets):
        entry["batch_indices"] = np.full(len(entry["points"]), index)
    tensors = {}
    for name in scene_targets[0]:
        arrays = [entry[name] for entry in scene_targets]
        tensor = torch.from_numpy(np.stack(arrays) if name in MAP_FIELDS else np.concatenate(arrays))
        tensors[name] = tensor.float() if tensor.is_floating_point() else tensor
    return Targets(**tensors)
