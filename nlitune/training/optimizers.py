"""A trial's optimiser and schedule."""

import math
from collections import defaultdict

import torch
from torch import Tensor

from nlitune.models.contract import Network
from nlitune.models.transformer import Transformer
from nlitune.specs.trial import TrialConfig


def build_optimizer(network: Network, config: TrialConfig) -> torch.optim.Optimizer:
    """Adam, or AdamW that decays matrices but no bias and no norm, as BERT was trained.

    Each group's `share` is its part of the learning rate.
    """
    shares, is_adam = rate_shares(network, config), config.optimizer == "adam"
    alike = defaultdict(list)
    for weight in (weight for weight in network.parameters() if weight.requires_grad):
        decay = config.l2 if is_adam else config.weight_decay * (weight.ndim > 1)
        alike[decay, shares.get(weight, 1.0)].append(weight)
    groups = [
        {"params": weights, "weight_decay": decay, "share": share}
        for (decay, share), weights in alike.items()
    ]
    kind = torch.optim.Adam if is_adam else torch.optim.AdamW
    return kind(groups, config.learning_rate, fused=True)


def rate_shares(network: Network, config: TrialConfig) -> dict[Tensor, float]:
    """What `layer_decay` leaves each weight of the learning rate; nothing without it."""
    if config.layer_decay == 1:
        return {}
    assert isinstance(network, Transformer)
    return network.rate_shares(config.layer_decay)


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
