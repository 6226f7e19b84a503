"""Model-labelled nuclei for cells that were labelled without, so that fine-tuning keeps finding them."""

from dataclasses import replace

from spcnet.annotations import LabelledImage
from spcnet.evaluation.matching import LOOSE_IOU, compute_mask_ious, match_instances
from spcnet.model import SPCNet

from .preprocessing import resolve_pixel_sizes

MIN_SCORE = 0.2
MIN_MATCHED_FRACTION = 0.5
"""A model that matches fewer of the cells was not trained on their type, so its nuclei are unreliable."""


def pseudo_label_nuclei(model: SPCNet, images: list[LabelledImage]) -> list[LabelledImage]:
    """Give each cell without a nucleus that of the matching predicted cell, unless too few cells match."""
    completed = [
        add_predicted_nuclei(model, image, pixel_size_um) if count_cells_without_nuclei([image]) else image
        for image, pixel_size_um in zip(images, resolve_pixel_sizes(images, model.config), strict=True)
    ]
    max_unmatched_count = (1 - MIN_MATCHED_FRACTION) * count_cells_without_nuclei(images)
    return completed if count_cells_without_nuclei(completed) <= max_unmatched_count else images


def count_cells_without_nuclei(images: list[LabelledImage]) -> int:
    return sum(len(image.labels.cells) - len(set(image.labels.nucleus_cells) - {None}) for image in images)


def add_predicted_nuclei(model: SPCNet, image: LabelledImage, pixel_size_um: float) -> LabelledImage:
    labels = image.labels
    nuclei, nucleus_cells = list(labels.nuclei), list(labels.nucleus_cells)
    predicted = model.segment(
        image.read_pixels(), pixel_size=pixel_size_um, prob_threshold=MIN_SCORE
    ).to_masks()
    # Each maps a predicted index to a ground truth index.
    cell_matches, nucleus_matches = (
        dict(zip(*match_instances(compute_mask_ious(*masks), LOOSE_IOU), strict=True))
        for masks in ((predicted.cells, labels.cells), (predicted.nuclei, labels.nuclei))
    )
    is_inside = compute_mask_ious(predicted.nuclei, labels.cells, divide_by_row_area=True) > 0.9
    for index, cell_index in enumerate(map(cell_matches.get, predicted.nucleus_cells)):
        if cell_index is None or cell_index in labels.nucleus_cells or not is_inside[index, cell_index]:
            continue
        if index not in nucleus_matches:
            nuclei.append(predicted.nuclei[index])
            nucleus_cells.append(int(cell_index))
        elif (
            nucleus_cells[nucleus_matches[index]] is None
        ):  # It lies where cells overlap, and has no cell_id.
            nucleus_cells[nucleus_matches[index]] = int(cell_index)
    return replace(image, labels=replace(labels, nuclei=nuclei, nucleus_cells=nucleus_cells))
