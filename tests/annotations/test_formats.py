"""Each tool's label files give the same cells, and what is not a cell is not read as one."""

import base64
import gzip
import json
from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle
from roifile import ROI_TYPE, ImagejRoi

from spcnet import SPCNetError
from spcnet.annotations import (
    NucleusPoint,
    UnknownClassError,
    document,
    parse_class_map,
    read_labelled_directory,
    readers,
    write_labelled_images,
)
from tests.annotations.helpers import (
    CELLS,
    NUCLEUS,
    OBJECTS,
    WRITERS,
    assert_scene,
    build_box,
    build_coco,
    build_qupath_feature,
    draw_masks,
    format_yolo,
    write_coco,
    write_geojson_gz,
    write_image,
    write_imagej,
    write_labelme,
    write_roi_archive,
    write_sipakmed,
    write_text,
    write_yolo,
)
from tests.helpers.datasets import SHARED, needs_shared

FREE_BOX = build_box(50, 20, 12, 12)


@pytest.fixture
def image(tmp_path):
    return write_image(tmp_path / "smear 1.png")


def read_labels(image, class_map=None):
    (labelled_image,) = read_labelled_directory(image.parent, class_map)
    assert labelled_image.path == image
    return labelled_image.labels


@pytest.mark.parametrize("write_labels", WRITERS)
def test_every_format_gives_the_same_masks_and_the_source_polygons(image, write_labels):
    write_labels(image)
    (labelled_image,) = read_labelled_directory(image.parent)
    assert_scene(labels := labelled_image.labels)
    assert np.allclose(labels.cell_polygons + labels.nucleus_polygons, [*CELLS, NUCLEUS])
    is_partial = write_labels is write_sipakmed
    assert labelled_image.is_completeness_declared == is_partial
    assert ("cell" in labelled_image.fully_labelled_categories) != is_partial


GRADED = [("HSIL", CELLS[0]), ("low grade", CELLS[1]), ("NUCLEUS", NUCLEUS), ("Debris", FREE_BOX)]


@pytest.mark.parametrize("write_labels", [write_coco, write_labelme, write_yolo, write_imagej])
def test_unknown_classes_are_listed_with_the_option_that_maps_them(image, write_labels):
    write_labels(image, GRADED)
    with pytest.raises(UnknownClassError) as error:
        read_labels(image)
    assert "'Debris', 'HSIL', 'NUCLEUS', 'low grade'" in str(error.value)
    assert str(error.value).endswith("--classes Debris=cell HSIL=cell 'low grade=cell'")
    assert_scene(read_labels(image, parse_class_map(["hsil=cell", "Low grade=Cell", "Debris=ignore"])))


def test_a_qupath_class_is_a_cell_unless_it_is_mapped(image):
    write_geojson_gz(image, GRADED)
    assert len(read_labels(image).cells) == 3
    assert_scene(read_labels(image, {"debris": "ignore"}))


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        (["HSIL"], "expected NAME=cell"),
        (["HSIL=abnormal"], "got 'abnormal'"),
        (["a=cell", "A=ignore"], "both"),
    ],
)
def test_an_invalid_class_map_is_rejected(items, cause):
    with pytest.raises(SPCNetError, match=cause):
        parse_class_map(items)


def test_qupath_tiles_ignored_detections_and_repeats_on_other_planes_are_not_cells(image):
    ignored = build_qupath_feature("Ignore*", FREE_BOX, "cell")
    features = [
        build_qupath_feature("", CELLS[0], "detection"),
        build_qupath_feature("", CELLS[0] + 1, "detection", z=1),
        build_qupath_feature("Tumor", CELLS[1], z=1),
        build_qupath_feature("Nucleus", NUCLEUS, z=1),
        build_qupath_feature("Nucleus", NUCLEUS, z=2),
        build_qupath_feature("", build_box(0, 0, 32, 32), "tile"),
        build_qupath_feature("Tumor: Ignore*", FREE_BOX + 1, "cell"),
        ignored | {"nucleusGeometry": build_qupath_feature("", build_box(54, 24, 4, 4))["geometry"]},
    ]
    write_text(image.with_suffix(".geojson"), json.dumps(features))
    assert_scene(read_labels(image))


