"""Running `python -m training train` on small batches, and writing partly labelled directories for it."""

import json
from itertools import cycle

from PIL import Image

from spcnet.synthetic.smear import draw_smear
from training.__main__ import main

SMALL_RUN_OPTIONS = ["--batch", "2", "--crop", "96", "--drawn-cells", "10", "--device", "cpu"]


def build_train_arguments(directories, output_directory, *options):
    return list(
        map(str, ["train", "--data", *directories, "--out", output_directory, *SMALL_RUN_OPTIONS, *options])
    )


def run_training(directory, output_directory, *options):
    return main(build_train_arguments([directory], output_directory, *options))


def write_point_directory(directory, image_count=3, pixel_size_um=0.8):
    """Synthetic smears at 0.8 µm per pixel, with a COCO keypoint for each of their 4 cells."""
    directory.mkdir()
    images, annotations = [], []
    for index in range(image_count):
        smear = draw_smear(index, (224, 224), cells=4, clumping=0, clutter_count=2, pixel_size_um=0.8)
        Image.fromarray(smear.pixels).save(directory / (name := f"{index}.png"))
        images.append(
            {"id": index, "file_name": name, "width": 224, "height": 224, "pixel_size_um": pixel_size_um}
        )
        for nuclei, cell_class in zip(smear.nuclei, cycle(["NILM", "HSIL"])):
            label = {"keypoints": [*nuclei[0].mean(0).tolist(), 2], "class": cell_class}
            annotations.append({"id": len(annotations), "image_id": index, "category_id": 1, **label})
    coco = {"categories": [{"id": 1, "name": "cell"}], "images": images, "annotations": annotations}
    (directory / "annotations.json").write_text(json.dumps(coco))
    return directory


def write_unlabelled_directory(directory, image_count=2):
    path = write_point_directory(directory, image_count) / "annotations.json"
    coco = json.loads(path.read_bytes()) | {"info": {"fully_labelled": []}, "annotations": []}
    path.write_text(json.dumps(coco))
    return directory
