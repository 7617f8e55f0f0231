"""Reading trials back as tables, in a few queries however many there are."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from nlitune.results.tables import (
    ADDED_COLUMNS,
    CURVE_COLUMNS,
    DETAIL_COLUMNS,
    PREDICTION_COLUMNS,
    SCORE_COLUMNS,
    SETTING_COLUMNS,
    Results,
    pack_flags,
)
from nlitune.specs.axes import THESIS_AXES, by_thesis_order
from nlitune.specs.loading import load_catalog
from nlitune.specs.patterns import Patterns, names_of
from nlitune.storage import optuna_tables
from nlitune.storage.cells import Cell, read_cells
from nlitune.storage.connecting import open_database
from nlitune.storage.curves import read_curves
from nlitune.storage.optuna_tables import Trial
from nlitune.storage.packing import PREDICTIONS, unpack_labels
from nlitune.storage.studies import ANSWERS, Study, read_studies, select

_WHOLE = ("max_epochs", "best_epoch", "epochs")
_FRACTIONS = (
    *("train_accuracy", "dev_loss", "dev_accuracy", "dev_f1", "dev_mcc"),
    *("test_accuracy", "test_f1"),
    *("seconds", "mean_vector_length"),
)

Shown = list[tuple[Study, Trial]]


def load_trials(
    studies: Patterns = None,
    *,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
    all_attempts: bool = False,
) -> pd.DataFrame:
    """A row for each trial, with the columns of `nlitune trials --format csv`.

    Args:
        studies: Names, globs or groups. The default is every study.
        storage: The database's URL. The default is $NLITUNE_STORAGE, else the local SQLite file.
        config: The TOML file that defines the groups, if it is not the default one.
        all_attempts: Also give the trials that wait to be resumed, or failed and were retried.
    """
    return load_results(
        studies,
        storage=storage,
        config=config,
        curves=False,
        predictions=False,
        all_attempts=all_attempts,
    ).trials


def load_results(
    studies: Patterns = None,
    *,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
    curves: bool = True,
    predictions: bool = True,
    all_attempts: bool = False,
) -> Results:
    """Like `load_trials`, with the curves and the right and wrong test answers too."""
    catalog = load_catalog(config)
    patterns = names_of(studies)

    def read(connection: Connection) -> Results:
        chosen = select(read_studies(connection), patterns, catalog)
        return results_of(
            connection, chosen, curves=curves, predictions=predictions, all_attempts=all_attempts
        )

    with closing(open_database(storage)) as database:
        return database.read(read)


def results_of(
    connection: Connection,
    studies: Sequence[Study],
    *,
    curves: bool = False,
    predictions: bool = False,
    all_attempts: bool = False,
) -> Results:
    """The results of some studies, on one snapshot of the database."""
    cells = read_cells(connection, studies, keys=None)
    shown = [
        (study, trial)
        for study in studies
        for trial in sorted(_attempts(cells[study.id], all_attempts), key=lambda t: t.number)
    ]
    return Results(
        _trials(connection, studies, shown),
        _curves(connection, studies, shown) if curves else None,
        _predictions(connection, studies, shown) if predictions else None,
    )


def _attempts(cells: Iterable[Cell], all_attempts: bool) -> list[Trial]:
    if all_attempts:
        return [trial for cell in cells if not cell.is_enqueued for trial in cell.attempts]
    last = [(cell, cell.attempts[-1]) for cell in cells if cell.attempts]
    return [t for cell, t in last if cell.is_done or cell.has_failed or t.state == "RUNNING"]


def _trials(connection: Connection, studies: Sequence[Study], shown: Shown) -> pd.DataFrame:
    points = optuna_tables.read_parameters(connection, [study.id for study in studies])
    about = {study.id: _about(study) for study in studies}
    rows = [
        {"stop_reason": "", "error": "", "epochs": 0, "reused_from": "", "precision": "float32"}
        | _attributes(study, trial)
        | about[study.id]
        | {"trial": trial.number, "state": trial.state}
        | {"trial_key": study.trial_key(points[trial.id])}
        | points[trial.id]
        for study, trial in shown
    ]
    searched = {name for study in studies for name in study.settings.space.axes}
    parameters = sorted({*THESIS_AXES, *searched}, key=by_thesis_order)
    added = [name for name in ADDED_COLUMNS if name not in searched]
    columns = [*SETTING_COLUMNS, *parameters, *SCORE_COLUMNS, *DETAIL_COLUMNS, *added]
    table = pd.DataFrame(rows, columns=columns)
    for name in parameters:
        # A whole number stays whole where other studies leave its column empty.
        if table[name].hasnans and all(type(row.get(name, 0)) is int for row in rows):
            table[name] = table[name].astype("Int64")
    types = dict.fromkeys(_WHOLE, "Int64") | dict.fromkeys(_FRACTIONS, "float64")
    if any(study.settings.protocol.evaluations > 1 for study in studies):
        types |= dict.fromkeys(("best_epoch", "epochs"), "Float64")
    types |= {name: "Int64" for name in ("weights", "leaked_dev_pairs") if name in added}
    return table.astype(types | {"converged": "boolean"})


def _attributes(study: Study, trial: Trial) -> dict[str, Any]:
    """The trial's, with its counts of evaluations as epochs."""
    found = {key: value for key, value in trial.attributes.items() if value is not None}
    if (evaluations := study.settings.protocol.evaluations) > 1:
        found |= {key: found[key] / evaluations for key in found.keys() & {"best_epoch", "epochs"}}
    return found


