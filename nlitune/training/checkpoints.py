"""A trial's progress as one safetensors file, which any engine on any device can continue.

The tensors are `best/NAME`, `weights/NAME`, `first_moments/NAME`, `second_moments/NAME` and
`curve/COLUMN`. `best/` is left out where it would repeat `weights/`.
"""

import json
import zlib
from pathlib import Path

import torch
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file

from nlitune.curves import Curve
from nlitune.errors import NlituneError
from nlitune.home import atomic_write, free_bytes
from nlitune.migrations import FORMAT, upgrade_checkpoint
from nlitune.migrations.stored import StoredCheckpoint
from nlitune.specs.trial import TrialConfig
from nlitune.training.engine import State, Weights
from nlitune.training.progress import Snapshot, TrialProgress


class DamagedCheckpointError(NlituneError):
    """The file is missing, or is not the checkpoint that was written."""


class ForeignCheckpointError(NlituneError):
    """The file is sound, and another trial's."""


class _Header(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int
    trial_key: str
    updates: NonNegativeInt
    best_step: NonNegativeInt
    seconds: float


def require_room(folder: Path, *, weights: int, resumable: int, final: int) -> None:
    """Refuse to start if so many checkpoints of so many weights would not fit in `folder`."""
    # A resumable one holds the best weights, the latest and two moments. Its successor is
    # written before it is deleted.
    needed = 4 * weights * (4 * (resumable + 1) + final)
    free = free_bytes(folder)
    if needed > free:
        raise NlituneError(
            f"The checkpoints need up to {needed / 1e6:,.0f} MB in {folder}, which has "
            f"{free / 1e6:,.0f} MB free. Make room there, or move $NLITUNE_HOME."
        )


def save_checkpoint(path: Path, progress: TrialProgress, *, resumable: bool = True) -> None:
    """Write the curve and the best weights and, if `resumable`, what training needs to go on."""
    state, groups = progress.state, {"best": progress.best_weights}
    if resumable and state.weights:
        groups = {
            "best": progress.best_weights if progress.best_step < progress.steps else {},
            "weights": state.weights,
            "first_moments": state.first_moments,
            "second_moments": state.second_moments,
        }
    columns = progress.curve.columns
    groups["curve"] = {name: torch.tensor(columns[name], dtype=torch.float64) for name in columns}
    tensors = _unshared(
        {f"{group}/{name}": held[name] for group, held in groups.items() for name in held}
    )
    header = _Header(
        format=FORMAT,
        trial_key=progress.config.key,
        updates=state.updates,
        best_step=progress.best_step,
        seconds=progress.seconds,
    ).model_dump_json()
    try:
        with atomic_write(path) as scratch:
            scratch.touch()
            usual_mode = scratch.stat().st_mode
            save_file(tensors, scratch, {"nlitune": header, "crc32": _checksum(header, tensors)})
            scratch.chmod(usual_mode)  # safetensors makes its files private
    except (OSError, SafetensorError) as error:
        raise NlituneError(
            f"Cannot write the checkpoint {path}: {getattr(error, 'strerror', error)}. The earlier "
            "checkpoints are intact. Make room there, or move $NLITUNE_HOME, and run the same "
            "command again."
        ) from error


def load_checkpoint(path: Path, key: int, config: TrialConfig) -> TrialProgress:
    """Read a trial back. Its `state.weights` is empty if it was not saved as resumable."""
    try:
        with safe_open(path, "pt") as file:
            names, metadata = file.keys(), file.metadata() or {}
            mapped = {name: file.get_tensor(name) for name in names}
        # Cloned, so that nothing keeps the file mapped once it is replaced. A clone hides damage
        # to a boolean, so the checksum is that of the originals.
        tensors = {name: tensor.clone() for name, tensor in mapped.items()}
        stored = StoredCheckpoint(path, json.loads(metadata["nlitune"]), tensors)
        is_signed = "crc32" in metadata or stored.header["format"] == FORMAT
        if is_signed and metadata["crc32"] != _checksum(metadata["nlitune"], mapped):
            raise ValueError("its checksum does not match its contents")
        upgrade_checkpoint(stored, config)
        header = _Header.model_validate(stored.header)
    except (OSError, SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = "its header is damaged" if isinstance(error, KeyError | ValidationError) else error
        raise DamagedCheckpointError(
            f"{path} is not a readable checkpoint: {ascii(str(cause))[1:-1]:.200}."
        ) from error
    if header.trial_key != config.key:
        raise ForeignCheckpointError(f"{path} is the checkpoint of another trial.")

    def group(prefix: str) -> Weights:
        names = [name for name in tensors if name.startswith(f"{prefix}/")]
        return {name.removeprefix(f"{prefix}/"): tensors[name] for name in names}

    state = State(group("weights"), group("first_moments"), group("second_moments"), header.updates)
    curve = Curve({name: column.tolist() for name, column in group("curve").items()})
    best = group("best") or (state.weights if header.best_step else {})
    snapshot = Snapshot(len(curve), state, header.best_step, best)
    return TrialProgress(key, config, curve, snapshot, header.seconds)


def _unshared(tensors: Weights) -> Weights:
    """On the CPU. Safetensors refuses tensors that share memory, as tied weights do."""
    apart, storages = {}, set()
    for name, original in tensors.items():
        tensor = original.detach().cpu().contiguous()
        storage = tensor.untyped_storage().data_ptr()
        apart[name] = tensor.clone() if storage in storages else tensor
        storages.add(storage)
    return apart


def _checksum(header: str, tensors: Weights) -> str:
    checksum = zlib.crc32(header.encode())
    for name, tensor in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.view(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"
