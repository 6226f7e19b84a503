"""Every format carries the cells' numbers, their edits and their exact outlines."""

import json
from dataclasses import replace
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile
from PIL import Image

from spcnet.exports import FORMAT_DESCRIPTIONS, FORMATS, is_output, labels
from spcnet.exports.table import TABLE_COLUMNS
from tests.helpers.shapes import build_edited_cells, write_noise_image

RELEASED_HEADER = (
    "image,cell,x_px,y_px,score,area_px,nucleus_area_px,diameter_px,area_um2,nucleus_area_um2,diameter_um,"
    "nc_ratio,circularity,nuclear_darkness,overlap,nuclei,cut_by_border,"
)


@pytest.fixture(scope="module")
def edited_cells(tmp_path_factory):
    cells = replace(
        build_edited_cells(), is_reviewed=True, provenance={"model": "lab", "model_digest": "ab12"}
    )
    return cells.attach_image(write_noise_image(tmp_path_factory.mktemp("images") / "a.png"))


@pytest.fixture(scope="module")
def outputs(edited_cells, tmp_path_factory):
    edited_cells.save(directory := tmp_path_factory.mktemp("outputs"), FORMATS)
    return directory


def read_strict_json(path):
    return json.loads(path.read_bytes(), parse_constant=pytest.fail)


def test_the_table_extends_the_released_columns_and_equals_the_dataframe(edited_cells, outputs):
    assert (outputs / "cells.csv").read_text("utf-8-sig").startswith(RELEASED_HEADER)
    frame = edited_cells.to_dataframe()
    table = pd.read_csv(outputs / "cells.csv", dtype=frame.dtypes.to_dict())
    pd.testing.assert_frame_equal(table, frame, atol=1e-4)
    assert table[["cell", "edited", "is_reviewed", "model"]].to_numpy().tolist() == [
        [3, False, True, "lab"],
        [7, False, True, "lab"],
        [12, True, True, "lab"],
    ]


def test_the_features_file_equals_the_dataframe(edited_cells, outputs):
    frame = edited_cells.to_dataframe(features=True)
    table = pd.read_csv(outputs / "a.png.features.csv", dtype=frame.dtypes.to_dict())
    pd.testing.assert_frame_equal(table, frame, atol=1e-4)


@pytest.mark.parametrize(
    ("format_name", "file_name"), [("csv", "cells.csv"), ("features", "=1+1.features.csv")]
)
def test_text_in_a_table_is_not_a_formula(edited_cells, tmp_path, format_name, file_name):
    replace(edited_cells, provenance={"model": "@lab"}).save(tmp_path, [format_name], name="=1+1")
    assert pd.read_csv(tmp_path / file_name).loc[0, ["image", "model"]].tolist() == ["'=1+1", "'@lab"]


