"""One call of `optimize`: open the studies, then put workers on them."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from nlitune.errors import InputUnavailableError, NlituneError, require_at_least
from nlitune.home import Home
from nlitune.specs.loading import Catalog, load_catalog
from nlitune.specs.names import Choices
from nlitune.specs.study import StudySpec
from nlitune.storage.checkpoint_files import shelf_id
from nlitune.storage.connecting import open_database
from nlitune.storage.database import Database
from nlitune.storage.leases import Lease
from nlitune.storage.selection import Wanted, select_to_run
from nlitune.storage.studies import read_studies
from nlitune.storage.url import storage_url
from nlitune.workers.claims import forgive_failures
from nlitune.workers.opening import open_study
from nlitune.workers.options import RunOptions
from nlitune.workers.stopping import stop_on_signals

logger = logging.getLogger(__name__)


@dataclass
class Run:
    """Studies that exist in the database, have been checked, and are ready for workers."""

    database: Database
    home: Home
    catalog: Catalog
    options: RunOptions
    studies: dict[str, StudySpec] = field(default_factory=dict)  # by UUID
    skipped: dict[str, str] = field(default_factory=dict)  # why, by name

    def execute(self) -> None:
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
                Lease(device, shelf_id(self.home), list(self.studies)),
            )
            for device in self._devices()
        ]
        with stop_on_signals() as stop:
            if len(assignments) == 1:
                work(assignments[0], stop)
            else:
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
    patterns: Sequence[str],
    choices: Choices,
    options: RunOptions,
    *,
    trials: int | None = None,
    seeds: int = 1,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
    home: Home | None = None,
) -> Run:
    """Find, check and create the studies, so that every mistake shows before training starts."""
    require_at_least(1, "trials", trials)
    require_at_least(1, "seeds", seeds)
    if not patterns:
        raise NlituneError("Name a study with --study. `nlitune list` shows what can be run.")
    catalog = load_catalog(config)
    url = storage_url(storage)
    if url.get_backend_name() == "sqlite" and not Path(str(url.database)).exists():
        select_to_run(catalog, [], patterns, choices, seeds)  # a misspelt name creates no file
    run = Run(open_database(storage, create=True), home or Home.locate(), catalog, options)
    try:
        stored = run.database.read(read_studies)
        _open_all(run, select_to_run(catalog, stored, patterns, choices, seeds), trials)
    except BaseException:
        run.database.close()
        raise
    return run


def _open_all(run: Run, selection: Sequence[Wanted], trials: int | None) -> None:
    # torch takes seconds to import; names come first.
    from nlitune.workers.preparing import equip

    everything = [wanted.settings for wanted in selection]
    said: set[str] = set()

    def say_once(level: int, message: str) -> None:
        if message not in said:
            said.add(message)
            logger.log(level, "%s", message)

    for wanted in selection:
        settings = wanted.settings
        try:
            equipment = equip(run.catalog, run.home, settings, run.options, everything)
        except InputUnavailableError as error:
            if wanted.by_name:
                raise
            run.skipped[wanted.name] = str(error)
            say_once(logging.WARNING, str(error))
            logger.warning("Skipping %s, whose inputs cannot be had.", wanted.name)
            continue
        data = equipment.task.data
        study = open_study(run.database, wanted.name, settings, data, trials)
        run.studies[study.uuid] = settings
        say_once(
            logging.INFO,
            f"{settings.dataset} with {settings.embedding}: {len(data.train):,} training, "
            f"{len(data.dev):,} dev and {len(data.test):,} test pairs; "
            f"{data.coverage:.1%} of the tokens have a vector.",
        )
        for warning in data.warnings:
            say_once(logging.WARNING, warning)
        if reason := equipment.backend.fallback_reason:
            say_once(logging.INFO, f"{settings.model.name} takes the reference engine: {reason}")
        if trials and trials != study.planned:
            logger.info("%s has %d trials planned, not %d.", study.name, study.planned, trials)
        if run.options.retry_failed:
            run.database.write(forgive_failures, study.uuid)
    if not run.studies:
        raise InputUnavailableError("None of the selected studies has its inputs; see above.")
