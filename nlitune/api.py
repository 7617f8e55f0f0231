"""`nlitune.optimize`."""

import html
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import optuna
import pandas as pd
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from sqlalchemy import Connection

from nlitune.data.frames import store_frames
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.metrics import METRICS
from nlitune.results import learning
from nlitune.results.loading import results_of
from nlitune.results.ranking import ranked
from nlitune.search.distributions import inline_space
from nlitune.search.objects import SearchObjects, split_choice
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.names import Choices
from nlitune.specs.patterns import Patterns, names_of
from nlitune.storage.cells import is_complete, read_cells
from nlitune.storage.database import Database
from nlitune.storage.studies import read_by_uuid
from nlitune.workers.callbacks import Callback, check_callbacks
from nlitune.workers.options import RunOptions
from nlitune.workers.run import Progress, Run, requested_run
from nlitune.workers.selection import Request

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, kw_only=True)
class Optimization:
    """What `optimize` left in the database.

    Attributes:
        trials: A row for each trial of the selected studies, as `load_trials` gives them.
        skipped: For each study whose inputs could not be had, the reason.
        complete: Whether no study was skipped or deleted, and each has all of its results.
    """

    trials: pd.DataFrame
    skipped: Mapping[str, str]
    complete: bool
    _database: Database | None = field(default=None, repr=False)

    @property
    def winners(self) -> pd.DataFrame:
        """Each study's best finished trial, by the study's objective."""
        finished = self.trials[self.trials["state"].isin(["COMPLETE", "PRUNED"])]
        best = ranked(finished).drop_duplicates("study").index
        return finished[finished.index.isin(best)].reset_index(drop=True)

    @property
    def warnings(self) -> dict[str, str]:
        """For each study whose winner has learnt nothing, a sentence that says how it shows."""
        searches = self.winners.query("confirms == ''").to_dict("records")
        found = {winner["study"]: learning.warning("The winner", winner) for winner in searches}
        return {study: warning for study, warning in found.items() if warning}

    @cached_property
    def studies(self) -> dict[str, optuna.Study]:
        """The studies as Optuna's own objects, by name. They follow the database."""
        if self._database is None:
            return {}
        storage = self._database.optuna_storage()
        names = self.trials["study"].unique()
        return {name: optuna.load_study(study_name=name, storage=storage) for name in names}

    @property
    def study(self) -> optuna.Study:
        """The one study of this run, for `optuna.visualization` or `enqueue_trial`."""
        if len(self.studies) != 1:
            raise NlituneError(
                f"This run has {len(self.studies)} studies. Choose one from run.studies: "
                f"{', '.join(self.studies)}."
            )
        return next(iter(self.studies.values()))

    def __getstate__(self) -> dict[str, Any]:
        # A pickle holds the results, and neither a connection nor a password.
        return {key: getattr(self, key) for key in ("trials", "skipped", "complete")}

    def _repr_html_(self) -> str:
        winners = self.winners
        searched = dict.fromkeys(" ".join(winners["parameters"]).split())
        objectives = [METRICS[name] for name in winners["metric"].unique()]
        scores = dict.fromkeys([*(each.column for each in objectives), "dev_accuracy"])
        columns = ["study", *searched, "best_epoch", *scores, "test_accuracy"]
        rule = " or ".join(f"{each.superlative} {each.title}" for each in objectives) or "winner"
        state = f"{len(self.trials)} trials" + ("" if self.complete else ", not complete")
        skipped = "".join(f" Skipped {name}: {why}" for name, why in self.skipped.items())
        caption = html.escape(f"{state}. The {rule} of each study:{skipped}")
        table = winners[columns].to_html(index=False, na_rep="")
        warnings = (html.escape(f"{study}: {text}") for study, text in self.warnings.items())
        return f"<p>{caption}</p>{table}" + "".join(f"<p><b>{text}</b></p>" for text in warnings)