@pytest.mark.parametrize(
    "describe_type",
    [
        lambda name: {"id": f"Path{name.title()}Object", "properties": {}},
        lambda name: {"properties": {"object_type": name}},
    ],
)
def test_the_object_types_of_older_qupath_versions_are_recognised(image, describe_type):
    tile, ignored = (
        build_qupath_feature("", FREE_BOX) | describe_type(name) for name in ("tile", "detection")
    )
    ignored["properties"]["classification"] = {"name": "Ignore*"}
    features = [build_qupath_feature(*item) for item in OBJECTS]
    write_text(image.with_suffix(".geojson"), json.dumps([*features, tile, ignored]))
    assert_scene(read_labels(image))


def test_a_cell_that_is_also_outlined_as_cytoplasm_counts_once(image):
    write_labelme(image, [("Cell", CELLS[0]), ("Cytoplasm", CELLS[0] + [1, 0]), *OBJECTS[1:]])
    assert_scene(read_labels(image))


def test_coco_polygons_may_be_flat_or_have_parts_without_area(image):
    content = build_coco([image.name])
    first, second, _ = content["annotations"]
    first["segmentation"] = first["segmentation"][0]
    second["segmentation"] = [[1, 1, 2, 2], *second["segmentation"], [3, 3]]
    write_text(image.parent / "instances.json", json.dumps(content))
    assert_scene(read_labels(image))


@pytest.mark.parametrize(
    "counts", [[100, 99999], rle.encode(np.ones((90, 90), np.uint8, "F"))["counts"].decode()]
)
def test_a_coco_mask_with_too_many_pixels_is_rejected(image, counts):
    content = build_coco([image.name])
    content["annotations"][0]["segmentation"] = {"size": [40, 80], "counts": counts}
    write_text(image.parent / "instances.json", json.dumps(content))
    with pytest.raises(SPCNetError, match=r"annotation 0 .* do not fit the image's 3200 pixels"):
        read_labels(image)


def test_overlapping_cells_on_one_plane_are_both_kept(image):
    features = [build_qupath_feature("Cell", CELLS[0] + shift) for shift in (0, 1)]
    write_text(
        image.with_suffix(".geojson"), json.dumps([*features, build_qupath_feature("", CELLS[1], z=1)])
    )
    assert len(read_labels(image).cells) == 3


def test_a_compressed_file_over_the_limit_is_rejected(image, monkeypatch):
    for module in (document, readers):
        monkeypatch.setattr(module, "MAX_UNPACKED_BYTES", 2**20)
    image.with_suffix(".geojson.gz").write_bytes(gzip.compress(b" " * 2**21))
    with pytest.raises(SPCNetError, match="limit of 1 MiB"):
        read_labels(image)


def encode_uncompressed_rle(mask):
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0))
    return {"size": list(mask.shape), "counts": np.diff(edges, prepend=0, append=mask.size).tolist()}


def test_a_coco_crowd_is_an_ignored_region_and_stays_one_when_written(image):
    coco = build_coco([image.name], [*OBJECTS, ("Cytoplasm", FREE_BOX)])
    coco["annotations"][3] |= {
        "iscrowd": 1,
        "segmentation": encode_uncompressed_rle(draw_masks([FREE_BOX])[..., 0]),
    }
    write_text(image.parent / "annotations.json", json.dumps(coco))
    write_labelled_images(read_labelled_directory(image.parent), image.parent)
    assert_scene(labels := read_labels(image))
    assert rle.area(labels.ignored_regions).tolist() == [144]


def test_a_cvat_brush_mask_is_a_whole_cell_despite_iscrowd_and_its_hole(image):
    coco, (cell, nucleus) = build_coco([image.name]), draw_masks([CELLS[1], NUCLEUS]).transpose(2, 0, 1)
    coco["annotations"][1] |= {
        "iscrowd": 1,
        "attributes": {"occluded": False},
        "segmentation": encode_uncompressed_rle(cell - nucleus),
    }
    write_text(image.parent / "annotations.json", json.dumps(coco))
    assert_scene(labels := read_labels(image))
    assert labels.cell_polygons[1] is None
    assert np.array_equal(draw_masks(labels.trace_polygons()[0]), draw_masks(CELLS))


