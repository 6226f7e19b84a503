"""The Muon optimiser, and which parameters it trains."""

import pytest
import torch

from spcnet import SPCNet
from training.optimizers import Muon, create_optimisers
from training.presets import DEFAULT


def compute_reference_update(gradient, momentum, learning_rate):
    """Muon for one weight, as Jordan and others give it. It updates `momentum` in place."""
    momentum.copy_(0.95 * momentum + 0.05 * gradient)
    matrix = (0.05 * gradient + 0.95 * momentum).reshape(len(gradient), -1)
    matrix = matrix / matrix.norm()
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (-4.7750 * gram + 2.0315 * gram @ gram) @ matrix
    return learning_rate * 0.2 * max(matrix.shape) ** 0.5 * matrix.reshape(gradient.shape)


@pytest.mark.parametrize("single_batch", [False, True])
def test_muon_steps_equal_a_per_matrix_reference(single_batch):
    torch.manual_seed(0)
    shapes = [(8, 20), (24, 8), (12, 8, 3), (16, 8, 3, 3), (32, 8, 1, 1)]
    weights = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    weights += [weight.clone(memory_format=torch.channels_last) for weight in weights[-2:]]
    expected_weights, momenta = [weight.clone() for weight in weights], list(map(torch.zeros_like, weights))
    optimiser = Muon(weights, single_batch)
    optimiser.param_groups[0]["lr"] = learning_rate = 0.1
    for _ in range(3):
        for weight, expected, momentum in zip(weights, expected_weights, momenta, strict=True):
            weight.grad = torch.randn_like(weight)
            expected *= 1 - learning_rate * 0.05
            expected -= compute_reference_update(weight.grad, momentum, learning_rate)
        optimiser.step()
        torch.testing.assert_close(weights, expected_weights, atol=1e-6, rtol=0)


def test_muon_trains_hidden_matrices_and_adamw_trains_the_output_layers():
    model = SPCNet(DEFAULT)
    names = {weight: name for name, weight in model.named_parameters()}
    muon_names, adamw_names = (
        [names[weight] for weight in optimiser.param_groups[0]["params"]]
        for optimiser in create_optimisers(model, "muon")
    )
    assert sorted(muon_names + adamw_names) == sorted(names.values())
    assert "point_features.0.weight" in muon_names
    output_layers = ("map_head", "cell_head", "nucleus_head", "scale_network.zoom_head")
    assert {f"{layer}.weight" for layer in output_layers} <= set(adamw_names)
