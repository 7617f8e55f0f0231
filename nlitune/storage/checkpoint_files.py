"""Where checkpoints lie: `checkpoints/<study's UUID>/<cell>.<trial key>.<epoch>.safetensors`.

Any checkpoint under a trial's key is as good as another of that epoch, so the furthest one wins.
The last one has `<trial key>-<worker>.final` in its name. It belongs to the scores that its
worker recorded, so no other worker replaces or deletes it, not even one on a copy of the study.
Files of study format 1 have a trial's number in place of the key.
"""

import math
import os
import re
import shutil
import uuid
from pathlib import Path

from filelock import FileLock

from nlitune.errors import NlituneError
from nlitune.home import Home, atomic_write

_NAME = re.compile(r"([0-9]+)\.([0-9a-z]+)(?:-[0-9a-z]+)?\.([0-9]+|final)\.safetensors")


def checkpoint_name(cell: int, key: str, epoch: int) -> str:
    return f"{cell}.{key}.{epoch}.safetensors"


def final_name(cell: int, key: str, worker: str) -> str:
    return f"{cell}.{key}-{worker[:8]}.final.safetensors"


def is_final(name: str) -> bool:
    return name.endswith(".final.safetensors")


def checkpoint_path(home: Home, study_uuid: str, name: str) -> Path:
    """Both parts come from the database, which others can write to, so they are checked."""
    if not (_NAME.fullmatch(name) and study_uuid.isalnum()):
        raise NlituneError(f'The database names a checkpoint "{study_uuid}/{name}", which is none.')
    return home.checkpoints / study_uuid / name


def saved_checkpoints(home: Home, study_uuid: str, cell: int, key: str) -> list[Path]:
    """A cell's whole files on this machine, furthest first."""
    folder = checkpoint_path(home, study_uuid, checkpoint_name(cell, key, 0)).parent
    epochs = _epochs(folder, cell, key)
    whole = [file for file in epochs if _NAME.fullmatch(file.name)]
    return sorted(whole, key=lambda file: (epochs[file], file.name), reverse=True)


def discard_superseded(home: Home, study_uuid: str, cell: int, key: str) -> None:
    """Delete the files, whole or half-written, that lie behind a cell's furthest one."""
    if saved := saved_checkpoints(home, study_uuid, cell, key):
        epochs = _epochs(saved[0].parent, cell, key)
        for file in epochs:
            if epochs[file] < epochs.get(saved[0], 0):
                file.unlink(missing_ok=True)


def share_file(source: Path, target: Path) -> None:
    """Give a file a second name, which outlives the first. It is a copy where links cannot be."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        with atomic_write(target) as scratch:
            shutil.copyfile(source, scratch)


def folder_id(home: Home) -> str:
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


def _epochs(folder: Path, cell: int, key: str) -> dict[Path, float]:
    named = ((file, _NAME.match(file.name)) for file in folder.glob(f"{cell}.*"))
    return {
        file: math.inf if found[3] == "final" else int(found[3])
        for file, found in named
        if found and (found[2] == key or found[2].isdecimal())
    }
