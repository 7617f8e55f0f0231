"""The table of trials as DataFrames, with the curves and the test answers."""

import os
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from nlitune.metrics import BY_COLUMN
from nlitune.results.rows import TrialRow, read_rows
from nlitune.results.tables import (
    ADDED_COLUMNS,
    CURVE_COLUMNS,
    DETAIL_COLUMNS,
    PREDICTION_COLUMNS,
    SCORE_COLUMNS,
    SETTING_COLUMNS,
    Results,
    column_of,
    pack_flags,
)
from nlitune.specs.axes import THESIS_AXES, by_thesis_order
from nlitune.specs.loading import load_catalog
from nlitune.specs.patterns import Patterns, names_of
from nlitune.storage import optuna_tables
from nlitune.storage.connecting import open_database
from nlitune.storage.curves import read_curves
from nlitune.storage.leases import live_workers
from nlitune.storage.packing import PREDICTIONS, unpack_labels
from nlitune.storage.studies import ANSWERS, CLUSTERS, Study, read_studies, select

_FRACTIONS = (
    "train_accuracy",
    *BY_COLUMN,
    "test_accuracy",
    "test_f1",
    "dev_top_share",
    "seconds",
    "mean_vector_length",
    "zero_shot_dev_accuracy",
    "zero_shot_test_accuracy",
)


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
    by_study = read_rows(connection, studies, live_workers(connection), all_attempts=all_attempts)
    rows = [row for study in studies for row in _started(by_study[study.id], all_attempts)]
    return Results(
        _trials(studies, rows),
        _curves(connection, studies, rows) if curves else None,
        _predictions(connection, studies, rows) if predictions else None,
    )


def _started(rows: Iterable[TrialRow], waiting_too: bool) -> list[TrialRow]:
    started = (row for row in rows if row.cell.attempts)
    shown = (row for row in started if waiting_too or row.cell.has_ended or row.cell.holder)
    return sorted(shown, key=lambda row: row.trial or 0)


def _trials(studies: Sequence[Study], rows: Sequence[TrialRow]) -> pd.DataFrame:
    about = {study.id: _about(study) for study in studies}
    records = [
        {"stop_reason": "", "error": "", "epochs": 0, "reused_from": "", "precision": "float32"}
        | row.attempt.attributes
        | about[row.study.id]
        | {"seen_nli": row.embedding in row.study.record.seen_nli}
        | {f"zero_shot_{name}": score for name, score in row.zero_shot.items()}
        | {"trial": row.trial, "state": row.trial_state, "feasible": row.is_feasible}
        | {column_of(name): value for name, value in row.parameters.items()}
        for row in rows
        if row.attempt
    ]
    searched = {column_of(name) for study in studies for name in study.spec.space.axes}
    parameters = sorted({*THESIS_AXES, *searched}, key=by_thesis_order)
    added = [name for name in ADDED_COLUMNS if name not in searched]
    columns = [*SETTING_COLUMNS, *parameters, *SCORE_COLUMNS, *DETAIL_COLUMNS, *added]
    table = pd.DataFrame(records, columns=columns)
    for name in parameters:
        # A whole number stays whole where other studies leave its column empty.
        kinds = {type(record.get(name)) for record in records}
        if table[name].hasnans and kinds <= {int, type(None)}:
            table[name] = table[name].astype("Int64")
    types = dict.fromkeys(_FRACTIONS, "float64") | {"converged": "boolean", "max_epochs": "Int64"}
    types |= {name: "Int64" for name in ("weights", "leaked_dev_pairs") if name in added}
    types["feasible"] = "boolean"
    epochs = table[["best_epoch", "epochs"]].astype(float)
    types |= dict.fromkeys(epochs, "Float64" if (epochs % 1 > 0).any(axis=None) else "Int64")
    return table.astype(types)


def _about(study: Study) -> dict[str, Any]:
    settings, base, record = study.spec, study.spec.base, study.record
    return {
        "study": study.name,
        "dataset": base.dataset,
        "model": base.model,
        "embedding": settings.embedding,
        "sampler": settings.sampler,
        "space": settings.space.name,
        "protocol": settings.protocol,
        "pruner": settings.pruner,
        "metric": settings.metric,
        "max_epochs": None if settings.by_tune else base.max_epochs,  # it sets each length
        "seed": base.seed,
        "tag": base.tag,
        "data_fingerprint": settings.data_fingerprint,
        "parameters": " ".join(map(column_of, settings.space.axes)),
        "settings_fingerprint": settings.fingerprint,
        "planned": study.planned,
        "language": record.language,
        "mean_vector_length": record.mean_vector_length or None,
        "test_pairs": record.pairs["test"],
        "dev_pairs": record.pairs["dev"],
        "leaked_dev_pairs": record.leaks and record.leaks["dev"],
        "evaluations": base.evaluations,
        "confirms": settings.confirms,
        "premises": base.premises,
        "cautions": " ".join(record.cautions),
        "config_fingerprint": study.spec.config_fingerprint,
        "test_fingerprint": record.test_fingerprint,
    } | {
        f"{baseline}_{split}_accuracy": accuracy
        for baseline, by_split in record.baselines.items()
        for split, accuracy in by_split.items()
    }


def _curves(
    connection: Connection, studies: Sequence[Study], rows: Sequence[TrialRow]
) -> pd.DataFrame:
    stored = read_curves(connection, [study.id for study in studies])
    curves = {
        row: stored[row.attempt.id] for row in rows if row.attempt and row.attempt.id in stored
    }
    if not curves:
        return pd.DataFrame(columns=CURVE_COLUMNS)
    lengths = list(map(len, curves.values()))
    columns = {
        "study": np.repeat(np.array([row.study.name for row in curves], object), lengths),
        "trial": np.repeat([row.trial or 0 for row in curves], lengths),
    }
    for name in CURVE_COLUMNS[len(columns) :]:
        parts = [c.columns.get(name) or np.full(len(c), np.nan) for c in curves.values()]
        columns[name] = np.concatenate(parts)
    if not (columns["epoch"] % 1).any():
        columns["epoch"] = columns["epoch"].astype(int)
    return pd.DataFrame(columns)


def _predictions(
    connection: Connection, studies: Sequence[Study], rows: Sequence[TrialRow]
) -> pd.DataFrame:
    attributes = optuna_tables.read_studies(connection, [ANSWERS, CLUSTERS])
    answers = {id_: found for id_, _, found in attributes}
    stored = optuna_tables.read_hidden(connection, [study.id for study in studies], PREDICTIONS)
    packed = {trial_id: by_split for trial_id, _, by_split in stored}
    systems = {study.id: dict(answers[study.id].get(ANSWERS, {})) for study in studies}
    for row in rows:
        if row.attempt and row.attempt.id in packed:
            systems[row.study.id][str(row.trial)] = packed[row.attempt.id]
    flags = []
    for study in studies:
        if "gold" in systems[study.id]:  # it is not while the dashboard is copying the study
            gold = unpack_labels(systems[study.id].pop("gold")["test"])
            tested = {name: x["test"] for name, x in systems[study.id].items() if "test" in x}
            for system, predicted in tested.items():
                right = pack_flags(unpack_labels(predicted) == gold)
                clusters = answers[study.id].get(CLUSTERS, "") if system == "majority" else ""
                flags.append((study.name, system, right, clusters))
    return pd.DataFrame(flags, columns=PREDICTION_COLUMNS)
