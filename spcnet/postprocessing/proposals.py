"""Polygons that the network proposes, before any threshold."""

from dataclasses import dataclass, fields

import numpy as np
import shapely

from spcnet.config import Config
from spcnet.geometry import Array
from spcnet.preprocessing.symmetry import Symmetry


@dataclass(frozen=True)
class Proposals:
    """One row for each peak of the anchor map or, as in the paper, for each pixel."""

    scores: Array
    nuclear_optical_density: Array
    is_peak: Array
    centres: Array
    polygons: Array
    nuclei: Array
    """(n, rays, 2) like `polygons`, or (n, 0, 2) if the network is not anchored."""

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: Array | slice) -> "Proposals":
        return Proposals(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def create_empty(cls, config: Config) -> "Proposals":
        values, polygons = np.empty(0, np.float32), np.empty((0, config.rays, 2))
        nuclei = polygons if config.anchored else polygons[:, :0]
        return cls(values, values, np.empty(0, bool), np.empty((0, 2)), polygons, nuclei)

    @classmethod
    def concatenate(cls, batches: list["Proposals"]) -> "Proposals":
        return cls(
            *(np.concatenate([getattr(batch, field.name) for batch in batches]) for field in fields(cls))
        )

    def scale_coordinates(self, factors: Array, offset: Array) -> "Proposals":
        """Return a copy with x and y multiplied by `factors` (2,), plus `offset` (2,)."""
        points = (array * factors + offset for array in (self.centres, self.polygons, self.nuclei))
        return Proposals(self.scores, self.nuclear_optical_density, self.is_peak, *points)

    def transform(self, symmetry: Symmetry, shape: tuple[int, ...]) -> "Proposals":
        """Apply `symmetry` to an image of `shape`, and reorder the vertices so that ray 0 points right."""
        centres, *outlines = (
            symmetry.transform_points(array, shape) for array in (self.centres, self.polygons, self.nuclei)
        )
        order = symmetry.get_ray_order(self.polygons.shape[1])
        polygons, nuclei = (array[:, order] if array.shape[1] else array for array in outlines)
        return Proposals(self.scores, self.nuclear_optical_density, self.is_peak, centres, polygons, nuclei)

    def sort_and_deduplicate(self) -> "Proposals":
        """Sort by descending score, and drop each proposal whose centre is in a higher-scoring nucleus."""
        ranked = self[np.argsort(-self.scores, kind="stable")]
        if not ranked.nuclei.size:
            return ranked
        nuclei = shapely.STRtree(shapely.polygons(ranked.nuclei))
        inner, outer = nuclei.query(shapely.points(ranked.centres), predicate="within")
        return ranked[np.setdiff1d(np.arange(len(ranked)), inner[outer < inner])]