def test_completeness_can_be_declared_for_each_coco_image(tmp_path):
    coco = build_coco(["a.png", "b.png", "c.png"])
    coco["images"][0]["fully_labelled"], coco["images"][1]["fully_labelled"] = ["Cells"], []
    images = read_labelled_directory(write_text(tmp_path / "annotations.json", json.dumps(coco)))
    expected = [{"cell"}, set(), {"cell", "nucleus"}]
    assert [image.fully_labelled_categories for image in images] == expected
    assert [image.is_completeness_declared for image in images] == [True, True, False]
    write_labelled_images(images, tmp_path)
    assert [image.fully_labelled_categories for image in read_labelled_directory(tmp_path)] == expected


def test_labelme_circles_masks_groups_and_ignored_regions_are_read(image):
    Image.new("L", (5, 4), 1).save(png := BytesIO(), "PNG")
    mask = {"shape_type": "mask", "mask": base64.b64encode(png.getvalue()).decode()}
    shapes = [
        ("cell", [[60, 20], [60, 30]], {"shape_type": "circle"}),
        ("cell", [[77, 2], [81, 5]], mask),
        ("cell", CELLS[1] + 2),
        ("cell", CELLS[1], {"group_id": 0}),
        ("nucleus", NUCLEUS, {"group_id": 0}),
        ("nucleus", NUCLEUS + np.array([7, 0]), {"group_id": 0}),
        ("__ignore__", [[10, 30], [0, 20]], {"shape_type": "rectangle"}),
    ]
    write_labelme(image, shapes)
    labels = read_labels(image)
    assert rle.area(labels.cells).tolist() == pytest.approx([314, 12, 280, 280], rel=0.02)
    assert (labels.nucleus_cells, rle.area(labels.ignored_regions).tolist()) == ([3, 3], [100])


def test_a_labelme_file_follows_its_own_name_when_image_path_is_stale(image):
    write_labelme(image)
    image.with_suffix(".json").rename(image.with_name("renamed.json"))
    assert_scene(read_labels(image))
    assert_scene(read_labels(image.rename(image.with_name("renamed.png"))))


@pytest.mark.parametrize(
    ("suffix", "text", "cause"),
    [
        (".json", '{"shapes": [{"label": "cell", "poi', "smear 1.json: not valid JSON"),
        (
            ".json",
            '{"shapes": [{"label": "cell", "points": [[1, 1], [9, 9]], "shape_type": "rectangle"}]}',
            "shape 1 is a rectangle",
        ),
        (".json", '{"shapes": [{"label": "cell", "points": [[1, 1], [9, 9]]}]}', "shape 1 has no usable"),
        (".json", '{"shapes": [], "imageHeight": 80, "imageWidth": 40}', "80×40, .* 40×80; .* EXIF"),
        (".txt", "0 0.5 0.5 0.2 0.2\n", "line 1 is a box"),
        (".txt", "0 5 5 20 5 20 20\n", "line 1: coordinates must be fractions .* 5 to 20"),
        (".txt", "0 .1 .1 .2 .1 .2 .2\n\n0 0,1 0,1", "line 3: expected a class index"),
        (".txt", format_yolo(), "--classes 0=cell 1=cell"),
        ("_cyt01.dat", "1,2\n3\n", "cyt01.dat: not valid x,y vertices"),
        ("_cyt01.dat", "100,100\n200,100\n200,200\n", "outside the 80×40 image"),
        ("_RoiSet.zip", "PK", "RoiSet.zip: not valid ImageJ ROIs"),
        (".csv", "x,y\n5,nan\n", "line 2 lies outside"),
        (".csv", "x,y\n5,\n", "line 2: y must be a number"),
        (".csv", "x,y\n5,5,7,5\n", "line 2 has 4 values"),
        (".csv", "x;y\n1.234;5\n", "thousands separator"),
        (".csv", "row,column\n5,5\n", "no labels found; .* columns image, x and y"),
    ],
)
def test_an_invalid_file_is_rejected_with_the_cause(image, suffix, text, cause):
    write_text(image.with_name(image.stem + suffix), text)
    with pytest.raises(SPCNetError, match=cause):
        read_labels(image)


def test_a_single_yolo_class_without_a_name_is_a_cell_and_a_confidence_is_dropped(image):
    write_text(image.with_suffix(".txt"), format_yolo(OBJECTS[:2]).replace("\n", " 0.9\n"))
    assert np.allclose(read_labels(image).cell_polygons, CELLS)


