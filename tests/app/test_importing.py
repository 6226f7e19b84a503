"""What an upload may hold: images, labels, downloads and hostile archives."""

import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import shapely
from PIL import Image

from spcnet import SPCNetError
from spcnet.app.download import write_results_zip
from spcnet.app.jobs import Job
from spcnet.app.nuclear_density import create_density_meter
from spcnet.app.predictor import Predictor
from spcnet.app.results import DecodeSettings, ImageResult, apply_edit
from spcnet.app.view import build_view
from spcnet.app.workspace import Workspace
from spcnet.exports import FORMATS
from spcnet.io import read_image
from spcnet.postprocessing.corrections.edits import CellEdit, StrokeEdit
from tests.helpers.datasets import ROOT

SQUARE = [[100.25, 100], [160, 100], [160, 160.5], [130, 170], [100.25, 160.5]]
STROKE_EDIT = StrokeEdit(kind="draw_cell", stroke=SQUARE)

pytestmark = pytest.mark.filterwarnings("ignore::spcnet.errors.SPCNetWarning")


@pytest.fixture(scope="module")
def predictor(model):
    return Predictor({"default": model})


@pytest.fixture
def other_workspace(tmp_path):
    return Workspace(tmp_path / "other")


@pytest.fixture
def download_directory(workspace, import_paths, smear_file, cells, tmp_path):
    """An unpacked download in every format, of an image with cell 1 deleted and one cell drawn."""
    import_paths(smear_file)
    centre = get_results(workspace)[0].cells.centres[0].tolist()
    for edit in (CellEdit(kind="delete", cell={"number": 1, "centre": centre}), STROKE_EDIT):
        apply_edit(workspace, workspace.list_images()[0].id, edit.kind, edit, DecodeSettings())
    write_results_zip(workspace, DecodeSettings(), FORMATS, Job(), tmp_path / "results.zip")
    shutil.unpack_archive(tmp_path / "results.zip", tmp_path / "results")
    return tmp_path / "results"


def get_results(workspace):
    return [ImageResult(workspace, record, DecodeSettings()) for record in workspace.list_images()]


def write_geojson(path, *features):
    def build_feature(ring, class_name):
        geometry = {"type": "Polygon", "coordinates": [ring + ring[:1]]}
        return {
            "type": "Feature",
            "geometry": geometry,
            "properties": {"classification": {"name": class_name}},
        }

    path.write_text(
        json.dumps({"type": "FeatureCollection", "features": [build_feature(*f) for f in features]})
    )
    return path


def test_a_download_restores_its_document_and_its_overlays_and_label_images_are_no_smears(
    workspace, other_workspace, import_paths, download_directory
):
    assert import_paths(download_directory.with_suffix(".zip"), workspace=other_workspace).errors == []
    (original,), (restored,) = get_results(workspace), get_results(other_workspace)
    assert restored.document.cells == original.document.cells
    assert build_view(restored)["suggestions"] == []

    assert import_paths(download_directory).errors == []
    assert [result.document for result in get_results(workspace)] == [original.document]


@pytest.mark.parametrize("label_name", ["annotations.json", "smear.png.geojson"])
def test_one_export_alone_restores_the_outlines_their_numbers_and_their_marks(
    workspace, other_workspace, import_paths, download_directory, label_name
):
    paths = download_directory / "smear.png", download_directory / label_name
    assert import_paths(*paths, workspace=other_workspace).errors == []
    original, restored = get_results(workspace)[0].cells, get_results(other_workspace)[0].cells
    for name in ("polygons", "nuclei", "numbers", "edited", "nucleus_cells", "is_reviewed"):
        assert getattr(restored, name) == pytest.approx(getattr(original, name), abs=1e-3), name


def test_an_export_that_was_changed_elsewhere_wins_and_never_overwrites_corrections(
    workspace, import_paths, download_directory, cells
):
    write_geojson(download_directory / "smear.png.geojson", (SQUARE, "Cell"))
    assert import_paths(download_directory).notes == [
        "smear.png has corrections already, so these labels are in smear (2).png."
    ]
    assert [len(result.cells) for result in get_results(workspace)] == [len(cells), 1]
    workspace.delete_image(workspace.list_images()[0].id)
    assert workspace.get_original_path(workspace.list_images()[0]).exists()


def test_a_download_of_the_first_release_opens(workspace, import_paths):
    fixtures = ROOT / "tests/fixtures/release_1"
    assert import_paths(fixtures / "images/smear.png", *(fixtures / "output").glob("[a-z]*")).errors == []
    expected = shapely.from_geojson((fixtures / "output/smear.png.geojson").read_text()).geoms
    assert shapely.equals(shapely.polygons(get_results(workspace)[0].cells.polygons), expected).all()


