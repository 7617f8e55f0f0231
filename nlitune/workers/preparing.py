"""What a worker needs in hand to train a study: its task, engine, sampler and pruner."""

import platform
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version

import torch
from pydantic import ValidationError

from nlitune.data.loading import load_data
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.results.tables import DETAIL_COLUMNS, SCORE_COLUMNS, SETTING_COLUMNS
from nlitune.search.pruners import Pruner
from nlitune.search.samplers import Sampler
from nlitune.specs.loading import Catalog
from nlitune.specs.spec import Parameters, complaint
from nlitune.specs.study import StudySpec
from nlitune.storage.optuna_tables import Attributes
from nlitune.training.engines import Backend, choose_backend, choose_device
from nlitune.training.sizing import count_weights
from nlitune.training.task import Task
from nlitune.workers.options import RunOptions


@dataclass(frozen=True)
class PreparedStudy:
    task: Task
    backend: Backend
    sampler: Sampler
    pruner: Pruner
    # Each cell's count of weights. A sampler's points are not known ahead, so it has one figure
    # for all: the largest in its space.
    weights: list[int]

    def cost(self, cell: int) -> float:
        """Grows with a cell's time and memory, and compares across studies."""
        return self.weights[cell if self.sampler.name == "grid" else 0] * len(self.task.data.train)

    def provenance(self) -> Attributes:
        """What each trial records about where it ran."""
        device = self.backend.device
        libraries = {name: version(name) for name in ("nlitune", "torch", "numpy", "optuna")}
        return {
            "engine": self.backend.engine,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "versions": {"python": platform.python_version(), **libraries},
        }


def equip(
    catalog: Catalog,
    home: Home,
    settings: StudySpec,
    options: RunOptions,
    later: Iterable[StudySpec] = (),
) -> PreparedStudy:
    """Load the data, and refuse now whatever would fail in every trial.

    A vector file that has to be read is read for the `later` studies' corpora in the same pass.
    """
    device = choose_device(options.device)
    sampler = Sampler(settings)
    probes = settings.space.probes() or [{}]
    for point in probes:
        _check_point(settings, point)
    others = {other.dataset for other in later if other.embedding == settings.embedding}
    data = load_data(
        catalog.datasets[settings.dataset],
        catalog.embeddings[settings.embedding],
        home,
        others=[catalog.datasets[name] for name in sorted(others - {settings.dataset})],
    )
    protocol = settings.protocol
    task = Task(data, settings.dataset, settings.embedding, settings.model, protocol, settings.seed)
    return PreparedStudy(
        task=task,
        backend=choose_backend(options.engine, device, task, probes),
        sampler=sampler,
        pruner=Pruner.for_horizon(
            settings.pruner, protocol.max_epochs or max(protocol.patience, protocol.min_epochs)
        ),
        weights=count_weights(task, sampler.grid) or [max(count_weights(task, probes))],
    )


def _check_point(settings: StudySpec, point: Parameters) -> None:
    where = f"[spaces.{settings.space.name}]"
    for name in point.keys() & {*SETTING_COLUMNS, *SCORE_COLUMNS, *DETAIL_COLUMNS}:
        raise NlituneError(f'{where} cannot search "{name}": the results have such a column.')
    for name in ("learning_rate", "l2"):
        value = point.get(name, 0)
        if isinstance(value, bool | str) or value < 0:
            raise NlituneError(f"{where} {name} must be a number of at least 0, not {value!r}.")
    try:
        settings.protocol.overridden_by(point)
    except ValidationError as error:
        raise NlituneError(f"{where} {complaint(error)[1]}") from None
