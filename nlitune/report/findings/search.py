"""Findings: how much search is enough, and whether another strategy would do."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nlitune.analysis.correlation import Z_95
from nlitune.analysis.setups import STUDY
from nlitune.analysis.tables import Tables
from nlitune.phrases import count, percent
from nlitune.report.findings.wording import Finding, listing, reason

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
        text = (
            f"Random search can expect to come within {100 * CLOSE_ENOUGH:g} points of a "
            f"study's best dev accuracy after {np.ceil(enough['trials'].median()):.0f} "
            f"of its {enough['n'].median():.0f} trials"
        )
        if enough["trials"].nunique() > 1:
            fewest, most = enough["trials"].agg(["min", "max"])
            text += f" (the median of {len(enough)} studies, which need from {fewest} to {most})"
        yield Finding("search", f"{text}.", "main")


def _replay(replay: pd.DataFrame) -> Iterator[Finding]:
    def mean(strategy: str, column: str) -> str:
        rows = replay[replay["strategy"] == strategy]
        return percent(np.average(rows[column], weights=rows["n"]), 0)

    def margin(strategy: str) -> str:
        rows = replay[replay["strategy"] == strategy]
        error = np.linalg.norm(rows["epochs_to_best_se"] * rows["n"]) / rows["n"].sum()
        return f" (± {100 * Z_95 * error:.0f})" if np.isfinite(error) else ""

    strategies = replay["strategy"].unique()
    samplers = [
        f"{mean(strategy, 'epochs_to_best')}{margin(strategy)} {name}"
        for strategy, name in (("random", "in random order"), ("tpe", "under TPE"))
        if strategy in strategies
    ]
    replays = count(replay.loc[replay["strategy"] == "random", "n"].sum(), "replay")
    yield Finding(
        "search",
        f"In {replays} over the stored curves, the share of the grid's epochs that it takes to "
        f"reach its lowest dev loss is {listing(samplers)}.",
    )
    cohorts = {s.removeprefix("cohort + "): s for s in strategies if s.startswith("cohort + ")}
    spent = listing(f"{mean(s, 'epochs_spent')} under {name}" for name, s in cohorts.items())
    kept = listing(mean(strategy, "found_best") for strategy in cohorts.values())
    grids = count(replay.loc[replay["strategy"] == "grid", "n"].sum(), "grid")
    yield Finding(
        "search",
        f"With all its cells training together, pruning would have cut a grid's epochs to {spent}, "
        f"and kept its lowest dev loss in {kept} of the {grids}.",
    )
