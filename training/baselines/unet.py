"""Table 4's U-Net: the plain encoder, trained on a binary mask whose connected components are the cells."""

import cv2
import numpy as np
import torch
from pycocotools import mask as rle
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as bce

from spcnet.annotations import Labels
from spcnet.devices import has_fast_bfloat16
from spcnet.geometry import Array
from spcnet.network.network import Network
from spcnet.preprocessing.optical_density import compute_optical_density, estimate_background_intensity

from ..data.patch import dilate_mask
from ..data.targets import Targets

EDGE_WEIGHT = 5
MIN_CELL_AREA_PX = 100


def compute_unet_losses(network: Network, targets: Targets) -> dict[str, Tensor]:
    """As in Ronneberger's U-Net, edges are background with a higher weight, to separate touching cells."""
    logits = network(targets.optical_density, has_fast_bfloat16(targets.optical_density.device)).probability
    is_edge = targets.edge > 0.1
    mask = (targets.probability > 0) & ~is_edge
    return {"mask": bce(logits, mask.float(), 1 + (EDGE_WEIGHT - 1) * is_edge)}


@torch.inference_mode()
def segment_with_unet(network: Network, grey: Array) -> Labels:
    """Each component is dilated by one pixel, to restore the edge that was trained as background."""
    optical_density = compute_optical_density(grey, estimate_background_intensity(grey))
    batch = torch.from_numpy(optical_density).to(network.map_head.weight)[None, None]
    mask = (network(batch).probability[0] > 0).cpu().numpy().astype(np.uint8)
    _, components, stats, _ = cv2.connectedComponentsWithStats(mask, connectivity=4)
    cell_labels = np.flatnonzero(stats[1:, cv2.CC_STAT_AREA] >= MIN_CELL_AREA_PX) + 1
    masks = (dilate_mask(components == label, 1) for label in cell_labels)
    return Labels(grey.shape, [rle.encode(np.asfortranarray(mask)) for mask in masks])
