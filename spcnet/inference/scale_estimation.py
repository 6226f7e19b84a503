"""Estimating an image's scale with the scale network.

The network reads the most detailed windows of each pyramid level in one batch. Each window gives a
likelihood over the image's zoom, and their product is the posterior.
"""

from functools import partial

import cv2
import numpy as np
import torch

from spcnet.geometry import Array
from spcnet.inference.batching import run_batched
from spcnet.io.pixels import build_pyramid, convert_to_grey
from spcnet.network.network import Network
from spcnet.network.scale import LOG_ZOOM_BINS, WINDOW_PX
from spcnet.preprocessing.optical_density import compute_optical_density, estimate_background_intensity
from spcnet.preprocessing.scale import FALLBACK_ZOOM, MIN_CONFIDENCE, Scale
from spcnet.preprocessing.symmetry import find_canonical_symmetry
from spcnet.preprocessing.tiling import is_background

WINDOWS_PER_LEVEL = 5
COARSEST_LEVEL_PX = 79
"""The largest side of the pyramid's last level."""
DETAIL_MAP_PX = 512
"""Windows are chosen on the first level whose longer side is at most this."""
LOG_ZOOMS = np.arange(-6 * 24, int(1.6 * 24)) / 24
"""The hypotheses: log2 of the image's zoom, from 1/64 to 3."""
OUTLIER_RATE = 0.05
"""The prior probability that a window's output is meaningless. It bounds the effect of one window."""
TEMPERATURE = 2.0
"""Windows of one image show the same cells, so their evidence is not independent."""
MAX_INFORMATIVE_OCTAVES = 2.5
"""Further from the working scale a window shows no whole cell. It can only count against such a zoom."""
PRIOR_SIGMA_OCTAVES = 1.5
TOLERANCE_OCTAVES = float(np.log2(1.25))
MIN_EVIDENCE = 0.25
"""Below this confidence the posterior is nearly flat, and its mode is not used."""


def extract_window(level: Array, top: int, left: int) -> Array:
    """A window of `level`, which is mirrored where it is too small: blank padding would reveal its size."""
    window = np.ascontiguousarray(level[top : top + WINDOW_PX, left : left + WINDOW_PX])
    missing_rows, missing_columns = (WINDOW_PX - side for side in window.shape[:2])
    return cv2.copyMakeBorder(window, 0, missing_rows, 0, missing_columns, cv2.BORDER_REFLECT)


def select_window_corners(detail: Array, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """The (top, left) of the windows with the most `detail`, on a grid over a level of `shape`."""
    counts = [-(-side // WINDOW_PX) for side in shape[:2]]
    tops, lefts = (
        np.linspace(0, max(n - WINDOW_PX, 0), k).round() for n, k in zip(shape, counts, strict=False)
    )
    scores = (
        cv2.resize(detail, counts[::-1], interpolation=cv2.INTER_AREA) if max(counts) > 1 else np.zeros(1)
    )
    best = np.argsort(-scores, axis=None, kind="stable")[:WINDOWS_PER_LEVEL]
    return [
        (int(tops[row]), int(lefts[column])) for row, column in zip(*np.divmod(best, counts[1]), strict=True)
    ]


def sample_windows(pixels: Array) -> tuple[Array, Array]:
    """Optical densities (n, WINDOW_PX, WINDOW_PX, channels), and the log2 reduction (n,) of each."""
    levels = build_pyramid(pixels, COARSEST_LEVEL_PX)
    overview = next((level for level in levels if max(level.shape[:2]) <= DETAIL_MAP_PX), levels[-1])
    background = estimate_background_intensity(overview)
    stain = convert_to_grey(compute_optical_density(overview, background))
    symmetry = find_canonical_symmetry(stain)
    # The clip keeps one strong edge, such as an ink dot's, from outweighing the texture of cells.
    detail = np.clip(np.abs(cv2.Laplacian(symmetry.copy_array(stain), -1)) - 0.03, 0, 0.15)
    windows, reductions = [], []
    for level in map(symmetry.transform_array, levels):
        for corner in select_window_corners(detail, level.shape):
            windows.append(np.atleast_3d(compute_optical_density(extract_window(level, *corner), background)))
            reductions.append(np.log2(max(pixels.shape[:2]) / max(level.shape[:2])))
    return np.stack(windows), np.array(reductions)


def combine_windows(probabilities: Array, reductions: Array) -> Scale:
    """`probabilities` (n, bins) are the network's outputs for windows reduced by 2 ** `reductions`."""
    likelihoods = np.log((1 - OUTLIER_RATE) * len(LOG_ZOOM_BINS) * probabilities + OUTLIER_RATE)
    is_extreme = np.abs(LOG_ZOOM_BINS) > MAX_INFORMATIVE_OCTAVES
    likelihoods[:, is_extreme] = np.minimum(likelihoods[:, is_extreme], 0)
    log_posterior = -(((LOG_ZOOMS - np.log2(FALLBACK_ZOOM)) / PRIOR_SIGMA_OCTAVES) ** 2) / 2
    for row, reduction in zip(likelihoods, reductions, strict=True):
        log_posterior += np.interp(LOG_ZOOMS + reduction, LOG_ZOOM_BINS, row) / TEMPERATURE
    posterior = np.exp(log_posterior - log_posterior.max())
    weights = posterior * (np.abs(LOG_ZOOMS - LOG_ZOOMS[posterior.argmax()]) <= TOLERANCE_OCTAVES)
    confidence = float(weights.sum() / posterior.sum())
    if confidence < MIN_EVIDENCE:
        return Scale(FALLBACK_ZOOM, "fallback", confidence)
    zoom = float(2 ** np.average(LOG_ZOOMS, weights=weights))
    return Scale(zoom, "estimated" if confidence >= MIN_CONFIDENCE else "uncertain", confidence)


def estimate_scale(network: Network, pixels: Array) -> Scale:
    """`pixels` is (height, width) or (height, width, 3)."""
    windows, reductions = sample_windows(
        convert_to_grey(pixels) if network.config.input_channels == 1 else pixels
    )
    has_stain = np.array([not is_background(window.squeeze()) for window in windows])
    if not has_stain.any():
        return Scale(FALLBACK_ZOOM, "fallback", 0)
    probabilities = run_batched(
        partial(classify_windows, network),
        np.broadcast_to(windows, (*windows.shape[:3], network.config.input_channels))[has_stain],
        network.device,
        key=network.scale_network,
        pixel_count=windows[..., 0].size,
    )
    return combine_windows(probabilities, reductions[has_stain])


@torch.inference_mode()
def classify_windows(network: Network, window_sets: list[Array]) -> list[Array]:
    """The probabilities (n, bins) for each image's windows (n, WINDOW_PX, WINDOW_PX, channels)."""
    batch = torch.cat([torch.from_numpy(windows).to(network.map_head.weight) for windows in window_sets])
    probabilities = network.scale_network(batch.permute(0, 3, 1, 2)).softmax(1).cpu().numpy()
    return np.split(probabilities, np.cumsum([len(windows) for windows in window_sets])[:-1])