def test_coco_has_numbers_edits_and_unpadded_outlines(outputs):
    document = read_strict_json(outputs / "annotations.json")
    annotations, (image,) = document["annotations"], document["images"]
    values = [(entry["number"], entry.get("edited"), entry.get("score")) for entry in annotations[:3]]
    assert values == [(3, None, 0.9), (7, None, 0.5), (12, True, None)]
    assert [len(entry["segmentation"][0]) // 2 for entry in annotations] == [4, 4, 5, 4, 4, 4, 3]
    assert (image["fully_labelled"], image["model"]) == (["cell", "nucleus"], "lab")


def test_only_reviewed_images_are_declared_fully_labelled(edited_cells, tmp_path):
    def save_and_read_declarations(cells, name):
        cells.save(tmp_path, ["coco"], name=name)
        return [
            image.get("fully_labelled") for image in read_strict_json(tmp_path / "annotations.json")["images"]
        ]

    assert save_and_read_declarations(replace(edited_cells, is_reviewed=False), "unreviewed") == [None]
    partial = replace(
        edited_cells, nuclei=edited_cells.nuclei[:1], nucleus_cells=edited_cells.nucleus_cells[:1]
    )
    assert save_and_read_declarations(partial, "missing nuclei") == [[], ["cell"]]


def test_geojson_has_numbers_edits_and_unpadded_outlines(outputs):
    document = read_strict_json(outputs / "a.png.geojson")
    measurements = [feature["properties"]["measurements"] for feature in document["features"]]
    assert [(row["cell"], row["edited"], "score" in row) for row in measurements] == [
        (3, 0, True),
        (7, 0, True),
        (12, 1, False),
    ]
    assert [len(feature["geometry"]["coordinates"][0]) - 1 for feature in document["features"]] == [4, 4, 5]
    assert document["is_reviewed"]


def test_rois_have_numbers_edits_and_unpadded_outlines(outputs):
    rois = roifile.roiread(outputs / "a.png.rois.zip")
    assert [(roi.name, len(roi.coordinates()), "edited" in roi.properties) for roi in rois] == [
        *[(name, 4, False) for name in ("cell-3", "nucleus-3-1", "cell-7", "nucleus-7-1", "nucleus-7-2")],
        ("cell-12", 5, True),
        ("nucleus-12-1", 3, True),
    ]


@pytest.mark.parametrize("tile_px", [2048, 32], ids=["strips", "tiles"])
def test_label_images_equal_the_arrays(edited_cells, tmp_path, monkeypatch, tile_px):
    monkeypatch.setattr(labels, "TILE_PX", tile_px)
    paths = edited_cells.save(tmp_path, ["labels", "masks", "nuclei"])
    arrays = edited_cells.labels(), edited_cells.draw_label_layers(), edited_cells.draw_nucleus_labels()
    for path, expected in zip(paths, arrays, strict=True):
        with tifffile.TiffFile(path) as file:
            assert file.pages[0].is_tiled == (tile_px == 32)
            assert np.array_equal(file.asarray(), expected)
            assert np.unique(expected).tolist() == [0, 3, 7, 12]
            assert file.shaped_metadata[0]["edited"] == [12]


@pytest.mark.parametrize(("gain", "decode"), [(np.uint8(1), Image.open), (np.uint16(250), tifffile.imread)])
def test_crops_hold_the_original_pixels_and_whole_masks(edited_cells, tmp_path, gain, decode):
    pixels = edited_cells.read_image().pixels * gain
    (path,) = edited_cells.attach_image(pixels).save(tmp_path, ["crops"])
    with ZipFile(path) as archive:
        index = pd.read_csv(archive.open("crops.csv")).set_index("cell")
        assert index["edited"].to_dict() == {3: False, 7: False, 12: True}
        row = index.loc[7]
        expected = pixels[row.top : row.bottom, row.left : row.right]
        assert np.array_equal(decode(BytesIO(archive.read(row.file))), expected)
        masks = [Image.open(archive.open(f"{kind}_masks/cell-7.png")) for kind in ("cell", "nucleus")]
        assert [np.count_nonzero(mask) for mask in masks] == [2000, 100]


def test_a_numbered_overlay_differs_from_the_plain_one_only_below_the_nuclei(outputs):
    plain, numbered = (
        np.array(Image.open(outputs / f"a.png.{kind}.jpg"), int) for kind in ("overlay", "numbered.overlay")
    )
    is_changed = np.abs(plain - numbered).max(2) > 60
    assert is_changed[142:155, 135:155].mean() > 0.4
    assert not is_changed[75:140].any()


def test_an_empty_result_is_written_in_every_format(edited_cells, tmp_path):
    paths = edited_cells[:0].save(tmp_path, FORMATS)
    assert len(paths) == len(FORMAT_DESCRIPTIONS)
    assert {path.name for path in paths if not is_output(path)} == {"annotations.json", "cells.csv"}
    assert (
        tuple(pd.read_csv(tmp_path / "cells.csv")) == tuple(edited_cells[:0].to_dataframe()) == TABLE_COLUMNS
    )
