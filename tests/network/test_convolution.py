"""ConvBlock's cached batch norm fusion, against the unfused layers."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from spcnet.network import convolution
from spcnet.network.convolution import ConvBlock


def build_block(seed=0):
    torch.manual_seed(seed)
    block = ConvBlock(3, 4)
    for tensor in list_float_tensors(block[1]):
        nn.init.uniform_(tensor, 0.5, 1.5)
    return block.eval()


def list_float_tensors(module):
    return [tensor for tensor in (*module.parameters(), *module.buffers()) if tensor.is_floating_point()]


def generate_features(dtype=torch.float32):
    return torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0)).to(dtype)


def assert_matches_unfused(block, grad_mode=torch.inference_mode):
    features = generate_features(block[0].weight.dtype)
    with grad_mode():
        torch.testing.assert_close(block(features), nn.Sequential.forward(block, features))


@pytest.fixture
def block():
    """Its cache is filled."""
    assert_matches_unfused(block := build_block())
    return block


def test_weights_are_fused_once_for_many_passes(monkeypatch):
    monkeypatch.setattr(
        convolution, "fuse_conv_bn_weights", fuse := Mock(wraps=convolution.fuse_conv_bn_weights)
    )
    block = build_block()
    for grad_mode in (torch.inference_mode, torch.no_grad, torch.inference_mode):
        assert_matches_unfused(block.to("cpu"), grad_mode)
    assert fuse.call_count == 1


def test_the_cache_is_in_neither_the_state_dict_nor_a_pickle(block):
    assert list(block.state_dict()) == list(build_block().state_dict())
    assert b"FusedWeights" not in pickle.dumps(block)


def update_running_statistics(block):
    block.train()(generate_features() + 3)
    block.eval()


def update_moving_average(block):
    get_ema_multi_avg_fn(0.5)(list_float_tensors(block), list_float_tensors(build_block(1)), None)


def write_through_data(block):
    block[0].weight.data += 1
    block.eval()


UPDATES = {
    "load_state_dict": lambda block: block.load_state_dict(build_block(1).state_dict()),
    "assign": lambda block: block.load_state_dict(build_block(1).state_dict(), assign=True),
    "to_double": lambda block: block.to(torch.float64),
    "round_to_half": lambda block: block.half().float(),
    "train": update_running_statistics,
    "moving_average": update_moving_average,
    "data_then_eval": write_through_data,
}


@pytest.mark.parametrize("grad_mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", UPDATES)
def test_the_output_follows_each_kind_of_update(block, name, grad_mode):
    with grad_mode():
        UPDATES[name](block)
    assert_matches_unfused(block)


@pytest.mark.parametrize("index", range(5))
def test_the_output_follows_an_in_place_update_of_any_one_tensor(block, index):
    with torch.no_grad():
        list_float_tensors(block)[index].mul_(2)
    assert_matches_unfused(block)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda block: pickle.loads(pickle.dumps(block))])
def test_a_copy_is_independent_of_its_original(block, clone):
    assert_matches_unfused(cloned := clone(block))
    update_moving_average(cloned)
    assert_matches_unfused(cloned)
    assert_matches_unfused(block)


@pytest.mark.parametrize("create", [build_block, torch.inference_mode(False)(build_block)])
def test_tensors_created_under_inference_mode_can_be_updated(create):
    with torch.inference_mode():
        assert_matches_unfused(block := create().double())
        block[1].running_mean.add_(1)
        assert_matches_unfused(block)
        block[0].weight.add_(1)
        assert_matches_unfused(block)


def test_gradients_reach_every_parameter_in_eval_mode(block):
    block(generate_features()).sum().backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in block.parameters())


def test_a_block_can_be_exported(block):
    features = generate_features()
    with torch.no_grad():
        torch.testing.assert_close(
            torch.export.export(block, (features,)).module()(features), block(features)
        )


def test_threads_can_share_a_block(block):
    with ThreadPoolExecutor(4) as pool:
        for _ in range(10):
            update_moving_average(block)
            list(pool.map(assert_matches_unfused, [block] * 8))
