"""Where checkpoints lie: `checkpoints/<study's UUID>/<cell>.<trial>.<epoch or final>.safetensors`.

No name is ever written twice, and a later trial's files outrank an earlier one's. So a worker
that wakes from a long pause cannot replace its successor's file.
"""

import math
import re
import uuid
from pathlib import Path

from filelock import FileLock

from nlitune.errors import NlituneError
from nlitune.home import Home, atomic_write

_NAME = re.compile(r"([0-9]+)\.([0-9]+)\.([0-9]+|final)\.safetensors")


def checkpoint_name(cell: int, trial: int, epoch: int | None) -> str:
    """The file of a trial's checkpoint after `epoch`, or of its last one if that is None."""
    return f"{cell}.{trial}.{'final' if epoch is None else epoch}.safetensors"


def checkpoint_path(home: Home, study_uuid: str, name: str) -> Path:
    """Both parts come from the database, which others can write to, so they are checked."""
    if not (_NAME.fullmatch(name) and study_uuid.isalnum()):
        raise NlituneError(f'The database names a checkpoint "{study_uuid}/{name}", which is none.')
    return home.checkpoints / study_uuid / name


def saved_checkpoints(home: Home, study_uuid: str, cell: int) -> list[Path]:
    """A cell's whole files on this machine, newest first."""
    folder = checkpoint_path(home, study_uuid, checkpoint_name(cell, 0, 0)).parent
    files = [file for file in folder.glob(f"{cell}.*") if _NAME.fullmatch(file.name)]
    return sorted(files, key=_age, reverse=True)


def discard_older(kept: Path) -> None:
    """Delete the same cell's earlier files, half-written ones included."""
    for file in kept.parent.glob(f"{kept.name.partition('.')[0]}.*"):
        if _age(file) < _age(kept):
            file.unlink(missing_ok=True)


def shelf_id(home: Home) -> str:
    """A mark that is the same for all workers that see this folder, by whatever path."""
    mark = home.checkpoints / "id"
    try:
        home.checkpoints.mkdir(parents=True, exist_ok=True)
        with FileLock(home.checkpoints / "id.lock"):
            if not mark.exists():
                with atomic_write(mark) as scratch:
                    scratch.write_text(uuid.uuid4().hex)
        return mark.read_text()
    except OSError as error:
        raise NlituneError(f"Cannot write to {home.checkpoints}: {error.strerror}.") from None


def _age(file: Path) -> tuple[float, float]:
    found = _NAME.match(file.name)
    if not found:
        return math.inf, math.inf
    return int(found[2]), math.inf if found[3] == "final" else int(found[3])
