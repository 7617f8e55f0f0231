"""Whether the Triton engine can run on a device. Importing this needs no Triton."""

import logging
from dataclasses import replace

import numpy as np
import torch

from nlitune.data.encoded import EncodedData, EncodedSplit, TokenIds
from nlitune.specs.trial import TrialConfig
from nlitune.training.engine import Engine, State, TrialStart, Weights
from nlitune.training.fused.triton.settings import Settings
from nlitune.training.networks import build_network
from nlitune.training.reference import ReferenceEngine

logger = logging.getLogger(__name__)

TOLERANCES = {"float32": (1e-3, 0.05), "tf32": (0.03, 0.3)}
"""The relative errors that `compare` allows: in scores and gradients, and in the change in weights.
The second is larger because Adam's first steps follow the sign of a gradient, however small."""

SAMPLE = 40, 50, 6
"""The pairs, the distinct words and the longest sentence that `compare` trains on."""

_verdicts: dict[object, str | None] = {}


def find_obstacle(config: TrialConfig, data: EncodedData, settings: Settings) -> str | None:
    """Why the kernels cannot train this trial here, or None. A GPU has to prove that they can."""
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
    width, classes = data.vectors.shape[1], len(data.label_names)
    kernels = settings, config.import_path, width, classes
    if kernels not in _verdicts:
        logger.info("Checking the Triton kernels for %s on %s.", config.model, device)
        try:
            _verdicts[kernels] = compare(config, data, settings)
        except Exception as error:
            # CUDA's errors go on with advice, and Triton's begin with the kernel's source.
            cause = str(error).strip().split("\n")[0 if isinstance(error, RuntimeError) else -1]
            _verdicts[kernels] = f"its kernels failed with {type(error).__name__}: {cause}"
    return _verdicts[kernels]


def compare(config: TrialConfig, data: EncodedData, settings: Settings) -> str | None:
    """Say how the kernels differ from the plain modules on a CPU, or None if they agree.

    A cohort for each width of the narrow kernels, which are compiled apart, and a wide cohort
    take two steps each. The second step replays a graph.
    """
    from nlitune.training.fused.triton.engine import TritonEngine

    data = _with_random_pairs(data)
    config = config.but(batch_size=len(data.train), learning_rate=1e-3, l2=1e-3)
    narrow_widths = [width for width in (16, 32, 64) if width <= settings.narrow_units]
    for widest in (*narrow_widths, 80):
        configs = [config.but(arguments={"hidden_size": n, "dropout": 0.3}) for n in (10, widest)]
        starts = {
            key: TrialStart(each, State(build_network(each, data).state_dict()))
            for key, each in enumerate(configs)
        }
        found = _two_steps(data, starts, TritonEngine(data, starts, settings))
        wanted = _two_steps(data, starts, ReferenceEngine(data, starts, torch.device("cpu")))
        for (what, size), values in wanted.items():
            error = float((found[what, size] - values).norm() / values.norm())
            if not error <= TOLERANCES[settings.precision][what == "change in weights"]:
                return (
                    f"at hidden size {size}, its kernels and the plain modules differ by "
                    f"{error:.2%} in the {what}"
                )
    return None


def _with_random_pairs(data: EncodedData) -> EncodedData:
    generator, (pairs, words, longest) = np.random.default_rng(0), SAMPLE
    premises, hypotheses = (
        TokenIds.from_lists([generator.integers(1, words, length).tolist() for length in lengths])
        for lengths in generator.integers(1, longest + 1, (2, pairs))
    )
    labels = generator.integers(0, len(data.label_names), pairs)
    split, width = EncodedSplit(premises, hypotheses, labels), data.vectors.shape[1]
    vectors = generator.normal(size=(words, width)).astype(np.float32)
    vectors[0] = 0
    return replace(data, train=split, dev=split, vectors=vectors)


def _two_steps(
    data: EncodedData, starts: dict[int, TrialStart], engine: Engine
) -> dict[tuple[str, object], torch.Tensor]:
    def flat(weights: Weights) -> torch.Tensor:
        return torch.cat([weights[name].cpu().flatten() for name in sorted(weights)])

    for epoch in (1, 2):
        engine.train(epoch, lambda: None)
    results: dict[tuple[str, object], torch.Tensor] = {}
    for key, scores in engine.predict(data.dev, lambda: None).items():
        state, size = engine.state(key), starts[key].config.arguments["hidden_size"]
        results["scores", size] = torch.from_numpy(scores)
        for name, moment in state.first_moments.items():
            results[f"gradient of {name}", size] = moment.cpu()
        results["change in weights", size] = flat(state.weights) - flat(starts[key].state.weights)
    return results
