"""One call of `optimize`: open the studies, then put workers on them."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from nlitune.errors import InputUnavailableError, NlituneError
from nlitune.home import Home
from nlitune.search.objects import SearchObjects
from nlitune.specs.loading import Catalog, load_catalog
from nlitune.specs.study import StudySpec
from nlitune.specs.suffixes import PRUNERS, SAMPLERS
from nlitune.storage.checkpoint_files import folder_id
from nlitune.storage.connecting import open_database
from nlitune.storage.database import Database
from nlitune.storage.leases import Lease
from nlitune.storage.studies import Record
from nlitune.storage.url import storage_url
from nlitune.workers.callbacks import Callback, Callbacks
from nlitune.workers.claims import forgive_failures
from nlitune.workers.options import RunOptions
from nlitune.workers.selection import Request, Wanted, select_to_run, with_local_model
from nlitune.workers.stopping import stop_on_signals

logger = logging.getLogger(__name__)


@dataclass
class Run:
    """Studies that exist in the database, have been checked, and are ready for workers."""

    database: Database
    home: Home
    catalog: Catalog
    options: RunOptions
    objects: SearchObjects = field(default_factory=SearchObjects)
    studies: dict[str, StudySpec] = field(default_factory=dict)  # by UUID
    skipped: dict[str, str] = field(default_factory=dict)  # why, by name

    def execute(self, callbacks: Sequence[Callback] = ()) -> None:
        """Train until the studies are settled.

        On Ctrl-C or SIGTERM the workers save and release their cells. Then this raises
        `KeyboardInterrupt` or `SystemExit`, as the signal would have.
        """
        from nlitune.workers.processes import run_workers
        from nlitune.workers.worker import Assignment, work

        storage = self.database.url.render_as_string(hide_password=False)
        assignments = [
            Assignment(
                storage,
                self.home,
                self.catalog,
                self.studies,
                replace(self.options, device=device),
                Lease(device, folder_id(self.home), list(self.studies)),
                self.objects,
            )
            for device in self._devices()
        ]
        calls = Callbacks(callbacks, self.database, self.studies)
        with stop_on_signals() as stop:
            self.database.should_give_up = lambda: stop.signal is not None
            if len(assignments) == 1:
                work(assignments[0], stop, calls.call)
            else:
                with calls.watching(stop):
                    run_workers(self.database, assignments, stop)
        stop.resume_default()

    def _devices(self) -> list[str]:
        import torch

        from nlitune.training.engines import choose_device

        device = choose_device(self.options.device)
        if device.type == "cpu" or ":" in self.options.device:
            return [str(device)] * self.options.workers
        gpus = torch.cuda.device_count()
        return [f"cuda:{number % gpus}" for number in range(self.options.workers)]


def prepare(
    request: Request,
    options: RunOptions,
    *,
    objects: SearchObjects | None = None,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
    home: Home | None = None,
) -> Run:
    """Find, check and create the studies, so that every mistake shows before training starts."""
    catalog, home, url = load_catalog(config), home or Home.locate(), storage_url(storage)
    if url.get_backend_name() == "sqlite" and not Path(str(url.database)).exists():
        select_to_run(None, catalog, home, request)  # a misspelt name creates no file
    with _new_run(storage, home, catalog, options) as run:
        run.objects = objects or run.objects
        _open_all(run, run.database.read(select_to_run, catalog, home, request), request.trials)
    return run


def prepare_specs(
    specs: Sequence[StudySpec],
    options: RunOptions,
    *,
    same_data_as: Record | None = None,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> Run:
    """The same for ready-made specs, which go by their own names."""
    catalog = load_catalog(config)
    wanted = [Wanted(spec.name, with_local_model(catalog, spec)) for spec in specs]
    with _new_run(storage, Home.locate(), catalog, options) as run:
        _open_all(run, wanted, None, same_data_as)
    return run


@contextmanager
def _new_run(
    storage: str | None, home: Home, catalog: Catalog, options: RunOptions
) -> Iterator[Run]:
    run = Run(open_database(storage, create=True), home, catalog, options)
    try:
        yield run
    except BaseException:
        run.database.close()
        raise


def _open_all(
    run: Run, selection: Sequence[Wanted], trials: int | None, same_data_as: Record | None = None
) -> None:
    # torch takes seconds to import; names come first.
    from nlitune.workers.opening import data_changes, open_study
    from nlitune.workers.preparing import prepare_study

    everything = [wanted.spec for wanted in selection]
    said: set[str] = set()

    def say_once(level: int, *messages: str) -> None:
        for message in (message for message in messages if message not in said):
            said.add(message)
            logger.log(level, "%s", message)

    for wanted in selection:
        spec = wanted.spec
        try:
            _require_objects(wanted, run.objects)
            prepared = prepare_study(run.catalog, run.home, spec, run.options, everything)
        except InputUnavailableError as error:
            if wanted.by_name:
                raise
            run.skipped[wanted.name] = str(error)
            say_once(logging.WARNING, str(error))
            logger.warning("Skipping %s, whose inputs cannot be had.", wanted.name)
            continue
        data = prepared.task.data
        if same_data_as and spec.premises and (changes := data_changes(same_data_as, data)):
            raise NlituneError(f'Since "{spec.confirms}" was run, {changes[0]}. Put them back.')
        dataset = spec.dataset_in(run.catalog, run.home)
        study = open_study(run.database, run.home, wanted.name, spec, dataset, prepared, trials)
        run.studies[study.uuid] = spec
        covered = f"; {data.coverage:.1%} of the tokens have a vector" * bool(data.vectors.size)
        say_once(
            logging.INFO,
            f"{spec.dataset} with {spec.embedding}: {len(data.train):,} training, "
            f"{len(data.dev):,} dev and {len(data.test):,} test pairs{covered}.",
        )
        say_once(logging.WARNING, *data.warnings, *prepared.backend.notes, *study.record.cautions)
        if reason := prepared.backend.fallback_reason:
            say_once(logging.INFO, f"{spec.model.name} takes the reference engine: {reason}")
        if trials and trials != study.planned:
            logger.info("%s has %d trials planned, not %d.", study.name, study.planned, trials)
        if run.options.retry_failed:
            run.database.write(forgive_failures, study.uuid)
    if not run.studies:
        raise InputUnavailableError("None of the selected studies has its inputs; see above.")


def _require_objects(wanted: Wanted, objects: SearchObjects) -> None:
    for kind, known in (("sampler", SAMPLERS), ("pruner", PRUNERS)):
        if (label := getattr(wanted.spec, kind)) not in (*known, *objects.labels):
            raise InputUnavailableError(
                f'Study "{wanted.name}" needs its own {kind}, a {label.partition("-")[0]} object, '
                "which this worker lacks, so the study is left alone. To go on with it, make the "
                "same call of nlitune.optimize again."
            )