def _about(study: Study) -> dict[str, Any]:
    settings, record = study.settings, study.record
    return {
        "study": study.name,
        "dataset": settings.dataset,
        "model": settings.model.name,
        "embedding": settings.embedding,
        "sampler": settings.sampler,
        "space": settings.space.name,
        "protocol": settings.protocol.name,
        "pruner": settings.pruner,
        "metric": "loss",
        "max_epochs": settings.protocol.max_epochs,
        "seed": settings.seed,
        "tag": settings.tag,
        "data_fingerprint": record.data_fingerprint,
        "parameters": " ".join(settings.space.axes),
        "settings_fingerprint": settings.fingerprint,
        "planned": study.planned,
        "language": settings.language,
        "mean_vector_length": record.mean_vector_length or None,
        "test_pairs": record.pairs["test"],
        "dev_pairs": record.pairs["dev"],
        "leaked_dev_pairs": record.leaks and record.leaks["dev"],
        "evaluations": settings.protocol.evaluations,
        "confirms": settings.confirms,
        "premises": settings.premises,
        "cautions": " ".join(record.cautions),
    } | {
        f"{baseline}_{split}_accuracy": accuracy
        for baseline, by_split in record.baselines.items()
        for split, accuracy in by_split.items()
    }


def _curves(connection: Connection, studies: Sequence[Study], shown: Shown) -> pd.DataFrame:
    stored = read_curves(connection, [study.id for study in studies])
    curves = [stored.get(trial.id, np.empty((0, 3))) for _, trial in shown]
    if not curves:
        return pd.DataFrame(columns=CURVE_COLUMNS)
    lengths = [len(curve) for curve in curves]
    epochs = np.concatenate([np.arange(1, length + 1) for length in lengths])
    evaluations = np.repeat([study.settings.protocol.evaluations for study, _ in shown], lengths)
    columns = (
        np.repeat(np.array([study.name for study, _ in shown], object), lengths),
        np.repeat([trial.number for _, trial in shown], lengths),
        epochs / evaluations if (evaluations > 1).any() else epochs,
        *np.concatenate(curves).T,
    )
    table = pd.DataFrame(dict(zip(CURVE_COLUMNS, columns, strict=False)))
    return table.reindex(columns=CURVE_COLUMNS)


def _predictions(connection: Connection, studies: Sequence[Study], shown: Shown) -> pd.DataFrame:
    answers = {id_: found for id_, _, found in optuna_tables.read_studies(connection, [ANSWERS])}
    stored = optuna_tables.read_hidden(connection, [study.id for study in studies], PREDICTIONS)
    packed = {trial_id: by_split for trial_id, _, by_split in stored}
    systems = {study.id: dict(answers[study.id].get(ANSWERS, {})) for study in studies}
    for study, trial in shown:
        if trial.id in packed:
            systems[study.id][str(trial.number)] = packed[trial.id]
    rows = []
    for study in studies:
        if "gold" in systems[study.id]:  # it is not while the dashboard is copying the study
            gold = unpack_labels(systems[study.id].pop("gold")["test"])
            rows += [
                (study.name, system, pack_flags(unpack_labels(by_split["test"]) == gold))
                for system, by_split in systems[study.id].items()
            ]
    return pd.DataFrame(rows, columns=PREDICTION_COLUMNS)
