"""A hash of a user's class, so that one version's results never stand in for another's.

It covers the class and whatever of the user's code the class names, in any module. Comments, layout
and the rest of those modules do not count, so a user can go on working there.
"""

import ast
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from nlitune.models.classes import is_built_in, model_class
from nlitune.specs.spec import digest
from nlitune.specs.trial import TrialConfig

_LIBRARIES = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
_WHOLE_MODULE = ""


def source_hash(config: TrialConfig) -> str:
    """Of a trial's class, as it was when this process first used it. A built-in has none."""
    cls: Any = model_class(config)
    return "" if is_built_in(config) else _hash_of(cls)


@cache
def _hash_of(cls: Any) -> str:
    code = list(_code_behind(sys.modules[cls.__module__], cls.__name__, set()))
    # A notebook's class has no file, but its methods have their source.
    return digest([cls.__name__, code or list(map(_source, vars(cls).values()))], 16)


def _code_behind(module: ModuleType, name: str, seen: set[tuple[str, str]]) -> Iterator[str]:
    """The statements that define a name in a module, and those behind each name that they use."""
    if (module.__name__, name) in seen:
        return
    seen.add((module.__name__, name))
    for statement in ast.parse(_source(module)).body:
        if isinstance(statement, ast.ImportFrom):
            for origin, original in _imports(module, statement, name):
                yield from _code_behind(origin, original, seen)
        elif name in (_WHOLE_MODULE, *_names_set_by(statement)):
            yield ast.unparse(statement)
            for used in _names_in(statement):
                yield from _code_behind(module, used, seen)
    value = getattr(module, name, None)
    if isinstance(value, ModuleType) and _is_users(value):
        yield from _code_behind(value, _WHOLE_MODULE, seen)


def _imports(module: ModuleType, statement: ast.ImportFrom, name: str) -> list[tuple[Any, str]]:
    """The user's module from which a statement takes a name, with what it is called there."""
    relative = "." * statement.level + (statement.module or "")
    origin = sys.modules.get(resolve_name(relative, module.__package__))
    return [
        (origin, name if alias.name == "*" else alias.name)
        for alias in statement.names
        if (alias.asname or alias.name) in (name, "*") and origin and _is_users(origin)
    ]


def _names_set_by(statement: ast.stmt) -> Iterator[str]:
    is_definition = isinstance(statement, ast.ClassDef | ast.FunctionDef)
    for node in [statement] if is_definition else ast.walk(statement):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):  # `a = `, `a.b = ` or `a[b] = `
            yield from _names_in(node)


def _names_in(code: ast.AST) -> list[str]:
    return [node.id for node in ast.walk(code) if isinstance(node, ast.Name)]


def _source(thing: Any) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(thing)
    return ""


def _is_users(module: ModuleType) -> bool:
    file = Path(getattr(module, "__file__", None) or _LIBRARIES[0])
    is_ours = module.__name__.partition(".")[0] == "nlitune"
    return not is_ours and not any(map(file.is_relative_to, _LIBRARIES))
