"""A trial's progress as one safetensors file, which any engine on any device can continue.

The tensors are `best/NAME`, `weights/NAME`, `first_moments/NAME`, `second_moments/NAME` and
`curve`. The last one, `checksum`, is the CRC-32 of every byte before it. `best/` is left out where
it would repeat `weights/`. Format 1 had no checksum, and its curve was in the header.
"""

import json
import os
import shutil
import zlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError
from safetensors import SafetensorError, safe_open

from nlitune.errors import NlituneError
from nlitune.home import atomic_write
from nlitune.specs.spec import Parameters
from nlitune.training.engine import Epoch, State, Weights
from nlitune.training.progress import TrialProgress

FORMAT = 2
_CHECKSUM_BYTES = 4
_DTYPES = {
    **{torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"},
    **{torch.int64: "I64", torch.int32: "I32", torch.int16: "I16", torch.int8: "I8"},
    **{torch.uint8: "U8", torch.bool: "BOOL", torch.complex64: "C64"},
}


class DamagedCheckpointError(NlituneError):
    """The file is missing, or is not the checkpoint that was written."""


class _Header(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: int
    key: int
    parameters: Parameters
    steps: NonNegativeInt
    best_epoch: NonNegativeInt
    seconds: float
    curve: list[Epoch] = []


def require_room(folder: Path, *, weights: int, resumable: int, final: int) -> None:
    """Refuse to start if so many checkpoints of so many weights would not fit in `folder`."""
    # A resumable one holds the best weights, the latest and two moments. Its successor is
    # written before it is deleted.
    needed = 4 * weights * (4 * (resumable + 1) + final)
    free = shutil.disk_usage(next(filter(Path.exists, (folder, *folder.parents)))).free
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
            "best": progress.best_weights if progress.best_epoch < progress.epochs else {},
            "weights": state.weights,
            "first_moments": state.first_moments,
            "second_moments": state.second_moments,
        }
    tensors = {f"{group}/{name}": held[name] for group, held in groups.items() for name in held}
    curve = np.fromiter(chain.from_iterable(progress.curve), np.float64)
    tensors["curve"] = torch.from_numpy(curve.reshape(-1, len(Epoch._fields)))
    header = _Header(
        format=FORMAT,
        key=progress.key,
        parameters=progress.parameters,
        steps=state.steps,
        best_epoch=progress.best_epoch,
        seconds=progress.seconds,
    )
    try:
        with atomic_write(path) as scratch, scratch.open("wb") as file:
            checksum = 0
            for chunk in _chunks(header, tensors):
                file.write(chunk)
                checksum = zlib.crc32(chunk, checksum)
            file.write(checksum.to_bytes(_CHECKSUM_BYTES, "little"))
    except OSError as error:
        raise NlituneError(
            f"Cannot write the checkpoint {path}: {error.strerror}. The earlier checkpoints are "
            "intact. Make room there, or move $NLITUNE_HOME, and run the same command again."
        ) from error


def load_checkpoint(path: Path) -> TrialProgress:
    """Read a trial back. Its `state.weights` is empty if it was not saved as resumable."""
    try:
        with safe_open(path, "pt") as file:
            names = file.keys()
            if "checksum" in names and not _is_intact(path):
                raise ValueError("its checksum does not match its contents")
            header = _read_header(path, (file.metadata() or {})["nlitune"])
            if header.format > 1 and "checksum" not in names:
                raise ValueError("it has no checksum")
            # Cloned, so that nothing keeps the file mapped once it is replaced.
            tensors = {name: file.get_tensor(name).clone() for name in names}
        return _assemble(header, tensors)
    except (OSError, SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        cause = "its header is damaged" if isinstance(error, KeyError | ValidationError) else error
        raise DamagedCheckpointError(
            f"{path} is not a readable checkpoint: {ascii(str(cause))[1:-1]:.200}."
        ) from error


def _chunks(header: _Header, tensors: Weights) -> Iterator[bytes | memoryview]:
    """The file up to its checksum, a tensor at a time, so that no device's are copied at once."""
    # The widest numbers first, which keeps every tensor aligned.
    names = sorted(tensors, key=lambda name: -tensors[name].itemsize)
    table: dict[str, object] = {
        "__metadata__": {"nlitune": json.dumps(header.model_dump(exclude={"curve"}))}
    }
    end = 0
    for name in names:
        start, end = end, end + tensors[name].nbytes
        dtype, shape = _DTYPES[tensors[name].dtype], tensors[name].shape
        table[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    offsets = [end, end + _CHECKSUM_BYTES]
    table["checksum"] = {"dtype": "U8", "shape": [_CHECKSUM_BYTES], "data_offsets": offsets}
    text = json.dumps(table).encode()
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for name in names:
        if tensors[name].numel():
            yield tensors[name].detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


def _is_intact(path: Path) -> bool:
    with path.open("rb") as file:
        checksum, left = 0, os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
        while chunk := file.read(min(left, 2**20)):
            checksum, left = zlib.crc32(chunk, checksum), left - len(chunk)
        return checksum == int.from_bytes(file.read(), "little")


def _read_header(path: Path, text: str) -> _Header:
    stored = json.loads(text)
    if stored["format"] > FORMAT:
        raise NlituneError(
            f"{path} is a checkpoint of format {stored['format']}, and this nlitune reads up to "
            f"{FORMAT}. Upgrade nlitune."
        )
    return _Header.model_validate(stored)


def _assemble(header: _Header, tensors: Weights) -> TrialProgress:
    def group(prefix: str) -> Weights:
        names = [name for name in tensors if name.startswith(f"{prefix}/")]
        return {name.removeprefix(f"{prefix}/"): tensors[name] for name in names}

    state = State(group("weights"), group("first_moments"), group("second_moments"), header.steps)
    curve, best = header.curve, group("best")
    if header.format > 1:
        curve = list(map(Epoch, *tensors["curve"].T.tolist()))
        best = best or (state.weights if header.best_epoch else {})
    # Format 1 has no checksum, so what can be checked is that its parts belong together.
    if (
        header.best_epoch > len(curve)
        or (best and state.weights and best.keys() != state.weights.keys())
        or state.first_moments.keys() != state.second_moments.keys()
        or not state.first_moments.keys() <= state.weights.keys()
    ):
        raise ValueError("its parts do not belong together")
    return TrialProgress(
        key=header.key,
        parameters=header.parameters,
        state=state,
        curve=curve,
        best_epoch=header.best_epoch,
        best_weights=best,
        seconds=header.seconds,
    )
