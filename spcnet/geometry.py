"""Star-convex polygons.

Points are (x, y) in pixels from the image's top left corner, so a pixel's centre is at +0.5, as in
COCO, ImageJ and QuPath. Ray k of n has the angle 2πk/n: ray 0 points right, and they turn
clockwise on screen.
"""

from functools import cache
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

type Array = NDArray[Any]

MIN_RAY_PX = 0.25


@cache
def get_ray_directions(ray_count: int) -> Array:
    """Unit vectors (ray_count, 2). The array is cached, so callers must not modify it."""
    angles = np.arange(ray_count) * (2 * np.pi / ray_count)
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)


def convert_rays_to_polygons(centres: Array, distances: Array) -> Array:
    """`centres` (n, 2) and `distances` (n, rays) to vertices (n, rays, 2)."""
    return centres[:, None] + distances[..., None] * get_ray_directions(distances.shape[1])


def cast_rays(outline: Array, points: Array, ray_count: int) -> Array:
    """Distances (n, ray_count) from `points` (n, 2) to each ray's last crossing of the polygon `outline`."""
    directions = get_ray_directions(ray_count)
    ring, normals = np.concatenate([outline, outline[:1]]), np.stack([-directions[:, 1], directions[:, 0]])
    # Coordinates across and along each ray. An edge crosses a ray's line if its ends are on opposite sides.
    ring_across, points_across = ring @ normals, points @ normals
    is_left = ring_across > points_across[:, None]
    crosses = is_left[:, :-1] != is_left[:, 1:]
    point, edge, ray = np.unravel_index(np.flatnonzero(crosses), crosses.shape)
    start, end = ring_across[edge, ray], ring_across[edge + 1, ray]
    fraction = (points_across[point, ray] - start) / (end - start)
    ring_along, points_along = ring @ directions.T, points @ directions.T
    crossings = (
        (1 - fraction) * ring_along[edge, ray]
        + fraction * ring_along[edge + 1, ray]
        - points_along[point, ray]
    )
    distances = np.full((len(points), ray_count), MIN_RAY_PX, np.float32)
    np.maximum.at(distances, (point, ray), crossings)
    return distances


def compute_border_distances(points: Array, shape: tuple[int, ...], ray_count: int) -> Array:
    """Distances (n, ray_count) from `points` (n, 2) to the border of an image of `shape` (height, width)."""
    directions = get_ray_directions(ray_count)
    axis_distances = np.where(directions > 0, np.array(shape[1::-1]) - points[:, None], points[:, None])
    return (axis_distances / np.maximum(np.abs(directions), 1e-9)).min(axis=2).astype(np.float32)


def compute_areas(polygons: Array) -> Array:
    """Areas of polygons (..., vertices, 2)."""
    x, y = np.moveaxis(polygons - polygons[..., :1, :], -1, 0)
    return np.abs((x[..., :-1] * y[..., 1:] - y[..., :-1] * x[..., 1:]).sum(-1)) / 2


def compute_diameters(polygons: Array) -> Array:
    """Diameters of the circles with the areas of polygons (..., vertices, 2)."""
    return 2 * np.sqrt(compute_areas(polygons) / np.pi)


def round_coordinates(points: Array) -> Array:
    """For text formats. At three decimals the shortest rays keep their order, so polygons stay valid."""
    return points.astype(np.float64).round(3)


def convert_to_fixed_point(outline: Array) -> Array:
    """Vertices as OpenCV's drawing functions take them with `shift=4`."""
    return np.round((outline - 0.5) * 16).astype(np.int32)


def find_overlapping_pairs(polygons: Array, query_count: int) -> tuple[Array, Array, Array]:
    """Indices i < j of intersecting `polygons` (n, vertices, 2) with i < `query_count`, and their IoUs."""
    shapes = shapely.polygons(polygons)
    first, second = shapely.STRtree(shapes).query(shapes[:query_count], predicate="intersects")
    first, second = first[first < second], second[first < second]
    return first, second, compute_shape_ious(shapes[first], shapes[second])


def compute_shape_ious(first: Array, second: Array) -> Array:
    """The exact IoU of shapely polygons, element by element."""
    intersection_areas = shapely.area(shapely.intersection(first, second))
    return intersection_areas / (shapely.area(first) + shapely.area(second) - intersection_areas)
