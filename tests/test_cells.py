"""Selecting cells, and their masks, crops and table."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spcnet import SPCNetError
from spcnet.measurements import rows
from spcnet.polygons import stack_polygons, trim_polygon
from tests.helpers.shapes import build_cells, build_edited_cells, build_ellipse, build_rectangle


def build_random_cells(seed):
    """Overlapping ellipses with 3 to 40 vertices. Some cross the border."""
    rng = np.random.default_rng(seed)
    return build_cells(
        build_ellipse(*rng.uniform(0, 200, 2), *rng.uniform(8, 50, 2), rng.integers(3, 41))
        for _ in range(rng.integers(12))
    )


@pytest.mark.parametrize(
    ("key", "expected_numbers"),
    [
        (0, [3]),
        (np.int64(-1), [12]),
        (slice(1, None), [7, 12]),
        ([2, 1], [12, 7]),
        ([], []),
        ([False, True, False], [7]),
        (np.array([True, False, True]), [3, 12]),
        (pd.Series([True, True, False], index=[5, 6, 7]), [3, 7]),
        (pd.Series([True, None, False], dtype="boolean"), [3]),
        (pd.Series([2, 0], index=[1, 0]), [12, 3]),
        (np.where([False, True, True]), [7, 12]),
        (np.array(1), [7]),
    ],
)
def test_a_selection_has_the_same_rows_as_its_cells_had(key, expected_numbers):
    cells = build_edited_cells()
    rows_by_number = {row["cell"]: row for row in rows(cells)}
    assert rows(cells[key]) == [rows_by_number[number] for number in expected_numbers]


@pytest.mark.parametrize(
    ("key", "error_type"),
    [
        (3, IndexError),
        (-4, IndexError),
        ([True], IndexError),
        ([0.5], IndexError),
        ("a", TypeError),
        (True, TypeError),
    ],
)
def test_an_invalid_key_is_rejected(key, error_type):
    with pytest.raises(error_type):
        build_edited_cells()[key]


def test_a_column_that_would_select_other_cells_than_its_rows_is_rejected():
    cells = build_edited_cells()
    table = cells.to_dataframe()
    mask = table.sort_values("score")["score"] > 0.6
    with pytest.raises(SPCNetError, match="sort_index"):
        cells[mask]
    assert cells[mask.sort_index()].numbers.tolist() == [3]
    with pytest.raises(SPCNetError, match="numbers, not indices"):
        cells[table["cell"]]


@given(st.integers(0, 10**6))
def test_iteration_yields_each_cell_with_its_own_row(seed):
    cells = build_random_cells(seed)
    assert [row for cell in cells for row in rows(cell)] == rows(cells)


def test_a_selection_that_omits_cells_is_not_reviewed():
    cells = replace(build_edited_cells(), is_reviewed=True)
    assert [cells[key].is_reviewed for key in ([2, 1, 0], [0, 1], [0, 0, 1])] == [True, False, False]


@given(st.lists(st.integers(3, 50), max_size=5))
def test_padded_polygons_are_restored_exactly(vertex_counts):
    polygons = [build_ellipse(50.1, 60.7, 20, 30, count) for count in vertex_counts]
    assert [trim_polygon(row).tolist() for row in stack_polygons(polygons)] == [p.tolist() for p in polygons]


def test_masks_are_whole_where_the_label_image_clips_cells():
    cells = build_edited_cells()[:2]
    assert cells.draw_masks().sum((1, 2)).tolist() == [2000, 2000]
    assert np.bincount(cells.labels().ravel())[[3, 7]].tolist() == [1600, 1600]


def test_a_nucleus_is_labelled_with_the_number_of_its_cell():
    areas = np.bincount(build_edited_cells()[:2].draw_nucleus_labels().ravel())
    assert areas[1:].tolist() == [0, 0, 100, 0, 0, 0, 64 + 36]


@given(st.integers(0, 10**6))
def test_masks_layers_and_crops_agree(seed):
    pixels = np.random.default_rng(seed).integers(0, 2**16, (200, 200), np.uint16)
    cells = build_random_cells(seed).attach_image(pixels)
    masks, layers = cells.draw_masks(), cells.draw_label_layers()
    assert np.array_equal(masks.any(0), cells.labels() > 0)
    assert np.array_equal(cells.draw_masks((30, 50, 90, 170)), masks[:, 50:170, 30:90])
    for mask, crop in zip(masks, cells.iterate_crops(), strict=True):
        left, top, right, bottom = crop.box
        assert np.array_equal((layers == crop.number).sum(0), mask)
        assert np.array_equal(crop.mask, mask[top:bottom, left:right])
        assert crop.mask.sum() == mask.sum()
        assert np.array_equal(crop.pixels, pixels[top:bottom, left:right])


def test_a_nucleus_that_protrudes_from_its_cell_is_not_clipped():
    cells = build_cells([build_rectangle(10, 10, 20, 20)], nuclei=[(0, build_rectangle(25, 15, 10, 10))])
    (crop,) = cells.attach_image(np.ones((200, 200))).iterate_crops(padding_px=0)
    assert crop.nucleus_mask.sum() == 100
    assert cells.draw_nucleus_labels((30, 0, 60, 60)).sum() == 50


def test_the_masks_of_a_whole_slide_are_rejected_before_allocation():
    cells = replace(build_edited_cells(), shape=(100_000, 100_000))
    for draw_stack in (cells.draw_masks, cells.draw_label_layers):
        with pytest.raises(SPCNetError, match="give a smaller box"):
            draw_stack()


def test_a_self_intersecting_outline_is_measured():
    bow_tie = [(10, 10), (50, 60), (50, 10), (10, 40)]
    assert build_cells([bow_tie, build_rectangle(5, 5, 60, 60)]).overlap_fractions[0] == pytest.approx(1)


def test_measurements_is_an_attribute_and_heavy_libraries_load_lazily():
    code = (
        "import spcnet, sys; spcnet.annotations.is_smear;"
        "spcnet.measurements.rows; spcnet.save_results; spcnet.plot_gallery;"
        "print({'torch', 'pandas', 'skimage', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
