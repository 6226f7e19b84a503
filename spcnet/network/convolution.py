"""The convolution block that the other layers are made of."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights


class FusedWeights(NamedTuple):
    """A convolution's weight and bias with batch norm folded in."""

    weight: Tensor
    bias: Tensor
    cache_key: list[tuple[int, int]]
    """The address and version counter of each source tensor."""
    sources: list[Tensor]
    """Keeps the sources' storage allocated, so that no new tensor can have an address in `cache_key`."""


class ConvBlock(nn.Sequential):
    """Convolution, batch norm and ReLU.

    Inference on a CPU folds batch norm into the convolution, which saves a pass over the features. The fused
    weights are cached until a parameter or buffer changes. As with autograd, a write through `tensor.data`
    or a NumPy view is not detected: call `eval()` after one.
    """

    _fused: FusedWeights | None = None

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1, dilation: int = 1
    ):
        # With stride 2 and an even kernel, each output pixel is centred on the 2×2 pixels that it replaces.
        padding = (dilation * (kernel_size - 1) + 1 - stride) // 2
        super().__init__(
            nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, bias=False),
            nn.BatchNorm2d(out_channels),
            nn.ReLU(inplace=True),
        )

    def __getstate__(self) -> dict[str, Any]:
        """A copy has its own tensors, so neither pickle nor deepcopy takes the cache."""
        return super().__getstate__() | {"_fused": None}

    def train(self, mode: bool = True) -> "ConvBlock":
        self._fused = None  # Batch norm updates its running statistics without changing their versions.
        return super().train(mode)

    def forward(self, features: Tensor) -> Tensor:
        # The fused weights are constants, which neither autograd nor a compiler can trace to the parameters.
        if self.training or torch.is_grad_enabled() or torch.compiler.is_compiling() or not features.is_cpu:
            return super().forward(features)
        conv: Any = self[0]
        fused = self.get_fused_weights()
        return functional.conv2d(
            features, fused.weight, fused.bias, conv.stride, conv.padding, conv.dilation
        ).relu_()

    def get_fused_weights(self) -> FusedWeights:
        """Return the cached weights, or fuse them again. Threads that race compute equal values."""
        conv: Any
        norm: Any
        conv, norm, _ = self
        sources = [conv.weight, norm.running_mean, norm.running_var, norm.weight, norm.bias]
        # Tensors that were created under inference_mode have no version counter, so nothing is cached.
        is_cacheable = not any(source.is_inference() for source in sources)
        cache_key = [(source.data_ptr(), source._version) for source in sources] if is_cacheable else []
        if (fused := self._fused) is None or fused.cache_key != cache_key:
            sources = [source.detach() for source in sources]
            conv_weight, mean, variance, gain, offset = sources
            weight, bias = fuse_conv_bn_weights(conv_weight, None, mean, variance, norm.eps, gain, offset)
            fused = FusedWeights(weight, bias, cache_key, sources)
            self._fused = fused if is_cacheable else None
        return fused
