"""A point that a visitor typed, as an enqueued trial. optuna-dashboard has no way to add one."""

import math

import optuna
from optuna.storages import BaseStorage

from nlitune.errors import NlituneError
from nlitune.search.objects import SearchObjects
from nlitune.search.search import Search
from nlitune.specs.spaces import Range
from nlitune.specs.spec import Value
from nlitune.storage.studies import Study


def enqueue(storage: BaseStorage, study: Study, typed: object) -> None:
    """`typed` maps parameters to their values as text."""
    if not isinstance(typed, dict):
        raise NlituneError("it must be a JSON object of parameters and their values.")
    axes = study.spec.space.axes
    point = {
        name: _read(name, str(text).strip(), axes.get(name, ())) for name, text in typed.items()
    }
    point = Search(study.spec, SearchObjects()).check_enqueued(point)
    optuna.load_study(study_name=study.name, storage=storage).enqueue_trial(point)


def _read(name: str, text: str, axis: tuple[Value, ...] | Range) -> Value:
    choices = {} if isinstance(axis, Range) else {str(choice): choice for choice in axis}
    if text in choices:
        return choices[text]
    if choices and isinstance(axis, tuple) and isinstance(axis[0], str | bool):
        raise NlituneError(f'{name} must be one of {", ".join(choices)}, not "{text}".')
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise NlituneError(f'{name} must be a number such as 0.5 or 1e-4, not "{text}".')
