"""The outputs of an encoder's frozen layers, on disk, for all trials, studies and workers.

An entry is a folder for one split at one depth, with a file of float32 for each block of pairs. The
blocks follow from the split alone, so their rounding is the same whoever computes them, and when.
A file appears whole or not at all, and is mapped only while it is read.
"""

import logging
import math
import os
import shutil
import uuid
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
from numpy.typing import NDArray
from rich.filesize import decimal

from nlitune.data.cache import unwritable
from nlitune.errors import NlituneError
from nlitune.home import atomic_write

logger = logging.getLogger(__name__)

LIMIT_VARIABLE = "NLITUNE_CACHE_GB"
DEFAULT_LIMIT = 32
BLOCK_PAIRS = 32
BLOCK_TOKENS = 32 * 512
ANNOUNCED_BYTES = 50e6

Rows = NDArray[np.int64]
Outputs = NDArray[np.float32]
"""Some pairs' tokens end to end, in the order of their rows: (tokens, width)."""


class Known(NamedTuple):
    """The output of the lowest `depth` layers, from which a forward pass can start."""

    depth: int
    read: Callable[[Rows], Outputs]


Compute = Callable[[Rows, int, Known | None], Outputs]
"""(rows, depth, where to start) -> the output of the lowest `depth` layers"""


class FrozenOutputs:
    """One entry. `key` stands for all that decides its values, but for the depth."""

    def __init__(self, root: Path, key: str, depth: int, lengths: Rows, width: int) -> None:
        self.root, self.key, self.depth = root, key, depth
        self.lengths, self.width = lengths, width
        self.size = 4 * width * int(lengths.sum())
        self.blocks = _blocks(lengths)
        # For each pair, its block and its first token there.
        self._block_of, self._start_of = np.empty((2, len(lengths)), np.int64)
        for block, rows in enumerate(self.blocks):
            self._block_of[rows] = block
            self._start_of[rows] = np.cumsum(lengths[rows]) - lengths[rows]

    def fill(self, compute: Compute, poll: Callable[[], None]) -> bool:
        """Compute what is missing. False, with a warning, if the entry cannot be kept.

        Nothing evicts the entry for as long as this object lives.
        """
        folder = self._folder(self.depth)
        if lack := self._claim(folder):
            _warn_once(
                f"The frozen layers are computed at every step, which is slower. Their outputs for "
                f"{len(self.lengths):,} pairs need {decimal(self.size)} in {self.root}, {lack}."
            )
            return False
        missing = [n for n in range(len(self.blocks)) if self._stored(self.depth, n) is None]
        if missing and self.size > ANNOUNCED_BYTES:
            logger.info(
                "Computing %d frozen layers once for %s pairs (%s)",
                *(self.depth, f"{len(self.lengths):,}", decimal(self.size)),
            )
        # Each worker goes its own way, so that they share the work and none waits for another.
        for block in np.random.default_rng().permutation(missing):
            poll()
            self._block(block, compute)
        return True

    def known(self, compute: Compute) -> Known:
        return Known(self.depth, partial(self._read, lambda block: self._block(block, compute)))

    def _read(self, load: Callable[[int], Outputs], rows: Rows) -> Outputs:
        blocks, starts = self._block_of[rows].tolist(), self._start_of[rows]
        loaded = {block: load(block) for block in set(blocks)}
        places = zip(blocks, starts, starts + self.lengths[rows], strict=True)
        return np.concatenate([loaded[block][start:end] for block, start, end in places])

    def _block(self, block: int, compute: Compute) -> Outputs:
        if (stored := self._stored(self.depth, block)) is not None:
            return stored
        outputs = compute(self.blocks[block], self.depth, self._shallower(block))
        path = self._folder(self.depth) / f"{block}.f32"
        try:
            with suppress(FileNotFoundError), atomic_write(path) as scratch:  # deleted meanwhile
                scratch.write_bytes(outputs.data)
        except OSError as error:
            raise unwritable(path, error) from None
        return outputs

    def _shallower(self, block: int) -> Known | None:
        for depth in reversed(range(1, self.depth)):
            if (stored := self._stored(depth, block)) is not None:
                return Known(depth, partial(self._read, {block: stored}.__getitem__))
        return None

    def _stored(self, depth: int, block: int) -> Outputs | None:
        shape = (int(self.lengths[self.blocks[block]].sum()), self.width)
        try:
            with (self._folder(depth) / f"{block}.f32").open("rb") as file:
                return np.asarray(np.memmap(file, np.float32, "r", shape=shape))
        except (FileNotFoundError, ValueError):  # or cut short
            return None

    def _folder(self, depth: int) -> Path:
        """Its name ends in its full size, which counts while it still fills."""
        return self.root / f"{self.key}-{depth}-{self.size}"

    def _claim(self, folder: Path) -> str | None:
        """Make room, and mark the entry as in use. Returns what prevents that."""
        try:
            if not folder.is_dir() and (lack := _make_room(self.root, self.size)):
                return lack
            folder.mkdir(exist_ok=True)
            mark = filelock.FileLock(folder / f"{uuid.uuid4().hex}.lock", thread_local=False)
            mark.acquire()  # the new file also dates the folder
        except OSError as error:
            return f"which cannot be written: {error.strerror}"
        weakref.finalize(self, _release, mark)
        return None


