"""Each step's scenes and targets. All randomness derives from the seed and the step, so resuming is exact."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from spcnet.config import Config
from spcnet.model import SPCNet

from ..config import TrainingConfig
from ..distributed import DistributedContext
from .crop_sampler import AugmentedCropSampler
from .datasets import DatasetSplit
from .dihedral import repeat_scenes
from .patch import Patch
from .photometry import augment_photometry
from .preprocessing import load_grey_patches
from .scale_windows import ScaleImage, sample_scale_window
from .scene_source import SceneSource
from .scenes import SceneSampler
from .targets import Targets, build_batch_targets
from .workers import get_worker_count, map_indices

type Sampler = SceneSampler | AugmentedCropSampler

REAL_WINDOWS_PER_SCENE = 2
"""The scale network gets this many windows of real images for each scene, and one of the scene."""


def create_sampler(
    datasets: list[DatasetSplit],
    training_config: TrainingConfig,
    model_config: Config,
    context: DistributedContext,
    teacher: SPCNet | None = None,
) -> Sampler:
    cv2.setNumThreads(1)  # Patches are too small to gain from threads.
    weights, side_px = training_config.weights, training_config.crop_px
    if not model_config.anchored:
        patches = [load_grey_patches(dataset.training, model_config) for dataset in datasets]
        return AugmentedCropSampler(patches, weights, side_px)
    sources = [
        SceneSource.from_images(dataset.training, model_config, context, teacher) for dataset in datasets
    ]
    worker_count = get_worker_count(context.device.type)
    return SceneSampler(sources, weights, model_config, side_px, training_config.drawn_cells, worker_count)


def sample_scale_batch(rng: Generator, sampler: SceneSampler, scenes: list[Patch]) -> tuple[Tensor, Tensor]:
    """`Targets.scale_windows` and `Targets.scale_targets`, from `scenes` and from real images."""
    sources = [sampler.sample_source(rng) for _ in range(REAL_WINDOWS_PER_SCENE * len(scenes))]
    real_images = [source.scale_images[rng.integers(len(source.scale_images))] for source in sources]
    examples = [
        sample_scale_window(rng, image) for image in [*map(ScaleImage.from_scene, scenes), *real_images]
    ]
    windows, distributions = (np.stack(arrays, dtype=np.float32) for arrays in zip(*examples, strict=True))
    return torch.from_numpy(windows), torch.from_numpy(distributions)


@dataclass(frozen=True)
class BatchLoader:
    sampler: Sampler
    training_config: TrainingConfig
    model_config: Config
    context: DistributedContext

    def compose_batch(self, step: int) -> Targets:
        """This process's new scenes for `step`, on the CPU and before photometric augmentation."""
        rng = np.random.default_rng([self.training_config.seed, step, self.context.rank])
        scene_count = self.training_config.batch // self.context.world_size // self.training_config.views
        scenes = [self.sampler.sample_scene(rng) for _ in range(scene_count)]
        targets = build_batch_targets(rng, scenes, self.model_config)
        if not (self.model_config.scale_widths and isinstance(self.sampler, SceneSampler)):
            return targets
        windows, distributions = sample_scale_batch(rng, self.sampler, scenes)
        return targets._replace(scale_windows=windows, scale_targets=distributions)

    def iterate_batches(self, first_step: int) -> Iterator[Targets]:
        """Augmented batches on the device, without end. Each one also seeds torch for its step."""
        device, channel_count = self.context.device, self.model_config.input_channels
        composed = map_indices(self.compose_batch, count(first_step), get_worker_count(device.type))
        on_device = (Targets(*(tensor.to(device) for tensor in targets)) for targets in composed)
        repeated = repeat_scenes(on_device, self.training_config.views, first_step)
        for step, targets in enumerate(repeated, first_step):
            torch.manual_seed(hash((self.training_config.seed, step, self.context.rank)) % 2**31)
            if isinstance(self.sampler, SceneSampler):
                targets = targets._replace(
                    optical_density=augment_photometry(targets.optical_density, channel_count)
                )
            if len(targets.scale_windows):
                targets = targets._replace(
                    scale_windows=augment_photometry(targets.scale_windows, channel_count)
                )
            yield targets
