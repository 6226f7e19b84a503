"""The prediction heads: the two point-wise convolutions at the end of the paper's Figure 4.

One gives the object probability, and the other the distance to the cell's boundary along each ray.
An anchored network adds two maps to the first, and a second distance head for the nucleus.
"""

import math

from torch import nn

INITIAL_MAP_LOGIT = -3
"""A probability of 0.05, since most pixels are background."""


class MapHead(nn.Conv2d):
    """Logits of the object probability and, if `anchored`, of the anchor and edge maps."""

    def __init__(self, in_channels: int, anchored: bool):
        super().__init__(in_channels, 3 if anchored else 1, 1)
        assert self.bias is not None
        nn.init.constant_(self.bias, INITIAL_MAP_LOGIT)


class DistanceHead(nn.Linear):
    """Log ray lengths (n, ray_count), in input pixels, from the features (n, in_channels) at n points.

    This is the paper's 1×1 convolution, evaluated only at the points that propose a polygon.
    """

    def __init__(self, in_channels: int, ray_count: int, initial_diameter_px: float):
        super().__init__(in_channels, ray_count)
        nn.init.constant_(self.bias, math.log(initial_diameter_px / 2))
