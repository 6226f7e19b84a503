"""Labelled images, from the files of each labelling tool. docs/labels.md lists the formats."""

from spcnet.annotations.assembly import read_label_files
from spcnet.annotations.classes import CATEGORIES, ClassMap, UnknownClassError, parse_class_map
from spcnet.annotations.coco import ANNOTATIONS_FILE, CATEGORY_LIST, CELL_CATEGORY_ID, NUCLEUS_CATEGORY_ID
from spcnet.annotations.coco_writer import write_labelled_images
from spcnet.annotations.directory import read_labelled_directory
from spcnet.annotations.document import COORDINATES_MARKER
from spcnet.annotations.file_names import is_smear
from spcnet.annotations.imagej import is_roi_archive
from spcnet.annotations.labels import NORMAL_CLASS, LabelledImage, Labels, NucleusPoint
from spcnet.annotations.masks import Mask, encode_segmentation, get_rle_counts
from spcnet.annotations.readers import is_label_file
from spcnet.annotations.splits import SPLITS

__all__ = [
    "ANNOTATIONS_FILE",
    "CATEGORIES",
    "CATEGORY_LIST",
    "CELL_CATEGORY_ID",
    "COORDINATES_MARKER",
    "DATASET_FILE",
    "NORMAL_CLASS",
    "NUCLEUS_CATEGORY_ID",
    "SPLITS",
    "ClassMap",
    "LabelledImage",
    "Labels",
    "Mask",
    "NucleusPoint",
    "UnknownClassError",
    "encode_segmentation",
    "get_rle_counts",
    "is_label_file",
    "is_roi_archive",
    "is_smear",
    "parse_class_map",
    "read_label_files",
    "read_labelled_directory",
    "write_labelled_images",
]

DATASET_FILE = "dataset.json"
"""Records how a composed dataset was made. It is next to the split directories."""
