"""Reusing each scene under several symmetries, since a GPU trains faster than CPU cores compose scenes."""

from collections import deque
from collections.abc import Iterator

import torch

from spcnet.preprocessing.symmetry import SYMMETRIES, Symmetry

from .targets import MAP_FIELDS, Targets

VIEW_INTERVAL_STEPS = 16
"""The number of steps between two views of one scene."""


def transform_targets(targets: Targets, symmetry: Symmetry) -> Targets:
    ray_order = symmetry.get_ray_order(targets.cell_rays.shape[1])
    return targets._replace(
        **{
            name: symmetry.transform_tensor(getattr(targets, name)) for name in (*MAP_FIELDS, "scale_windows")
        },
        points=symmetry.transform_points(targets.points, targets.optical_density.shape[2:]),
        cell_rays=targets.cell_rays[:, ray_order],
        nucleus_rays=targets.nucleus_rays[:, ray_order],
    )


def concatenate_batches(batches: list[Targets]) -> Targets:
    """`batches` must have equal numbers of scenes."""
    reindexed = [
        batch._replace(batch_indices=batch.batch_indices + index * len(batch.optical_density))
        for index, batch in enumerate(batches)
    ]
    return Targets(*map(torch.cat, zip(*reindexed, strict=True)))


def repeat_scenes(batches: Iterator[Targets], view_count: int, first_step: int) -> Iterator[Targets]:
    """Concatenate `view_count` batches VIEW_INTERVAL_STEPS apart, so each recurs under a new symmetry."""
    recent: deque[Targets] = deque(maxlen=(view_count - 1) * VIEW_INTERVAL_STEPS + 1)
    for step, targets in enumerate(batches, first_step):
        recent.append(targets)
        if len(recent) == recent.maxlen:
            combined = concatenate_batches(list(recent)[::VIEW_INTERVAL_STEPS])
            symmetry = SYMMETRIES[step // VIEW_INTERVAL_STEPS % len(SYMMETRIES)]
            yield transform_targets(combined, symmetry) if view_count > 1 else combined
