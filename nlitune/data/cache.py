"""Arrays on disk that are built once, however many workers ask at the same moment."""

import hashlib
import json
import logging
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from numpy.typing import NDArray

from nlitune.errors import NlituneError
from nlitune.home import Home, atomic_write

logger = logging.getLogger(__name__)

VERSION = 1
"""Of the layout and of the rules that fill it. Each version has its own folder."""

Facts = dict[str, Any]
Arrays = dict[str, NDArray[Any]]


def digest(*parts: Any) -> str:
    """A short, stable hash of arrays and of values that JSON can hold."""
    hashed = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            hashed.update(f"{part.dtype.str}{part.shape}".encode())
            hashed.update(part.tobytes())
        else:
            hashed.update(json.dumps(part, sort_keys=True, default=str).encode())
    return hashed.hexdigest()[:16]


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock on `path`, across processes. A process that dies lets go of it."""
    lock = filelock.FileLock(path.with_name(f"{path.name}.lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=2)
    except filelock.Timeout:
        logger.info("Waiting for another process to prepare %s", path.name)
        lock.acquire()
    except OSError as error:
        raise unwritable(path, error) from None
    try:
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class Entry:
    """One file of the cache. It counts as absent when `stamp`, the state of its inputs, differs."""

    path: Path
    stamp: str

    @classmethod
    def of(cls, home: Home, kind: str, *, identity: Any, state: Any = None) -> "Entry":
        return cls(home.cache / f"v{VERSION}" / f"{kind}-{digest(identity)}.npz", digest(state))

    def read(self) -> tuple[Facts, Arrays] | None:
        """What was written, unless it is absent, out of date or fails the zip's checksums."""
        try:
            with self.path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                stamp, names, facts = json.loads(stored["facts"].tobytes())
                return (facts, {key: stored[key] for key in names}) if stamp == self.stamp else None
        except (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile):
            return None

    def read_or_build(
        self,
        build: Callable[[], tuple[Facts, Arrays]],
        suffices: Callable[[Facts], bool] = lambda _: True,
    ) -> tuple[Facts, Arrays]:
        """What is stored, if it `suffices`; else what `build` gives, which takes its place."""
        if (stored := self.read()) and suffices(stored[0]):
            return stored
        with locked(self.path):
            stored = self.read()  # another worker may have built it meanwhile
            if not (stored and suffices(stored[0])):
                stored = build()
                self._write(*stored)
            return stored

    def _write(self, facts: Facts, arrays: Arrays) -> None:
        encoded = np.frombuffer(json.dumps([self.stamp, list(arrays), facts]).encode(), np.uint8)
        try:
            with atomic_write(self.path) as scratch, scratch.open("wb") as file:
                np.savez(file, facts=encoded, **arrays)  # type: ignore[arg-type]
        except OSError as error:
            raise unwritable(self.path, error) from None


def unwritable(path: Path, error: OSError) -> NlituneError:
    return NlituneError(
        f"Cannot write in {path.parent}: {error.strerror}. Set NLITUNE_HOME to another folder."
    )
