"""What a device can do, and torch's process-wide state for it."""

import gc
from functools import cache

import torch
from torch.backends import cuda, cudnn

from nlitune.training.apart import NoAnswerError, call_apart

TRY_SECONDS = 120


@cache
def why_unusable(gpu: torch.device) -> str | None:
    """Torch counts a card that it has no kernels for, or that is full or broken. So try it."""
    try:
        call_apart(add_up, gpu, seconds=TRY_SECONDS)
    except NoAnswerError as error:
        return str(error)
    return None


def add_up(device: torch.device) -> float:
    return torch.ones(2, device=device).sum().item()


def capability(device: torch.device) -> tuple[int, int]:
    """NVIDIA's compute capability, or (0, 0). A ROCm build reports numbers of its own."""
    is_nvidia = device.type == "cuda" and not torch.version.hip
    return torch.cuda.get_device_capability(device) if is_nvidia else (0, 0)


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cpu":
        return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
    return bool(torch.version.hip) or capability(device) >= (8, 0)


def activate(device: torch.device, precision: str) -> None:
    """Set torch's process-wide state, which another study may have changed."""
    if device.type == "cuda":
        # Pinned memory and Triton go to the current GPU, which is otherwise GPU 0.
        torch.cuda.set_device(device)
        allow_tf32(precision == "tf32")  # cuDNN uses it unless told otherwise


def allow_tf32(allowed: bool) -> None:
    """Torch has an older and a newer set of switches, and raises where the two disagree."""
    torch.set_float32_matmul_precision("highest")  # the CPU's switch has to agree as well
    cuda.matmul.allow_tf32 = cudnn.allow_tf32 = allowed
    if hasattr(cudnn, "conv"):  # from torch 2.9
        for name in ("conv", "rnn"):  # which would otherwise inherit a user's setting
            getattr(cudnn, name).fp32_precision = "tf32" if allowed else "ieee"


def free_memory() -> None:
    """Give back what abandoned engines held. Torch keeps it for their streams and graphs alone."""
    gc.collect()
    torch.cuda.empty_cache()
