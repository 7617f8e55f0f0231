"""What a worker needs in hand to train a study: its task, its engine and its cells' sizes."""

import platform
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version

import torch
from pydantic import ValidationError

from nlitune.data.loading import load_data
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.results.tables import DETAIL_COLUMNS, SCORE_COLUMNS, SETTING_COLUMNS
from nlitune.search.samplers import grid_proposals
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
    # Each grid cell's count of weights, and last the most in the space, for any other cell.
    weights: list[int]

    def cost(self, cell: int) -> float:
        """Grows with a cell's time and memory, and compares across studies."""
        return self.weights[min(cell, len(self.weights) - 1)] * len(self.task.data.train)

    def trained_weights(self, parameters: Parameters) -> int:
        return sum(w.numel() for w in self.task.build(parameters).parameters() if w.requires_grad)

    @cached_property
    def provenance(self) -> Attributes:
        """What each trial records about where it ran."""
        device = self.backend.device
        libraries = {name: version(name) for name in ("nlitune", "torch", "numpy", "optuna")}
        return {
            "engine": self.backend.engine,
            "precision": self.backend.precision,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
            "versions": {"python": platform.python_version(), **libraries},
        }


def prepare_study(
    catalog: Catalog,
    home: Home,
    spec: StudySpec,
    options: RunOptions,
    later: Iterable[StudySpec] = (),
) -> PreparedStudy:
    """Load the data, and refuse now whatever would fail in every trial.

    A vector file that has to be read is read for the `later` studies' corpora in the same pass.
    """
    device = choose_device(options.device)
    grid = [cell.parameters for cell in grid_proposals(spec)] if spec.sampler == "grid" else []
    probes = spec.space.probes() or [{}]
    for point in probes:
        _check_point(spec, point)
    others = {other.dataset: other for other in later if other.embedding == spec.embedding}
    data = load_data(
        spec.dataset_in(catalog, home),
        catalog.embeddings[spec.embedding],
        home,
        others=[others[name].dataset_in(catalog, home) for name in others if name != spec.dataset],
    )
    task = Task(
        data, spec.dataset, spec.embedding, spec.model, spec.protocol, spec.seed, spec.precision
    )
    weights = count_weights(task, grid or probes)
    return PreparedStudy(
        task=task,
        backend=choose_backend(options.engine, device, task, probes),
        weights=[*weights[: len(grid)], max(weights)],
    )


def _check_point(spec: StudySpec, point: Parameters) -> None:
    where = "The space" if spec.space.inline else f"[spaces.{spec.space.name}]"
    for name in point.keys() & {*SETTING_COLUMNS, *SCORE_COLUMNS, *DETAIL_COLUMNS}:
        raise NlituneError(f'{where} cannot search "{name}": the results have such a column.')
    for name in ("learning_rate", "l2"):
        value = point.get(name, 0)
        if isinstance(value, bool | str) or value < 0:
            raise NlituneError(f"{where} {name} must be a number of at least 0, not {value!r}.")
    try:
        spec.protocol.overridden_by(point)
    except ValidationError as error:
        raise NlituneError(f"{where} {complaint(error)[1]}") from None
