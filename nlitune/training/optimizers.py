"""A protocol's optimiser and schedule."""

import math
from collections.abc import Collection

import torch
from torch import Tensor

from nlitune.specs.protocols import Protocol
from nlitune.training.engine import TrialStart


def build_optimizer(
    weights: Collection[Tensor], protocol: Protocol, start: TrialStart
) -> torch.optim.Optimizer:
    """Adam, or AdamW that decays matrices but no bias and no norm, as BERT was trained."""
    rate = float(start.parameters.get("learning_rate", protocol.learning_rate))
    if protocol.optimizer == "adam":
        return torch.optim.Adam(weights, rate, weight_decay=start.l2, fused=True)
    groups = [
        {"params": [w for w in weights if w.ndim > 1], "weight_decay": protocol.weight_decay},
        {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, rate, fused=True)


def rate_factor(protocol: Protocol, step: int, steps_per_epoch: int) -> float:
    """The share of the learning rate at a step, counted from 0, as in transformers' schedules."""
    if protocol.schedule == "constant" or not protocol.max_epochs:
        return 1.0
    steps = protocol.max_epochs * steps_per_epoch
    warmup = math.ceil(protocol.warmup_ratio * steps)
    if step < warmup:
        return step / warmup
    progress = min(1.0, (step - warmup) / max(1, steps - warmup))
    return 1 - progress if protocol.schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2
