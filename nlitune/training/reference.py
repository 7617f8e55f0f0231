"""The reference engine: plain modules, autograd and torch's optimisers, one trial at a time."""

import logging
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nlitune.data.encoded import EncodedData, EncodedSplit, Pairs
from nlitune.models.building import Classifier
from nlitune.models.contract import Network
from nlitune.models.dropout import PortableDropout
from nlitune.specs.trial import TrialConfig
from nlitune.training.engine import Poll, State, TrialStart, Weights
from nlitune.training.faults import is_out_of_memory
from nlitune.training.losses import TrainingLoss
from nlitune.training.networks import build_network
from nlitune.training.optimizers import build_optimizer, rate_factor
from nlitune.training.randomness import batches, seeded_torch, trial_seed

logger = logging.getLogger(__name__)

PREDICTION_BATCH = 128
LONG_PAIR = 256
"""A pair of more tokens is scored alone, or it would pad a whole batch to its length."""


@torch.no_grad()
def predict_pairs(network: Network, pairs: Pairs, poll: Poll = lambda: None) -> NDArray[np.float32]:
    """Log-probabilities with dropout off, in the pairs' order: (pairs, classes)."""
    lengths = network.eval().lengths(pairs)
    if not len(lengths):
        return np.empty((0, 0), np.float32)
    network.prepare(pairs, poll)
    by_length = np.argsort(lengths, kind="stable")
    usual = int((lengths <= LONG_PAIR).sum())
    starts = [*range(0, usual, PREDICTION_BATCH), *range(usual, len(lengths))]
    outputs, left = [], np.split(by_length, starts[1:])
    while left:
        poll()
        rows = left.pop(0)
        try:
            outputs.append(network.score(pairs, rows))
        except (MemoryError, RuntimeError) as error:
            if len(rows) == 1 or not is_out_of_memory(error):
                raise
            left[:0] = np.array_split(rows, 2)
    return torch.cat(outputs).cpu().numpy()[np.argsort(by_length)]


def autocast(config: TrialConfig, device: torch.device) -> torch.autocast:
    """The trial's precision."""
    enabled = config.precision == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16 if enabled else None, enabled)


class _Learner:
    """One trial's network and optimiser."""

    def __init__(self, data: EncodedData, start: TrialStart, vectors: Tensor) -> None:
        state = start.state
        self.config, self.split, self.device = start.config, data.train, vectors.device
        self.updates = state.updates
        self.parts = 1  # into which a batch is divided, to fit the memory
        self.network = build_network(self.config, data, vectors).to(self.device)
        self.network.load_state_dict(state.weights)
        self.trained = {n: w for n, w in self.network.named_parameters() if w.requires_grad}
        self.optimizer = build_optimizer(self.network, self.config)
        self.criterion = TrainingLoss(self.config, data, self.device)
        for name in state.first_moments:
            self.optimizer.state[self.trained[name]] = {
                "step": torch.tensor(float(state.updates), device=self.device),
                "exp_avg": state.first_moments[name].to(self.device, copy=True),
                "exp_avg_sq": state.second_moments[name].to(self.device, copy=True),
            }

    def train(self, step: int, poll: Poll) -> float:
        """Train on one step's part of its epoch. Returns the mean loss."""
        parts = self.config.evaluations
        epochs_done, part = divmod(step - 1, parts)
        epoch = batches(self.config, self.split, epochs_done + 1)
        first, last = (-(-len(epoch) * edge // parts) for edge in (part, part + 1))
        seed = trial_seed(self.config, step)
        masks = np.random.default_rng(seed)
        for module in self.network.train().modules():
            if isinstance(module, PortableDropout):
                module.generator = masks
        with autocast(self.config, self.device):
            self.network.prepare(self.split.pairs, poll)
        total = torch.zeros((), dtype=torch.float64, device=self.device)
        with seeded_torch(seed, self.device):
            if first == last:  # an epoch of fewer batches than evaluations
                self.network.eval()
                return self._loss(epoch[first - 1]).item()
            for rows in epoch[first:last]:
                poll()
                total += self._backward(rows) * len(rows)
                self._update(rate_factor(self.config, self.updates, len(epoch)))
        return total.item() / sum(map(len, epoch[first:last]))

    def weights(self) -> Weights:
        return {name: weight.clone() for name, weight in self.network.state_dict().items()}

    def state(self) -> State:
        moments = {
            name: self.optimizer.state[weight]
            for name, weight in self.trained.items()
            if weight in self.optimizer.state
        }
        return State(
            self.weights(),
            {name: moment["exp_avg"].clone() for name, moment in moments.items()},
            {name: moment["exp_avg_sq"].clone() for name, moment in moments.items()},
            self.updates,
        )

    def _loss(self, rows: NDArray[np.int64]) -> Tensor:
        split = self.split
        with autocast(self.config, self.device):
            scores = self.network.score(split.pairs, rows)
        # A blocking copy would make the host wait for the forward pass.
        gold = torch.from_numpy(split.labels[rows]).to(self.device, non_blocking=True)
        return self.criterion(scores, gold)

    def _backward(self, rows: NDArray[np.int64]) -> Tensor:
        """Leave a batch's gradient in the weights, adding it up in parts if memory is short."""
        while True:
            total = torch.zeros((), device=self.device)
            try:
                for part in np.array_split(rows, min(self.parts, len(rows))):
                    loss = self._loss(part) * (len(part) / len(rows))
                    loss.backward()
                    total += loss.detach()
                return total
            except (MemoryError, RuntimeError) as error:
                # A word-vector model's batches are small, so its cohort is what has to shrink.
                is_small = isinstance(self.network, Classifier) or self.parts >= len(rows)
                if is_small or not is_out_of_memory(error):
                    raise
            self.optimizer.zero_grad()
            self.parts *= 2
            logger.info("Out of memory: adding up each batch's gradient in %d parts.", self.parts)

    def _update(self, factor: float) -> None:
        if self.config.optimizer == "adamw" and self.config.l2:
            for weight in self.trained.values():
                if weight.grad is not None:
                    weight.grad.add_(weight.detach(), alpha=self.config.l2)
        if self.config.max_grad_norm:
            torch.nn.utils.clip_grad_norm_(self.trained.values(), self.config.max_grad_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = self.config.learning_rate * factor * group["share"]
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.updates += 1


class ReferenceEngine:
    """Trains any model. What it computes is what every other engine must compute."""

    def __init__(
        self, data: EncodedData, starts: Mapping[int, TrialStart], device: torch.device
    ) -> None:
        vectors = torch.from_numpy(data.vectors).to(device)
        self._learners = {key: _Learner(data, starts[key], vectors) for key in starts}

    def train(self, step: int, poll: Poll) -> dict[int, float]:
        return {key: learner.train(step, poll) for key, learner in self._learners.items()}

    def predict(self, split: EncodedSplit, poll: Poll) -> dict[int, NDArray[np.float32]]:
        outputs = {}
        for key, learner in self._learners.items():
            with autocast(learner.config, learner.device):
                outputs[key] = predict_pairs(learner.network, split.pairs, poll)
        return outputs

    def state(self, key: int) -> State:
        return self._learners[key].state()

    def weights(self, key: int) -> Weights:
        return self._learners[key].weights()

    def remove(self, key: int) -> None:
        del self._learners[key]
