"""Choosing the model on the dev split, among the best trial and the untrained checkpoints."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import optimize

from nlitune import phrases
from nlitune.data.encoded import EncodedData, EncodedSplit
from nlitune.errors import NlituneError
from nlitune.metrics import Labels, LogProbabilities, loss, scaled
from nlitune.results.ranking import best
from nlitune.results.rows import TrialRow
from nlitune.serving.exporting import weights_of
from nlitune.specs.trial import TrialConfig
from nlitune.training.engine import Weights
from nlitune.training.networks import build_network
from nlitune.training.reference import predict_pairs
from nlitune.training.untrained import untrained_outputs
from nlitune.tuning.budget import Budget
from nlitune.tuning.strategy import Strategy
from nlitune.workers.local import LocalStudy

TEMPERATURES = 0.5, 20.0
"""The least and the most. On a few pairs with no error, the best one would be 0."""


@dataclass(frozen=True, eq=False)
class Choice:
    """A model that could be the result."""

    config: TrialConfig
    data: EncodedData
    outputs: Callable[[EncodedSplit], LogProbabilities]
    row: TrialRow | None = None  # None for an untrained checkpoint, as are its `weights`
    weights: Weights | None = None

    @cached_property
    def dev(self) -> LogProbabilities:
        return self.outputs(self.data.dev)

    @cached_property
    def temperature(self) -> float:
        return best_temperature(self.dev, self.data.dev.labels)

    @property
    def calibrated_dev(self) -> LogProbabilities:
        return scaled(self.dev, self.temperature)


def choose(
    local: LocalStudy,
    rows: Sequence[TrialRow],
    strategy: Strategy,
    budget: Budget,
    device: torch.device,
) -> Choice:
    """Of equals, an untrained checkpoint."""
    choices = [untrained(local, config, device) for config in _checkpoints(rows, strategy, budget)]
    if winner := best(row for row in rows if row.cell.has_score):
        choices.append(_trained(local, winner, device))
    if not choices:
        raise _nothing_to_choose(rows, strategy, budget)
    metric = local.spec.objective
    return min(
        choices, key=lambda c: metric.cost(metric.compute(c.calibrated_dev, c.data.dev.labels))
    )


def untrained(local: LocalStudy, config: TrialConfig, device: torch.device) -> Choice:
    data = local.data(config)

    def outputs(split: EncodedSplit) -> LogProbabilities:
        found = untrained_outputs(config, data, split, device)
        assert found is not None
        return found

    return Choice(config, data, outputs)


def best_temperature(outputs: LogProbabilities, gold: Labels) -> float:
    """The divisor of the logits under which the gold labels are most likely."""
    found = optimize.minimize_scalar(
        lambda log: loss(scaled(outputs, math.exp(log)), gold),
        bounds=np.log(TEMPERATURES),
        method="bounded",
    )
    return math.exp(found.x)


def _trained(local: LocalStudy, row: TrialRow, device: torch.device) -> Choice:
    data, weights = local.data(row.config), weights_of(row, local.home)
    network = build_network(row.config, data).to(device)
    network.load_state_dict(weights)
    return Choice(row.config, data, lambda split: predict_pairs(network, split.pairs), row, weights)


def _checkpoints(
    rows: Sequence[TrialRow], strategy: Strategy, budget: Budget
) -> Iterator[TrialConfig]:
    """Those of the trials, whose frozen layers are cached. With no trial, the best that fits."""
    scored = {row.config.embedding: row.config for row in rows if row.cell.has_score}
    answering = [each for each in strategy.candidates if each.answers]
    yield from (scored[each.name] for each in answering if each.name in scored)
    if not scored and (each := strategy.untrained_within(budget.left)):
        yield strategy.config(strategy.opening(each))


def _nothing_to_choose(
    rows: Sequence[TrialRow], strategy: Strategy, budget: Budget
) -> NlituneError:
    if ended := [row for row in rows if row.cell.has_ended]:
        return NlituneError(f"No trial has a result: {ended[-1].get('error', 'it diverged')}")
    needed = 1.2 * (budget.spent + strategy.least_seconds())
    return NlituneError(
        f"{phrases.duration(budget.seconds)} is too short for these pairs on this machine. "
        f"Give it at least --time {math.ceil(needed / 60)}m."
    )
