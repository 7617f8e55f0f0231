"""Faults of an engine or a device, which are no trial's failure, and what is left after them."""

import re
import signal
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import torch

FASTEST_FIRST = ("triton", "fused", "reference")

_DEVICE_ERROR = re.compile(r"(CUDA|HIP|cuDNN)( driver)? error|(CUBLAS|CUDNN|HIPBLAS)_STATUS|NVML_")
# Only torch's caching allocator raises an error of its own type.
_OUT_OF_MEMORY = re.compile(r"CPUAllocator|out of memory|_ALLOC_FAILED")


class Rung(NamedTuple):
    """An engine on a device."""

    engine: str
    device: str


@dataclass(frozen=True)
class Fault:
    """Why a worker no longer uses a rung."""

    rung: Rung
    cause: str
    too_large: str | None = None  # set if only this model is ruled out, for want of memory

    def __str__(self) -> str:
        engine, device = self.rung
        way = {"triton": "with the fused engine", "fused": "with the reference engine"}
        return (
            f"The {engine} engine failed on {device} ({self.cause}). "
            f"{self.too_large or 'Training'} goes on from the last checkpoints, "
            f"{way.get(engine, 'on the CPU')}."
        )


class Faulted(BaseException):
    """Unwinds a worker. Not an `Exception`, so that nothing mistakes it for a cell's failure."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


LAST_RUNG = Rung("reference", "cpu")
"""What goes wrong here is the trial's own failure."""


def ladder(top: Rung, faults: Collection[Fault], model: str | None = None) -> list[Rung]:
    """The rungs from `top` down that no fault rules out, for one model or for any."""
    engines = FASTEST_FIRST[FASTEST_FIRST.index(top.engine) :]
    rungs = [Rung(engine, top.device) for engine in engines]
    if top.device != "cpu":
        rungs += [Rung(engine, "cpu") for engine in engines if engine != "triton"]
    ruled_out = {fault.rung for fault in faults if fault.too_large in (None, model)}
    # The fused engine was reached only because the triton engine cannot run either.
    ruled_out |= {Rung("triton", device) for engine, device in ruled_out if engine == "fused"}
    return [rung for rung in rungs if rung not in ruled_out]


def fault_of(error: BaseException, rung: Rung, model: str) -> Fault | None:
    """None if the trial is to blame. The faster engines train only models known to work."""
    if rung == LAST_RUNG:
        return None
    if is_out_of_memory(error):
        return Fault(rung, describe(error), too_large=model)
    if rung.engine != "reference" or is_device_error(error):
        return Fault(rung, describe(error))
    return None


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or _says(error, _OUT_OF_MEMORY)


def is_device_error(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or _says(error, _DEVICE_ERROR)


def describe(error: BaseException) -> str:
    """In one line. CUDA's errors go on with advice, and Triton's begin with the kernel's source."""
    line = str(error).strip().split("\n")[0 if isinstance(error, RuntimeError) else -1]
    return f"{type(error).__name__}: {line.partition('. GPU ')[0]:.200}".rstrip(":. ")


def describe_exit(status: int) -> str:
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return f"its process ended: {how}"


def _says(error: BaseException, pattern: re.Pattern[str]) -> bool:
    return isinstance(error, RuntimeError) and bool(pattern.search(str(error)))
