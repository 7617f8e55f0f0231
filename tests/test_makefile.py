"""Which Python `make` builds its environment with."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# Answers `-c` as that version would, and only says that it was asked for anything else.
STAND_IN = """#!/bin/sh
[ "$1" = -c ] && exec '{python}' -c "import sys; sys.version_info = {version}; $2"
echo "{name} ran $*"; exit 1
"""


@pytest.fixture
def make_with(require, tmp_path):
    make = require(shutil.which("make"), "make")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, name)

    def run(pythons):
        for name, version in pythons.items():
            Path(name).write_text(
                STAND_IN.format(python=sys.executable, version=version, name=name)
            )
            Path(name).chmod(0o755)
        environment = {"PATH": str(tmp_path)}
        return subprocess.run([make, "demo"], env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize(
    ("minor", "chosen"), [(11, "python3"), (13, "python3"), (14, "python3.12")]
)
def test_the_default_python_is_taken_if_it_suits(make_with, minor, chosen):
    made = make_with({"python3": (3, minor, 1), "python3.12": (3, 12, 1)})
    assert f"{chosen} ran -m venv" in made.stdout


@pytest.mark.parametrize("minor", [10, 14])
def test_with_no_python_that_suits_nothing_is_installed(make_with, minor):
    made = make_with({"python3": (3, minor, 0)})
    assert made.returncode
    assert "needs Python 3.11, 3.12 or 3.13" in made.stderr
    assert " ran " not in made.stdout
