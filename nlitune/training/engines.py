"""Choosing the device and the engine."""

import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version

import torch
from threadpoolctl import threadpool_limits

from nlitune.data.encoded import EncodedData
from nlitune.errors import NlituneError, suggest
from nlitune.specs.trial import TrialConfig
from nlitune.training.engine import Engine, TrialStart
from nlitune.training.fused import architectures
from nlitune.training.fused.cuda import graphs
from nlitune.training.fused.cuda.engine import CudaEngine
from nlitune.training.fused.triton import support
from nlitune.training.fused.triton.settings import Settings
from nlitune.training.reference import ReferenceEngine

ENGINES = ("auto", "reference", "fused", "triton")

MOST_STREAMS = 24
"""A study starts only while fewer streams than this train, which leaves some for its cohorts."""


def choose_device(name: str) -> torch.device:
    """The device that `--device` names."""
    if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", name):
        raise NlituneError(f'--device is "{name}"; it takes auto, cpu, cuda or cuda:N.')
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "cpu" or (name == "auto" and not gpus):
        return torch.device("cpu")
    if not gpus:
        cause = "it sees no GPU" if torch.version.cuda else "it was built without CUDA"
        raise NlituneError(
            f"--device {name} needs a CUDA GPU, but PyTorch {torch.__version__} says that "
            f"{cause}. Use --device cpu or --device auto."
        )
    index = int(name.partition(":")[2] or 0)
    if index >= gpus:
        raise NlituneError(f"--device {name}: this machine's GPUs are cuda:0 to cuda:{gpus - 1}.")
    return torch.device("cuda", index)


def use_threads(threads: int) -> None:
    """Set how many cores this process trains on. The fused engine follows torch's count."""
    threadpool_limits(threads, user_api="blas")
    torch.set_num_threads(threads)


@dataclass(frozen=True)
class Backend:
    """An engine on a device."""

    engine: str
    device: torch.device
    precision: str = "float32"  # what the trials really have, whatever they ask for
    # For the user: why `auto` did not take the fused engine, and what else cannot be had.
    fallback_reason: str | None = field(default=None, compare=False)
    notes: tuple[str, ...] = field(default=(), compare=False)

    @property
    def provenance(self) -> dict[str, object]:
        """What a trial records about where it ran."""
        is_gpu = self.device.type == "cuda"
        return {
            "engine": self.engine,
            "precision": self.precision,
            "device": torch.cuda.get_device_name(self.device) if is_gpu else "cpu",
            "versions": _versions(),
        }

    def activate(self) -> None:
        """Set torch's process-wide state, which another study may have changed."""
        if self.device.type == "cuda":
            # Pinned memory and Triton go to the current GPU, which is otherwise GPU 0.
            torch.cuda.set_device(self.device)
            # TF32 keeps 10 bits of each factor, and cuDNN uses it unless told otherwise.
            allowed = self.precision == "tf32"
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed

    def start(self, data: EncodedData, starts: Mapping[int, TrialStart]) -> Engine:
        self.activate()
        if self.engine == "reference":
            return ReferenceEngine(data, starts, self.device)
        # Two engines are imported only here, because they load Triton or Numba.
        if self.engine == "triton":
            from nlitune.training.fused.triton.engine import TritonEngine

            return TritonEngine(data, starts, Settings.on(self.device, self.precision))
        if self.device.type == "cuda":
            return CudaEngine(data, starts, self.device)
        from nlitune.training.fused.cpu.engine import CpuEngine

        return CpuEngine(data, starts)

    def is_narrow(self, config: TrialConfig) -> bool:
        """Whether this trial trains more quickly in a cohort of narrow trials alone."""
        if self.engine != "triton":
            return False
        size = config.arguments["hidden_size"]
        return size <= Settings.on(self.device, self.precision).narrow_units

    def has_room(self, studies: int) -> bool:
        """Whether a worker that has `studies` studies going should start this one beside them."""
        if not studies or (self.engine, self.device.type) != ("triton", "cuda"):
            return not studies
        if len(graphs.owners) >= MOST_STREAMS:  # a full worker asks between any two polls
            return False
        free, total = torch.cuda.mem_get_info(self.device)
        free += torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return free > total / 2


def choose_backend(
    engine: str, device: torch.device, config: TrialConfig, data: EncodedData
) -> Backend:
    """The backend that `--engine` names, for one trial. Each engine says what it cannot train."""
    if engine not in ENGINES:
        raise NlituneError(f'There is no engine "{engine}". {suggest(engine, ENGINES)}')
    plain = _with_precision(Backend("reference", device), config.precision)
    if engine == "reference" or (engine == "auto" and config.reads != "vectors"):
        return plain
    if obstacle := architectures.find_obstacle(config):
        if engine == "auto":
            return replace(plain, fallback_reason=obstacle)
        raise NlituneError(
            f"--engine {engine} cannot train this study: {obstacle}. "
            "Use --engine auto or --engine reference."
        )
    if engine == "fused" or (engine == "auto" and device.type == "cpu"):
        return replace(plain, engine="fused")
    plain.activate()
    obstacle = support.find_obstacle(config, data, Settings.on(device, plain.precision))
    if obstacle is None:
        return replace(plain, engine="triton")
    if engine == "triton":
        raise NlituneError(f"--engine triton cannot run here: {obstacle}. Use --engine fused.")
    note = f"The triton engine cannot run here, so the slower fused engine trains: {obstacle}."
    return replace(plain, engine="fused", notes=(*plain.notes, note))


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("nlitune", "torch", "numpy", "optuna")}
    return {"python": platform.python_version(), **libraries}


def _with_precision(backend: Backend, precision: str) -> Backend:
    """Float32 can stand in for TF32, which only permits a coarser rounding. Bfloat16 it cannot."""
    device = backend.device
    has_tensor_cores = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    if precision == "tf32" and not has_tensor_cores:
        note = f"tf32 needs a GPU of compute capability 8.0, so {device} trains in float32."
        return replace(backend, notes=(note,))
    if precision == "bfloat16" and not (
        has_tensor_cores or (device.type == "cpu" and torch.ops.mkldnn._is_mkldnn_bf16_supported())
    ):
        raise NlituneError(
            f"--precision bfloat16 cannot run on this machine's {device}. It needs a GPU of "
            "compute capability 8.0, or a processor with AVX-512 or bfloat16 instructions."
        )
    return replace(backend, precision=precision)
