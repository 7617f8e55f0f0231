"""Trials, curves and predictions read back from CSV, whoever wrote it."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from nlitune.data.labels import bare
from nlitune.errors import NlituneError
from nlitune.metrics import BY_COLUMN, METRICS
from nlitune.results.parameters import (
    COLUMNS,
    REQUIRED,
    RESERVED,
    STUDY,
    USUAL,
    foreign_columns,
    read_parameters,
    with_swept_metric,
)
from nlitune.results.sheet import Sheet, Source, read_sheet
from nlitune.results.tables import CURVE_COLUMNS, PREDICTION_COLUMNS, SETTING_COLUMNS, Results
from nlitune.specs.loading import load_catalog
from nlitune.specs.patterns import Named, Patterns, matching
from nlitune.storage.packing import unpack_clusters

logger = logging.getLogger(__name__)

PAIRS = tuple(name for name in COLUMNS if name.endswith("_pairs"))
WHOLE = ("max_epochs", "seed", "trial", "cell", "planned", "weights", "evaluations", *PAIRS)
EPOCHS = ("best_epoch", "epochs", "epoch")  # fractions, where an epoch has several evaluations
FRACTIONS = tuple(name for name in COLUMNS if name.endswith(("_accuracy", "_f1", "_share")))
REAL = (
    *(name for name in BY_COLUMN if name not in FRACTIONS),
    "sampled_from",
    "seconds",
    "mean_vector_length",
)
FLAGS = ("converged", "feasible", "premises", "seen_nli")
TEXTS = tuple(name for name in COLUMNS if name not in (*WHOLE, *EPOCHS, *FRACTIONS, *REAL, *FLAGS))

_NAMES = REQUIRED[:3]
_STATES = {
    **dict.fromkeys(("COMPLETE", "COMPLETED", "FINISHED", ""), "COMPLETE"),
    **dict.fromkeys(("FAIL", "FAILED", "CRASHED", "KILLED", "PREEMPTED", "ERROR"), "FAIL"),
    **dict.fromkeys(("WAITING", "PENDING", "SCHEDULED"), "WAITING"),
    **{state: state for state in ("PRUNED", "RUNNING")},
}


def read_results(
    trials: Source,
    *,
    curves: Source | None = None,
    predictions: Source | None = None,
    parameters: str | Sequence[str] | None = None,
) -> Results:
    """Read and check each table from a file or a DataFrame.

    `trials` may be a folder that holds `trials.csv`, and perhaps `curves.csv` and
    `predictions.csv`, each of which may be compressed. `parameters` names the parameter columns.
    """
    if not isinstance(trials, pd.DataFrame) and Path(trials).is_dir():
        folder = Path(trials)
        curves = _find(folder, "curves") if curves is None else curves
        predictions = _find(folder, "predictions") if predictions is None else predictions
        trials = _find(folder, "trials") or folder / "trials.csv"
    asked = [parameters] if isinstance(parameters, str) else parameters or ()
    results = Results(
        _trials(read_sheet(trials, (*RESERVED, *USUAL), REQUIRED), asked),
        None if curves is None else _curves(read_sheet(curves, CURVE_COLUMNS, CURVE_COLUMNS[:3])),
        None if predictions is None else _predictions(predictions),
    )
    studies = set(results.trials["study"])
    for name, table in (("curves", results.curves), ("predictions", results.predictions)):
        if table is not None and len(table) and studies.isdisjoint(table["study"].unique()):
            logger.warning("The %s belong to none of the trials' studies, and are not used.", name)
    return results


def select_results(
    results: Results, patterns: Patterns, config: str | os.PathLike[str] | None
) -> Results:
    """The trials of the studies that some names, globs or groups select; all for no pattern."""
    if not patterns:
        return results
    trials = results.trials
    studies = list(map(Named, trials["study"], _base_names(trials)))
    chosen = matching(set(studies), patterns, load_catalog(config).groups, "among the trials")
    return replace(results, trials=trials[[study in chosen for study in studies]])


def _base_names(trials: pd.DataFrame) -> pd.Series:
    return trials["dataset"] + "-" + trials["model"] + "-" + trials["embedding"]


def _find(folder: Path, stem: str) -> Path | None:
    found = [path for end in ("", ".gz", ".xz") if (path := folder / f"{stem}.csv{end}").exists()]
    if len(found) > 1:
        raise NlituneError(f"{folder} has both {found[0].name} and {found[1].name}. Remove one.")
    return found[0] if found else None


def _trials(sheet: Sheet, asked: Sequence[str]) -> pd.DataFrame:
    if sheet.text.empty:
        raise NlituneError(f"{sheet.source} has no trials.")
    for name in _NAMES:
        _check_names(sheet, name)
    sheet = with_swept_metric(_with_our_headings(sheet))
    states = _states(sheet)
    parameters, told, taken = read_parameters(sheet, asked, states.isin(["FAIL", "WAITING"]))
    ours = replace(sheet, text=sheet.text.drop(columns=[*taken, *foreign_columns(sheet)]))
    table = _typed(ours, [name for name in COLUMNS if name not in parameters]).join(parameters)
    for name in ("sampler", "pruner", "stop_reason"):
        table[name] = table[name].str.lower()
    table["state"], table["parameters"] = states, told
    table["metric"] = _metrics(sheet, table)
    table["study"] = table["study"].mask(table["study"] == "", _base_names(table))
    table = table[(table["state"] != "WAITING") & (table["stop_reason"] != "interrupted")]
    if table.empty:
        raise NlituneError(f"{sheet.source} has only waiting and interrupted trials.")

    # Without a number, a trial is known by its parameters. One that failed may have been run again.
    numbered = table["trial"].notna()
    points = table[list(parameters)].assign(attempt=table.index.where(table["state"] == "FAIL"))
    points = points.astype(object).mask(numbered, None, axis=0)
    identity = pd.concat([table[[*STUDY, "trial"]], points], axis=1)
    advice = "Remove one, or tell them apart by a seed, trial or tag column, or with --parameter."
    table = _without_repeats(sheet, table, identity, f"the same trial. {advice}")
    # Numbers that we give are negative, so that no curve is matched with a trial by its order.
    table["trial"] = table["trial"].fillna(-1 - table.groupby("study").cumcount())
    return table[list(dict.fromkeys([*SETTING_COLUMNS, *parameters, *COLUMNS]))]


def _typed(sheet: Sheet, columns: Sequence[str]) -> pd.DataFrame:
    """Some of our columns, each with its type. One that the sheet lacks is blank."""
    kinds = [
        (WHOLE, Sheet.whole_numbers, "Int64"),
        (EPOCHS, Sheet.epochs, "Int64"),
        (FRACTIONS, Sheet.fractions, float),
        ((*REAL, "train_loss"), Sheet.numbers, float),
        (FLAGS, Sheet.flags, "boolean"),
        (columns, Sheet.names, str),
    ]

    def column(name: str) -> pd.Series:
        read, dtype = next((read, dtype) for names, read, dtype in kinds if name in names)
        if name in sheet.text:
            return read(sheet, name)
        return pd.Series("" if dtype is str else None, sheet.text.index, dtype)

    return pd.DataFrame({name: column(name) for name in columns})


def _with_our_headings(sheet: Sheet) -> Sheet:
    """Optuna's `number` is the trial, and MLflow's `status` is the state."""
    text = sheet.text
    if "trial" not in text and "number" in text and text["number"].str.isdigit().all():
        text = text.rename(columns={"number": "trial"})
    for name in {"status", "Status"}.intersection(text):
        if "state" not in text and text[name].str.upper().isin(_STATES).all():
            text = text.rename(columns={name: "state"})
    return replace(sheet, text=text)


def _check_names(sheet: Sheet, column: str) -> None:
    names = sheet.text[column]
    sheet.refuse(column, names == "", "is empty. Every trial needs one.")
    spellings = names.drop_duplicates()
    if alike := ", ".join(spellings[spellings.map(bare).duplicated(keep=False)]):
        problem = "differ only in case or punctuation, and are kept apart"
        logger.warning("%s: %s %s. Respell them if they are one.", sheet.source, alike, problem)


def _states(sheet: Sheet) -> pd.Series:
    table = _typed(sheet, ["state", "test_accuracy"])
    states = table["state"].str.upper().str.removeprefix("TRIALSTATE.").map(_STATES)
    sheet.refuse("state", states.isna(), "is not COMPLETE, PRUNED, FAIL or RUNNING.")
    if (untested := (states == "COMPLETE") & table["test_accuracy"].isna()).any():
        place = f"{sheet.source}, {sheet.unit} {untested.idxmax()}"
        logger.warning("%s: no test accuracy. Counted as failed: %d.", place, untested.sum())
    return states.mask(untested, "FAIL").astype(str)


def _metrics(sheet: Sheet, table: pd.DataFrame) -> pd.Series:
    """Each trial's objective. Where none is named, the loss, unless there are only accuracies."""
    only_accuracy = table["dev_loss"].isna().all() and table["dev_accuracy"].notna().any()
    metrics = table["metric"].str.lower().replace("", "accuracy" if only_accuracy else "loss")
    problem = f"is not one of {', '.join(METRICS)}. If it is a parameter, call it params_metric."
    sheet.refuse("metric", ~metrics.isin(METRICS), problem)
    return metrics


