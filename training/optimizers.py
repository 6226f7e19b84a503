"""The Muon optimiser (Jordan and others, 2024) for convolutions, with AdamW for the other parameters.

`torch.optim.Muon` takes only 2-D weights, and computes in bfloat16, which is slow on most CPUs.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
WEIGHT_DECAY = 0.05
OUTPUT_LAYERS = ("map_head", "cell_head", "nucleus_head", "scale_network.zoom_head")
"""AdamW trains these. Checkpoints store optimiser state by parameter index, so the partition is fixed."""


def orthogonalise_batch(matrices: Tensor) -> Tensor:
    """Newton-Schulz iterations that bring all singular values of (batch, rows, columns) near 1."""
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = gram.baddbmm(gram, gram, beta=-4.7750, alpha=2.0315)
        matrices = matrices.baddbmm(polynomial, matrices, beta=3.4445)
    return matrices


def orthogonalise_in_place(matrices: list[Tensor]) -> None:
    """Orthogonalise `matrices` of any shapes as one batch. Zero padding does not change the result."""
    wide = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    row_count, column_count = (max(matrix.shape[axis] for matrix in wide) for axis in (0, 1))
    batch = wide[0].new_zeros(len(wide), row_count, column_count)
    views = [padded[: len(matrix), : matrix.shape[1]] for padded, matrix in zip(batch, wide, strict=True)]
    torch._foreach_copy_(views, wide)
    batch.copy_(orthogonalise_batch(batch.bfloat16() if batch.is_cuda else batch))
    torch._foreach_copy_(wide, views)


def view_as_matrix(tensor: Tensor) -> Tensor:
    """A view (output channels, rest) in the tensor's memory order, since column order is immaterial here."""
    return (tensor if tensor.is_contiguous() else tensor.movedim(1, -1)).view(len(tensor), -1)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised, and scaled so that AdamW's learning rates apply.

    `single_batch` pads all updates into one batch, for a GPU, which is bound by kernel launches.
    """

    def __init__(self, parameters: Iterable[Tensor], single_batch: bool = False):
        super().__init__(parameters, {"lr": 0.0})
        self.single_batch = single_batch

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        weights, learning_rate = group["params"], group["lr"]
        for weight in weights:
            if "momentum" not in self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        momenta = [self.state[weight]["momentum"] for weight in weights]
        gradients = [weight.grad for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        updates = torch._foreach_lerp(gradients, momenta, MOMENTUM)
        matrices = list(map(view_as_matrix, updates))
        for batch in [matrices] if self.single_batch else [[matrix] for matrix in matrices]:
            orthogonalise_in_place(batch)
        torch._foreach_mul_(updates, [learning_rate * 0.2 * max(matrix.shape) ** 0.5 for matrix in matrices])
        torch._foreach_mul_(weights, 1 - learning_rate * WEIGHT_DECAY)
        torch._foreach_sub_(weights, updates)


def create_optimisers(model: nn.Module, optimiser_name: str) -> list[torch.optim.Optimizer]:
    if optimiser_name == "sgd":  # The paper's settings.
        return [torch.optim.SGD(model.parameters(), momentum=0.99, weight_decay=1e-8)]
    muon_weights, adamw_weights = list[Tensor](), list[Tensor]()
    for name, weight in model.named_parameters():
        is_matrix = weight.ndim > 1 and min(weight.shape[:2]) >= 8
        is_output = name.rpartition(".")[0] in OUTPUT_LAYERS
        (muon_weights if is_matrix and not is_output else adamw_weights).append(weight)
    return [
        Muon(muon_weights, single_batch=muon_weights[0].is_cuda),
        torch.optim.AdamW(adamw_weights, betas=(0.9, 0.99), weight_decay=0, foreach=True),
    ]
