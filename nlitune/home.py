"""Where nlitune keeps things on disk, and how it writes there."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import platformdirs


@dataclass(frozen=True)
class Home:
    """The one folder that holds the default database, the checkpoints and the caches."""

    root: Path
    downloads: Path

    @classmethod
    def locate(cls, root: str | os.PathLike[str] | None = None) -> "Home":
        """`root`, else $NLITUNE_HOME, else `.nlitune` with downloads in the user's cache."""
        if chosen := root or os.environ.get("NLITUNE_HOME"):
            folder = Path(chosen).expanduser().absolute()
            return cls(folder, folder / "downloads")
        return cls(Path(".nlitune").absolute(), platformdirs.user_cache_path("nlitune"))

    @property
    def database(self) -> Path:
        return self.root / "studies.db"

    @property
    def retrainings(self) -> Path:
        """The database of the retrainings that have not ended yet."""
        return self.root / "retrainings.db"

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def models(self) -> Path:
        return self.root / "models"

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def frozen(self) -> Path:
        """The outputs of encoders' frozen layers."""
        return self.cache / "frozen"


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.exists(each))  # noqa: PTH110


def free_bytes(folder: Path) -> int:
    """On the disk where the folder is, or will be."""
    return shutil.disk_usage(nearest_existing(folder)).free


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
