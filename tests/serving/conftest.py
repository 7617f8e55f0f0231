import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import nlitune
from nlitune.cli import main
from tests.serving.project import STUDIES, write_project


@pytest.fixture(scope="session")
def tuned(tmp_path_factory):
    """A folder in which the studies have run. Tests work on copies of it."""
    folder = tmp_path_factory.mktemp("tuned")
    write_project(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("NLITUNE_STORAGE", raising=False)
        patch.setenv("NLITUNE_HOME", str(folder / "home"))
        nlitune.optimize(STUDIES, engine="reference", threads=1, config=folder / "nlitune.toml")
    return folder


@pytest.fixture
def project(tuned, tmp_path):
    """The current folder, with the inputs, the configuration and the finished studies in it."""
    shutil.copytree(tuned, tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture(autouse=True)
def own_imports(monkeypatch):
    """A user's module that one test imports is not there for the next."""

    def forget():
        for name in [n for n in sys.modules if n.startswith(("pooled", "own_", "nlitune_saved"))]:
            del sys.modules[name]

    forget()
    monkeypatch.setattr(sys, "path", [p for p in sys.path if not Path(p, "own_mean.py").exists()])
    yield
    forget()


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs the command line in this process."""

    def command(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["nlitune", *map(os.fspath, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code or 0, *capsys.readouterr())

    return command
