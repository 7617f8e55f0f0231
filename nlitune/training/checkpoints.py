"""A member as one safetensors file, which any engine on any device can continue."""

import json
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError, safe_open

from nlitune.errors import NlituneError
from nlitune.home import atomic_write
from nlitune.training.engine import State, Weights
from nlitune.training.member import Epoch, TrialProgress

FORMAT = 1


class DamagedCheckpointError(NlituneError):
    """The file is missing, or is not a whole checkpoint."""


def save_checkpoint(path: Path, member: TrialProgress, *, resumable: bool = True) -> None:
    """Write the curve and the best weights and, if `resumable`, what training needs to go on."""
    groups = {"best": member.best_weights}
    if resumable:
        state = member.state
        groups |= {
            "weights": state.weights,
            "first_moments": state.first_moments,
            "second_moments": state.second_moments,
        }
    # Copies, because safetensors refuses views and tensors that share memory.
    tensors = {
        f"{group}/{name}": tensor.detach().to("cpu", copy=True).contiguous()
        for group, weights in groups.items()
        for name, tensor in weights.items()
    }
    header = {
        "format": FORMAT,
        "key": member.key,
        "parameters": member.parameters,
        "steps": member.state.steps,
        "curve": member.curve,
        "best_epoch": member.best_epoch,
        "seconds": member.seconds,
    }
    try:
        with atomic_write(path) as scratch:
            scratch.write_bytes(safetensors.torch.save(tensors, {"nlitune": json.dumps(header)}))
    except OSError as error:
        raise NlituneError(
            f"Cannot write the checkpoint {path}: {error.strerror}. The earlier checkpoints are "
            "intact. Make room there, or move $NLITUNE_HOME, and run the same command again."
        ) from error


def load_checkpoint(path: Path) -> TrialProgress:
    """Read a member back. Its `state.weights` is empty if it was not saved as resumable."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["nlitune"])
            # Cloned, so that nothing keeps the file mapped once it is replaced.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError, KeyError, ValueError) as error:
        raise DamagedCheckpointError(f"{path} is not a readable checkpoint: {error}") from error
    if header["format"] > FORMAT:
        raise NlituneError(
            f"{path} is a checkpoint of format {header['format']}, and this nlitune reads up to "
            f"{FORMAT}. Upgrade nlitune."
        )

    def group(prefix: str) -> Weights:
        names = [name for name in tensors if name.startswith(f"{prefix}/")]
        return {name.removeprefix(f"{prefix}/"): tensors[name] for name in names}

    return TrialProgress(
        key=header["key"],
        parameters=header["parameters"],
        state=State(
            group("weights"), group("first_moments"), group("second_moments"), header["steps"]
        ),
        curve=[Epoch(*point) for point in header["curve"]],
        best_epoch=header["best_epoch"],
        best_weights=group("best"),
        seconds=header["seconds"],
    )
