"""The processes that `torchrun` starts. Without it, `world_size` is 1."""

import os
from collections.abc import Callable

import torch
from torch import Tensor, distributed, nn

from spcnet.devices import select_device


class DistributedContext:
    def __init__(self, device: torch.device):
        self.rank, self.world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
        self.is_main_process = self.rank == 0
        self.device = device
        if self.world_size > 1:
            if device.type == "cuda":
                self.device = select_device(f"cuda:{os.environ['LOCAL_RANK']}")
                torch.cuda.set_device(self.device)
            distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")

    def average_tensor(self, values: Tensor) -> Tensor:
        """The mean over all processes. It may overwrite `values`."""
        if self.world_size > 1:
            distributed.all_reduce(values)
        return values / self.world_size

    def average_gradients(self, model: nn.Module) -> None:
        """Afterwards every parameter has a gradient, also those that a batch without cells did not use."""
        weights = list(model.parameters())
        gradients = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]
        if self.world_size > 1:
            flat = self.average_tensor(torch.cat([gradient.flatten() for gradient in gradients]))
            chunks = flat.split([weight.numel() for weight in weights])
            for gradient, chunk in zip(gradients, chunks, strict=True):
                gradient.copy_(chunk.view(gradient.shape))
        for weight, gradient in zip(weights, gradients, strict=True):
            weight.grad = gradient

    def map_items[T, R](self, function: Callable[[T], R], items: list[T]) -> list[R]:
        """Each process applies `function` to its shard of `items`, and all get every result in order."""
        shards = [[function(item) for item in items[self.rank :: self.world_size]]] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(shards, shards[0])
        return [shards[index % self.world_size][index // self.world_size] for index in range(len(items))]

    def close(self) -> None:
        if self.world_size > 1:
            distributed.destroy_process_group()
