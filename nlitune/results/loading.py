"""Reading trials back as tables, in a few queries however many there are."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
from sqlalchemy import Connection

from nlitune.results.tables import (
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
from nlitune.storage import optuna_tables
from nlitune.storage.cells import Cell, read_cells
from nlitune.storage.connecting import open_database
from nlitune.storage.optuna_tables import Trial
from nlitune.storage.packing import CURVE, PREDICTIONS, unpack_curve, unpack_labels
from nlitune.storage.studies import ANSWERS, Study, read_studies, select

_WHOLE = ("max_epochs", "best_epoch", "epochs")
_FRACTIONS = ("train_accuracy", "dev_loss", "dev_accuracy", "test_accuracy", "test_f1", "seconds")

Shown = list[tuple[Study, Trial]]


def load_trials(
    studies: str | Iterable[str] | None = None,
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
        all_attempts: Also give the attempts that were interrupted, or failed and were retried.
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
    studies: str | Iterable[str] | None = None,
    *,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
    curves: bool = True,
    predictions: bool = True,
    all_attempts: bool = False,
) -> Results:
    """Like `load_trials`, with the curves and the right and wrong test answers too."""
    catalog = load_catalog(config)
    patterns = studies if studies is None or isinstance(studies, str) else list(studies)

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
        return [trial for cell in cells for trial in cell.attempts]
    return [c.attempts[-1] for c in cells if c.is_done or c.has_failed or c.open_attempt]


def _trials(connection: Connection, studies: Sequence[Study], shown: Shown) -> pd.DataFrame:
    points = optuna_tables.read_parameters(connection, [study.id for study in studies])
    about = {study.id: _about(study) for study in studies}
    rows = [
        {"stop_reason": "", "error": "", "epochs": 0}
        | trial.attributes
        | points[trial.id]
        | about[study.id]
        | {"trial": trial.number, "state": trial.state}
        for study, trial in shown
    ]
    searched = {name for study in studies for name in study.settings.space.axes}
    parameters = sorted({*THESIS_AXES, *searched}, key=by_thesis_order)
    columns = [*SETTING_COLUMNS, *parameters, *SCORE_COLUMNS, *DETAIL_COLUMNS]
    table = pd.DataFrame(rows, columns=columns)
    for name in parameters:
        # A whole number stays whole where other studies leave its column empty.
        if table[name].hasnans and all(type(row.get(name, 0)) is int for row in rows):
            table[name] = table[name].astype("Int64")
    types = dict.fromkeys(_WHOLE, "Int64") | dict.fromkeys(_FRACTIONS, "float64")
    return table.astype(types | {"converged": "boolean"})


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
        "max_epochs": settings.protocol.max_epochs,
        "seed": settings.seed,
        "tag": settings.tag,
        "data_fingerprint": f"{record.corpus_fingerprint}-{record.vectors_fingerprint}",
        "parameters": " ".join(settings.space.axes),
        "settings_fingerprint": settings.fingerprint,
        "planned": study.planned,
        "language": settings.language,
        "mean_vector_length": record.mean_vector_length,
        "test_pairs": record.pairs["test"],
    } | {
        f"{baseline}_{split}_accuracy": accuracy
        for baseline, by_split in record.baselines.items()
        for split, accuracy in by_split.items()
    }


def _curves(connection: Connection, studies: Sequence[Study], shown: Shown) -> pd.DataFrame:
    stretches = defaultdict(list)
    for trial_id, key, text in optuna_tables.read_hidden(
        connection, [s.id for s in studies], CURVE
    ):
        stretches[trial_id].append((int(key.removeprefix(CURVE)), text))
    curves = [
        np.concatenate([unpack_curve(text) for _, text in [(0, ""), *sorted(stretches[trial.id])]])
        for _, trial in shown
    ]
    if not curves:
        return pd.DataFrame(columns=CURVE_COLUMNS)
    lengths = [len(curve) for curve in curves]
    columns = (
        np.repeat(np.array([study.name for study, _ in shown], object), lengths),
        np.repeat([trial.number for _, trial in shown], lengths),
        np.concatenate([np.arange(1, length + 1) for length in lengths]),
        *np.concatenate(curves).T,
    )
    return pd.DataFrame(dict(zip(CURVE_COLUMNS, columns, strict=True)))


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
