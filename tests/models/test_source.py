"""The hash of a user's class follows what the class computes, and nothing else."""

import importlib
import sys

import pytest

from nlitune.models.source import source_hash
from tests.tasks import base_config

FILES = {
    "own_model.py": """
import own_gates
from own_parts.pooling import pool as pooled
from own_scales import *
from torch import nn

WIDTH = 4
UNUSED = 1
SIZES = {"small": 2}
SIZES["large"] = 8
ORDER = ["premise"]
ORDER.append("hypothesis")


def squash(x):
    return x.tanh()


class Base(nn.Module):
    bias = True


class Unrelated(nn.Module):
    depth = 1


class Model(Base):
    def forward(self, x):
        from own_late import shift

        # Pool, then squash.
        x = squash(pooled(x)) * WIDTH + SIZES["large"] + len(ORDER)
        return shift(own_gates.gate(x)) * SCALE


if __name__ == "__main__":
    x = "a study"
    nn.init.calculate_gain("linear")
""",
    "own_gates.py": "def gate(x):\n    return x.sigmoid()\n",
    "own_late.py": "def shift(x):\n    return x + 5\n",
    "own_scales.py": "SCALE = 2\nSPARE = 3\n",
    "own_parts/__init__.py": "",
    "own_parts/axes.py": "TIME = 1\n",
    "own_parts/pooling.py": """
from .axes import TIME


def pool(x):
    return x.mean(TIME)


def other(x):
    return x.amax()
""",
}


@pytest.fixture
def hash_after(tmp_path_factory):
    """The hash as a new process finds it in another folder, with some of the code replaced."""

    def compute(old="", new=""):
        assert not old or "".join(FILES.values()).count(old) == 1
        folder = tmp_path_factory.mktemp("code")
        (folder / "own_parts").mkdir()
        for name, code in FILES.items():
            (folder / name).write_text(code.replace(old, new))
        with pytest.MonkeyPatch.context() as patch:
            patch.syspath_prepend(folder)
            importlib.invalidate_caches()
            try:
                return source_hash(base_config(import_path="own_model:Model"))
            finally:
                for name in [name for name in sys.modules if name.startswith("own_")]:
                    del sys.modules[name]

    return compute


CHANGES = {
    "the class": ("* WIDTH", "/ WIDTH"),
    "its base": ("bias = True", "bias = False"),
    "a function": ("x.tanh", "x.relu"),
    "a constant": ("WIDTH = 4", "WIDTH = 5"),
    "an item of a constant": ('"] = 8', '"] = 9'),
    "a call that fills a constant": ('ORDER.append("hypothesis")', "ORDER.clear()"),
    "a function from another module": ("x.mean", "x.sum"),
    "that function's constant": ("TIME = 1", "TIME = 2"),
    "which function is imported": ("import pool as", "import other as"),
    "a module imported whole": ("sigmoid", "exp"),
    "a name imported by a star": ("SCALE = 2", "SCALE = 4"),
    "a module imported in a method": ("x + 5", "x + 6"),
    "which library class is imported": (
        "from torch import nn",
        "from torch.nn import modules as nn",
    ),
}
NO_CHANGES = {
    "another folder": ("", ""),
    "a comment": ("Pool, then squash.", "First the mean."),
    "layout": ("squash(pooled(x))", "squash(\n            pooled( x )\n        )"),
    "an unrelated class": ("depth = 1", "depth = 2"),
    "a script that reuses a method's variable": ("a study", "another study"),
    "a call to a library": ('"linear"', '"conv1d"'),
    "an unused constant": ("UNUSED = 1", "UNUSED = 2"),
    "an unused function in another module": ("amax", "amin"),
    "an unused name behind a star": ("SPARE = 3", "SPARE = 4"),
    "an unused import": (
        "import own_gates\n",
        "import own_gates\nimport math\nfrom os import sep\n",
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_hash_changes_with(hash_after, change):
    assert hash_after(*CHANGES[change]) != hash_after()


@pytest.mark.parametrize("change", NO_CHANGES)
def test_the_hash_stays_with(hash_after, change):
    assert hash_after(*NO_CHANGES[change]) == hash_after() != ""


def test_a_built_in_class_has_no_hash():
    assert source_hash(base_config()) == ""
