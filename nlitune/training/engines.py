"""Choosing the device and the engine."""

import logging
import platform
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import version

import torch
from threadpoolctl import threadpool_limits

from nlitune.data.encoded import EncodedData
from nlitune.errors import NlituneError, suggest
from nlitune.specs.trial import TrialConfig
from nlitune.training import devices
from nlitune.training.engine import Engine, TrialStart
from nlitune.training.faults import Fault, Faulted, Rung, fault_of, ladder
from nlitune.training.fused import architectures
from nlitune.training.fused.cuda import graphs
from nlitune.training.fused.cuda.engine import CudaEngine
from nlitune.training.fused.triton import support
from nlitune.training.fused.triton.settings import Settings
from nlitune.training.reference import ReferenceEngine

logger = logging.getLogger(__name__)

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
    gpu = torch.device("cuda", index)
    if not (why := devices.why_unusable(gpu)):
        return gpu
    trouble = f"PyTorch {torch.__version__} cannot use {gpu} ({why})"
    if name != "auto":
        raise NlituneError(f"--device {name}: {trouble}. Use --device cpu or --device auto.")
    _warn_once(f"{trouble}, so the CPU does the work.")
    return torch.device("cpu")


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

    @property
    def keeps_buffers(self) -> bool:
        """Whether an engine holds most of its memory between steps too, in buffers and graphs."""
        return self.engine == "triton" or (self.engine, self.device.type) == ("fused", "cuda")

    def raise_if_at_fault(self, error: BaseException, config: TrialConfig) -> None:
        """Raise `Faulted` unless the trial is to blame for an error."""
        if fault := fault_of(error, Rung(self.engine, str(self.device)), _model(config)):
            raise Faulted(fault) from error

    def activate(self) -> None:
        devices.activate(self.device, self.precision)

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
    engine: str,
    device: torch.device,
    config: TrialConfig,
    data: EncodedData,
    faults: Collection[Fault] = (),
) -> Backend:
    """The backend that `--engine` names for one trial, or the next that no fault rules out."""
    fastest, reason = _fastest_engine(engine, device, config)
    first, *rest = (
        Backend(rung.engine, torch.device(rung.device), fallback_reason=reason)
        for rung in ladder(Rung(fastest, str(device)), faults, _model(config))
    )
    backend = _with_precision(first, config.precision)
    if backend.engine != "triton":
        return backend
    obstacle = support.find_obstacle(config, data, Settings.on(device, backend.precision))
    if obstacle is None:
        return backend
    if engine == "triton":
        raise NlituneError(f"--engine triton cannot run here: {obstacle}. Use --engine fused.")
    backend = _with_precision(rest[0], config.precision)
    note = f"The triton engine cannot run here, so the slower fused engine trains: {obstacle}."
    return replace(backend, notes=(*backend.notes, note))


def _fastest_engine(
    engine: str, device: torch.device, config: TrialConfig
) -> tuple[str, str | None]:
    """And why `auto` takes none faster. Each engine says what it cannot train."""
    if engine not in ENGINES:
        raise NlituneError(f'There is no engine "{engine}". {suggest(engine, ENGINES)}')
    if engine == "reference" or (engine == "auto" and config.reads != "vectors"):
        return "reference", None
    if obstacle := architectures.find_obstacle(config):
        if engine == "auto":
            return "reference", obstacle
        raise NlituneError(
            f"--engine {engine} cannot train this study: {obstacle}. "
            "Use --engine auto or --engine reference."
        )
    usual = "fused" if device.type == "cpu" else "triton"
    return usual if engine == "auto" else engine, None


def _model(config: TrialConfig) -> str:
    return f"{config.dataset}-{config.model}-{config.embedding}"


@cache
def _warn_once(message: str) -> None:
    logger.warning("%s", message)


@cache
def _versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("nlitune", "torch", "numpy", "optuna")}
    return {"python": platform.python_version(), **libraries}


def _with_precision(backend: Backend, precision: str) -> Backend:
    """Float32 can stand in for TF32, which only permits a coarser rounding. Bfloat16 it cannot."""
    device = backend.device
    if precision == "tf32" and devices.capability(device) < (8, 0):
        note = f"tf32 needs a GPU of compute capability 8.0, so {device} trains in float32."
        return replace(backend, notes=(note,))
    if precision == "bfloat16" and not devices.has_bfloat16(device):
        raise NlituneError(
            f"--precision bfloat16 cannot run on this machine's {device}. It needs a GPU of "
            "compute capability 8.0, or a processor with AVX-512 or bfloat16 instructions."
        )
    return replace(backend, precision=precision)
