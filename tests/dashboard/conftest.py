import shutil

import pytest

import nlitune
from tests.toy import STUDY, write_project

SECOND = """
[datasets.other]
language = "en"
train = "train.csv"
dev = "test.csv"
test = "dev.csv"
"""


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NLITUNE_HOME", str(folder / "home"))
        patch.delenv("NLITUNE_STORAGE", raising=False)
        nlitune.optimize([STUDY, "other-toy-mini"], config=write_project(folder, SECOND))
    return folder


@pytest.fixture
def studies(trained, tmp_path):
    """Two finished studies of nine cells, in this test's own home."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
