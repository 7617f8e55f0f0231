"""Cross-validation as one network, so that it trains, stops and resumes as any trial does."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nlitune.data.encoded import Pairs
from nlitune.models.contract import Network


class FoldedNetwork(Network):
    """A network for each fold, which never trains on that fold's pairs, and alone scores them.

    Any other pair goes to one network with the mean of their weights. That is a sound model, since
    they all start from the same pretrained ones.
    """

    def __init__(self, build: Callable[[], Network], pool: Pairs, folds: NDArray[np.int64]) -> None:
        super().__init__()
        self._build, self._pool, self._folds = build, pool, folds
        self._members = [build() for _ in range(folds.max() + 1)]
        self._merged: list[Network] = []  # in a list, or it would count among the weights
        for fold, member in enumerate(self._members):
            self.add_module(str(fold), member)

    def lengths(self, pairs: Pairs) -> NDArray[np.int64]:
        return self._members[0].lengths(pairs)

    def prepare(self, pairs: Pairs, poll: Callable[[], None]) -> None:
        for network in self._members if pairs is self._pool else [self._for_other_pairs()]:
            network.prepare(pairs, poll)

    def score(self, pairs: Pairs, rows: NDArray[np.int64]) -> Tensor:
        """In training, a pair's mean over the networks that may see it, whose losses so add up."""
        if pairs is not self._pool:
            return self._for_other_pairs().score(pairs, rows)
        places, parts = [], []
        for fold, member in enumerate(self._members):
            if len(own := np.flatnonzero((self._folds[rows] == fold) != self.training)):
                places.append(own)
                parts.append(member.score(pairs, rows[own]))
        scores = torch.cat(parts)
        index = torch.from_numpy(np.concatenate(places)).to(scores.device)
        total = scores.new_zeros(len(rows), scores.shape[1]).index_add(0, index, scores)
        return total / (len(scores) / len(rows))

    def merged(self) -> Network:
        states = [member.state_dict() for member in self._members]
        network = self._build().to(next(self.parameters()).device).eval()
        network.load_state_dict({k: torch.stack([s[k] for s in states]).mean(0) for k in states[0]})
        return network

    def _for_other_pairs(self) -> Network:
        self._merged = self._merged or [self.merged()]
        return self._merged[0]

    def train(self, mode: bool = True) -> Self:
        self._merged = [] if mode else self._merged
        return super().train(mode)

    def state_dict(self) -> dict[str, Tensor]:  # type: ignore[override]
        states = enumerate(member.state_dict() for member in self._members)
        return {
            f"{fold}.{name}": weight for fold, state in states for name, weight in state.items()
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:  # type: ignore[override]
        self._merged = []
        for fold, member in enumerate(self._members):
            own = [name for name in state if name.startswith(f"{fold}.")]
            member.load_state_dict({name.partition(".")[2]: state[name] for name in own})
