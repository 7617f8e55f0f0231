"""The package as a whole: its public names, and the one-way flow between its parts."""

import ast
from pathlib import Path

import pytest

import nlitune

SOURCE = Path(nlitune.__file__).parent
FLOW = ["specs", "data", "models", "training", "storage", "search", "results", "workers"]
FLOW += ["housekeeping", "serving", "analysis", "evaluation", "report", "dashboard", "cli"]
FORBIDDEN = {
    "specs": {"torch", "optuna"},
    "data": {"torch", "optuna"},
    "models": {"optuna", "sqlalchemy"},
    "training": {"optuna", "sqlalchemy"},
    **{package: {"torch"} for package in ("storage", "search", "results")},
    "analysis": {"torch", "plotly"},
}


def imports(package):
    for file in (SOURCE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield node.module.split(".")


@pytest.mark.parametrize("package", FLOW)
def test_imports_flow_one_way(package):
    found = list(imports(package))
    ours = {parts[1] for parts in found if parts[0] == "nlitune" and parts[1:]}
    assert not ours & set(FLOW[FLOW.index(package) + 1 :])
    assert not {parts[0] for parts in found} & FORBIDDEN.get(package, set())


def test_every_public_name_resolves():
    assert [getattr(nlitune, name).__name__ for name in nlitune.__all__] == nlitune.__all__
    assert not hasattr(nlitune, "prepare")