def _curves(sheet: Sheet) -> pd.DataFrame:
    table = _typed(sheet, CURVE_COLUMNS)
    sheet.refuse("trial", table["trial"].isna(), "is not a trial's number.")
    sheet.refuse("epoch", table["epoch"].fillna(0) <= 0, "is not an epoch. Epochs count from 1.")
    identity = table[["study", "trial", "epoch"]]
    table = _without_repeats(sheet, table, identity, "the same epoch of one trial. Remove one.")
    return table.astype({"trial": int, "epoch": table["epoch"].to_numpy().dtype})


def _predictions(source: Source) -> pd.DataFrame:
    sheet = read_sheet(source, PREDICTION_COLUMNS, PREDICTION_COLUMNS[:3])
    table = _typed(sheet, PREDICTION_COLUMNS)
    broken = ~table["test_correct"].map(_is_packed).astype(bool)
    sheet.refuse("test_correct", broken, "is not a count, a colon and that many bits in base64.")
    misfits = [
        bool(clusters) and unpack_clusters(clusters, int(right.partition(":")[0])) is None
        for right, clusters in zip(table["test_correct"], table["test_clusters"], strict=True)
    ]
    problem = "is damaged, or is not of that many pairs."
    sheet.refuse("test_clusters", pd.Series(misfits, table.index, bool), problem)
    identity = table[["study", "system"]]
    return _without_repeats(sheet, table, identity, "the same system. Remove one.")


def _is_packed(text: str) -> bool:
    base64 = r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
    match = re.fullmatch(rf"([1-9][0-9]{{0,9}}):({base64})", text)
    return bool(match and len(match[2].rstrip("=")) * 3 // 4 == (int(match[1]) + 7) // 8)


def _without_repeats(
    sheet: Sheet, table: pd.DataFrame, identity: pd.DataFrame, problem: str
) -> pd.DataFrame:
    """Drop exact repeats, and refuse two rows that differ but have one identity."""
    if not identity.duplicated().any():
        return table.reset_index(drop=True)
    repeats = table.duplicated()
    identity = identity[~repeats]
    if (clashes := identity.duplicated()).any():
        second = clashes.idxmax()
        first = identity.loc[:second].duplicated(keep="last").idxmax()
        raise NlituneError(
            f"{sheet.source}, {sheet.unit}s {first} and {second}: different values for {problem}"
        )
    place = f"{sheet.source}, {sheet.unit} {repeats.idxmax()}"
    logger.warning("%s repeats an earlier row. Repeats left out: %d.", place, repeats.sum())
    return table[~repeats].reset_index(drop=True)
