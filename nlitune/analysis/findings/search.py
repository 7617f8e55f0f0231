"""Findings: how much search is enough, and whether another strategy would do."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nlitune.analysis.findings.wording import Finding, count, listing, percent, reason
from nlitune.analysis.setups import STUDY
from nlitune.analysis.tables import Tables

CLOSE_ENOUGH = 0.005


def findings(tables: Tables) -> Iterator[Finding]:
    yield from _budget(tables["budget"])
    if len(tables["replay"]):
        yield from _replay(tables["replay"])


def _budget(budget: pd.DataFrame) -> Iterator[Finding]:
    expected = budget.dropna(subset="dev_accuracy")
    if budget["trials"].isna().all():
        text = f"The expected best score by budget is undefined: {reason(budget['note'])}."
        yield Finding("search", text)
    elif len(expected := expected[expected["n"] > 1]):
        best = expected.groupby(STUDY)["dev_accuracy"].transform("max")
        enough = expected[expected["dev_accuracy"] >= best - CLOSE_ENOUGH].drop_duplicates(STUDY)
        median = enough.sort_values("trials").iloc[len(enough) // 2]
        text = (
            f"{median['trials']} of {median['n']} trials, drawn at random, can be expected to come "
            f"within {100 * CLOSE_ENOUGH:g} points of the best dev accuracy"
        )
        if len(enough) > 1:
            text += (
                f" in the median study; the studies need from {enough['trials'].min()} to "
                f"{enough['trials'].max()}"
            )
        yield Finding("search", f"{text}.")


def _replay(replay: pd.DataFrame) -> Iterator[Finding]:
    def mean(strategy: str, column: str) -> float:
        rows = replay[replay["strategy"] == strategy].dropna(subset=column)
        return np.average(rows[column], weights=rows["n"]) if len(rows) else np.nan

    names = {"grid": "in the grid's own order", "random": "in random order", "tpe": "under TPE"}
    samplers = [
        f"{percent(mean(strategy, 'epochs_to_best'), 0)} {name}"
        for strategy, name in names.items()
        if strategy in set(replay["strategy"])
    ]
    replays = replay.loc[replay["strategy"] == "random", "n"].sum()
    yield Finding(
        "search",
        f"Replayed over the stored curves ({count(replays, 'replay')} each), the lowest dev loss is "
        f"reached after this share of the grid's epochs: {listing(samplers)}.",
    )
    pruners = [
        f"{strategy.removeprefix('random + ')} spends {percent(mean(strategy, 'epochs_spent'), 0)} "
        f"of the epochs and still reaches it in {percent(mean(strategy, 'found_best'), 0)} of replays"
        for strategy in replay["strategy"].unique()
        if strategy.startswith("random + ")
    ]
    yield Finding("search", f"With a pruner and a random order: {'; '.join(pruners)}.")