def test_a_roi_that_is_repeated_on_another_slice_is_one_cell(image):
    rois = [
        ImagejRoi.frompoints(polygon, name=f"000{index}-0011-0034", z=index)
        for index, polygon in enumerate([*CELLS, CELLS[1] + 1])
    ]
    write_roi_archive(image.with_suffix(".zip"), rois)
    assert np.allclose(read_labels(image).cell_polygons, CELLS)


def test_unnamed_rois_are_cells_unless_one_contains_another(image):
    oval = ImagejRoi(roitype=ROI_TYPE.OVAL, name="0030-0060", left=50, top=20, right=70, bottom=40)
    rois = [oval, ImagejRoi.frompoints(CELLS[1].astype(int), name="0011-0034")]
    write_roi_archive(image.with_suffix(".zip"), rois)
    assert rle.area(read_labels(image).cells).tolist() == pytest.approx([314, 280], rel=0.02)
    write_roi_archive(image.with_suffix(".zip"), [*rois, ImagejRoi.frompoints(NUCLEUS)])
    with pytest.raises(SPCNetError, match=r"'0011-0034' contains others.*--classes unclassified=cell"):
        read_labels(image)
    assert len(read_labels(image, {"unclassified": "cell"}).cells) == 3


@pytest.mark.parametrize(
    "text",
    [
        "image_id,image_filename,bethesda_system,nucleus_x,nucleus_y\n"
        "1,smear 1.png,Negative for intraepithelial lesion,10.5,9\n1,smear 1.png,HSIL,33,10\n"
        "2,absent.png,SCC,1,1\n",
        '\ufeffCounts of May;;;\r\n\r\n"X";"Y";Class;File name\r\n10,5;9;NILM;SMEAR 1.PNG\r\n;;;\r\n'
        "33;10; HSIL ;SMEAR 1.PNG\r\n",
        "x\ty\tclass\timage\n10.5\t9\tnilm.\tsmear 1\n33\t10\thsil\tsmear 1\n1\t1\tdebris\tsmear 1",
    ],
)
def test_a_table_gives_points_with_their_classes(image, text):
    write_text(image.parent / "classifications.csv", text)
    (labelled_image,) = read_labelled_directory(image.parent, {"debris": "ignore"})
    assert labelled_image.labels.points == [NucleusPoint(10.5, 9, "NILM"), NucleusPoint(33, 10, "HSIL")]
    assert labelled_image.fully_labelled_categories == {"nucleus"}


def test_a_table_may_spell_one_image_name_in_several_ways(image):
    write_text(image.parent / "points.csv", "image,x,y\nsmear 1.png,5,5\nSmear 1.PNG,6,6\nsmear 1,7,7\n")
    assert len(read_labels(image).points) == 3


def test_points_of_qupath_and_imagej_are_read(image):
    expected = [NucleusPoint(10, 9), NucleusPoint(33, 10)]
    geometry = {"type": "MultiPoint", "coordinates": [point[:2] for point in expected]}
    path = write_text(image.with_suffix(".geojson"), json.dumps({"type": "Feature", "geometry": geometry}))
    assert read_labels(image).points == expected
    path.unlink()
    roi = ImagejRoi.frompoints(geometry["coordinates"])
    roi.roitype = ROI_TYPE.POINT
    roi.tofile(image.with_suffix(".roi"))
    assert read_labels(image).points == expected


@needs_shared
def test_the_published_files_of_sipakmed_and_labelme_are_read():
    (image,) = read_labelled_directory(SHARED / "label-files/sipakmed")
    assert (image.labels.shape, image.labels.nucleus_cells) == ((1536, 2048), [0, 1, 2, 3, 4])
    assert rle.iou(image.labels.nuclei, image.labels.cells, [True] * 5).diagonal().min() > 0.9
    class_map = dict.fromkeys(["circle", "polygon", "octagon", "point"], "cell")
    class_map |= dict.fromkeys(["rectangle", "line", "line_strip"], "ignore")
    (image,) = read_labelled_directory(SHARED / "label-files/labelme/primitives.json", class_map)
    assert (len(image.labels.cells), len(image.labels.points)) == (3, 1)
