"""One run of some studies: open them, then put workers on them."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from nlitune.errors import InputUnavailableError
from nlitune.home import Home
from nlitune.results.progress import showing_progress
from nlitune.search.objects import SearchObjects
from nlitune.specs.loading import Catalog, load_catalog
from nlitune.specs.study import PRUNERS, SAMPLERS
from nlitune.storage.checkpoint_files import folder_id
from nlitune.storage.connecting import open_database
from nlitune.storage.database import Database
from nlitune.storage.leases import Lease
from nlitune.storage.url import storage_url
from nlitune.workers.callbacks import Callback, Callbacks
from nlitune.workers.claims import forgive_failures
from nlitune.workers.options import RunOptions
from nlitune.workers.selection import Request, Selected, refusal, select_to_run
from nlitune.workers.stopping import Stop, stop_on_signals

# Whatever needs torch is imported late: that takes seconds, and a misspelt name should not wait.
if TYPE_CHECKING:
    from nlitune.workers.local import LocalStudy
    from nlitune.workers.opening import OpenStudy
    from nlitune.workers.worker import Assignment

logger = logging.getLogger(__name__)

Progress = bool | Callable[["Run"], AbstractContextManager[object]]
"""Whether to show a run's progress, or a function that shows it for as long as its block lasts."""


@dataclass
class Run:
    """Studies that exist in the database, have been checked, and are ready for workers."""

    database: Database
    home: Home
    options: RunOptions
    objects: SearchObjects = field(default_factory=SearchObjects)
    studies: dict[str, "OpenStudy"] = field(default_factory=dict)  # by UUID
    skipped: dict[str, str] = field(default_factory=dict)  # why, by name

    def add(self, name: str, local: "LocalStudy", trials: int | None = None) -> None:
        """Open a study, and say what the user should know of it and has not been told."""
        from nlitune.workers.opening import open_study

        opened = open_study(self.database, name, local, self.options, trials)
        said = {note for earlier in self.studies.values() for note in earlier.notes}
        for level, message in (note for note in dict.fromkeys(opened.notes) if note not in said):
            logger.log(level, "%s", message)
        if self.options.retry_failed:
            self.database.write(forgive_failures, opened.study.uuid)
        for earlier in self.studies.values():  # many studies' data need not fit in memory at once
            earlier.local.loaded = {}
        self.studies[opened.study.uuid] = opened

    def execute(self, callbacks: Sequence[Callback] = (), progress: Progress = False) -> None:
        """Train until the studies are settled.

        On Ctrl-C or SIGTERM the workers save and release their cells. Then this raises
        `KeyboardInterrupt` or `SystemExit`, as the signal would have.
        """
        from nlitune.workers.processes import run_workers
        from nlitune.workers.worker import Assignment

        storage = self.database.url.render_as_string(hide_password=False)
        assignments = [
            Assignment(
                storage,
                self.home,
                self.studies,
                replace(self.options, device=device),
                Lease(device, folder_id(self.home), list(self.studies)),
                self.objects,
            )
            for device in self._devices()
        ]
        calls = Callbacks(callbacks, self.database, self.studies)
        with self._shown(progress):
            with stop_on_signals() as stop:
                self.database.should_give_up = lambda: stop.signal is not None
                if len(assignments) == 1:
                    assignments = _work_here(assignments[0], stop, calls.call)
                if assignments:
                    with calls.watching(stop):
                        run_workers(self.database, assignments, stop)
            stop.resume_default()

    def _shown(self, progress: Progress) -> AbstractContextManager[object]:
        if callable(progress):
            return progress(self)
        return showing_progress(self.database, self.studies) if progress else nullcontext()

    def _devices(self) -> list[str]:
        import torch

        from nlitune.training.engines import choose_device

        device = choose_device(self.options.device)
        if device.type == "cpu" or ":" in self.options.device:
            return [str(device)] * self.options.workers
        gpus = torch.cuda.device_count()
        return [f"cuda:{number % gpus}" for number in range(self.options.workers)]


def _work_here(
    assignment: "Assignment", stop: Stop, on_trials_ended: Callable[[], None]
) -> list["Assignment"]:
    """Work in this process while that is safe. Returns what is left for another."""
    from nlitune.training.devices import free_memory
    from nlitune.training.faults import Faulted
    from nlitune.workers.worker import work

    while not assignment.needs_own_process:
        if assignment.faults:
            free_memory()
        try:
            work(assignment, stop, on_trials_ended)
        except Faulted as faulted:
            assignment = assignment.after(faulted.fault)
        else:
            return []
    return [assignment]


@contextmanager
def new_run(storage: str | None, home: Home, options: RunOptions) -> Iterator[Run]:
    """A run with no studies yet."""
    with closing(open_database(storage, create=True)) as database:
        yield Run(database, home, options)


@contextmanager
def requested_run(
    request: Request,
    options: RunOptions,
    *,
    objects: SearchObjects | None = None,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
    home: Home | None = None,
) -> Iterator[Run]:
    """Find, check and create the studies, so that every mistake shows before training starts."""
    catalog, home, url = load_catalog(config), home or Home.locate(), storage_url(storage)
    if url.get_backend_name() == "sqlite" and not Path(str(url.database)).exists():
        select_to_run(None, catalog, home, request)  # a misspelt name creates no file
    with new_run(storage, home, options) as run:
        run.objects = objects or run.objects
        selection = run.database.read(select_to_run, catalog, home, request)
        for selected in selection:
            try:
                _require_objects(selected, run.objects)
                run.add(
                    selected.name,
                    _on_this_machine(selected, selection, catalog, home),
                    request.trials,
                )
            except InputUnavailableError as error:
                if selected.by_name:
                    raise
                if str(error) not in run.skipped.values():
                    logger.warning("%s", error)
                logger.warning("Skipping %s, whose inputs cannot be had.", selected.name)
                run.skipped[selected.name] = str(error)
        if not run.studies:
            raise InputUnavailableError("None of the selected studies has its inputs; see above.")
        yield run


def _on_this_machine(
    selected: Selected, selection: Sequence[Selected], catalog: Catalog, home: Home
) -> "LocalStudy":
    from nlitune.workers.local import ChangedError
    from nlitune.workers.resolving import locate, require_same_class, resolve

    spec = selected.spec
    if spec.is_draft:
        alike = {s.spec.base.dataset for s in selection if s.spec.embedding == spec.embedding}
        later = alike & catalog.datasets.keys() - {spec.base.dataset}
        return resolve(spec, catalog, home, [catalog.datasets[name] for name in sorted(later)])
    try:
        local = locate(spec, catalog, home, heed_toml=True)
        require_same_class(spec)
    except ChangedError as change:
        raise refusal(selected.name, [str(change)]) from None
    return local


def _require_objects(selected: Selected, objects: SearchObjects) -> None:
    for kind, known in (("sampler", SAMPLERS), ("pruner", PRUNERS)):
        if (label := getattr(selected.spec, kind)) not in (*known, *objects.labels):
            raise InputUnavailableError(
                f'Study "{selected.name}" needs its own {kind}, a {label.partition("-")[0]} '
                "object, which this worker lacks, so the study is left alone. To go on with it, "
                "make the same call of nlitune.optimize again."
            )
