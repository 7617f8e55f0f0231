"""`nlitune.retrain`: a winner's parameters as a study of one trial, and that trial as a model.

The study lives in a database of the home's own, until its model is saved.
"""

import logging
import os
from contextlib import suppress
from typing import Any, Literal

from nlitune import phrases
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.housekeeping.deleting import delete_studies
from nlitune.migrations.retrainings import adopt_checkpoint
from nlitune.models.classes import require_trusted
from nlitune.models.source import source_hash
from nlitune.results.rows import TrialRow, read_rows
from nlitune.results.winner import find_winner
from nlitune.serving.exporting import weights_of
from nlitune.serving.folder import Destination
from nlitune.serving.model import TrainedModel
from nlitune.serving.saving import DEFAULT_VOCABULARY, Trained, first_vectors, row_count, save_model
from nlitune.serving.trust import source_of
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.loading import Catalog, load_catalog
from nlitune.specs.names import Choices
from nlitune.specs.patterns import OptunaStudy, name_of
from nlitune.storage.checkpoint_files import checkpoint_name, checkpoint_path
from nlitune.storage.studies import read_studies
from nlitune.storage.url import sqlite_url
from nlitune.workers.local import ChangedError, LocalStudy
from nlitune.workers.options import RunOptions
from nlitune.workers.resolving import locate, readings_of, with_data
from nlitune.workers.run import Progress, Run, new_run

logger = logging.getLogger(__name__)

SAVE_SECONDS = 30


def retrain(
    study: str | OptunaStudy,
    *,
    out: str | os.PathLike[str],
    trial: int | None = None,
    dataset: str | None = None,
    protocol: str | None = None,
    max_epochs: int | None = None,
    seed: int | None = None,
    precision: str | None = None,
    progress: Progress = True,
    device: str = "auto",
    engine: str = "auto",
    threads: int | None = None,
    vocabulary: int | Literal["all"] = DEFAULT_VOCABULARY,
    overwrite: bool = False,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> TrainedModel:
    """Train the parameters of the best trial, or of `trial`, afresh, and save as `export` does.

    `dataset`, `protocol`, `max_epochs`, `seed` and `precision` default to the study's own. No
    trial is added to the database. After an interruption, the same call goes on.
    """
    study, count, catalog = name_of(study), row_count(vocabulary), load_catalog(config)
    changes = Choices(protocol=protocol, max_epochs=max_epochs, seed=seed, precision=precision)
    changes.check(catalog)
    options = RunOptions(
        device=device,
        engine=engine,
        threads=threads,
        checkpoint_seconds=SAVE_SECONDS,
        retry_failed=True,
    )
    home, winner = Home.locate(), find_winner(storage, study, trial)
    dataset = dataset or winner.config.dataset
    destination = Destination.checked(
        out, ("retrain", study, dataset), overwrite, winner.study.uuid
    )
    local = _study_of_one(winner, dataset, changes, catalog, home)
    # Read now, so that a fault in the file does not wait for the end of a long training.
    vectors = first_vectors(local, count)
    with new_run(sqlite_url(home.retrainings), home, options) as run:
        row = _train(run, local, catalog, progress)
        trained = Trained("retrain", row, local, weights_of(row, home))
        model = save_model(destination, winner, trained, vectors)
        _forget(run, row)
    return model


def _study_of_one(
    winner: TrialRow, dataset: str, changes: Choices, catalog: Catalog, home: Home
) -> LocalStudy:
    stored, point = winner.study.spec, dict(winner.parameters)
    require_trusted(stored.base, catalog)
    fields: dict[str, Any] = {"dataset": dataset, "source": source_hash(stored.base)}
    if changes.protocol:
        fields |= catalog.protocols[changes.protocol].training_keys
        if "metric" in stored.choices:
            fields["select"] = stored.objective.column
    fields |= {key: value for key, value in changes.given().items() if key != "protocol"}
    if changes.max_epochs and "train_epochs" in point.keys() - {*stored.model_axes}:
        point["train_epochs"] = changes.max_epochs
    spec = stored.at(point).but(
        base=stored.base.but(**fields), protocol=changes.protocol or stored.protocol
    )
    pairs = _todays_pairs(winner, catalog, home) if dataset == stored.base.dataset else None
    local = with_data(spec, pairs or catalog.datasets[dataset], catalog, home)
    config = local.spec.only_trial
    name = f"{winner.study.name}.retrain-{config.key[1:7]}"
    local.spec = local.spec.but(name=name + f".e{config.max_epochs}" * bool(config.max_epochs))
    return local


def _todays_pairs(winner: TrialRow, catalog: Catalog, home: Home) -> DatasetSpec:
    spec = winner.study.spec.at(winner.parameters)
    try:
        return locate(spec, catalog, home, heed_toml=False).dataset
    except ChangedError as change:
        name = winner.study.name
        logger.warning('Since "%s" ran, %s. Training on today\'s data.', name, change)
        return readings_of(spec, catalog, home)[0]


def _train(run: Run, local: LocalStudy, catalog: Catalog, progress: Progress) -> TrialRow:
    spec, config = local.spec, local.spec.only_trial
    run.add(spec.name, local)
    (study,) = (opened.study for opened in run.studies.values())
    if model := catalog.models.get(config.model):
        first = checkpoint_path(run.home, study.uuid, checkpoint_name(0, config.key, 0))
        adopt_checkpoint(run.home.checkpoints, spec, model, source_of(config), first)
    logger.info("Training on %s for at least %d epochs.", config.dataset, config.least_epochs)

    def read() -> TrialRow:
        return run.database.read(read_rows, [study])[study.id][0]

    try:
        run.execute(progress=progress)
    except KeyboardInterrupt:
        if epochs := read().epochs:
            whole = int(epochs) * config.continuable
            way_out = f"; with --max-epochs {whole} it saves the best epoch so far" * bool(whole)
            stopped = f"Stopped after epoch {phrases.epoch(epochs)}"
            logger.warning("%s. The same command continues%s.", stopped, way_out)
        raise
    if (row := read()).cell.has_failed:
        raise NlituneError(f"Training on {config.dataset} failed. {row.get('error')}")
    if not row.cell.has_score:
        raise NlituneError(
            f"Training on {config.dataset} diverged in its first epoch with {config.point}, "
            "so there is no model to save. Tune on that dataset, or try another --seed."
        )
    if not row.get("converged"):
        logger.warning("Training stopped (%s) before it converged.", row.stop_reason)
    return row


def _forget(run: Run, row: TrialRow) -> None:
    """Delete the study, and any that it has overtaken. One that got further stays."""
    studies = run.database.read(read_studies)
    behind = [
        other.study
        for (other, *_) in run.database.read(read_rows, studies).values()
        if other.get("trial_key") == row.get("trial_key") and other.epochs <= row.epochs
    ]
    with suppress(NlituneError):  # another process is still at one of them, and will do this
        delete_studies(run.database, run.home, behind)