def idle_entries(root: Path) -> list[Path]:
    """The entries that no trial is using, the least recently used first."""
    used = {}
    for folder in _entries(root):
        with suppress(filelock.Timeout, FileNotFoundError):
            last = folder.stat().st_mtime
            for mark in folder.glob("*.lock"):
                with filelock.FileLock(mark, timeout=0):  # a killed process has let go
                    pass
            used[folder] = last
    return sorted(used, key=used.__getitem__)


def _blocks(lengths: Rows) -> list[Rows]:
    by_length = np.argsort(lengths, kind="stable")
    whole = np.split(by_length, range(BLOCK_PAIRS, len(lengths), BLOCK_PAIRS))
    parts = (min(len(rows), math.ceil(lengths[rows].sum() / BLOCK_TOKENS)) for rows in whole)
    return [part for rows, n in zip(whole, parts, strict=True) for part in np.array_split(rows, n)]


def _entries(root: Path) -> dict[Path, int]:
    """Each one's full size."""
    sizes = {folder: folder.name.rpartition("-")[2] for folder in root.glob("*-*-*/")}
    return {folder: int(size) for folder, size in sizes.items() if size.isdecimal()}


def _make_room(root: Path, size: int) -> str | None:
    """Evict until `size` more bytes fit, or else evict nothing and say why they cannot."""
    root.mkdir(parents=True, exist_ok=True)
    sizes, idle = _entries(root), idle_entries(root)
    # The other half of the disk is left to the checkpoints.
    limit, share = _limit(), (shutil.disk_usage(root).free + _written(root)) // 2
    room = min(limit, share) - sum(sizes.values())
    if size > (most := room + sum(sizes.get(folder, 0) for folder in idle)):
        remedy = f"Raise ${LIMIT_VARIABLE}" if limit < share else "Free some of that disk"
        return f"where there is room for {decimal(max(0, most))}. {remedy}"
    for folder in idle:
        if size > room:
            shutil.rmtree(folder, ignore_errors=True)
            room += sizes.get(folder, 0)
    return None


def _written(root: Path) -> int:
    total = 0
    for file in root.glob("*/*.f32"):
        with suppress(FileNotFoundError):
            total += file.stat().st_size
    return total


def _limit() -> int:
    text = os.environ.get(LIMIT_VARIABLE) or str(DEFAULT_LIMIT)
    with suppress(ValueError, OverflowError):
        if (limit := int(float(text) * 1e9)) >= 0:
            return limit
    raise NlituneError(f'${LIMIT_VARIABLE} must be a number of gigabytes, not "{text}".')


def _release(mark: filelock.BaseFileLock) -> None:
    mark.release()
    Path(mark.lock_file).unlink(missing_ok=True)


@cache
def _warn_once(message: str) -> None:
    logger.warning(message)