def test_other_tools_labels_become_editable_with_any_vertex_count(
    workspace, import_paths, smear_file, tmp_path
):
    circle = shapely.get_coordinates(shapely.Point(400, 300).buffer(50, quad_segs=800))[:-1].tolist()
    nuclei = [([[x, 120], [x + 10, 120], [x + 10, 130]], "Nucleus") for x in (120, 500)]
    path = write_geojson(tmp_path / "smear.geojson", (SQUARE, "Cell"), (circle, "Cell"), *nuclei)
    (error,) = import_paths(smear_file, path).errors
    assert error.startswith("smear.png: left out 1 ")
    first, second = get_results(workspace)[0].document.cells.values()
    assert (np.array(first.outline).tolist(), len(first.nuclei), second.nuclei) == (SQUARE, 1, [])
    assert shapely.Polygon(second.outline).area == pytest.approx(np.pi * 50**2, rel=0.01)

    mask = np.zeros((480, 640), np.uint8)
    mask[10:50, 20:80], mask[100:150, 200:240] = 1, 2
    Image.fromarray(mask).save(tmp_path / "b_masks.png")
    import_paths(shutil.copy(smear_file, tmp_path / "b.png"))
    assert import_paths(tmp_path / "b_masks.png").errors == []
    areas = shapely.area(shapely.polygons(get_results(workspace)[1].cells.polygons))
    assert areas == pytest.approx([40 * 60, 50 * 40], rel=0.01)


def test_labels_without_their_image_and_unknown_files_give_messages(import_paths, tmp_path):
    (tmp_path / "notes.pdf").write_text("notes")
    assert import_paths(
        write_geojson(tmp_path / "a.geojson", (SQUARE, "Cell")), tmp_path / "notes.pdf"
    ).errors == [
        "notes.pdf: neither an image nor a label file",
        "a.geojson: no image is here for these labels. Drop them together with their images.",
    ]


def test_images_over_the_limit_are_named_and_equal_names_are_numbered(workspace, import_paths, tmp_path):
    for index in range(3):
        (tmp_path / f"slides/{index}").mkdir(parents=True)
        Image.new("L", (64, 48), 255 - index).save(tmp_path / f"slides/{index}/a.png")
    (error,) = import_paths(tmp_path / "slides", max_image_count=2).errors
    assert "up to 2 images" in error and error.endswith("Not added: a.png.")
    assert [record.name for record in workspace.list_images()] == ["a.png", "a (2).png"]


@pytest.mark.parametrize(
    ("member_name", "size", "cause"),
    [
        ("../../escaped.png", 1, "must stay inside"),
        ("a\\..\\..\\..\\escaped.png", 1, "must stay inside"),
        ("zeros.png", 2**24 + 1, "over the limit of 16 MB"),
        ("x" * 300 + ".png", 1, "at most 200 bytes"),
    ],
    ids=["parent", "backslash", "size", "name"],
)
def test_a_zip_is_refused_whole_if_it_is_too_large_or_leaves_its_directory(
    workspace, import_paths, smear_file, tmp_path, member_name, size, cause
):
    with zipfile.ZipFile(path := tmp_path / "bad.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(smear_file, "smear.png")
        archive.writestr(member_name, bytes(size))
    (error,) = import_paths(path).errors
    assert error.startswith("bad.zip: ") and cause in error
    assert (workspace.list_images(), list(tmp_path.parent.rglob("escaped.png"))) == ([], [])


def test_a_truncated_zip_gives_a_message(import_paths, tmp_path):
    (path := tmp_path / "cut.zip").write_bytes(b"PK\x03\x04" + bytes(40))
    assert import_paths(path).errors == ["cut.zip: cannot unpack it (File is not a zip file)"]


def test_two_servers_on_one_workspace_lose_no_edit_and_apply_a_repeated_one_once(
    workspace, import_paths, smear_file, cells
):
    import_paths(smear_file)
    image_id = workspace.list_images()[0].id

    def draw_cell(index):
        apply_edit(Workspace(workspace.directory), image_id, str(index // 2), STROKE_EDIT, DecodeSettings())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(draw_cell, range(12)))
    assert len(get_results(workspace)[0].cells) == len(cells) + 6


def test_a_damaged_document_is_reported_and_never_overwritten(workspace, import_paths, smear_file):
    import_paths(smear_file)
    image_id = workspace.list_images()[0].id
    (path := workspace.get_image_directory(image_id) / "document.json").write_text("{")
    with pytest.raises(SPCNetError, match="damaged"):
        apply_edit(workspace, image_id, "first", STROKE_EDIT, DecodeSettings())
    assert path.read_text() == "{"


def test_a_drawn_nucleus_is_as_dark_as_the_network_measures_it(smear_file, cells):
    measure_density = create_density_meter(lambda: read_image(smear_file))
    densities = [measure_density(nuclei[0].tolist()) for nuclei in cells.group_nuclei_by_cell()]
    assert np.median(densities / cells.nuclear_optical_density) == pytest.approx(1, abs=0.05)


def test_an_upload_of_only_hidden_files_gives_a_message(import_paths, smear_file, tmp_path):
    (path := tmp_path / ".smear.png").write_bytes(smear_file.read_bytes())
    with pytest.raises(SPCNetError, match="only hidden files"):
        import_paths(path)
