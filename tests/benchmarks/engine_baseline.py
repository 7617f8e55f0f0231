"""What a careful person would write by hand: Optuna, `nn.LSTM` and fused Adam.

It gets every advantage that needs no new engine. Its batches are built and on the device before
the clock starts. Each hidden size takes the faster of padded and packed sequences, and `concat`
reads both sentences in one call. The dev pairs are sorted by length, denormals are flushed, it
waits for the device once an epoch, and its study lives in memory and saves nothing.
"""

import time
from dataclasses import dataclass

import numpy as np
import optuna
import torch
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from nlitune.data.encoded import BLANK
from nlitune.models.classes import model_class
from nlitune.models.contract import last_output
from nlitune.training.fused.architectures import AFTER, ARCHITECTURES, BEFORE, END
from nlitune.training.reference import PREDICTION_BATCH, predict_pairs


@dataclass(frozen=True)
class Sequences:
    """What one LSTM reads in a batch, in both forms."""

    ids: torch.Tensor  # (sequences, time)
    lengths: torch.Tensor
    packed: PackedSequence  # of places in the flattened `ids`

    @classmethod
    def of(cls, padded, device):
        ids = torch.from_numpy(padded)
        lengths = (ids != END).sum(1)
        places = torch.arange(ids.numel()).view_as(ids)
        packed = pack_padded_sequence(places, lengths, batch_first=True, enforce_sorted=False)
        return cls(*(x.to(device) for x in (ids.masked_fill(ids == END, BLANK), lengths, packed)))


class Script:
    def __init__(self, task, grid, device):
        self.task, self.grid, self.device = task, grid, device
        self.architecture = ARCHITECTURES[model_class(task.base)]
        self.vectors = torch.from_numpy(task.data.vectors).to(device)
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        torch.set_flush_denormal(True)
        dev = task.data.dev
        order = np.argsort(dev.premises.lengths + dev.hypotheses.lengths)
        self.dev = self.batches(dev, np.split(order, range(0, len(dev), PREDICTION_BATCH)[1:]))
        self.train = self.batches(task.data.train, task.batches({}, 1))
        self.check(order)
        self.packs = {size: self.is_packing_faster(size) for size in grid["hidden_size"]}

    def run(self):
        """One epoch of the whole grid, one trial after another."""
        optuna.create_study(sampler=optuna.samplers.GridSampler(self.grid)).optimize(self.objective)

    def objective(self, trial):
        point = {name: trial.suggest_categorical(name, self.grid[name]) for name in self.grid}
        classifier, pack = self.build(point), self.packs[point["hidden_size"]]
        self.fit(classifier, point["learning_rate"], self.train, pack)
        with torch.inference_mode():
            loss = sum(
                functional.nll_loss(
                    self.forward(classifier.eval(), batch, pack), labels, reduction="sum"
                )
                for batch, labels in self.dev
            )
        trial.report(loss := loss.item() / len(self.task.data.dev), 1)
        return loss

    def fit(self, classifier, learning_rate, batches, pack):
        adam = torch.optim.Adam(classifier.parameters(), learning_rate, fused=True)
        for batch, labels in batches:
            adam.zero_grad()
            loss = functional.nll_loss(self.forward(classifier, batch, pack), labels)
            loss.backward()
            adam.step()
        return loss.item()

    def forward(self, classifier, batch, pack):
        model, state = classifier.model, None
        for name, sequences in zip(self.architecture.lstms, batch, strict=True):
            lstm, packed = classifier.get_submodule(name), sequences.packed
            # A later LSTM needs the cell state at each sequence's end, which only packing gives.
            packs = pack or name != self.architecture.lstms[-1]
            if self.architecture.convolves:
                words = functional.embedding(sequences.ids, self.vectors)
                inputs = model.convolution(functional.pad(words.mT, (BEFORE, AFTER))).mT
                if packs:
                    inputs = inputs.flatten(0, 1).index_select(0, packed.data)
            else:
                ids = sequences.ids.take(packed.data) if packs else sequences.ids
                inputs = functional.embedding(ids, self.vectors)
            if packs:
                _, state = lstm(packed._replace(data=inputs), state)
                final = state[0][0]
            else:
                final = last_output(lstm(inputs, state)[0], sequences.lengths)
        features = final.reshape(-1, model.head.linear.in_features)
        features = functional.dropout(features, model.head.dropout.rate, model.training)
        return model.head.linear(features).log_softmax(-1)

    def build(self, point):
        return self.task.build(point, self.vectors).to(self.device)

    def batches(self, split, groups):
        return [
            (
                [
                    Sequences.of(ids, self.device)
                    for ids in self.architecture.sequences(split, rows)
                ],
                torch.from_numpy(split.labels[rows]).to(self.device),
            )
            for rows in groups
        ]

    @torch.no_grad()
    def check(self, order):
        """Both forms must compute the model that nlitune trains."""
        classifier, dev = self.build({"hidden_size": 10}), self.task.data.dev
        wanted = predict_pairs(classifier, dev.pairs)[order]
        for pack in (False, True):
            found = torch.cat([self.forward(classifier, batch, pack) for batch, _ in self.dev])
            np.testing.assert_allclose(found.cpu(), wanted, atol=1e-3)

    def is_packing_faster(self, hidden_size):
        """Trying both also warms the kernels."""
        classifier, seconds = self.build({"hidden_size": hidden_size}), {}
        clock = time.process_time if self.device.type == "cpu" else time.perf_counter
        for pack in (False, True) * 3:
            started = clock()
            self.fit(classifier, 1e-4, self.train[:6], pack)
            seconds[pack] = min(clock() - started, seconds.get(pack, np.inf))
        return seconds[True] < seconds[False]
