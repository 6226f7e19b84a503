"""`Cells` built from simple shapes, whose measurements are known."""

from dataclasses import replace

import numpy as np
from PIL import Image

from spcnet.cells import Cells, Settings
from spcnet.polygons import stack_polygons


def build_rectangle(x, y, width, height):
    return np.array([(x, y), (x + width, y), (x + width, y + height), (x, y + height)], float)


def build_ellipse(x, y, radius_x, radius_y, vertex_count=180):
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    return np.stack([x + radius_x * np.cos(angles), y + radius_y * np.sin(angles)], axis=1)


def build_cells(polygons, has_nuclei=True, nuclei=None, shape=(200, 200)):
    """`nuclei` has (cell index, polygon) pairs. By default, each nucleus is its cell scaled by 0.25."""
    polygons = [np.array(polygon, float) for polygon in polygons]
    centres = np.reshape([polygon.mean(0) for polygon in polygons], (-1, 2))
    if nuclei is None:
        scaled = [
            centre + 0.25 * (polygon - centre) for centre, polygon in zip(centres, polygons, strict=True)
        ]
        nuclei = list(enumerate(scaled)) if has_nuclei else []
    scores, optical_densities, crowd_densities = (np.full(len(polygons), value) for value in (0.9, 0.5, 0.0))
    return Cells(
        shape,
        stack_polygons(polygons),
        centres,
        scores,
        optical_densities,
        crowd_densities,
        stack_polygons([polygon for _, polygon in nuclei]),
        np.array([index for index, _ in nuclei], int),
        Settings(0.4, 0.4, "pa-nms", 1.0, 56.0),
    )


def build_edited_cells():
    """Cells 3 and 7 overlap. Cell 7 has two nuclei. Cell 12 was drawn: it has five vertices and no score."""
    pentagon = [(120.5, 120), (170, 120), (170, 170.25), (145, 150), (120, 170)]
    nuclei = [(1, build_rectangle(70, 30, 8, 8)), (0, build_rectangle(20, 30, 10, 10))]
    nuclei += [(1, build_rectangle(70, 45, 6, 6)), (2, np.array([(130, 125), (150, 125), (140, 140.0)]))]
    cells = build_cells(
        [build_rectangle(10, 20, 50, 40), build_rectangle(40, 20, 50, 40), pentagon], nuclei=nuclei
    )
    return replace(
        cells,
        scores=np.array([0.9, 0.5, np.nan]),
        assigned_numbers=np.array([3, 7, 12]),
        edited=np.array([False, False, True]),
    )


def write_noise_image(path, seed=0):
    """A bright 200×200 RGB image that differs for each `seed`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(200, 230, (200, 200, 3), np.uint8)).save(path)
    return path
