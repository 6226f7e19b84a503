"""Editing a document. The predictions are built from circles, so that no test depends on a model."""

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from spcnet import SPCNetError
from spcnet.config import Config
from spcnet.geometry import convert_rays_to_polygons, round_coordinates
from spcnet.measurements import rows
from spcnet.postprocessing.corrections.document import MAX_HISTORY_LENGTH, Document
from spcnet.postprocessing.corrections.edits import Edit, Editor
from spcnet.postprocessing.corrections.suggestions import find_suggestions
from spcnet.postprocessing.prediction import Prediction
from spcnet.postprocessing.proposals import Proposals
from spcnet.preprocessing.scale import Scale

EDIT_ADAPTER = TypeAdapter(Edit)
OPTIONS = {"prob_threshold": 0.5, "nms_threshold": 0.4, "nms": "nms"}
# x, y, radius, score. The fourth duplicates the first from another peak, and the last has a low score.
CIRCLES = np.array(
    [(60, 60, 30, 0.9), (150, 60, 30, 0.8), (180, 70, 25, 0.7), (71, 68, 24, 0.55), (60, 150, 25, 0.2)]
)


def build_prediction(circles=CIRCLES, zoom=1):
    centres, ones = circles[:, :2], np.ones((len(circles), 32))
    polygons, nuclei = (
        convert_rays_to_polygons(centres, rays) for rays in (circles[:, 2:3] * ones, 5 * ones)
    )
    proposals = Proposals(circles[:, 3], ones[:, 0], ones[:, 0] > 0, centres, polygons, nuclei)
    distances = np.full((32, 20, 30), np.nan, np.float16)
    distances[:, 13:17, 23:27] = 20
    return Prediction(
        (200, 300), Scale(zoom, "given"), None, Config(), proposals, np.ones((20, 30)), distances
    )


def create_editor():
    prediction = build_prediction()
    return Editor(
        Document.from_cells(prediction.decode(**OPTIONS)), prediction, dict(OPTIONS), lambda _: 0.25
    )


@pytest.fixture
def editor():
    return create_editor()


def apply_edit(editor, kind, number=None, **fields):
    reference = number and {"number": number, "centre": editor.document.cells[number].centre}
    return editor.apply_edit(EDIT_ADAPTER.validate_python({"kind": kind, "cell": reference} | fields))


def trace_circle(x, y, radius, degrees=360):
    angles = np.radians(np.linspace(0, degrees, 60))
    return np.stack([x + radius * np.cos(angles), y + radius * np.sin(angles)], 1).tolist()


def get_polygon(editor, number, nucleus_index=None):
    cell = editor.document.cells[number]
    return shapely.Polygon(cell.outline if nucleus_index is None else cell.nuclei[nucleus_index])


@pytest.mark.parametrize("kind", ["delete", "move"])
@given(st.floats(0, 0.5), st.floats(0, 1), st.floats(-6, 6), st.floats(0.7, 1.3), st.floats(0.5, 2))
def test_no_threshold_scale_or_model_suggests_a_duplicate_of_a_deleted_or_edited_cell(
    kind, prob_threshold, nms_threshold, shift, factor, zoom
):
    apply_edit(editor := create_editor(), kind, 1, outline_index=0, vertex_index=0, point=(75, 60))
    other_prediction = build_prediction(CIRCLES * (1, 1, factor, 1) + (shift, 0, 0, 0), zoom)
    predicted = other_prediction.decode(prob_threshold, nms_threshold, "nms")
    suggested_centres = predicted.centres[find_suggestions(editor.document, predicted)]
    assert (np.linalg.norm(suggested_centres - (60, 60), axis=1) > 30).all()


def test_thresholds_suggest_changes_that_apply_only_on_request_and_numbers_are_never_reused(editor):
    apply_edit(editor, "delete", 3)
    editor.decode_options |= {"prob_threshold": 0.1, "nms_threshold": 1}
    apply_edit(editor, "delete", 1)
    apply_edit(editor, "add_suggestions")
    assert {n: cell.centre for n, cell in editor.document.visible_cells.items()} == {
        2: (150, 60),
        4: (60, 150),
    }
    assert apply_edit(editor, "draw_cell", stroke=trace_circle(250, 50, 20)) == 5
    editor.decode_options["prob_threshold"] = 0.5
    apply_edit(editor, "delete_low_scores")
    table = rows(editor.document.to_cells(editor.prediction.decode(1)))
    assert [(row["cell"], row["edited"], row["score"]) for row in table] == [(2, False, 0.8), (5, True, None)]


def test_a_click_adds_what_is_predicted_there_and_nothing_on_background_or_twice(editor):
    number = apply_edit(editor, "add", point=(62, 148))
    assert editor.document.cells[number].score == pytest.approx(0.2)
    assert get_polygon(editor, apply_edit(editor, "add", point=(250, 150))).bounds == pytest.approx(
        (230, 130, 270, 170)
    )
    for point, cause in [((150, 61), "already"), ((251, 151), "already"), ((150, 180), "No outline")]:
        with pytest.raises(SPCNetError, match=cause):
            apply_edit(editor, "add", point=point)


