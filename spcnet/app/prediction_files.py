"""A `Prediction` as a directory of arrays and one JSON file. It is a cache: inference can recreate it."""

import json
from dataclasses import asdict, fields
from functools import lru_cache
from pathlib import Path

import numpy as np
import shapely

from spcnet.cells import Cells
from spcnet.config import Config
from spcnet.postprocessing.prediction import Prediction
from spcnet.postprocessing.proposals import Proposals
from spcnet.preprocessing.scale import FALLBACK_ZOOM, Scale

ATTRIBUTES_FILE = "prediction.json"
MAP_NAMES = ("probability", "working_distances")
PROPOSAL_NAMES = tuple(field.name for field in fields(Proposals))
PLAIN_NAMES = ("pixel_size_um", "pixel_aspect", "lowest_score", "provenance")


def save_prediction(prediction: Prediction, directory: Path) -> None:
    directory.mkdir()
    for owner, names in [(prediction, MAP_NAMES), (prediction.proposals, PROPOSAL_NAMES)]:
        for name in names:
            np.save(directory / f"{name}.npy", getattr(owner, name))
    attributes = {name: getattr(prediction, name) for name in (*PLAIN_NAMES, "shape", "warnings")} | {
        "scale": asdict(prediction.scale),
        "config": asdict(prediction.config),
        "margin": shapely.to_wkb(prediction.margin, hex=True),
    }
    (directory / ATTRIBUTES_FILE).write_text(json.dumps(attributes, default=float))


@lru_cache(maxsize=2)
def load_prediction(directory: Path) -> Prediction:
    """The arrays are memory-mapped. The cache keeps `Prediction.overlaps` while a slider moves."""
    arrays = {
        name: np.asarray(np.load(directory / f"{name}.npy", "r")) for name in (*MAP_NAMES, *PROPOSAL_NAMES)
    }
    attributes = json.loads((directory / ATTRIBUTES_FILE).read_bytes())
    return Prediction(
        shape=tuple(attributes["shape"]),
        scale=Scale(**attributes["scale"]),
        config=Config(**attributes["config"]),
        margin=shapely.from_wkb(attributes["margin"]),
        warnings=tuple(attributes["warnings"]),
        proposals=Proposals(*(arrays[name] for name in PROPOSAL_NAMES)),
        probability=arrays["probability"],
        working_distances=arrays["working_distances"],
        **{name: attributes[name] for name in PLAIN_NAMES},
    )


@lru_cache(maxsize=8)
def decode_prediction(directory: Path, prob_threshold: float, nms_threshold: float, nms: str) -> Cells:
    """Cached, since every edit's view needs it and a model with a proposal for each pixel takes seconds."""
    return load_prediction(directory).decode(prob_threshold, nms_threshold, nms)


def create_blank_prediction(shape: tuple[int, int], pixel_size_um: float | None) -> Prediction:
    """Stands in until an image is segmented, so that its imported or drawn cells can be used already."""
    config, scale = Config(), Scale(FALLBACK_ZOOM, "given")
    maps = np.empty((0, 0), np.float32), np.empty((config.rays, 0, 0), np.float16)
    return Prediction(shape, scale, pixel_size_um, config, Proposals.create_empty(config), *maps)
