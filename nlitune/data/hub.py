"""Datasets from the Hugging Face hub, fetched by its own library and kept as saved folders."""

import logging
import re
import shutil
from pathlib import Path

from nlitune.data.cache import digest, locked
from nlitune.data.downloads import DownloadError
from nlitune.home import Home
from nlitune.specs.sources import HUB, HUB_ID

logger = logging.getLogger(__name__)


def is_clone(folder: Path) -> bool:
    """Whether a folder is laid out as a dataset's repository is."""
    return any(any(folder.glob(f"{depth}*-of-?????*")) for depth in ("", "data/")) or (
        (folder / "README.md").is_file() and (folder / "data").is_dir()
    )


def destination(given: str | Path, home: Home, state: object = None) -> Path:
    """Where the dataset at an `hf://` address, or of a clone in some state, is kept."""
    name = re.sub(r"\W", "_", Path(given).name)[-100:]
    return home.downloads / "datasets" / f"{name}-{digest(given, state)}"


def fetch(given: str | Path, home: Home, state: object = None) -> Path:
    """The dataset's saved folder, made unless it is here already."""
    if not (target := destination(given, home, state)).is_dir():
        with locked(target):
            if not target.is_dir():
                _save(given, target)
    return target


def _save(given: str | Path, target: Path) -> None:
    try:
        import datasets
    except ImportError:
        raise DownloadError(f'Reading {given} needs: pip install "nlitune[datasets]"') from None
    address = isinstance(given, str) and re.fullmatch(f"{HUB}{HUB_ID}", given)
    which = address.groupdict() if address else {"path": str(given)}
    logger.info("Fetching the dataset %s", given)
    partial = target.with_name(f"{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        found = datasets.load_dataset(**which, cache_dir=str(partial / "cache"))
        found.save_to_disk(str(partial / "saved"))
        (partial / "saved").rename(target)
    except Exception as error:  # the library lets through whatever the network and parsers raise
        hint = ' Write a config after the name, as in "nyu-mll/glue:rte".'
        cause = f"{error}{hint}" if "Config name is missing" in str(error) else error
        raise DownloadError(f"Cannot load {given}: {cause}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