@pytest.mark.parametrize("degrees", [330, 360, 400])
def test_a_freehand_stroke_becomes_its_loop_whether_it_stops_short_or_overshoots(editor, degrees):
    number = apply_edit(editor, "draw_cell", stroke=trace_circle(250, 150, 30, degrees))
    assert get_polygon(editor, number).area == pytest.approx(np.pi * 30**2, rel=0.03)
    assert apply_edit(editor, "draw_nucleus", stroke=trace_circle(255, 150, 6)) == number
    cell = editor.document.cells[number]
    assert (len(cell.nuclei), cell.nuclear_optical_density) == (1, 0.25)
    assert get_polygon(editor, number, 0).contains(shapely.Point(cell.centre))


@pytest.mark.parametrize("is_reversed", [False, True])
@pytest.mark.parametrize(
    ("stroke", "expected_bounds"),
    [
        ([(81, 39), (105, 45), (105, 75), (81, 81)], (30, 30, 105, 90)),  # Outwards, across vertex 0.
        ([(39, 35), (39, 85)], (39, 30, 90, 90)),  # Inwards, and past the edge at both ends.
    ],
)
def test_one_stroke_redraws_only_the_arc_between_its_ends(editor, stroke, expected_bounds, is_reversed):
    assert apply_edit(editor, "redraw", stroke=stroke[::-1] if is_reversed else stroke) == 1
    assert get_polygon(editor, 1).bounds == pytest.approx(expected_bounds, abs=0.5)


def test_a_nucleus_replaces_one_that_it_touches_is_added_otherwise_and_stays_inside_its_cell(editor):
    apply_edit(editor, "draw_nucleus", stroke=trace_circle(62, 60, 8))
    apply_edit(editor, "draw_nucleus", stroke=trace_circle(60, 86, 6))
    assert len(editor.document.cells[1].nuclei) == 2
    assert get_polygon(editor, 1, 0).area == pytest.approx(np.pi * 8**2, rel=0.03)
    assert get_polygon(editor, 1).contains(get_polygon(editor, 1, 1))
    assert apply_edit(editor, "draw_nucleus", 3, stroke=trace_circle(165, 65, 4)) == 3
    for kind, fields, cause in [
        ("draw_nucleus", {"stroke": trace_circle(250, 150, 6)}, "inside a cell"),
        ("redraw", {"stroke": [(35, 76), (85, 76)]}, "inside its cell"),
        ("redraw", {"stroke": [(250, 150), (260, 150)]}, "Start and end"),
        ("draw_cell", {"stroke": [(250, 150), (260, 150)]}, "encloses less"),
        ("move", {"outline_index": 0, "vertex_index": 0, "point": (10, 60)}, "cross itself"),
    ]:
        with pytest.raises(SPCNetError, match=cause):
            apply_edit(editor, kind, 1, **fields)


def test_a_reference_from_other_thresholds_finds_its_cell_by_the_centre(editor):
    edit = EDIT_ADAPTER.validate_python({"kind": "delete", "cell": {"number": 1, "centre": (150, 60)}})
    editor.apply_edit(edit)
    assert list(editor.document.visible_cells) == [1, 3]
    with pytest.raises(SPCNetError, match="no longer exists"):
        editor.apply_edit(edit)


def test_undoing_past_the_history_keeps_the_older_edits(editor):
    apply_edit(editor, "delete", 1)
    for kind in ["review"] * MAX_HISTORY_LENGTH + ["undo"] * (MAX_HISTORY_LENGTH + 1):
        apply_edit(editor, kind)
    assert editor.document.is_active and list(editor.document.visible_cells) == [2, 3]


POINTS = st.tuples(st.floats(-20, 220), st.floats(-20, 120)).map(lambda point: np.round(point, 2).tolist())
KINDS = st.sampled_from(
    ["delete", "delete_nuclei", "move", "add", "draw_cell", "draw_nucleus", "redraw", "review"]
)


@given(
    st.lists(
        st.tuples(KINDS, st.integers(1, 3), st.integers(0, 63), st.lists(POINTS, min_size=2, max_size=8)),
        min_size=8,
        max_size=16,
    )
)
def test_any_edits_leave_valid_outlines_with_nuclei_inside_and_can_be_undone_and_redone(edits):
    editor = create_editor()
    document, initial_cells = editor.document, editor.document.cells
    for kind, number, index, stroke in edits:
        before = document.model_copy(deep=True)
        fields = {
            "stroke": stroke,
            "point": stroke[0],
            "outline_index": index // 32,
            "vertex_index": index % 32,
        }
        try:
            apply_edit(editor, kind, number, **fields)
        except SPCNetError:
            assert document == before
    for cell in document.visible_cells.values():
        outline, *nuclei = (
            shapely.Polygon(round_coordinates(np.array(o))) for o in (cell.outline, *cell.nuclei)
        )
        assert shapely.box(0, 0, 300, 200).covers(outline) and shapely.is_valid([outline, *nuclei]).all()
        assert all(outline.buffer(0.02).covers(nucleus) for nucleus in nuclei)

    editor.document = restored = Document.model_validate_json(document.model_dump_json())
    for _ in edits:
        apply_edit(editor, "undo")
    assert (restored.cells, restored.is_active, restored.is_reviewed) == (initial_cells, False, False)
    for _ in edits:
        apply_edit(editor, "redo")
    assert restored == document
