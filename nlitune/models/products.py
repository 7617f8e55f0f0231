"""A linear layer that takes oneDNN's matrix product where torch's own would be slower.

For float32, torch calls MKL, which does not use AVX-512 on AMD's processors. oneDNN does. On
Intel's, MKL is the faster.
"""

from typing import Any

import torch
from llvmlite.binding import get_host_cpu_name
from torch import Tensor
from torch.nn import functional

USE_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and get_host_cpu_name().startswith("znver")
)


def linear(inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """(rows, in) -> (rows, out)"""
    if USE_ONEDNN and inputs.is_cpu and not torch.is_autocast_enabled("cpu"):
        return _Linear.apply(inputs, weight, bias)
    return functional.linear(inputs, weight, bias)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _product(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        gradient = gradient.contiguous()
        # The left factor is copied if it is transposed, so that is the narrower one.
        is_wider = gradient.shape[1] > inputs.shape[1]
        return (
            _product(gradient, weight.T) if context.needs_input_grad[0] else None,
            _product(inputs.T, gradient.T).T if is_wider else _product(gradient.T, inputs.T),
            gradient.sum(0),
        )


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """left @ right.T + bias"""
    return torch.ops.mkldnn._linear_pointwise(left, right, bias, "none", [], "")