def optimize(
    studies: Patterns,
    *,
    datasets: Mapping[str, Any] | None = None,
    sampler: str | BaseSampler | None = None,
    trials: int | None = None,
    pruner: str | BasePruner | None = None,
    metric: str | None = None,
    protocol: str | None = None,
    space: str | Mapping[str, Any] | None = None,
    max_epochs: int | None = None,
    seed: int | None = None,
    seeds: int = 1,
    tag: str | None = None,
    precision: str | None = None,
    warm_start: Patterns = None,
    callbacks: Sequence[Callback] | None = None,
    progress: Progress = True,
    device: str = "auto",
    engine: str = "auto",
    workers: int = 1,
    threads: int | None = None,
    parallel: int = 4,
    lease_seconds: float = 60,
    checkpoint_seconds: float = 60,
    retry_failed: bool = False,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> Optimization:
    """Train whatever the named studies still lack, beside any other workers on the database.

    `studies` holds names, globs or groups. Most keywords are the options of `nlitune optimize`.
    Ctrl-C saves and releases the running cells before `KeyboardInterrupt` is raised. Messages go
    to the `nlitune` logger.

    Args:
        datasets: By name, a DataFrame with the columns premise, hypothesis and label; or a dict
            of `train`, `dev` and `test` frames, with an optional `language`; or a `DatasetDict`.
        sampler: A name, or any Optuna sampler.
        pruner: A name, or any Optuna pruner.
        metric: The objective on the dev split: "loss" (the default), "accuracy", "f1" or "mcc".
        space: A name, or for each parameter an Optuna distribution, a list or a value.
        callbacks: Called with (study, trial) for each trial that finishes, as by Optuna.
        progress: Whether to show progress in a notebook or on a terminal.
    """
    functions = check_callbacks(callbacks)
    sampler_name, sampler_object = split_choice("sampler", sampler, BaseSampler)
    pruner_name, pruner_object = split_choice("pruner", pruner, BasePruner)
    searched = space if space is None or isinstance(space, str) else inline_space(space)
    choices = Choices(
        sampler=sampler_name,
        space=searched,
        protocol=protocol,
        pruner=pruner_name,
        metric=metric,
        precision=precision,
        max_epochs=max_epochs,
        seed=seed,
        tag=tag,
    )
    if isinstance(studies, pd.DataFrame):
        raise NlituneError(
            'studies takes a name, as in "mine-cnn-glove". Pairs go in datasets={"mine": frame}.'
        )
    sources = names_of(warm_start, "warm_start")
    request = Request(names_of(studies), choices, trials, seeds, sources, _store(datasets))
    options = RunOptions(
        device=device,
        engine=engine,
        workers=workers,
        threads=threads,
        parallel=parallel,
        lease_seconds=lease_seconds,
        checkpoint_seconds=checkpoint_seconds,
        retry_failed=retry_failed,
    )
    objects = SearchObjects(sampler_object, pruner_object)
    with requested_run(request, options, objects=objects, storage=storage, config=config) as run:
        run.execute(functions, progress)
        outcome = run.database.read(_outcome, run)
    if not callable(progress):  # a caller's own display has its own summary
        for study, warning in outcome.warnings.items():
            logger.warning("%s: %s", study, warning)
    return outcome


def _store(datasets: object) -> dict[str, DatasetSpec]:
    if datasets is None:
        return {}
    # A dict of splits, given in place of a dict of datasets, has such keys.
    if not isinstance(datasets, Mapping) or "train" in datasets:
        raise NlituneError(
            'datasets must give each dataset a name, as in datasets={"mine": frame} or '
            'datasets={"mine": {"train": ..., "dev": ..., "test": ...}}. The study is then '
            '"mine-MODEL-EMBEDDING".'
        )
    return {name: store_frames(name, given, Home.locate()) for name, given in datasets.items()}


def _outcome(connection: Connection, run: Run) -> Optimization:
    studies = read_by_uuid(connection, run.studies)
    cells = read_cells(connection, studies)
    complete = sum(is_complete(study, cells[study.id]) for study in studies)
    return Optimization(
        trials=results_of(connection, studies).trials,
        skipped=run.skipped,
        complete=complete == len(run.studies) and not run.skipped,
        _database=run.database,
    )
