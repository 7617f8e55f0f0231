"""Trials, curves and predictions read back from CSV, whoever wrote it."""

import logging
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from nlitune.errors import NlituneError
from nlitune.results.sheet import Sheet, frame_sheet, read_sheet
from nlitune.results.tables import (
    CURVE_COLUMNS,
    DETAIL_COLUMNS,
    PREDICTION_COLUMNS,
    SCORE_COLUMNS,
    SETTING_COLUMNS,
    Results,
)
from nlitune.specs.loading import load_catalog
from nlitune.specs.patterns import Named, Patterns, matching

logger = logging.getLogger(__name__)

Source: TypeAlias = str | os.PathLike[str] | pd.DataFrame

COLUMNS = (*SETTING_COLUMNS, *SCORE_COLUMNS, *DETAIL_COLUMNS)
WHOLE = ("max_epochs", "seed", "trial", "best_epoch", "epochs", "cell", "planned", "test_pairs")
FRACTIONS = tuple(name for name in COLUMNS if name.endswith(("_accuracy", "_f1")))
REAL = ("dev_loss", "sampled_from", "seconds", "mean_vector_length")
TEXTS = tuple(name for name in COLUMNS if name not in (*WHOLE, *FRACTIONS, *REAL, "converged"))

_NAMES = ("dataset", "model", "embedding")
_USUAL_PARAMETERS = ("learning_rate", "hidden_size", "dropout", "batch_size", "l2", "weight_decay")
_STATES = {state: state for state in ("COMPLETE", "PRUNED", "FAIL", "RUNNING", "WAITING")}
_STATES |= {"COMPLETED": "COMPLETE", "FAILED": "FAIL"}
_TRUTHS = {"true": True, "yes": True, "1": True, "1.0": True}
_TRUTHS |= {"false": False, "no": False, "0": False, "0.0": False}


def read_results(
    trials: Source, *, curves: Source | None = None, predictions: Source | None = None
) -> Results:
    """Read and check each table from a CSV file (plain, gzip or xz) or a DataFrame.

    `trials` may be a folder that holds `trials.csv`, and perhaps `curves.csv` and
    `predictions.csv`, each of which may be compressed.
    """
    if not isinstance(trials, pd.DataFrame) and Path(trials).is_dir():
        folder = Path(trials)
        curves = _find(folder, "curves") if curves is None else curves
        predictions = _find(folder, "predictions") if predictions is None else predictions
        trials = _find(folder, "trials") or folder / "trials.csv"
    results = Results(
        _trials(_sheet(trials, (*COLUMNS, *_USUAL_PARAMETERS), (*_NAMES, "test_accuracy"))),
        None if curves is None else _curves(_sheet(curves, CURVE_COLUMNS, CURVE_COLUMNS[:3])),
        None if predictions is None else _predictions(predictions),
    )
    for name, table in (("curves", results.curves), ("predictions", results.predictions)):
        if (
            table is not None
            and len(table)
            and not table["study"].isin(results.trials["study"]).any()
        ):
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


def _sheet(source: Source, known: tuple[str, ...], required: tuple[str, ...]) -> Sheet:
    if isinstance(source, pd.DataFrame):
        return frame_sheet(source, known=known, required=required)
    return read_sheet(Path(source), known=known, required=required)


