"""Sampler and pruner objects from the user, and the labels by which studies know them."""

import functools
import inspect
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from types import CellType, CodeType
from typing import Any

import cloudpickle
import numpy as np
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler, QMCSampler

from nlitune.errors import NlituneError
from nlitune.specs.names import ObjectLabel
from nlitune.specs.spec import digest

_labels: dict[int, ObjectLabel] = {}


@dataclass(frozen=True)
class SearchObjects:
    """The objects that one call was given."""

    sampler: BaseSampler | None = None
    pruner: BasePruner | None = None

    @property
    def labels(self) -> set[str]:
        return {label_of(each) for each in (self.sampler, self.pruner) if each is not None}

    @property
    def ids(self) -> tuple[int, int]:
        return id(self.sampler), id(self.pruner)

    def __reduce__(self) -> tuple[Any, ...]:
        # By value, so that a class from a notebook reaches the other local workers.
        return _unpack, (cloudpickle.dumps((self.sampler, self.pruner)),)


def split_choice(
    kind: str, given: Any, base: type[BaseSampler | BasePruner]
) -> tuple[str | None, Any]:
    """An argument as the word for a study's name, and as an object if it is one."""
    if isinstance(given, base):
        return label_of(given), given
    if given is None or isinstance(given, str):
        return given, None
    example = "GPSampler(seed=0)" if base is BaseSampler else "PercentilePruner(25)"
    raise NlituneError(
        f"{kind} must be a name or an instance of optuna.{kind}s.{base.__name__}, as in "
        f"{kind}=optuna.{kind}s.{example}, not {given!r}."
    )


def label_of(given: BaseSampler | BasePruner) -> ObjectLabel:
    """Its class and a hash of its settings, as they were when it was first seen."""
    if id(given) not in _labels:
        _labels[id(given)] = ObjectLabel(f"{type(given).__name__}-{digest(_settings(given))}")
        weakref.finalize(given, _labels.pop, id(given))
    return _labels[id(given)]


def _settings(value: Any, depth: int = 0) -> object:
    """What can be known to be the same each time that a program builds this value."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if depth < 6 and (parts := _parts(value)) is not None:
        return _settings(parts, depth)
    if inspect.isroutine(value) or inspect.isclass(value):
        return value.__qualname__
    if isinstance(value, np.random.RandomState):  # Optuna makes one at once only for a seed
        return _settings(value.get_state()[1][:4].tolist())  # type: ignore[index]
    if isinstance(value, np.generic | np.ndarray):
        return _settings(value.tolist(), depth)
    if depth < 6 and isinstance(value, list | tuple):
        return [_settings(each, depth + 1) for each in value]
    if depth < 6 and isinstance(value, Mapping):
        return {str(key): _settings(each, depth + 1) for key, each in value.items()}
    is_part = isinstance(value, BaseSampler | BasePruner)
    if is_part or type(value).__module__.startswith("optuna."):
        fields = dict(getattr(value, "__dict__", {}))
        if isinstance(value, QMCSampler) and value._seed >= 2**32:  # drawn, for want of a seed
            del fields["_seed"]
        return [type(value).__name__, _settings(fields, depth + 1)]
    return type(value).__name__


def _parts(value: Any) -> object:
    """What decides the answers of a user's function, or of its like. None for anything else."""
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if not callable(value) or inspect.isclass(value):
        return None
    if str(getattr(value, "__module__", "")).startswith("optuna."):
        return None
    if inspect.ismethod(value):
        return [value.__func__, getattr(value.__self__, "__dict__", None)]
    if inspect.isfunction(value):
        code = value.__code__
        enclosed = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]
        named = {name: value.__globals__.get(name) for name in _names(code)}
        return [_text(code), value.__defaults__, value.__kwdefaults__, enclosed, named]
    return value.__call__ if inspect.ismethod(value.__call__) else None


def _text(code: CodeType) -> str:
    """Its instructions, without the place where they were written."""
    constants = [
        _text(each)
        if isinstance(each, CodeType)
        else repr(sorted(map(repr, each)) if isinstance(each, frozenset) else each)
        for each in code.co_consts
    ]
    return digest([code.co_code.hex(), code.co_names, constants], 16)


def _names(code: CodeType) -> set[str]:
    inner = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return {*code.co_names}.union(*inner)


def _unpack(packed: bytes) -> SearchObjects:
    return SearchObjects(*cloudpickle.loads(packed))
