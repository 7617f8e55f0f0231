import re
import shlex
import tomllib

import pytest

import nlitune
from nlitune.analysis.edges import beyond
from nlitune.report.advice import wider_grid

SPACE = "[spaces.two]\nlearning_rate = [0.001, 0.00316227766]\nhidden_size = 4\n"


@pytest.mark.parametrize(
    ("name", "values", "won", "added"),
    [
        ("learning_rate", [1e-6, 4e-6, 1.6e-5], 1.6e-5, 6.4e-5),
        ("learning_rate", [1e-6, 4e-6, 1.6e-5], 1e-6, 2.5e-7),
        ("learning_rate", [1e-6, 4e-6, 1.6e-5], 4e-6, None),
        ("hidden_size", [100, 200, 300], 300, 400),
        ("hidden_size", [100, 200, 300], 100, 50),
        ("layers", [1, 2], 1, None),
        ("dropout", [0.1, 0.3], 0.3, 0.5),
        ("dropout", [0.1, 0.3], 0.1, 0),
        ("dropout", [0.1, 0.6], 0.6, None),
        ("l2", [0.0, 1e-4], 0.0, None),
        ("merge", ["concat", "sum"], "sum", None),
    ],
)
def test_the_value_beyond_an_edge(name, values, won, added):
    assert beyond({name: won}, {name: values}).get(name) == added


def test_a_wider_grid_is_toml():
    grid = {"learning_rate": [1e-5, 1e-4], "fusão": ['"x"', "é"], "a.norm": [True]}
    text = wider_grid("s_4", [("a-m-e", {"learning_rate": 1e-4}, grid)], {"tag": "", "seed": 3})
    table, command = text.split("\n\n")
    assert tomllib.loads(table) == {"spaces": {"s_6": grid | {"learning_rate": [1e-5, 1e-4, 1e-3]}}}
    assert command == "nlitune optimize --study a-m-e --space s_6 --seed 3"


def offer(text):
    return re.search(r"( +\[spaces\..*?)\n\n +nlitune ([^\n]*)", text, re.DOTALL).groups()


def test_the_offered_command_extends_the_grid(project, nlitune_cli):
    project.write_text(project.read_text() + SPACE)
    ran = nlitune_cli("optimize", "--study", "tiny-toy-mini.two.e2.mine", "--seeds", 2)
    table, command = offer(nlitune.analyze().summary)
    assert offer(ran.out) == (table, command)

    project.write_text(project.read_text() + table)
    assert nlitune_cli(*shlex.split(command)).status == 0
    trials = nlitune.load_trials()
    assert (trials.reused_from.fillna("") == "").sum() == 6
    tables = nlitune.analyze().tables
    assert (list(tables["setups"].trials), list(tables["ranges"].n)) == ([6], [3])
