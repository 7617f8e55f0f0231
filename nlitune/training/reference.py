"""The reference engine: plain modules, autograd and `torch.optim.Adam`, one member at a time."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from nlitune.data.encoded import EncodedSplit, TokenIds
from nlitune.models.building import Classifier, WordIds
from nlitune.models.dropout import PortableDropout
from nlitune.training.engine import Poll, State, TrialStart
from nlitune.training.task import Task, seeded_torch

PREDICTION_BATCH = 128
LONG_PAIR = 256
"""A pair of more tokens is scored alone, or it would pad a whole batch to its length."""


def word_ids(sentences: TokenIds, rows: NDArray[np.int64], device: torch.device) -> WordIds:
    """The given sentences as a `Classifier` takes them."""
    ids, lengths = sentences.padded(rows)
    return torch.from_numpy(ids).to(device), torch.from_numpy(lengths).to(device)


@torch.no_grad()
def predict(
    classifier: Classifier, premises: TokenIds, hypotheses: TokenIds, poll: Poll = lambda: None
) -> NDArray[np.float32]:
    """Log-probabilities with dropout off, in the pairs' order: (pairs, classes)."""
    classifier.eval()
    device = classifier.vectors.device
    lengths = premises.lengths + hypotheses.lengths
    by_length = np.argsort(lengths, kind="stable")
    usual = int((lengths <= LONG_PAIR).sum())
    starts = [*range(0, usual, PREDICTION_BATCH), *range(usual, len(lengths))]
    outputs = []
    for rows in np.split(by_length, starts[1:]):
        poll()
        outputs.append(
            classifier(word_ids(premises, rows, device), word_ids(hypotheses, rows, device))
        )
    return torch.cat(outputs).cpu().numpy()[np.argsort(by_length)]


class _Learner:
    """One member's module and optimiser."""

    def __init__(self, task: Task, entrant: TrialStart, vectors: torch.Tensor) -> None:
        state = entrant.state
        self.parameters = entrant.parameters
        self.steps = state.steps
        self.classifier = task.build(entrant.parameters, vectors).to(vectors.device)
        self.classifier.load_state_dict(state.weights)
        self.trained = {
            name: weight
            for name, weight in self.classifier.named_parameters()
            if weight.requires_grad
        }
        self.adam = torch.optim.Adam(
            self.trained.values(), entrant.learning_rate, weight_decay=entrant.l2, fused=True
        )
        for name in state.first_moments:
            self.adam.state[self.trained[name]] = {
                "step": torch.tensor(float(state.steps), device=vectors.device),
                "exp_avg": state.first_moments[name].to(vectors.device, copy=True),
                "exp_avg_sq": state.second_moments[name].to(vectors.device, copy=True),
            }

    def state(self) -> State:
        moments = {
            name: self.adam.state[weight]
            for name, weight in self.trained.items()
            if weight in self.adam.state
        }
        return State(
            {name: weight.clone() for name, weight in self.classifier.state_dict().items()},
            {name: moment["exp_avg"].clone() for name, moment in moments.items()},
            {name: moment["exp_avg_sq"].clone() for name, moment in moments.items()},
            self.steps,
        )


class ReferenceEngine:
    """Trains any model. What it computes is what every other engine must compute."""

    def __init__(
        self, task: Task, entrants: Mapping[int, TrialStart], device: torch.device
    ) -> None:
        self._task = task
        self._device = device
        vectors = torch.from_numpy(task.data.vectors).to(device)
        self._learners = {key: _Learner(task, entrants[key], vectors) for key in entrants}

    def train(self, epoch: int, poll: Poll) -> dict[int, float]:
        return {key: self._train(learner, epoch, poll) for key, learner in self._learners.items()}

    def predict(self, split: EncodedSplit, poll: Poll) -> dict[int, NDArray[np.float32]]:
        return {
            key: predict(learner.classifier, split.premises, split.hypotheses, poll)
            for key, learner in self._learners.items()
        }

    def state(self, key: int) -> State:
        return self._learners[key].state()

    def remove(self, key: int) -> None:
        del self._learners[key]

    def _train(self, learner: _Learner, epoch: int, poll: Poll) -> float:
        split, device = self._task.data.train, self._device
        seed = self._task.member_seed(learner.parameters, epoch)
        masks = np.random.default_rng(seed)
        for module in learner.classifier.train().modules():
            if isinstance(module, PortableDropout):
                module.generator = masks
        total = torch.zeros((), dtype=torch.float64, device=device)
        with seeded_torch(seed, device):
            for rows in self._task.batches(learner.parameters, epoch):
                poll()
                scores = learner.classifier(
                    word_ids(split.premises, rows, device), word_ids(split.hypotheses, rows, device)
                )
                loss = functional.nll_loss(scores, torch.from_numpy(split.labels[rows]).to(device))
                loss.backward()
                learner.adam.step()
                learner.adam.zero_grad()
                learner.steps += 1
                total += loss.detach() * len(rows)
        return total.item() / len(split)
