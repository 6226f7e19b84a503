"""SPCNet's own exports are read back with their outlines, numbers, edit marks and review state."""

from dataclasses import replace
from zipfile import ZipFile

import numpy as np
import pytest

from spcnet.annotations import is_smear, read_label_files, read_labelled_directory
from spcnet.cells import Cells, Settings
from spcnet.exports import FORMATS
from tests.annotations.helpers import CELLS, NUCLEUS, SHAPE, assert_scene, write_image

EXACT_FORMATS = [["coco"], ["geojson"], ["imagej"], FORMATS, sorted(set(FORMATS) - {"coco"})]


@pytest.fixture
def image(tmp_path):
    """Rotated by half a turn, so that the image's size cannot reveal the frame of an export."""
    return write_image(tmp_path / "smear.jpg", np.full(SHAPE, 200, np.uint8), orientation=3)


@pytest.fixture
def corrected_cells(image):
    cells = Cells(
        SHAPE,
        polygons=np.array(CELLS),
        centres=np.array(CELLS).mean(1),
        scores=np.array([0.75, 0.5]),
        nuclear_optical_density=np.ones(2),
        crowd_densities=np.zeros(2),
        nuclei=NUCLEUS[None],
        nucleus_cells=np.array([1]),
        settings=Settings(0.5, 0.5, "pa-nms", 1, 100),
        assigned_numbers=np.array([4, 9]),
        edited=np.array([False, True]),
    )
    return cells.attach_image(image)


@pytest.mark.parametrize("is_reviewed", [False, True])
@pytest.mark.parametrize("formats", [*EXACT_FORMATS, ["labels", "nuclei", "masks"]], ids="+".join)
def test_an_export_beside_its_image_is_read_back(image, corrected_cells, formats, is_reviewed):
    replace(corrected_cells, is_reviewed=is_reviewed).save(image.parent, formats)
    (from_directory,) = read_labelled_directory(image.parent)
    (from_files,) = read_label_files(image.parent.iterdir(), [image])
    for labelled_image in (from_directory, from_files):
        assert_scene(labels := labelled_image.labels)
        assert (labels.cell_numbers, labels.edited) == ([4, 9], [False, True])
        assert labelled_image.is_completeness_declared == is_reviewed
        assert labelled_image.fully_labelled_categories >= {"cell"}
        if formats in EXACT_FORMATS:
            assert np.array_equal(labels.cell_polygons + labels.nucleus_polygons, [*CELLS, NUCLEUS])


@pytest.mark.parametrize("file_format", ["coco", "geojson", "imagej", "labels"])
def test_an_export_without_cells_is_read_back(image, corrected_cells, file_format):
    (labelled_image,) = read_label_files(corrected_cells[:0].save(image.parent, [file_format]), [image])
    assert labelled_image.labels.is_empty


def test_tables_and_crops_are_not_labels(image, corrected_cells):
    assert read_label_files(corrected_cells.save(image.parent, ["csv", "features", "crops"]), [image]) == []


def test_no_output_is_taken_for_a_smear(image, corrected_cells):
    corrected_cells.save(image.parent, FORMATS)
    with ZipFile(image.parent / "smear.jpg.crops.zip") as archive:
        archive.extractall(image.parent / "smear.jpg.crops")
    assert list(filter(is_smear, image.parent.rglob("*"))) == [image]
