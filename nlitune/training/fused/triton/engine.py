"""The Triton engine. The host uploads one plan an epoch, and reads back three numbers a trial."""

import time
from collections import deque
from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nlitune.curves import Scores
from nlitune.data.encoded import EncodedData, EncodedSplit
from nlitune.training.engine import NAP_SECONDS, Poll, State, TrialStart, Weights, curve_metrics
from nlitune.training.fused.architectures import shared_batches
from nlitune.training.fused.cuda.graphs import Step
from nlitune.training.fused.triton.dropout import Masks, generator_states
from nlitune.training.fused.triton.layer import WideLayer
from nlitune.training.fused.triton.network import SplitPass
from nlitune.training.fused.triton.plans import Plan, plan_pass
from nlitune.training.fused.triton.settings import NARROW_STEPS, Settings
from nlitune.training.fused.triton.stream import PacedStream
from nlitune.training.randomness import trial_seed

PREDICTION_BATCH = 512

WIDE_TURN, NARROW_TURN = 32, 8
"""How many graphs are launched at a time."""

REBUILD_SHARE = 0.25
"""Trials that have left train on, unread, until they make up this share of the units."""


class TritonEngine:
    """Both an `Engine` and a `QueuedEngine`. All that it allocates belongs to its own stream."""

    def __init__(
        self, data: EncodedData, starts: Mapping[int, TrialStart], settings: Settings
    ) -> None:
        self._data, self._settings, self._keys = data, settings, list(starts)
        self._stream = PacedStream(settings.device)
        with self._stream.awaited():
            self._vectors = torch.from_numpy(data.vectors).to(settings.device)
            self._layer = WideLayer(data, starts, settings.device)
        self._epochs: _Epochs | None = None
        self._jobs: deque[Step] = deque()
        self._is_running = False

    def ready(self, epoch: int) -> bool:
        if not self._is_running:
            with self._stream.current():
                self._jobs.extend(self._prepare().jobs(epoch))
            self._is_running = True
        assert self._epochs
        turn = NARROW_TURN if self._epochs.is_narrow else WIDE_TURN
        is_done = self._stream.supply(self._jobs, turn)
        self._epochs.plan(epoch + 1)  # while the device works
        return is_done

    def finish(self, epoch: int, poll: Poll) -> dict[int, Scores]:
        while not self.ready(epoch):
            poll()
            time.sleep(NAP_SECONDS)
        assert self._epochs
        self._is_running = False
        results = self._epochs.collect()
        return {key: results[key] for key in self._keys}

    def train(self, epoch: int, poll: Poll) -> dict[int, float]:
        poll()
        return {key: result["train_loss"] for key, result in self.finish(epoch, poll).items()}

    def predict(self, split: EncodedSplit, poll: Poll) -> dict[int, NDArray[np.float32]]:
        with self._stream.awaited():
            network, plan = _reader(self._layer, self._vectors, split, self._settings)
            for shape, steps in plan.runs(1):
                poll()
                network.run(shape, steps)
            scores = dict(zip(self._layer.configs, network.scores.cpu().numpy(), strict=True))
        return {key: scores[key] for key in self._keys}

    def keep_best(self, keys: Collection[int]) -> None:
        if keys:
            with self._stream.current():
                self._layer.keep_best(keys)

    def best_weights(self, key: int) -> Weights:
        with self._stream.awaited():
            return self._layer.best_weights(key)

    def state(self, key: int) -> State:
        with self._stream.awaited():
            return self._layer.state(key)

    def weights(self, key: int) -> Weights:
        return self.state(key).weights

    def remove(self, key: int) -> None:
        self._keys.remove(key)

    def _prepare(self) -> "_Epochs":
        layer = self._layer
        has_left = [key not in self._keys for key in layer.configs]
        if self._keys and layer.widths[has_left].sum() >= REBUILD_SHARE * layer.units:
            self._stream.forget()
            self._epochs = None  # frees its buffers first
            self._layer = layer.only(self._data, self._keys)
        if self._epochs is None:
            self._epochs = _Epochs(
                self._data, self._layer, self._vectors, self._settings, self._stream
            )
        return self._epochs


