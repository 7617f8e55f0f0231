"""`nlitune.optimize`."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass

import pandas as pd
from sqlalchemy import Connection

from nlitune.results.loading import results_of
from nlitune.results.status import status_of
from nlitune.specs.names import Choices
from nlitune.storage.studies import read_by_uuid
from nlitune.workers.options import RunOptions
from nlitune.workers.run import Run, prepare


@dataclass(frozen=True, eq=False, kw_only=True)
class Optimization:
    """What `optimize` left in the database.

    Attributes:
        trials: A row for each trial of the selected studies, as `load_trials` gives them.
        skipped: For each study whose inputs could not be had, the reason.
        complete: Whether no study was skipped or deleted, and every cell has its result.
    """

    trials: pd.DataFrame
    skipped: Mapping[str, str]
    complete: bool

    @property
    def winners(self) -> pd.DataFrame:
        """Each study's finished trial with the lowest dev loss."""
        finished = self.trials[self.trials["state"].isin(["COMPLETE", "PRUNED"])]
        best = finished.groupby("study", sort=False)["dev_loss"].idxmin()
        return finished.loc[best].reset_index(drop=True)


def optimize(
    studies: str | Iterable[str],
    *,
    sampler: str | None = None,
    trials: int | None = None,
    pruner: str | None = None,
    protocol: str | None = None,
    space: str | None = None,
    max_epochs: int | None = None,
    seed: int | None = None,
    seeds: int = 1,
    tag: str | None = None,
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

    `studies` holds names, globs or groups, and each keyword is the option of `nlitune optimize`
    with the same name. Ctrl-C saves and releases the running cells before `KeyboardInterrupt` is
    raised. Messages go to the `nlitune` logger.

    Example:
        >>> optimize("sick-concat-glove", protocol="quick").winners  # doctest: +SKIP
    """
    run = prepare(
        [studies] if isinstance(studies, str) else list(studies),
        Choices(sampler, space, protocol, pruner, max_epochs, seed, tag),
        RunOptions(
            device=device,
            engine=engine,
            workers=workers,
            threads=threads,
            parallel=parallel,
            lease_seconds=lease_seconds,
            checkpoint_seconds=checkpoint_seconds,
            retry_failed=retry_failed,
        ),
        trials=trials,
        seeds=seeds,
        storage=storage,
        config=config,
    )
    with closing(run.database):
        run.execute()
        return run.database.read(_outcome, run)


def _outcome(connection: Connection, run: Run) -> Optimization:
    studies = read_by_uuid(connection, run.studies)
    complete = sum(study.is_complete for study in status_of(connection, studies).studies)
    return Optimization(
        trials=results_of(connection, studies).trials,
        skipped=run.skipped,
        complete=complete == len(run.studies) and not run.skipped,
    )