def _trials(sheet: Sheet) -> pd.DataFrame:
    given = list(sheet.text)
    sheet = replace(sheet, text=sheet.text.assign(**{n: "" for n in COLUMNS if n not in given}))
    if sheet.text.empty:
        raise NlituneError(f"{sheet.source} has no trials.")
    for name in _NAMES:
        _check_names(sheet, name)
    table = pd.DataFrame(
        {name: sheet.names(name) for name in TEXTS}
        | {name: _whole(sheet, name) for name in WHOLE}
        | {name: _fractions(sheet, name) for name in FRACTIONS}
        | {name: sheet.numbers(name) for name in REAL}
        | {"converged": _flags(sheet, "converged")}
    )
    for name in ("sampler", "pruner", "stop_reason"):
        table[name] = table[name].str.lower()
    table["state"] = _states(sheet, table)
    table["study"] = table["study"].mask(table["study"] == "", _base_names(table))

    parameters = _parameters(sheet, table, [name for name in given if name not in COLUMNS])
    table["parameters"] = table["parameters"].replace("", " ".join(parameters))
    table = pd.concat([table, parameters], axis=1)
    table = table[(table["state"] != "WAITING") & (table["stop_reason"] != "interrupted")]
    if table.empty:
        raise NlituneError(f"{sheet.source} has only waiting and interrupted trials.")

    # Without a number, a trial is known by its parameters.
    numbered = table["trial"].notna()
    points = table[list(parameters)].astype(object).mask(numbered, None, axis=0)
    identity = pd.concat([table[list(SETTING_COLUMNS[:-3])], table["trial"], points], axis=1)
    advice = "Remove one, or tell them apart in a seed, trial, tag or parameters column."
    table = _without_repeats(sheet, table, identity, f"the same trial. {advice}")
    # Numbers that we give are negative, so that no curve is matched with a trial by its order.
    table["trial"] = table["trial"].fillna(-1 - table.groupby("study").cumcount())
    columns = [*SETTING_COLUMNS, *parameters, *SCORE_COLUMNS, *DETAIL_COLUMNS]
    return table[columns].reset_index(drop=True)


def _check_names(sheet: Sheet, column: str) -> None:
    names = sheet.text[column]
    sheet.refuse(column, names == "", "is empty. Every trial needs one.")
    spellings = names.drop_duplicates()
    if alike := list(spellings[spellings.str.casefold().duplicated(keep=False)]):
        logger.warning("%s: %s differ only in case, and are kept apart.", sheet.source, alike)


def _states(sheet: Sheet, table: pd.DataFrame) -> pd.Series:
    given = table["state"].str.upper().str.removeprefix("TRIALSTATE.")
    states = given.map(_STATES)
    sheet.refuse(
        "state", states.isna() & (given != ""), "is not COMPLETE, PRUNED, FAIL or RUNNING."
    )
    states = states.astype(object).fillna("COMPLETE")
    if (untested := (states == "COMPLETE") & table["test_accuracy"].isna()).any():
        place = f"{sheet.source}, {sheet.unit} {untested.idxmax()}"
        logger.warning("%s: no test accuracy. Counted as failed: %d.", place, untested.sum())
    return states.mask(untested, "FAIL").astype(str)


def _parameters(sheet: Sheet, table: pd.DataFrame, others: list[str]) -> pd.DataFrame:
    """The columns that the `parameters` column names or, for rows without one, the likely ones."""
    named = {name for names in table["parameters"].unique() for name in names.split()}
    chosen = [name for name in others if name in named]
    if (table["parameters"] == "").any():
        chosen += [n for n in others if n in _USUAL_PARAMETERS or n.startswith("params_")]
        # Any other column is a parameter if its values recur and it tells trials apart.
        for name in others:
            keys = pd.concat(
                [table[list(SETTING_COLUMNS[:-3])], sheet.text[list(set(chosen))]], axis=1
            )
            column = sheet.text[name].rename("candidate")
            splits = pd.concat([keys, column], axis=1).duplicated().sum() < keys.duplicated().sum()
            if splits and 2 * column.nunique() <= len(column):
                chosen.append(name)
        if ignored := [name for name in others if name not in chosen]:
            logger.info("%s: not taken as parameters: %s.", sheet.source, ", ".join(ignored))
    return pd.DataFrame(
        {name.removeprefix("params_"): _values(sheet, name) for name in others if name in chosen},
        index=table.index,
    )


def _values(sheet: Sheet, column: str) -> pd.Series:
    """A parameter's values: numbers and truth values where they read so, else text."""
    if column == "hidden_size":
        return _whole(sheet, column)  # which also refuses 1.024 for 1024
    _refuse_grouped_digits(sheet, column)
    numbers = sheet.numbers(column, strict=column == "learning_rate")
    if column == "learning_rate" or (numbers.notna() | (sheet.text[column] == "")).all():
        return numbers
    text = sheet.names(column)
    truths = text.str.lower().map({"true": True, "false": False})
    values = text.astype(object).mask(truths.notna(), truths).mask(numbers.notna(), numbers)
    return values.mask(text == "", None)


