"""The step loop of a training run."""

import time
from collections.abc import Callable

import numpy as np
import torch
from tqdm import tqdm

from .data.batches import BatchLoader, Sampler
from .trainer import Trainer

BAR_FORMAT = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"


def run_training_loop(
    trainer: Trainer, sampler: Sampler, save_interval_steps: int, save_progress: Callable[[], None]
) -> None:
    """Run steps until the budget is spent. The main process also calls `save_progress` after the last one."""
    context = trainer.context
    loader = BatchLoader(sampler, trainer.training_config, trainer.model.config, context)
    batches = loader.iterate_batches(trainer.step)
    with tqdm(
        total=1, initial=trainer.progress, bar_format=BAR_FORMAT, disable=not context.is_main_process
    ) as progress_bar:
        while trainer.progress < 1:
            start_time = time.monotonic()
            trainer.run_step(next(batches))
            # Use the mean duration, or processes would disagree on the learning rate and the last step.
            duration_s = torch.tensor(time.monotonic() - start_time, device=context.device)
            trainer.elapsed_s += context.average_tensor(duration_s).item()
            progress_bar.set_postfix(step=trainer.step, loss=np.mean(trainer.losses[-50:]), refresh=False)
            progress_bar.update(trainer.progress - progress_bar.n)
            if context.is_main_process and (trainer.step % save_interval_steps == 0 or trainer.progress == 1):
                trainer.append_history_entry()
                save_progress()
