"""Geometry and suppression, each against a naive reference implementation."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from spcnet.geometry import (
    cast_rays,
    compute_areas,
    compute_border_distances,
    convert_rays_to_polygons,
    find_overlapping_pairs,
    get_ray_directions,
    round_coordinates,
)
from spcnet.postprocessing.nms import (
    build_cached_overlap_query,
    build_lazy_overlap_query,
    compute_crowd_densities,
    suppress_polygons,
)

seeds = st.integers(0, 2**32 - 1)


def generate_star_polygons(seed, count, extent=60, min_ray_length=6):
    rng = np.random.default_rng(seed)
    centres, rays = rng.uniform(0, extent, (count, 2)), rng.uniform(min_ray_length, 20, (count, 32))
    return centres, rays, convert_rays_to_polygons(centres, rays)


def compute_iou(a, b):
    a, b = shapely.Polygon(a), shapely.Polygon(b)
    return a.intersection(b).area / a.union(b).area


def test_ray_0_points_right_and_rays_turn_clockwise_on_screen():
    assert get_ray_directions(4) == pytest.approx(np.array([[1, 0], [0, 1], [-1, 0], [0, -1]]), abs=1e-6)


@given(seeds)
def test_a_ray_ends_where_it_last_leaves_the_outline(seed):
    centres, _, (outline,) = generate_star_polygons(seed, 1)
    point = centres[0] + (1.3, -2.1)
    for length, direction in zip(cast_rays(outline, point[None], 32)[0], get_ray_directions(32), strict=True):
        crossings = shapely.LineString([point, point + 99 * direction]).intersection(
            shapely.LinearRing(outline)
        )
        assert length == pytest.approx(
            np.linalg.norm(shapely.get_coordinates(crossings) - point, axis=1).max(), abs=0.01
        )


@given(st.floats(1, 99), st.floats(1, 49))
def test_rays_to_the_border_end_on_it(x, y):
    point = np.array([[x, y]])
    ends = shapely.points(convert_rays_to_polygons(point, compute_border_distances(point, (50, 100), 32))[0])
    assert shapely.distance(ends, shapely.box(0, 0, 100, 50).exterior).max() < 1e-3


@given(seeds)
def test_polygons_are_valid_also_when_rounded_and_have_shapelys_area(seed):
    polygons = generate_star_polygons(seed, 5, extent=40_000, min_ray_length=0.08)[2]
    assert shapely.is_valid(shapely.polygons(round_coordinates(polygons))).all()
    assert compute_areas(polygons) == pytest.approx(shapely.area(shapely.polygons(polygons)))


@given(seeds, st.integers(0, 12), st.floats(0.01, 0.9), st.booleans())
def test_suppression_is_the_papers_algorithm(seed, count, threshold, is_adaptive):
    centres, _, polygons = generate_star_polygons(seed, count, extent=40)
    is_certain = np.arange(count) < (certain_count := np.random.default_rng(seed).integers(count + 1))
    remaining, kept = list(range(count)), []
    while remaining:
        kept.append(best := remaining.pop(0))
        ious = [compute_iou(polygons[best], polygons[k]) for k in range(count) if k != best and is_certain[k]]
        crowd_density = max([value + 0.01 for value in ious if 0 < value < 0.8], default=0)
        adaptive_threshold = max(threshold, min(crowd_density, 0.8)) if is_adaptive else threshold
        remaining = [k for k in remaining if compute_iou(polygons[best], polygons[k]) < adaptive_threshold]

    overlaps, lazy_query = (
        find_overlapping_pairs(polygons, certain_count),
        build_lazy_overlap_query(centres, polygons),
    )
    thresholds = np.maximum(threshold, compute_crowd_densities(overlaps, is_certain) * is_adaptive)
    for query in (build_cached_overlap_query(overlaps, certain_count, lazy_query), lazy_query):
        assert np.flatnonzero(suppress_polygons(query, thresholds) == np.arange(count)).tolist() == kept


@given(seeds, st.floats(0, 1))
def test_iou_bounds_suppress_similar_polygons_as_exact_ious_do(seed, threshold):
    rng = np.random.default_rng(seed)
    centres = rng.normal(0, 3, (30, 2))
    polygons = convert_rays_to_polygons(centres, rng.uniform(14, 24, (30, 1)) + rng.normal(0, 0.4, (30, 32)))
    lazy_query = build_lazy_overlap_query(centres, polygons)
    cached_query = build_cached_overlap_query(find_overlapping_pairs(polygons, 30), 30, lazy_query)
    assert (
        suppress_polygons(cached_query, np.full(30, threshold))
        == suppress_polygons(lazy_query, np.full(30, threshold))
    ).all()
