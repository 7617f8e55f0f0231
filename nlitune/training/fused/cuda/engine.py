"""The fused engine on a GPU: the whole cohort at once, with one wait for the device an epoch."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray

from nlitune.data.encoded import EncodedData, EncodedSplit
from nlitune.training.engine import Poll, State, TrialStart, Weights
from nlitune.training.fused.architectures import architecture_of, shared_batches
from nlitune.training.fused.cuda.resident import ResidentSplit
from nlitune.training.fused.cuda.stack import Stack

PREDICTION_BATCH = 256


class CudaEngine:
    """Stacks the trials whose hidden sizes are within a factor of two, a stack to a stream."""

    def __init__(
        self, data: EncodedData, starts: Mapping[int, TrialStart], device: torch.device
    ) -> None:
        self._data, self._device = data, device
        self._architecture = architecture_of(starts)
        self._residents: dict[EncodedSplit, ResidentSplit] = {}
        octaves: dict[int, dict[int, TrialStart]] = defaultdict(dict)
        for key, start in starts.items():
            octaves[(self._architecture.hidden_size(start) - 1).bit_length()][key] = start
        vectors = torch.from_numpy(data.vectors).to(device)
        self._stacks = [Stack(data, group, vectors) for group in octaves.values()]

    def train(self, epoch: int, poll: Poll) -> dict[int, float]:
        train = self._data.train
        split = self._resident(train)
        configs = [trial.config for stack in self._stacks for trial in stack.trials.values()]
        for stack in self._stacks:
            stack.begin_epoch(epoch)
        try:
            for rows in shared_batches(configs, train, epoch):
                poll()
                for stack in self._stacks:
                    stack.queue_step(split, rows)
        finally:
            for stack in self._stacks:
                stack.stream.close()
        return {
            key: loss / len(train)
            for stack in self._stacks
            for key, loss in zip(stack.trials, stack.losses.tolist(), strict=True)
        }

    def predict(self, split: EncodedSplit, poll: Poll) -> dict[int, NDArray[np.float32]]:
        resident = self._resident(split)
        order = resident.by_length()
        order_there = torch.from_numpy(order).to(self._device)
        parts = []
        for start in range(0, len(split), PREDICTION_BATCH):
            poll()
            span = slice(start, start + PREDICTION_BATCH)
            batch = resident.gather(order_there[span], resident.depths(order[span]))
            parts.append([stack.predict(batch) for stack in self._stacks])
        back = np.argsort(order)
        return {
            key: scores[back]
            for stack, pieces in zip(self._stacks, zip(*parts, strict=True), strict=True)
            for key, scores in zip(stack.trials, torch.cat(pieces, 1).cpu().numpy(), strict=True)
        }

    def state(self, key: int) -> State:
        return self._stack_of(key).state(key)

    def weights(self, key: int) -> Weights:
        return self._stack_of(key).weights(key)

    def remove(self, key: int) -> None:
        self._stack_of(key).remove(key)
        self._stacks = [stack for stack in self._stacks if stack.trials]

    def _stack_of(self, key: int) -> Stack:
        return {trial: stack for stack in self._stacks for trial in stack.trials}[key]

    def _resident(self, split: EncodedSplit) -> ResidentSplit:
        if split not in self._residents:
            self._residents[split] = ResidentSplit(self._architecture, split, self._device)
        return self._residents[split]
