"""Choosing the device and the engine."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from threadpoolctl import threadpool_limits

from nlitune.errors import NlituneError, suggest
from nlitune.specs.spec import Parameters
from nlitune.training.engine import Engine, TrialStart
from nlitune.training.fused.architectures import find_obstacle
from nlitune.training.fused.cuda.engine import CudaEngine
from nlitune.training.reference import ReferenceEngine
from nlitune.training.task import Task

ENGINES = ("auto", "reference", "fused")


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
    fallback_reason: str | None = None  # why `auto` did not take the fused engine
    precision: str = "float32"  # what the trials really have, whatever the task asks for
    notes: tuple[str, ...] = ()  # for the user: what was wanted and cannot be had, and why

    def activate(self) -> None:
        """Set torch's process-wide state, which another study may have changed."""
        if self.device.type == "cuda":
            # Pinned memory and Triton go to the current GPU, which is otherwise GPU 0.
            torch.cuda.set_device(self.device)
            # TF32 keeps 10 bits of each factor, and cuDNN uses it unless told otherwise.
            allowed = self.precision == "tf32"
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = allowed

    def start(self, task: Task, starts: Mapping[int, TrialStart]) -> Engine:
        self.activate()
        if self.engine == "reference":
            return ReferenceEngine(task, starts, self.device)
        if self.device.type == "cuda":
            return CudaEngine(task, starts, self.device)
        # Imported here because it loads Numba and the compiled kernels.
        from nlitune.training.fused.cpu.engine import CpuEngine

        return CpuEngine(task, starts)

    def is_narrow(self, task: Task, parameters: Parameters) -> bool:
        """Whether this point trains more quickly in a cohort of narrow members alone."""
        return False

    def has_room(self, studies: int) -> bool:
        """Whether a worker that has `studies` studies going should start this one beside them."""
        return not studies


def choose_backend(
    engine: str, device: torch.device, task: Task, points: Iterable[Parameters]
) -> Backend:
    """The backend that `--engine` names, for a study that will try points like these."""
    if engine not in ENGINES:
        raise NlituneError(f'There is no engine "{engine}". {suggest(engine, ENGINES)}')
    if engine == "reference":
        return Backend("reference", device)
    obstacle = find_obstacle(task, points)
    if obstacle is None:
        return Backend("fused", device)
    if engine == "fused":
        raise NlituneError(
            f"--engine fused cannot train this study: {obstacle}. "
            "Use --engine auto or --engine reference."
        )
    return Backend("reference", device, obstacle)
