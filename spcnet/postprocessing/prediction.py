"""The network's output for one image, and its decoding into cells, which is cheap."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely

from spcnet.cells import Cells, Settings
from spcnet.config import Config
from spcnet.geometry import Array, find_overlapping_pairs
from spcnet.image_reference import ImageReference
from spcnet.options import check_decoding_options, check_range
from spcnet.postprocessing.nms import (
    SAME_CELL_IOU,
    Overlaps,
    build_cached_overlap_query,
    build_lazy_overlap_query,
    compute_crowd_densities,
    suppress_polygons,
)
from spcnet.postprocessing.proposals import Proposals
from spcnet.preprocessing.scale import Scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CERTAIN_SCORE = 0.6
"""From this score on, a proposal raises its neighbours' crowd density, or counts as a second nucleus."""


@dataclass(frozen=True)
class Prediction:
    """Plain arrays: decoding needs neither the network nor a GPU."""

    shape: tuple[int, int]
    scale: Scale
    pixel_size_um: float | None
    config: Config
    proposals: Proposals
    """In the original image's pixels, in descending order of score."""
    probability: Array
    """The object probability on a coarser grid that spans the image, (rows, columns)."""
    working_distances: Array
    """As `distances_px`, at the working scale and in half precision."""
    lowest_score: float = 0
    """Proposals with a lower score may be missing."""
    # These are passed on to `Cells`.
    pixel_aspect: float = 1
    margin: shapely.Geometry | None = None
    warnings: tuple[str, ...] = ()
    source: ImageReference | None = None
    provenance: dict[str, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<{len(self.proposals)} proposals in a {self.shape[1]}×{self.shape[0]} image>"

    def plot(self, **decode_options: Any) -> "Figure":
        """The probability, the distances and the polygons side by side. It takes `decode`'s keywords."""
        from spcnet.plotting import plot_prediction

        return plot_prediction(self, **decode_options)

    def _repr_png_(self) -> bytes | None:
        from spcnet.plotting import render_prediction_png

        return render_prediction_png(self)

    @property
    def distances_px(self) -> Array:
        """(rays, rows, columns) on the grid of `probability`, in original pixels. NaN on the background."""
        return self.working_distances.astype(np.float32) / self.scale.zoom

    @cached_property
    def overlaps(self) -> Overlaps:
        """Overlaps of each peak that reaches `CERTAIN_SCORE` with all other peaks.

        They are cached, since they are costly and independent of the thresholds.
        """
        peak_indices = np.flatnonzero(self.proposals.is_peak)
        certain_count = int(np.count_nonzero(self.proposals.scores[peak_indices] >= CERTAIN_SCORE))
        first, second, iou = find_overlapping_pairs(self.proposals.polygons[peak_indices], certain_count)
        return peak_indices[first], peak_indices[second], iou

    def decode(
        self,
        prob_threshold: float | None = None,
        nms_threshold: float | None = None,
        nms: str = "pa-nms",
    ) -> Cells:
        """Apply `prob_threshold`, then suppression. A threshold of None takes the value in `config`."""
        check_decoding_options(prob_threshold, nms_threshold, nms)
        settings = Settings(
            self.config.prob_threshold if prob_threshold is None else float(prob_threshold),
            self.config.nms_threshold if nms_threshold is None else float(nms_threshold),
            nms,
            self.scale.zoom,
            self.config.cell_diameter_px / self.scale.zoom,
            self.scale.source,
        )
        check_range("prob_threshold", settings.prob_threshold, self.lowest_score, 1)
        proposals = self.proposals[: np.count_nonzero(self.proposals.scores > settings.prob_threshold)]
        first, second, iou = (column[self.overlaps[1] < len(proposals)] for column in self.overlaps)
        is_certain = proposals.scores >= CERTAIN_SCORE
        crowd_densities = compute_crowd_densities((first, second, iou), is_certain)
        query_overlaps = build_lazy_overlap_query(proposals.centres, proposals.polygons)
        if self.config.anchored:
            query_overlaps = build_cached_overlap_query(
                (first, second, iou), int(is_certain.sum()), query_overlaps
            )
        suppressor_indices = suppress_polygons(
            query_overlaps, settings.compute_nms_thresholds(crowd_densities), proposals.is_peak
        )

        kept = np.flatnonzero(suppressor_indices == np.arange(len(proposals)))
        second_nuclei = second[
            (suppressor_indices[second] == first) & (iou >= SAME_CELL_IOU) & is_certain[second]
        ]
        nucleus_indices = np.concatenate([kept, second_nuclei]) if self.config.nuclei else kept[:0]
        return Cells(
            self.shape,
            proposals.polygons[kept],
            proposals.centres[kept],
            proposals.scores[kept],
            proposals.nuclear_optical_density[kept],
            crowd_densities[kept],
            proposals.nuclei[nucleus_indices].reshape(len(nucleus_indices), self.config.rays, 2),
            np.searchsorted(kept, suppressor_indices[nucleus_indices]),
            settings,
            self.pixel_size_um,
            pixel_aspect=self.pixel_aspect,
            margin=self.margin,
            warnings=self.warnings,
            source=self.source,
            provenance=self.provenance,
        )
