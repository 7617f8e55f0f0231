import shutil
import sys
from pathlib import Path

import pytest

import nlitune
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
        for name in [
            n for n in sys.modules if n.startswith(("pooled", "trigrams", "own_", "nlitune_saved"))
        ]:
            del sys.modules[name]

    forget()
    monkeypatch.setattr(sys, "path", [p for p in sys.path if not Path(p, "own_mean.py").exists()])
    yield
    forget()
