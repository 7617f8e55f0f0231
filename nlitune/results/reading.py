"""Trials, curves and predictions read back from CSV, whoever wrote it."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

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
    trials: Source | Sequence[Source],
    *,
    curves: Source | None = None,
    predictions: Source | None = None,
    parameters: str | Sequence[str] | None = None,
) -> Results:
    """Read and check each table from a DataFrame, or from one or more files or folders.

    `curves` and `predictions` replace any that a folder holds. `parameters` names the parameter
    columns.
    """
    sources = [trials] if isinstance(trials, str | os.PathLike | pd.DataFrame) else trials
    files = [found for source in sources for found in _files(source)]
    asked = [parameters] if isinstance(parameters, str) else parameters or ()
    parts, homes = [], dict[str, str]()
    for found in files:
        sheet = read_sheet(found.trials, (*RESERVED, *USUAL), REQUIRED)
        parts.append(_trials(sheet, asked))
        names = parts[-1]["study"].unique()
        if twice := next((name for name in names if name in homes), None):
            raise NlituneError(
                f'The study "{twice}" is in two of the files, {homes[twice]} and {sheet.source}. '
                "Leave one out, or give their studies different names in a column `study`."
            )
        homes |= dict.fromkeys(names, sheet.source)
    results = Results(
        pd.concat(parts, ignore_index=True),
        _joined(_curves, curves, [found.curves for found in files]),
        _joined(_predictions, predictions, [found.predictions for found in files]),
    )
    for name, table in (("curves", results.curves), ("predictions", results.predictions)):
        if table is not None and len(table) and homes.keys().isdisjoint(table["study"].unique()):
            logger.warning("The %s belong to none of the trials' studies, and are not used.", name)
    return results


def select_results(
    results: Results, patterns: Patterns, config: str | os.PathLike[str] | None
) -> Results:
    """The trials of the studies that some names, globs or groups select; all for no pattern.

    The trials of `confirm` stay too, so that a selected winner finds its own.
    """
    if not patterns:
        return results
    trials = results.trials
    studies = list(map(Named, trials["study"], _base_names(trials)))
    chosen = matching(set(studies), patterns, load_catalog(config).groups, "among the trials")
    is_chosen = pd.Series([study in chosen for study in studies], trials.index, bool)
    if "confirms" in trials:
        is_chosen |= trials["confirms"].fillna("") != ""
    return replace(results, trials=trials[is_chosen])


class _Files(NamedTuple):
    trials: Source
    curves: Path | None = None
    predictions: Path | None = None


def _files(source: Source) -> list[_Files]:
    """In a folder and those below it: each `trials.csv`, and each NAME with a `NAME-curves.csv`."""
    if isinstance(source, pd.DataFrame) or not Path(source).is_dir():
        return [_Files(source)]
    found = []
    for folder in (Path(source), *sorted(p for p in Path(source).rglob("*") if p.is_dir())):
        named = {path.name.rpartition("-curves.csv")[0] for path in folder.glob("?*-curves.csv*")}
        for stem, prefix in {"trials": "", **{name: f"{name}-" for name in sorted(named)}}.items():
            if trials := _find(folder, stem):
                others = (_find(folder, prefix + kind) for kind in ("curves", "predictions"))
                found.append(_Files(trials, *others))
    if not found:
        raise NlituneError(f"{source} has no trials.csv, nor has a folder in it. Name the file.")
    return found


def _joined(
    read: Callable[[Source], pd.DataFrame], given: Source | None, found: Sequence[Path | None]
) -> pd.DataFrame | None:
    sources = list(filter(None, found)) if given is None else [given]
    return pd.concat(map(read, sources), ignore_index=True) if sources else None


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
    table = _typed(sheet, ["state", "test_accuracy", "trial_key"])
    states = table["state"].str.upper().str.removeprefix("TRIALSTATE.").map(_STATES)
    sheet.refuse("state", states.isna(), "is not COMPLETE, PRUNED, FAIL or RUNNING.")
    # Our own rows say truly how they ended, and `tune` tests only its winner.
    untested = (states == "COMPLETE") & table["test_accuracy"].isna() & (table["trial_key"] == "")
    if untested.any():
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


def _curves(source: Source) -> pd.DataFrame:
    sheet = read_sheet(source, CURVE_COLUMNS, CURVE_COLUMNS[:3])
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
