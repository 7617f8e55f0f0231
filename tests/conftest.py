import gc
import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

import tests.shortcuts  # noqa: F401
from tests.processes import Postgres, postgres_server

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_configure():
    # The suite runs several processes on few cores.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    # The same examples on every run, however slow the machine.
    settings.register_profile(
        "steady",
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("steady")


def pytest_collection_finish():
    gc.freeze()  # by now the tests have imported their libraries


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA GPU")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """No test sees the developer's configuration, database or downloads."""
    monkeypatch.delenv("NLITUNE_CONFIG", raising=False)
    monkeypatch.delenv("NLITUNE_STORAGE", raising=False)
    monkeypatch.setenv("NLITUNE_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real corpora and vectors are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def require():
    """Skip a test for want of a program, except in CI, which must have them all."""

    def check(found, what):
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
        return found

    return check


@pytest.fixture(scope="session")
def chromium(require):
    names = ("chromium", "chromium-browser", "google-chrome")
    return require(next(filter(None, map(shutil.which, names)), None), "Chromium")


@pytest.fixture
def compiles(require, tmp_path):
    """Set some LaTeX in a document, and fail if pdflatex complains or a box is overfull."""
    program = require(shutil.which("pdflatex"), "pdflatex")

    def run(latex, width=455):
        start = rf"\documentclass[11pt]{{article}}\usepackage{{booktabs}}\textwidth={width}pt"
        paper = "\n".join([start, r"\begin{document}", latex, r"\end{document}"])
        (tmp_path / "paper.tex").write_text(paper, "utf-8")
        command = [program, "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "paper"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
        log = done.stdout.decode(errors="replace")
        assert done.returncode == 0, log[-800:]
        assert [line for line in log.splitlines() if line.startswith("Overfull")] == []
        return "[1" in log

    return run


@pytest.fixture
def project(tmp_path):
    """The current folder, with the toy corpus and its nlitune.toml."""
    from tests.toy import write_project

    return write_project(tmp_path)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def nlitune_cli(monkeypatch, capsys):
    """Run a command in this process."""
    from nlitune.cli import main

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["nlitune", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def postgres(require):
    require(Postgres.is_installed(), "PostgreSQL's server")
    with postgres_server() as server:
        server.skip_flushing()
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.postgres)])
def storage(request, tmp_path, monkeypatch):
    """An empty database of each kind, as $NLITUNE_STORAGE."""
    url = f"sqlite:///{tmp_path / 'studies.db'}"
    if request.param == "postgresql":
        url = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("NLITUNE_STORAGE", url)
    return url
