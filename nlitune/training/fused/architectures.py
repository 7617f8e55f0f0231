"""The four models as arrangements of one recurrence, and what the fused engine cannot train."""

import inspect
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from torch import nn

from nlitune.data.encoded import EncodedSplit
from nlitune.models import lstm
from nlitune.models.classes import model_class
from nlitune.specs.protocols import TrainingKeys
from nlitune.specs.trial import TrialConfig
from nlitune.training.engine import TrialStart
from nlitune.training.randomness import batch_order, batches

SUPPORTED_KEYS = {
    *("learning_rate", "l2", "batch_size", "batching", "train_share"),
    *("select", "stop", "patience", "min_gain", "min_epochs", "max_epochs"),
}
"""Any other training key must have its default, so a new one is the reference engine's alone."""
SUPPORTED_ARGUMENTS = {"hidden_size", "dropout"}

END = -1
"""What follows a sequence's last word. Unlike BLANK, it is never a token."""

BEFORE, AFTER = (lstm.KERNEL - 1) // 2, lstm.KERNEL // 2
"""How many words the convolution reads on each side of a position."""

CONVOLUTION, HEAD = "model.convolution", "model.head.linear"
"""The layers' names in a checkpoint."""

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Architecture:
    """What a model's LSTMs read. Each LSTM starts from the final state of the one before."""

    reads: Literal["joined", "in turn", "side by side"]
    lstms: tuple[str, ...] = ("model.lstm",)
    convolves: bool = False

    @property
    def sides(self) -> int:
        """How many final outputs the head sees for each pair."""
        return 2 if self.reads == "side by side" else 1

    def hidden_size(self, start: TrialStart) -> int:
        return start.state.weights[f"{self.lstms[0]}.weight_hh_l0"].shape[1]

    def sequences(self, split: EncodedSplit, rows: Indices) -> list[Indices]:
        """For each LSTM, its word ids padded with END: (sides * pairs, time)."""
        premises, premise_lengths = split.premises.padded(rows)
        hypotheses, hypothesis_lengths = split.hypotheses.padded(rows)
        premises[np.arange(premises.shape[1]) >= premise_lengths[:, None]] = END
        hypotheses[np.arange(hypotheses.shape[1]) >= hypothesis_lengths[:, None]] = END
        if self.reads == "in turn":
            return [premises, hypotheses]
        tokens = np.hstack([premises, hypotheses])
        if self.reads == "joined":
            lengths = premise_lengths + hypothesis_lengths
        else:
            lengths = np.column_stack([premise_lengths, hypothesis_lengths]).ravel()
        ids = np.full((len(lengths), lengths.max()), END)
        ids[np.arange(ids.shape[1]) < lengths[:, None]] = tokens[tokens != END]
        return [ids]


ARCHITECTURES: dict[type[nn.Module], Architecture] = {
    lstm.SimpleLSTM: Architecture("joined"),
    lstm.CNNLSTM: Architecture("joined", convolves=True),
    lstm.DualLSTM: Architecture("in turn", ("model.premise_lstm", "model.hypothesis_lstm")),
    lstm.ConcatenationLSTM: Architecture("side by side"),
}


@dataclass(frozen=True)
class Sequences:
    """What one LSTM reads in a whole split, end to end."""

    ids: NDArray[np.int32]  # (tokens,)
    offsets: Indices  # (pairs, sides)
    lengths: Indices  # (pairs, sides)


_packed: WeakKeyDictionary[EncodedSplit, dict[Architecture, list[Sequences]]] = WeakKeyDictionary()


def packed_sequences(architecture: Architecture, split: EncodedSplit) -> list[Sequences]:
    """The sequences of each LSTM. They are kept, since every cohort and scoring needs them."""
    known = _packed.setdefault(split, {})
    if architecture not in known:
        # Some rows at a time, or one long pair would pad them all.
        groups = np.split(np.arange(len(split)), range(1024, len(split), 1024))
        pieces = [
            [(ids[ids != END], (ids != END).sum(1)) for ids in architecture.sequences(split, rows)]
            for rows in groups
        ]
        known[architecture] = [_join(lstm, len(split)) for lstm in zip(*pieces, strict=True)]
    return known[architecture]


def _join(pieces: Iterable[tuple[Indices, Indices]], pairs: int) -> Sequences:
    ids, lengths = map(np.concatenate, zip(*pieces, strict=True))
    offsets = lengths.cumsum() - lengths
    return Sequences(ids.astype(np.int32), offsets.reshape(pairs, -1), lengths.reshape(pairs, -1))


def architecture_of(starts: Mapping[int, TrialStart]) -> Architecture:
    """That of a cohort, whose trials have one class."""
    return ARCHITECTURES[model_class(next(iter(starts.values())).config)]


def dropout_rate(config: TrialConfig) -> float:
    default = inspect.signature(model_class(config)).parameters["dropout"].default
    return float(config.arguments.get("dropout", default))


def find_obstacle(config: TrialConfig) -> str | None:
    """Why the fused engines cannot train a trial, or None if they can."""
    if model_class(config) not in ARCHITECTURES:
        return f'the fused engine trains simple, cnn, dual and concat, not "{config.model}"'
    if config.precision == "bfloat16":
        return "the fused engine does not compute in bfloat16"
    for key, usual in TrainingKeys().training_keys.items():
        if key not in SUPPORTED_KEYS and (value := getattr(config, key)) != usual:
            return f"the fused engine does not support {key} = {json.dumps(value)}"
    if unknown := config.arguments.keys() - SUPPORTED_ARGUMENTS:
        return f'the fused engine does not know the parameter "{min(unknown)}"'
    return None


def shared_batches(
    configs: Iterable[TrialConfig], train: EncodedSplit, epoch: int
) -> list[Indices]:
    """The batches of an epoch, on which a cohort's trials must agree."""
    by_order = {batch_order(config): config for config in configs}
    if len(by_order) > 1:
        raise ValueError(f"A cohort has one batch size and order, not {sorted(by_order)}.")
    return batches(by_order.popitem()[1], train, epoch) if by_order else []
