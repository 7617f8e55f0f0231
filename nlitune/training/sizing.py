"""How large a trial is, and how many of them a device takes at once."""

from collections.abc import Iterable

import torch

from nlitune.specs.spec import Parameters
from nlitune.training.task import Task

# Four bytes each for the weight, its gradient, Adam's two moments, the three of them again in
# a trial's last copy and in the one that replaces it, and the best epoch's weight.
BYTES_FOR_EACH_WEIGHT = 4 * 11
CPU_BUDGET = 2**30
GPU_SHARE = 0.4


def count_weights(task: Task, points: Iterable[Parameters]) -> list[int]:
    """The size of each point's checkpointed weights. Building the module also validates it."""
    known: dict[str, int] = {}
    counts = []
    for point in points:
        shape = repr(sorted((point | {"learning_rate": 0, "l2": 0}).items()))
        if shape not in known:
            known[shape] = 1 + sum(w.numel() for w in task.build(point).state_dict().values())
        counts.append(known[shape])
    return counts


def weight_budget(device: torch.device) -> int:
    """How many weights one worker trains at once. The rest of the memory is for activations."""
    if device.type == "cuda":
        return int(GPU_SHARE * torch.cuda.mem_get_info(device)[0]) // BYTES_FOR_EACH_WEIGHT
    return CPU_BUDGET // BYTES_FOR_EACH_WEIGHT
