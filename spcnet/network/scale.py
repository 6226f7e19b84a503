"""The scale network: from one window of an image, a distribution over that window's zoom."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from spcnet.network.convolution import ConvBlock

WINDOW_PX = 96
LOG_ZOOM_BINS = np.linspace(-3, 3, 37)
"""The output classes: log2 of the factor that would resize a window to the working scale."""


class ScaleNetwork(nn.Module):
    def __init__(self, input_channels: int, widths: list[int]):
        super().__init__()
        blocks = [ConvBlock(input_channels, widths[0], kernel_size=4, stride=2)]
        for in_channels, out_channels in pairwise(widths):
            blocks += [ConvBlock(in_channels, out_channels, stride=2), ConvBlock(out_channels, out_channels)]
        self.blocks = nn.Sequential(*blocks)
        self.zoom_head = nn.Linear(2 * widths[-1], len(LOG_ZOOM_BINS))

    def forward(self, windows: Tensor) -> Tensor:
        """Return logits (batch, bins) from optical densities (batch, channels, WINDOW_PX, WINDOW_PX)."""
        features = self.blocks(windows).flatten(2)
        # The maximum keeps the evidence of a single cell in an otherwise empty window.
        return self.zoom_head(torch.cat([features.mean(2), features.amax(2)], 1))
