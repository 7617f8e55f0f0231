"""The kernels against the plain modules on a CPU, on random pairs. Importing needs no Triton."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from nlitune.data.encoded import EncodedData, EncodedSplit, TokenIds
from nlitune.specs.trial import TrialConfig
from nlitune.training.blocking import Blocking
from nlitune.training.devices import activate
from nlitune.training.engine import Engine, QueuedEngine, State, TrialStart, Weights
from nlitune.training.fused.triton.settings import NARROW_STEPS, Settings
from nlitune.training.networks import build_network
from nlitune.training.reference import ReferenceEngine

TOLERANCES = {"float32": (1e-3, 0.05), "tf32": (0.03, 0.3)}
"""The relative errors that `compare` allows: in most things, and in a change in weights.
The second is larger because Adam's first steps follow the sign of a gradient, however small."""

BATCH, WORDS = 64, 50
PAIRS = NARROW_STEPS * BATCH + 40
"""An epoch fills a narrow cohort's graph, and ends with a short batch in another."""

Findings = Iterator[tuple[str, Tensor]]


def with_random_pairs(data: EncodedData, pairs: int = PAIRS, longest: int = 6) -> EncodedData:
    """Data of the same width and classes."""
    generator = np.random.default_rng(0)
    premises, hypotheses = (
        TokenIds.from_lists([generator.integers(1, WORDS, length).tolist() for length in lengths])
        for lengths in generator.integers(1, longest + 1, (2, pairs))
    )
    split = EncodedSplit(premises, hypotheses, generator.integers(0, len(data.label_names), pairs))
    vectors = generator.normal(size=(WORDS, data.vectors.shape[1])).astype(np.float32)
    vectors[0] = 0
    return replace(data, train=split, dev=split, test=split, words=(), vectors=vectors)


def compare(config: TrialConfig, data: EncodedData, settings: Settings) -> str | None:
    """Say how the kernels differ from the plain modules, or None if they agree.

    A cohort for each width of the narrow kernels, which are compiled apart, and a wide cohort
    train two epochs each. The second replays the graphs of the first.
    """
    from nlitune.training.fused.triton.engine import TritonEngine

    torch.set_num_threads(1)
    activate(settings.device, settings.precision)
    config = config.but(batch_size=BATCH, learning_rate=1e-4, l2=1e-3, select="dev_loss")
    narrow_widths = [width for width in (16, 32, 64) if width <= settings.narrow_units]
    for widest in (*narrow_widths, 80):
        configs = [config.but(arguments={"hidden_size": n, "dropout": 0.3}) for n in (10, widest)]
        starts = {
            key: TrialStart(each, State(build_network(each, data).state_dict()))
            for key, each in enumerate(configs)
        }
        kernels = TritonEngine(data, starts, settings)
        plain = ReferenceEngine(data, starts, torch.device("cpu"))
        for (what, found), (_, wanted) in zip(
            _two_epochs(data, starts, kernels, kernels),
            _two_epochs(data, starts, plain, Blocking(plain, starts, data.dev)),
            strict=True,
        ):
            error = float((found - wanted).norm() / wanted.norm())
            if not error <= TOLERANCES[settings.precision]["change" in what]:  # NaN fails too
                return f"its kernels and the plain modules differ by {error:.2%} in the {what}"
    return None


def _two_epochs(
    data: EncodedData, starts: Mapping[int, TrialStart], engine: Engine, queued: QueuedEngine
) -> Findings:
    def at(key: int) -> str:
        return f"at hidden size {starts[key].config.arguments['hidden_size']}"

    def change(key: int, weights: Weights) -> Tensor:
        first = starts[key].state.weights
        return torch.cat([(weights[name].cpu() - first[name]).flatten() for name in first])

    for epoch, improved in enumerate(starts, 1):  # so that each trial's best is another epoch
        scores = queued.finish(epoch, lambda: None)
        queued.keep_best([improved])
        for key in starts:
            losses = [scores[key]["train_loss"], scores[key]["dev_loss"]]
            yield f"losses {at(key)}", torch.tensor(losses)
    outputs = engine.predict(data.dev, lambda: None)
    for key in starts:
        state = engine.state(key)
        yield f"scores {at(key)}", torch.from_numpy(outputs[key])
        for name in sorted(state.first_moments):
            yield f"gradient of {name} {at(key)}", state.first_moments[name].cpu()
        yield f"change in weights {at(key)}", change(key, state.weights)
        yield f"change in the best weights {at(key)}", change(key, queued.best_weights(key))