class _Epochs:
    """What a layer needs to train: a network for each of two splits, and the next epoch's plan."""

    def __init__(
        self,
        data: EncodedData,
        layer: WideLayer,
        vectors: Tensor,
        settings: Settings,
        stream: PacedStream,
    ) -> None:
        self._layer, self._stream = layer, stream
        train, batch_size = data.train, next(iter(layer.configs.values())).batch_size
        self._masks = Masks(layer, len(train))
        self._training = SplitPass(layer, vectors, train, batch_size, settings, self._masks)
        self._batches = -(-len(train) // batch_size)
        self._dev, self._dev_plan = _reader(layer, vectors, data.dev, settings)
        self.is_narrow = bool(self._training.narrow_width)
        self._planned: dict[int, tuple[Plan, NDArray[np.uint64]]] = {}
        pinned = layer.device.type == "cuda"
        self._results = torch.zeros(len(layer.configs), 3, dtype=torch.float64, pin_memory=pinned)

    def plan(self, epoch: int) -> tuple[Plan, NDArray[np.uint64]]:
        """An epoch's batches, and the states of its dropout generators."""
        if epoch not in self._planned:
            configs, network = self._layer.configs.values(), self._training
            rows = shared_batches(configs, network.split, epoch)
            plan = plan_pass(network.sequences, rows, network.pairs)
            seeds = generator_states([trial_seed(config, epoch) for config in configs])
            self._planned = {epoch: (plan, seeds)}
        return self._planned[epoch]

    def jobs(self, epoch: int) -> list[Step]:
        plan, seeds = self.plan(epoch)
        return [
            partial(self._masks.draw, seeds),
            partial(self._training.load, plan),
            *self._pass(self._training, plan),
            *self._pass(self._dev, self._dev_plan),
            self._download,
        ]

    def collect(self) -> dict[int, Scores]:
        """Once the jobs have run. The device has taken the loss and the accuracy."""
        results: dict[int, Scores] = {}
        gold = self._dev.split.labels
        for row, (key, config) in enumerate(self._layer.configs.items()):
            self._layer.updates[key] += self._batches
            train_loss, loss, hits = self._results[row].tolist()
            scores = {"train_loss": train_loss, "dev_loss": loss, "dev_accuracy": hits / len(gold)}
            for metric in (each for each in curve_metrics(config) if each.column not in scores):
                with self._stream.current():
                    scores[metric.column] = metric.compute(
                        self._dev.scores[row].cpu().numpy(), gold
                    )
            results[key] = scores
        return results

    def _pass(self, network: SplitPass, plan: Plan) -> list[Step]:
        return [network.rewind] + [
            partial(self._stream.run, (network is self._dev, *run), partial(network.run, *run))
            for run in plan.runs(NARROW_STEPS if self.is_narrow else 1)
        ]

    def _download(self) -> None:
        dev = self._dev
        hits = (dev.scores.argmax(2) == dev.labels).sum(1, dtype=torch.float64)
        results = torch.stack([self._training.mean_losses(), dev.mean_losses(), hits], 1)
        self._results.copy_(results, non_blocking=True)


def _reader(
    layer: WideLayer, vectors: Tensor, split: EncodedSplit, settings: Settings
) -> tuple[SplitPass, Plan]:
    """A network that predicts a split in its own order."""
    network = SplitPass(layer, vectors, split, PREDICTION_BATCH, settings)
    cuts = range(PREDICTION_BATCH, len(split), PREDICTION_BATCH)
    plan = plan_pass(network.sequences, np.split(np.arange(len(split)), cuts), network.pairs)
    network.load(plan)
    return network, plan
