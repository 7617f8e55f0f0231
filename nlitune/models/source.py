"""A hash of a user's class, so that one version's results never stand in for another's.

It covers the class and whatever of the user's code the class names, in any module. Comments, layout
and the rest of those modules do not count, so a user can go on working there.
"""

import ast
import inspect
import symtable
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
_DEFINITION = ast.ClassDef | ast.FunctionDef


def source_hash(config: TrialConfig) -> str:
    """Of a trial's class, as it was when this process first used it. A built-in has none."""
    cls: Any = model_class(config)
    return "" if is_built_in(config) else _hash_of(cls)


def is_self_contained(config: TrialConfig) -> bool:
    """Whether all the code that the hash covers is in the class's own module."""
    cls, seen = model_class(config), set[tuple[str, str]]()
    list(_code_behind(sys.modules[cls.__module__], cls.__name__, seen))
    return all(module == cls.__module__ for module, _ in seen)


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
        defines = name in (_WHOLE_MODULE, *_names_set_by(statement, module))
        if defines:
            yield (code := ast.unparse(statement))
            for used in sorted(_globals_in(symtable.symtable(code, "", "exec"))):
                yield from _code_behind(module, used, seen)
        if defines or not isinstance(statement, _DEFINITION):
            for bound, origin, original in _imports(module, statement):
                if bound == "*":
                    yield from _code_in(origin, name, seen) or ()
                elif defines or bound == name:
                    yield from _code_in(origin, original, seen) or [f"{origin}:{original}"]
    value = getattr(module, name, None)
    if isinstance(value, ModuleType) and _is_users(value, seen):
        yield from _code_behind(value, _WHOLE_MODULE, seen)


def _code_in(origin: str, name: str, seen: set[tuple[str, str]]) -> Iterator[str] | None:
    """The code behind an imported name, or None if it is a library's."""
    try:  # an import inside a method may not have run yet
        module = __import__(origin, fromlist=[name or "__name__"])
    except ImportError:
        return None
    return _code_behind(module, name, seen) if _is_users(module, seen) else None


def _imports(module: ModuleType, statement: ast.stmt) -> Iterator[tuple[str, str, str]]:
    """Each name that a statement imports, with its module and what it is called there."""
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.asname or alias.name.partition(".")[0], alias.name, _WHOLE_MODULE
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                origin = resolve_name("." * node.level + (node.module or ""), module.__package__)
                yield from ((each.asname or each.name, origin, each.name) for each in node.names)


def _names_set_by(statement: ast.stmt, module: ModuleType) -> Iterator[str]:
    for node in [statement] if isinstance(statement, _DEFINITION) else ast.walk(statement):
        match node:
            case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
                yield name
            case ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name)))):
                # `a.append(b)` changes `a`, and `nlitune.optimize()` changes no module.
                if not isinstance(getattr(module, name, None), ModuleType):
                    yield name
            case ast.Name() | ast.Attribute() | ast.Subscript() if isinstance(node.ctx, ast.Store):
                yield from (part.id for part in ast.walk(node) if isinstance(part, ast.Name))


def _globals_in(scope: symtable.SymbolTable) -> set[str]:
    """The names that some code may look up in its module. A function's own variables are not."""
    is_function = isinstance(scope, symtable.Function)
    names = {s.get_name() for s in scope.get_symbols() if s.is_global() or not is_function}
    return names.union(*map(_globals_in, scope.get_children()))


def _source(thing: Any) -> str:
    with suppress(OSError, TypeError):
        return inspect.getsource(thing)
    return ""


def _is_users(module: ModuleType, seen: set[tuple[str, str]]) -> bool:
    """The class's own package is the user's even where it is installed among the libraries."""
    package = module.__name__.partition(".")[0]
    if any(name.partition(".")[0] == package for name, _ in seen):
        return True
    file = Path(getattr(module, "__file__", None) or _LIBRARIES[0])
    return package != "nlitune" and not any(map(file.is_relative_to, _LIBRARIES))
