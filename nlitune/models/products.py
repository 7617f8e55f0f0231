"""A linear layer that takes oneDNN's matrix product where torch's own would be slower.

For float32, torch calls MKL, which does not use AVX-512 on AMD's processors. oneDNN does. On
Intel's, MKL is the faster.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from llvmlite.binding import get_host_cpu_name
from torch import Tensor
from torch.nn import functional

USE_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and get_host_cpu_name().startswith("znver")
)


class Affine(NamedTuple):
    """A linear layer's weights."""

    weight: Tensor  # (out, in)
    bias: Tensor | None

    @classmethod
    def of(cls, layer: Any) -> "Affine":
        """From an `nn.Linear`, or from one that PEFT has wrapped, with its adapters added in."""
        weight = layer.weight
        for adapter in getattr(layer, "active_adapters", ()):
            weight = weight + layer.get_delta_weight(adapter)
        return cls(weight, layer.bias)

    @classmethod
    def joined(cls, parts: Sequence["Affine"]) -> "Affine":
        """One layer that gives all their outputs side by side."""
        if len(parts) == 1:
            return parts[0]
        weights, biases = zip(*parts, strict=True)
        return cls(torch.cat(weights), torch.cat(biases))

    def __call__(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """(rows, in) -> (rows, out)"""
    if USE_ONEDNN and inputs.is_cpu and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        gradient = gradient.contiguous()
        of_inputs, of_weight, of_bias = context.needs_input_grad
        return (
            _product(gradient, weight.T) if of_inputs else None,
            _weight_gradient(inputs, gradient) if of_weight else None,
            gradient.sum(0) if of_bias else None,
        )


def _weight_gradient(inputs: Tensor, gradient: Tensor) -> Tensor:
    # The left factor is copied if it is transposed, so that is the narrower one.
    is_wider = gradient.shape[1] > inputs.shape[1]
    return _product(inputs.T, gradient.T).T if is_wider else _product(gradient.T, inputs.T)


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.T + bias"""
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
