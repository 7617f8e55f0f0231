"""Trials, curves and predictions read back from CSV, whoever wrote it."""

import logging
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from nlitune.data.labels import bare
from nlitune.errors import NlituneError, suggest
from nlitune.results.parameters import PREFIX, USUAL, infer_parameters
from nlitune.results.sheet import Sheet, Source, heading, read_sheet
from nlitune.results.tables import (
    ADDED_COLUMNS,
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

_RELEASED = (*SETTING_COLUMNS, *SCORE_COLUMNS, *DETAIL_COLUMNS)
COLUMNS = (*_RELEASED, *ADDED_COLUMNS)
WHOLE: tuple[str, ...] = (
    "max_epochs",
    "seed",
    "trial",
    "best_epoch",
    "epochs",
    "cell",
    "planned",
    "test_pairs",
)
WHOLE += ("weights", "evaluations", "dev_pairs", "leaked_dev_pairs")
FRACTIONS = tuple(name for name in COLUMNS if name.endswith(("_accuracy", "_f1")))
REAL = ("dev_loss", "sampled_from", "seconds", "mean_vector_length")
FLAGS = ("converged", "premises")
TEXTS = tuple(name for name in COLUMNS if name not in (*WHOLE, *FRACTIONS, *REAL, *FLAGS))

_NAMES = ("dataset", "model", "embedding")
_REQUIRED = (*_NAMES, "test_accuracy")
_STUDY = list(SETTING_COLUMNS[:-3])  # what the trials of one study share
_STATES = {
    **dict.fromkeys(("COMPLETE", "COMPLETED", "FINISHED", ""), "COMPLETE"),
    **dict.fromkeys(("FAIL", "FAILED", "CRASHED", "KILLED", "PREEMPTED", "ERROR"), "FAIL"),
    **dict.fromkeys(("WAITING", "PENDING", "SCHEDULED"), "WAITING"),
    **{state: state for state in ("PRUNED", "RUNNING")},
}
_TRUTHS = {"true": True, "yes": True, "1": True, "1.0": True}
_TRUTHS |= {"false": False, "no": False, "0": False, "0.0": False}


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
        _trials(read_sheet(trials, (*_RELEASED, *USUAL), _REQUIRED), asked),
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
    sheet = _with_our_headings(sheet)
    states = _states(sheet)
    is_told = "parameters" in sheet.text and not asked
    told = sheet.names("parameters") if is_told else pd.Series("", states.index)
    named = set(" ".join(told.unique()).split()) - set(_RELEASED)
    chosen = [name for name in sheet.text if name in named]
    if (told == "").any():
        found = _asked(sheet, asked) if asked else _swept(sheet, states)
        chosen = [name for name in sheet.text if name in named or name in found]
        _announce(sheet, chosen)
    parameters = pd.DataFrame(
        {name if name in named else _parameter_name(name): _values(sheet, name) for name in chosen},
        index=states.index,
    )
    ours = replace(sheet, text=sheet.text.drop(columns=[*chosen, *_foreign(sheet)]))
    table = _typed(ours, [name for name in COLUMNS if name not in parameters]).join(parameters)
    for name in ("sampler", "pruner", "stop_reason"):
        table[name] = table[name].str.lower()
    table["state"], table["parameters"] = states, told.replace("", " ".join(parameters))
    table["study"] = table["study"].mask(table["study"] == "", _base_names(table))
    table = table[(table["state"] != "WAITING") & (table["stop_reason"] != "interrupted")]
    if table.empty:
        raise NlituneError(f"{sheet.source} has only waiting and interrupted trials.")

    # Without a number, a trial is known by its parameters. One that failed may have been run again.
    numbered = table["trial"].notna()
    points = table[list(parameters)].assign(attempt=table.index.where(table["state"] == "FAIL"))
    points = points.astype(object).mask(numbered, None, axis=0)
    identity = pd.concat([table[[*_STUDY, "trial"]], points], axis=1)
    advice = "Remove one, or tell them apart by a seed, trial or tag column, or with --parameter."
    table = _without_repeats(sheet, table, identity, f"the same trial. {advice}")
    # Numbers that we give are negative, so that no curve is matched with a trial by its order.
    table["trial"] = table["trial"].fillna(-1 - table.groupby("study").cumcount())
    return table[list(dict.fromkeys([*SETTING_COLUMNS, *parameters, *COLUMNS]))].reset_index(
        drop=True
    )


def _typed(sheet: Sheet, columns: Sequence[str]) -> pd.DataFrame:
    """Some of our columns, each with its type. One that the sheet lacks is blank."""
    kinds = [
        ((*WHOLE, "epoch"), _whole, "Int64"),
        (FRACTIONS, _fractions, float),
        ((*REAL, "train_loss"), Sheet.numbers, float),
        (FLAGS, _flags, "boolean"),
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
        advice = "If they are one, spell it one way."
        logger.warning(
            "%s: %s differ only in case or punctuation, and are kept apart. %s",
            *(sheet.source, alike, advice),
        )


def _states(sheet: Sheet) -> pd.Series:
    table = _typed(sheet, ["state", "test_accuracy"])
    states = table["state"].str.upper().str.removeprefix("TRIALSTATE.").map(_STATES)
    sheet.refuse("state", states.isna(), "is not COMPLETE, PRUNED, FAIL or RUNNING.")
    if (untested := (states == "COMPLETE") & table["test_accuracy"].isna()).any():
        place = f"{sheet.source}, {sheet.unit} {untested.idxmax()}"
        logger.warning("%s: no test accuracy. Counted as failed: %d.", place, untested.sum())
    return states.mask(untested, "FAIL").astype(str)


def _foreign(sheet: Sheet) -> list[str]:
    """The columns that are not ours. Another tool may use the names that we added later."""
    is_ours = "parameters" in sheet.text or {"trial_key", "reused_from"} <= set(sheet.text)
    return [name for name in sheet.text if name not in (COLUMNS if is_ours else _RELEASED)]


def _asked(sheet: Sheet, asked: Sequence[str]) -> list[str]:
    allowed = [
        n for n in sheet.text if n not in (*_REQUIRED, "study", "trial", "state", "parameters")
    ]
    columns = {PREFIX.sub("", name): name for name in allowed} | {name: name for name in allowed}
    wanted = [heading(name, USUAL) for name in asked]
    if unknown := next((name for name in wanted if name not in columns), None):
        hint = suggest(unknown, allowed)
        raise NlituneError(f'{sheet.source} has no column "{unknown}" for a parameter. {hint}')
    return [name for name in allowed if name in map(columns.get, wanted)]


def _swept(sheet: Sheet, states: pd.Series) -> list[str]:
    # Beside any of these, `epochs` is how long a trial ran. Elsewhere it may have been swept.
    is_result = {"best_epoch", "stop_reason", "max_epochs", "parameters"} & set(sheet.text)
    columns = _foreign(sheet) + ["epochs"] * ("epochs" in sheet.text and not is_result)
    sound = sheet.text[~states.isin(["FAIL", "WAITING"])].drop_duplicates()
    studies = sound.groupby([name for name in _STUDY if name in sound]).ngroup()
    return infer_parameters(sound[columns], studies, sheet.source)


def _parameter_name(column: str) -> str:
    """Without the tool's prefix; but with Optuna's where the name is one of our columns."""
    name = PREFIX.sub("", column) if column.startswith("params_") else column
    return f"params_{name}" if name in _RELEASED else name


def _announce(sheet: Sheet, chosen: list[str]) -> None:
    left = ", ".join(sorted(set(_foreign(sheet)) - set(chosen)))
    logger.info(
        "%s: taken as parameters: %s.%s",
        sheet.source,
        ", ".join(sorted(chosen)) or "no column",
        f" Left out: {left}. To choose, use --parameter." if left else "",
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
    table = _typed(sheet, CURVE_COLUMNS)
    sheet.refuse("trial", table["trial"].isna(), "is not a trial's number.")
    sheet.refuse("epoch", table["epoch"].fillna(0) < 1, "is not an epoch. Epochs count from 1.")
    identity = table[["study", "trial", "epoch"]]
    table = _without_repeats(sheet, table, identity, "the same epoch of one trial. Remove one.")
    return table.astype({"trial": int, "epoch": int}).reset_index(drop=True)


def _predictions(source: Source) -> pd.DataFrame:
    sheet = read_sheet(source, PREDICTION_COLUMNS, PREDICTION_COLUMNS)
    table = _typed(sheet, PREDICTION_COLUMNS)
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
