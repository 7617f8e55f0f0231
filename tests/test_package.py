"""The package as a whole: its public names, and the one-way flow between its parts."""

import ast
import graphlib
from pathlib import Path

import pytest

import nlitune

SOURCE = Path(nlitune.__file__).parent
FLOW = ["specs", "migrations", "data", "models", "training", "storage", "search", "results"]
FLOW += ["workers", "housekeeping", "serving", "analysis", "evaluation", "tuning", "report"]
FLOW += ["dashboard", "cli"]
FORBIDDEN = {
    "specs": {"torch", "optuna"},
    "migrations": {"optuna"},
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


def import_circle(folder):
    """Modules that import each other in a ring, be it in a function or only for their types."""
    files = {
        ".".join(file.relative_to(folder.parent).with_suffix("").parts): file
        for file in folder.rglob("*.py")
    }
    files = {name.removesuffix(".__init__"): file for name, file in files.items()}

    def imported(file):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in files else node.module for name in names)

    try:
        graphlib.TopologicalSorter({name: imported(file) for name, file in files.items()}).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return []


def test_no_modules_import_each_other_in_a_circle():
    assert import_circle(SOURCE) == []


def test_a_circle_through_a_function_and_a_type_is_found(tmp_path):
    (package := tmp_path / "p").mkdir()
    (package / "__init__.py").write_text("if TYPE_CHECKING:\n    from p.a import A")
    (package / "a.py").write_text("from p import b")
    (package / "b.py").write_text("def f():\n    from p import A")
    assert set(import_circle(package)) == {"p", "p.a", "p.b"}


def test_every_public_name_resolves():
    assert [getattr(nlitune, name).__name__ for name in nlitune.__all__] == nlitune.__all__
    assert not hasattr(nlitune, "prepare")
