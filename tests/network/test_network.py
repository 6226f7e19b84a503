"""The network's fast paths, against torch's reference operations."""

import pytest
import torch
from torch.nn import functional

from spcnet.network.sampling import sample_bilinear


@pytest.mark.parametrize("seed", range(3))
def test_sampling_is_bilinear_and_zero_outside(seed):
    torch.manual_seed(seed)
    maps, batch_indices, size = torch.randn(3, 4, 7, 9), torch.randint(3, (20,)), torch.tensor([9, 7])
    points = torch.rand(20, 5, 6, 2) * (size + 6) - 3
    expected = functional.grid_sample(maps[batch_indices], 2 * points / size - 1, align_corners=False)
    assert torch.allclose(
        sample_bilinear(maps, batch_indices, points), expected.permute(0, 2, 3, 1), atol=1e-5
    )


def test_peaks_are_the_local_maxima_above_the_minimum_height(model):
    torch.manual_seed(0)
    anchor = torch.randn(2, 11, 13)
    batch_indices, points, heights = model.find_peaks(anchor, 0.8)
    expected = (anchor == functional.max_pool2d(anchor, 3, 1, 1)) & (anchor.sigmoid() > 0.8)
    assert torch.equal(
        torch.column_stack([batch_indices, points.flip(1) // model.config.stride]).long(), expected.nonzero()
    )
    assert torch.equal(heights, anchor[expected].sigmoid())
