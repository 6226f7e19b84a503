"""Predicted cells that a document lacks. They are offered to the user, and never added unasked."""

import numpy as np
import shapely

from spcnet.cells import Cells
from spcnet.errors import SPCNetError
from spcnet.geometry import (
    MIN_RAY_PX,
    Array,
    compute_border_distances,
    compute_shape_ious,
    convert_rays_to_polygons,
)
from spcnet.polygons import stack_polygons
from spcnet.postprocessing.corrections.document import Document, DocumentCell, Outline
from spcnet.postprocessing.prediction import Prediction

POSITION_TOLERANCE_PX = 3
"""At the working scale. Two cells whose centres are closer than this are the same cell."""
DUPLICATE_IOU = 0.6
"""A predicted outline duplicates any cell that it overlaps by more than this."""
DUPLICATE_OVERLAP = 0.6
"""It duplicates a deleted or edited cell if they share more than this fraction of the smaller area."""


def build_polygons(outlines: list[Outline]) -> Array:
    polygons = shapely.polygons(stack_polygons([np.array(outline) for outline in outlines]))
    return shapely.make_valid(polygons, method="structure", keep_collapsed=False)


def find_suggestions(document: Document, predicted: Cells) -> Array:
    """The indices of the `predicted` cells that duplicate no present, original or deleted outline."""
    entries = [
        (outline, centre, cell.is_edited or cell.is_deleted)
        for cell in document.cells.values()
        for outline, centre in filter(None, [(cell.outline, cell.centre), cell.original])
    ]
    known = build_polygons([outline for outline, _, _ in entries])
    is_touched = np.array([is_touched for _, _, is_touched in entries], bool)

    # Most predicted cells are in the document, and the cheap test of their centres removes them.
    nuclei = build_polygons([nucleus for cell in document.cells.values() for nucleus in cell.nuclei])
    known_centres = shapely.points(np.reshape([centre for _, centre, _ in entries], (-1, 2)))
    same_centre_indices, _ = shapely.STRtree([*known_centres, *nuclei]).query(
        shapely.points(predicted.centres), "dwithin", POSITION_TOLERANCE_PX / predicted.settings.zoom
    )
    indices = np.setdiff1d(np.arange(len(predicted)), same_centre_indices)

    candidates = shapely.polygons(predicted.polygons[indices])
    first, second = shapely.STRtree(known).query(candidates)
    shared_areas = shapely.area(shapely.intersection(candidates[first], known[second]))
    areas = np.stack([shapely.area(candidates[first]), shapely.area(known[second])])
    is_duplicate = (shared_areas > DUPLICATE_IOU * (areas.sum(0) - shared_areas)) | (
        is_touched[second] & (shared_areas > DUPLICATE_OVERLAP * areas.min(0))
    )
    return np.delete(indices, first[is_duplicate])


def predict_cell_at(prediction: Prediction, document: Document, point: Array) -> DocumentCell:
    """The nearest proposal that contains `point` (x, y), or else the distance map's outline there."""
    cells, zoom = document.visible_cells.values(), prediction.scale.zoom
    known = build_polygons([cell.outline for cell in cells])
    known_centres = np.reshape(
        [centre for cell in cells for centre in (cell.centre, *(cell.original or ())[1:])], (-1, 2)
    )

    def has_known_centre(centre: Array) -> bool:
        return bool((np.linalg.norm(known_centres - centre, axis=1) * zoom < POSITION_TOLERANCE_PX).any())

    def has_known_outline(polygon: Array) -> bool:
        return bool((compute_shape_ious(known, shapely.Polygon(polygon)) > DUPLICATE_IOU).any())

    proposals = prediction.proposals[prediction.proposals.is_peak]
    candidates = proposals[shapely.contains_xy(shapely.polygons(proposals.polygons), *point)]
    distances_px = np.linalg.norm(candidates.centres - point, axis=1) * zoom
    for index in np.argsort(distances_px):
        centre, polygon = candidates.centres[index], candidates.polygons[index]
        is_on_nucleus = distances_px[index] < prediction.config.nucleus_diameter_px
        # A click on a nucleus may add a cell that lies on top of another.
        if not has_known_centre(centre) and (is_on_nucleus or not has_known_outline(polygon)):
            has_nucleus = prediction.config.nuclei
            return DocumentCell(
                outline=polygon.tolist(),
                centre=centre.tolist(),
                nuclei=[candidates.nuclei[index].tolist()] if has_nucleus else [],
                score=float(candidates.scores[index]),
                nuclear_optical_density=float(candidates.nuclear_optical_density[index]),
            )
        if is_on_nucleus:
            raise SPCNetError("The cell predicted there is outlined already.")
    polygon = read_map_outline(prediction, point)
    if has_known_centre(point) or has_known_outline(polygon):
        raise SPCNetError("The cell predicted there is outlined already.")
    return DocumentCell(outline=polygon.tolist(), centre=point.tolist())


def read_map_outline(prediction: Prediction, point: Array) -> Array:
    """The polygon (rays, 2) that the distance map predicts at `point`."""
    grid_shape = np.array(prediction.probability.shape)
    if grid_shape.all() and (point > 0).all() and (point < prediction.shape[::-1]).all():
        row, column = (point[::-1] / prediction.shape * grid_shape).astype(int)
        rays = prediction.working_distances[:, row, column].astype(float) / prediction.scale.zoom
        if not np.isnan(rays).any():
            border_distances = compute_border_distances(point[None], prediction.shape, len(rays))
            return convert_rays_to_polygons(point[None], np.clip(rays, MIN_RAY_PX, border_distances))[0]
    raise SPCNetError("No outline is predicted there. Click the cell's nucleus, or draw the cell.")
