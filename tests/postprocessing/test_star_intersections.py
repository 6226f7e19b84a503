"""The vectorised intersection areas that spare NMS most calls to GEOS."""

import numpy as np
import pytest
import shapely

from spcnet.postprocessing.nms import compute_star_intersections


@pytest.mark.parametrize("seed", range(10))
def test_the_areas_equal_those_of_shapely(seed):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    stars = rng.uniform(2, 30, (101, 32, 1)) * np.stack([np.cos(angles), np.sin(angles)], 1)
    star, polygons = stars[0], stars[1:] + rng.integers(-30, 31, (100, 1, 2))
    expected = shapely.area(shapely.intersection(shapely.Polygon(star), shapely.polygons(polygons)))
    assert compute_star_intersections(star, polygons) == pytest.approx(expected, abs=1e-6)
    assert compute_star_intersections(star, polygons[:0]).shape == (0,)
