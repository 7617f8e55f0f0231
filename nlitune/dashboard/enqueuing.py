"""A point that a visitor typed, checked and enqueued. optuna-dashboard has no way to add one."""

import math
import threading
from contextlib import suppress
from pathlib import Path

from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.search.objects import SearchObjects
from nlitune.search.search import Search
from nlitune.specs.loading import load_catalog
from nlitune.specs.spaces import Range
from nlitune.specs.spec import Value
from nlitune.specs.trial import TrialConfig
from nlitune.storage import by_hand
from nlitune.storage.database import Database
from nlitune.storage.studies import Study

_building = threading.Lock()  # building a network sets hooks and seeds for the whole process


def enqueue(database: Database, study: Study, typed: object, config: Path | None) -> None:
    """`typed` maps parameters to their values as text."""
    if not isinstance(typed, dict):
        raise NlituneError("it must be a JSON object of parameters and their values.")
    spec, search = study.spec, Search(study.spec, SearchObjects())
    point = search.check_enqueued(
        {
            name: _read(name, str(text).strip(), spec.space.axes.get(name, ()))
            for name, text in typed.items()
        }
    )
    with _building:
        _try_building(study, spec.config(next(iter(spec.space.probes()), {}) | point), config)
    database.write(by_hand.enqueue, study.uuid, point, [cell.parameters for cell in search.grid])


def _try_building(study: Study, trial: TrialConfig, config: Path | None) -> None:
    """Only a model knows which values it takes. One whose data is not here is left to a worker."""
    # These import torch, which watching does not need.
    from nlitune.models.building import build_model
    from nlitune.models.classes import is_built_in
    from nlitune.workers.resolving import locate

    local, home = None, Home.locate()
    if is_built_in(trial) and trial.reads == "vectors":  # it takes vectors of any size
        build_model(trial, embedding_size=8, classes=len(study.record.label_names))
    elif (home.checkpoints / study.uuid).is_dir():  # it ran here, so there is nothing to download
        with suppress(NlituneError):
            local = locate(study.spec, load_catalog(config), home, heed_toml=False)
    if local:
        local.size(trial)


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
