"""Where checkpoints lie: `checkpoints/<study's UUID>/<cell>.<trial key>.<step>.safetensors`.

Any checkpoint under a trial's key is as good as another of that step, so the furthest one wins.
The last one has `<trial key>-<worker>.final` in its name. It belongs to the scores that its
worker recorded, so no other worker replaces or deletes it, not even one on a copy of the study.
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


def checkpoint_name(cell: int, key: str, step: int) -> str:
    return f"{cell}.{key}.{step}.safetensors"


def final_name(cell: int, key: str, worker: str) -> str:
    return f"{cell}.{key}-{worker[:8]}.final.safetensors"


def is_final(name: str) -> bool:
    return name.endswith(".final.safetensors")


def study_folder(home: Home, study_uuid: str) -> Path:
    """Names come from the database, which others can write to, so they are checked."""
    if not study_uuid.isalnum():
        raise NlituneError(f'The database names a checkpoint folder "{study_uuid}", which is none.')
    return home.checkpoints / study_uuid


def checkpoint_path(home: Home, study_uuid: str, name: str) -> Path:
    if not _NAME.fullmatch(name):
        raise NlituneError(f'The database names a checkpoint "{study_uuid}/{name}", which is none.')
    return study_folder(home, study_uuid) / name


def saved_checkpoints(home: Home, study_uuid: str, cell: int) -> list[Path]:
    """A cell's whole files on this machine, furthest first. Each says inside whose it is."""
    files = study_folder(home, study_uuid).glob(f"{cell}.*")
    whole = (file for file in files if _NAME.fullmatch(file.name))
    return sorted(whole, key=lambda file: (_step(file), file.name), reverse=True)


def discard_superseded(written: Path, resumed_from: Path | None) -> None:
    """Delete a trial's files, whole or half-written, that lie behind its furthest one."""
    stem = re.split(r"-|\.(?=\w+\.safetensors)", written.name)[0]
    files = [file for file in written.parent.glob(f"{stem}[.-]*") if _NAME.match(file.name)]
    furthest = max((_step(file) for file in files if _NAME.fullmatch(file.name)), default=0)
    for file in filter(None, (*files, resumed_from)):
        if _step(file) < furthest:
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


def _step(file: Path) -> float:
    step = file.name.split(".")[2]
    return math.inf if step == "final" else int(step)
