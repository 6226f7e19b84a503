"""Objects that are outlined again on other z-planes of a focus stack."""

import numpy as np
import shapely

from spcnet.annotations.classes import DEFAULT_CLASS_MAP, IGNORE, normalise_class_name
from spcnet.annotations.document import Annotation
from spcnet.geometry import compute_shape_ious

MIN_REPEAT_IOU = 0.5
"""Objects on different z-planes that overlap by more than this are one object."""


def find_repeats(
    annotations: list[Annotation], shapes: list[shapely.Geometry], z_planes: list[int]
) -> set[int]:
    """The indices of all but the first of the objects that outline one cell or nucleus on several planes."""
    if len(set(z_planes)) < 2:
        return set()
    geometries, planes = np.array(shapes), np.array(z_planes)
    is_nucleus = [
        DEFAULT_CLASS_MAP.get(normalise_class_name(item.class_name)) == "nucleus" for item in annotations
    ]
    kinds = np.array([is_nucleus, [item.default_category == IGNORE for item in annotations]]).T
    first, second = shapely.STRtree(geometries).query(geometries, predicate="intersects")
    is_candidate = (
        (first < second) & (planes[first] != planes[second]) & (kinds[first] == kinds[second]).all(1)
    )
    first, second = first[is_candidate], second[is_candidate]
    with np.errstate(invalid="ignore"):  # Coincident points have no area, and an IoU of NaN.
        return set(second[~(compute_shape_ious(geometries[first], geometries[second]) <= MIN_REPEAT_IOU)])
