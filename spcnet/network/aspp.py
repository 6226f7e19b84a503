"""Atrous spatial pyramid pooling (ASPP), at the end of the down-sampling path: the paper's Section 3.2."""

import torch
from torch import Tensor, nn

from spcnet.network.convolution import ConvBlock


class ASPP(nn.Module):
    """Parallel 3×3 convolutions, one for each dilation rate, merged by a 1×1 and added to their input.

    There is no global pooling branch: a cell's outline must not depend on the size of the image or tile.
    """

    def __init__(self, channels: int, dilation_rates: list[int]):
        super().__init__()
        self.branches = nn.ModuleList(
            ConvBlock(channels, channels // 2, dilation=rate) for rate in dilation_rates
        )
        self.merge = ConvBlock(channels // 2 * len(dilation_rates), channels, kernel_size=1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.merge(torch.cat([branch(features) for branch in self.branches], 1))
