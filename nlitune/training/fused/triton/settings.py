"""How the kernels run on one device. Importing this needs no Triton."""

from dataclasses import dataclass

import torch

NARROW_STEPS = 16
"""A narrow cohort's step is so short that a graph holds this many."""


@dataclass(frozen=True)
class Settings:
    device: torch.device
    precision: str  # "float32" or "tf32"
    narrow_units: int  # the widest trial that the narrow kernels take

    @classmethod
    def on(cls, device: torch.device, precision: str) -> "Settings":
        is_gpu = device.type == "cuda"
        capability = torch.cuda.get_device_capability(device) if is_gpu else (9, 0)
        return cls(device, precision, narrow_units(capability))


def narrow_units(capability: tuple[int, int]) -> int:
    """At 64 units a narrow kernel takes 160 KB of shared memory, which most cards lack."""
    return 64 if capability in ((8, 0), (9, 0)) else 32