def _whole(sheet: Sheet, column: str) -> pd.Series:
    _refuse_grouped_digits(sheet, column)
    numbers = sheet.numbers(column)
    broken = numbers.notna() & ~((numbers % 1 == 0) & (numbers.abs() < 2**63))
    sheet.refuse(column, broken, "is not a whole number.")
    return numbers.astype("Int64")


def _refuse_grouped_digits(sheet: Sheet, column: str) -> None:
    grouped = sheet.text[column].str.fullmatch(r"[1-9]\d{0,2},\d{3}")
    sheet.refuse(column, grouped, "could be thousands or a decimal. Write it without the comma.")


def _fractions(sheet: Sheet, column: str) -> pd.Series:
    """A score from 0 to 1. A column whose plain numbers are all above 1 is of percentages."""
    numbers = sheet.numbers(column)
    plain = ~sheet.text[column].str.endswith("%")
    if (above := plain & (numbers > 1)).any():
        if (plain & (numbers > 0) & (numbers <= 1)).any():
            sheet.refuse(
                column, above, "is above 1, where other rows are fractions. Use one scale."
            )
        logger.info("%s: %s is read as percentages.", sheet.source, column)
        numbers = numbers.mask(plain, (numbers / 100).round(15))
    sheet.refuse(column, (numbers < 0) | (numbers > 1), "is not between 0 and 1, or 0 and 100%.")
    return numbers


def _flags(sheet: Sheet, column: str) -> pd.Series:
    flags = sheet.text[column].str.lower().map(_TRUTHS)
    sheet.refuse(column, flags.isna() & ~sheet.blank(column), "is not True or False.")
    return flags.astype("boolean")


def _curves(sheet: Sheet) -> pd.DataFrame:
    absent = {name: "" for name in CURVE_COLUMNS if name not in sheet.text}
    sheet = replace(sheet, text=sheet.text.assign(**absent))
    table = pd.DataFrame(
        {"study": sheet.names("study")}
        | {name: _whole(sheet, name) for name in ("trial", "epoch")}
        | {name: sheet.numbers(name) for name in ("train_loss", "dev_loss")}
        | {"dev_accuracy": _fractions(sheet, "dev_accuracy")}
    )
    sheet.refuse("trial", table["trial"].isna(), "is not a trial's number.")
    sheet.refuse("epoch", table["epoch"].fillna(0) < 1, "is not an epoch. Epochs count from 1.")
    identity = table[["study", "trial", "epoch"]]
    table = _without_repeats(sheet, table, identity, "the same epoch of one trial. Remove one.")
    return table.astype({"trial": int, "epoch": int}).reset_index(drop=True)


def _predictions(source: Source) -> pd.DataFrame:
    sheet = _sheet(source, PREDICTION_COLUMNS, PREDICTION_COLUMNS)
    table = pd.DataFrame({name: sheet.names(name) for name in PREDICTION_COLUMNS})
    broken = ~table["test_correct"].map(_is_packed).astype(bool)
    sheet.refuse("test_correct", broken, "is not a count, a colon and that many bits in base64.")
    identity = table[["study", "system"]]
    return _without_repeats(sheet, table, identity, "the same system. Remove one.").reset_index(
        drop=True
    )


def _is_packed(text: str) -> bool:
    base64 = r"(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
    match = re.fullmatch(rf"([1-9][0-9]{{0,9}}):({base64})", text)
    return bool(match and len(match[2].rstrip("=")) * 3 // 4 == (int(match[1]) + 7) // 8)


def _without_repeats(
    sheet: Sheet, table: pd.DataFrame, identity: pd.DataFrame, problem: str
) -> pd.DataFrame:
    """Drop exact repeats, and refuse two rows that differ but have one identity."""
    if not identity.duplicated().any():
        return table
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
    return table[~repeats].copy()
