"""How large a trial is, and how many of them a device takes at once."""

from typing import NamedTuple

import torch

from nlitune.data.encoded import EncodedData
from nlitune.specs.protocols import TRANSFORMER_KEYS
from nlitune.specs.trial import TrialConfig
from nlitune.training.networks import build_network

# Four bytes each for the weight, its gradient, Adam's two moments, the three of them again in
# a trial's last snapshot and in the one that replaces it, and the best step's weight.
BYTES_FOR_EACH_WEIGHT = 4 * 11
CPU_BUDGET = 2**30
GPU_SHARE = 0.4


class Size(NamedTuple):
    """A network's counts of weights."""

    saved: int
    trained: int


def shape_of(config: TrialConfig) -> str:
    """Equal for two trials whose networks are of one size, and pass the same checks."""
    keys = [getattr(config, key) for key in ("train_embeddings", *TRANSFORMER_KEYS)]
    return repr((config.vectors, config.arguments, keys, bool(config.l2)))


def measure(config: TrialConfig, data: EncodedData) -> Size:
    """Building the network also validates it."""
    network = build_network(config.but(folds=1), data)
    trained = (weight for weight in network.parameters() if weight.requires_grad)
    return Size(
        saved=config.folds * sum(weight.numel() for weight in network.state_dict().values()),
        trained=config.folds * sum(weight.numel() for weight in trained),
    )


def weight_budget(device: torch.device) -> int:
    """How many weights one worker trains at once. The rest of the memory is for activations."""
    if device.type == "cuda":
        return int(GPU_SHARE * torch.cuda.mem_get_info(device)[0]) // BYTES_FOR_EACH_WEIGHT
    return CPU_BUDGET // BYTES_FOR_EACH_WEIGHT
