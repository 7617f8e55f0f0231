"""Homes with studies in them, and ways to compare them."""

import hashlib
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from nlitune.home import Home
from nlitune.results.loading import load_results
from nlitune.storage.checkpoint_files import folder_id
from nlitune.storage.connecting import open_database
from nlitune.storage.leases import Lease, present
from nlitune.storage.studies import read_studies


def contents(folder):
    """A hash of every file under a folder."""
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {file: hashlib.sha256(file.read_bytes()).digest() for file in files}


def checkpoints():
    return set(Path("home/checkpoints").glob("*/*"))


def studies(storage=None):
    with closing(open_database(storage)) as database:
        return {study.name: study for study in database.read(read_studies)}


def curves(study, storage=None):
    """Each cell's dev losses."""
    results = load_results(study, storage=storage)
    table = results.curves.merge(results.trials[["trial", "cell"]]).sort_values("epoch")
    return table.groupby("cell")["dev_loss"].agg(list).to_dict()


@contextmanager
def as_colleague():
    """Work in the home `theirs`, with its own SQLite file."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NLITUNE_HOME", "theirs")
        patch.delenv("NLITUNE_STORAGE", raising=False)
        yield


@contextmanager
def worker_on(study):
    """A live lease, as a worker holds that was asked to run the study."""
    lease = Lease("cpu", folder_id(Home.locate()), [studies()[study].uuid])
    with closing(open_database()) as database, present(database, lease, 600):
        yield lease
