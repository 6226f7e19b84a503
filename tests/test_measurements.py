"""Measurements of simple shapes, whose expected values are computed by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from spcnet import SPCNet
from spcnet.config import Config
from spcnet.measurements import COLUMNS, rows
from tests.helpers.shapes import build_cells, build_ellipse, build_rectangle


def get_column(cells, name):
    return [row[name] for row in rows(cells)]


@pytest.mark.parametrize(
    ("polygon", "expected"),
    [
        (build_rectangle(10, 10, 20, 20), 0.7854),  # 4π × 400 / 80²
        (build_rectangle(10, 10, 60, 60), 0.7854),  # 4π × 3600 / 240²
        (build_rectangle(10, 10, 40, 10), 0.5027),  # 4π × 400 / 100²
        ([(10, 10), (10, 40), (50, 10)], 0.5236),  # 4π × 600 / 120², counterclockwise
        ([(100 + 30 * np.cos(angle), 100 + 30 * np.sin(angle)) for angle in np.radians(range(360))], 1),
    ],
    ids=["square", "large square", "rectangle", "triangle", "circle"],
)
def test_circularity_is_4_pi_area_over_perimeter_squared(polygon, expected):
    assert get_column(build_cells([polygon]), "circularity") == pytest.approx([expected], abs=1e-4)


@pytest.mark.parametrize(
    ("boxes", "expected"),
    [
        ([(10, 10, 20, 20)], [0]),
        ([(10, 10, 20, 20), (30, 10, 20, 20)], [0, 0]),
        ([(10, 10, 20, 20), (25, 10, 40, 20)], [100 / 400, 100 / 800]),
        ([(10, 10, 40, 40), (20, 20, 10, 10)], [100 / 1600, 1]),
        # Along x, the cells span 10-50, 30-70 and 40-90. The interval 40-50 is in all three and counts once.
        ([(10, 10, 40, 20), (30, 10, 40, 20), (40, 10, 50, 20)], [20 / 40, 1, 30 / 50]),
        ([(10, 10, 20, 20), (25, 10, 20, 20), (35, 10, 20, 20)], [5 / 20, 15 / 20, 10 / 20]),
    ],
    ids=["isolated", "touching", "partial", "nested", "triple", "chain"],
)
def test_overlap_is_the_fraction_of_a_cell_that_any_other_covers(boxes, expected):
    cells = build_cells([build_rectangle(*box) for box in boxes])
    assert get_column(cells, "overlap") == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("intensity", "background", "expected"),
    [
        (100, 200, 0.6554),  # -ln((0.5 + 0.04) / 1.04)
        (120, 240, 0.6554),
        (50, 200, 1.2771),  # -ln((0.25 + 0.04) / 1.04)
        (4, 200, 2.8526),  # -ln((0.02 + 0.04) / 1.04)
    ],
)
def test_nuclear_darkness_is_the_optical_density_inside_the_nucleus(intensity, background, expected):
    """An untrained network proposes cells everywhere, so some nuclei lie inside the uniform square."""
    torch.manual_seed(0)
    model = SPCNet(Config(rays=8, widths=[8, 8], head_width=8)).eval()
    torch.nn.init.constant_(model.map_head.bias, 2)
    image = np.full((64, 64), background, np.uint8)
    image[16:48, 16:48] = intensity
    image[4:12, 28:60] = background // 2  # A single square would be taken for a field of view in a margin.
    cells = model.segment(image, pixel_size=model.config.pixel_size_um, prob_threshold=0.1, nms_threshold=1)
    is_inside = (np.abs(cells.nuclei - 32) < 15).all(axis=(1, 2))
    darkness = np.array(get_column(cells, "nuclear_darkness"))[cells.nucleus_cells[is_inside]]
    assert len(darkness) > 0
    assert darkness == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("has_nuclei", "expected"), [(True, 0.5), (False, None)])
def test_nuclear_darkness_is_empty_only_without_a_nucleus(has_nuclei, expected):
    cells = build_cells([build_rectangle(10, 10, 20, 20)], has_nuclei)
    assert get_column(cells, "nuclear_darkness") == [expected]


@pytest.mark.parametrize("pixel_aspect", [0.5, 1, 1.3])
def test_micrometres_and_circularity_do_not_depend_on_the_pixel_aspect(pixel_aspect):
    circle = build_ellipse(100, 100, 40, 40 / pixel_aspect)  # A radius of 20 µm.
    (row,) = rows(replace(build_cells([circle]), pixel_size_um=0.5, pixel_aspect=pixel_aspect))
    expected = {"area_um2": 400 * np.pi, "nucleus_area_um2": 25 * np.pi, "diameter_um": 40, "circularity": 1}
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-3)
    assert row["area_px"] == pytest.approx(1600 * np.pi / pixel_aspect, rel=1e-3)


def test_rows_have_the_documented_columns_in_order():
    (row,) = rows(build_cells([build_rectangle(10, 10, 20, 20)]))
    assert tuple(row) == COLUMNS
