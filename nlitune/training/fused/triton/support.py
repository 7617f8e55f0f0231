"""Whether the Triton engine can run on a device, and how. Importing this needs no Triton."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import torch

from nlitune.data.encoded import EncodedSplit, TokenIds
from nlitune.specs.spec import Parameters
from nlitune.training.engine import Engine, State, TrialStart, Weights
from nlitune.training.reference import ReferenceEngine
from nlitune.training.task import Task

logger = logging.getLogger(__name__)

TOLERANCES = {"float32": (1e-3, 0.05), "tf32": (0.03, 0.3)}
"""The relative errors that `compare` allows: in scores and gradients, and in the change in weights.
The second is larger because Adam's first steps follow the sign of a gradient, however small."""

SAMPLE = 40, 50, 6
"""The pairs, the distinct words and the longest sentence that `compare` trains on."""

_verdicts: dict[object, str | None] = {}


@dataclass(frozen=True)
class Settings:
    """How the kernels run on one device."""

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


def find_obstacle(task: Task, settings: Settings) -> str | None:
    """Why the kernels cannot train this task here, or None. A GPU has to prove that they can."""
    device = settings.device
    try:
        import triton
    except ImportError:
        return "Triton is not installed"
    if tuple(map(int, triton.__version__.split(".")[:2])) < (3, 6):
        return f"it needs Triton 3.6 (PyTorch 2.10), and this is {triton.__version__}"
    if device.type == "cpu":
        is_interpreted = triton.knobs.runtime.interpret
        return None if is_interpreted else "it needs a CUDA GPU, or TRITON_INTERPRET=1"
    major, minor = torch.cuda.get_device_capability(device)
    if major < 8:
        return f"it needs compute capability 8.0, and this GPU has {major}.{minor}"
    width, classes = task.data.vectors.shape[1], len(task.data.label_names)
    kernels = settings, task.model.import_path, width, classes
    if kernels not in _verdicts:
        logger.info("Checking the Triton kernels for %s on %s.", task.model.name, device)
        try:
            _verdicts[kernels] = compare(task, settings)
        except Exception as error:
            # CUDA's errors go on with advice, and Triton's begin with the kernel's source.
            cause = str(error).strip().split("\n")[0 if isinstance(error, RuntimeError) else -1]
            _verdicts[kernels] = f"its kernels failed with {type(error).__name__}: {cause}"
    return _verdicts[kernels]


def compare(task: Task, settings: Settings) -> str | None:
    """Say how the kernels differ from the plain modules on a CPU, or None if they agree.

    A cohort for each width of the narrow kernels, which are compiled apart, and a wide cohort
    take two steps each. The second step replays a graph.
    """
    from nlitune.training.fused.triton.engine import TritonEngine

    task = _with_random_pairs(task)
    narrow_widths = [width for width in (16, 32, 64) if width <= settings.narrow_units]
    for widest in (*narrow_widths, 80):
        points: list[Parameters] = [
            {"hidden_size": size, "dropout": 0.3, "l2": 1e-3} for size in (10, widest)
        ]
        starts = {
            key: TrialStart(point, State(task.build(point).state_dict()))
            for key, point in enumerate(points)
        }
        found = _two_steps(task, starts, TritonEngine(task, starts, settings))
        wanted = _two_steps(task, starts, ReferenceEngine(task, starts, torch.device("cpu")))
        for (what, size), values in wanted.items():
            error = float((found[what, size] - values).norm() / values.norm())
            if not error <= TOLERANCES[settings.precision][what == "change in weights"]:
                return (
                    f"at hidden size {size}, its kernels and the plain modules differ by "
                    f"{error:.2%} in the {what}"
                )
    return None


def _with_random_pairs(task: Task) -> Task:
    generator, (pairs, words, longest) = np.random.default_rng(0), SAMPLE
    premises, hypotheses = (
        TokenIds.from_lists([generator.integers(1, words, length).tolist() for length in lengths])
        for lengths in generator.integers(1, longest + 1, (2, pairs))
    )
    labels = generator.integers(0, len(task.data.label_names), pairs)
    split, width = EncodedSplit(premises, hypotheses, labels), task.data.vectors.shape[1]
    vectors = generator.normal(size=(words, width)).astype(np.float32)
    vectors[0] = 0
    return replace(
        task,
        data=replace(task.data, train=split, dev=split, vectors=vectors),
        protocol=task.protocol.model_copy(update={"batch_size": pairs}),
    )


def _two_steps(
    task: Task, starts: dict[int, TrialStart], engine: Engine
) -> dict[tuple[str, object], torch.Tensor]:
    def flat(weights: Weights) -> torch.Tensor:
        return torch.cat([weights[name].cpu().flatten() for name in sorted(weights)])

    for epoch in (1, 2):
        engine.train(epoch, lambda: None)
    results: dict[tuple[str, object], torch.Tensor] = {}
    for key, scores in engine.predict(task.data.dev, lambda: None).items():
        state, size = engine.state(key), starts[key].parameters["hidden_size"]
        results["scores", size] = torch.from_numpy(scores)
        for name, moment in state.first_moments.items():
            results[f"gradient of {name}", size] = moment.cpu()
        results["change in weights", size] = flat(state.weights) - flat(starts[key].state.weights)
    return results
