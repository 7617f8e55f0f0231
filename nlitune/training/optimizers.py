"""A trial's optimiser and schedule."""

import math
from collections.abc import Collection

import torch
from torch import Tensor

from nlitune.specs.trial import TrialConfig


def build_optimizer(weights: Collection[Tensor], config: TrialConfig) -> torch.optim.Optimizer:
    """Adam, or AdamW that decays matrices but no bias and no norm, as BERT was trained."""
    if config.optimizer == "adam":
        return torch.optim.Adam(weights, config.learning_rate, weight_decay=config.l2, fused=True)
    groups = [
        {"params": [w for w in weights if w.ndim > 1], "weight_decay": config.weight_decay},
        {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, config.learning_rate, fused=True)


def rate_factor(config: TrialConfig, update: int, updates_per_epoch: int) -> float:
    """The share of the learning rate at an update, counted from 0, as transformers has it."""
    if config.schedule == "constant" or not config.max_epochs:
        return 1.0
    updates = config.max_epochs * updates_per_epoch
    warmup = math.ceil(config.warmup_ratio * updates)
    if update < warmup:
        return update / warmup
    progress = min(1.0, (update - warmup) / max(1, updates - warmup))
    return 1 - progress if config.schedule == "linear" else (1 + math.cos(math.pi * progress)) / 2
