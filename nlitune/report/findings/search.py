"""Findings: how much search is enough, and whether another strategy would do."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from nlitune.analysis.setups import STUDY
from nlitune.phrases import percent
from nlitune.report.findings.finding import CLOSE_ENOUGH, Finding, detail
from nlitune.report.findings.wording import between, listing, points, reason
from nlitune.report.tables import Tables

_ORDERS = {"random": "in random order", "tpe": "under TPE"}


def findings(tables: Tables) -> Iterator[Finding]:
    budget = tables["budget"]
    if budget["trials"].isna().all():
        yield detail("no_budget", f"The expected best score is unknown: {reason(budget['note'])}.")
    elif len(expected := budget.dropna(subset="dev_accuracy").query("n > 1")):
        best = expected.groupby(STUDY)["dev_accuracy"].transform("max")
        enough = expected[expected["dev_accuracy"] >= best - CLOSE_ENOUGH].drop_duplicates(STUDY)
        text = (
            f"To expect a dev accuracy within {points(CLOSE_ENOUGH)} of a study's best, random "
            f"search needs {between(enough['trials'], str)} of its {between(enough['n'], str)} "
            "trials."
        )
        trials, of = np.ceil(enough[["trials", "n"]].median())
        yield detail("budget", text, trials=trials, of=of)
    if len(tables["replay"]):
        yield from _replay(tables["replay"], tables.objective_words["best"])


def _replay(replay: pd.DataFrame, best: str) -> Iterator[Finding]:
    strategies = dict(list(replay.groupby("strategy", sort=False)))

    def means(column: str, names: Iterable[str]) -> dict[str, float]:
        return {n: np.average(strategies[n][column], weights=strategies[n]["n"]) for n in names}

    def shares(column: str, name: str) -> str:
        return between(strategies[name][column], percent)

    orders = {name: words for name, words in _ORDERS.items() if name in strategies}
    needed = listing(f"{shares('epochs_to_best', name)} {words}" for name, words in orders.items())
    text = f"Replayed, the share of a grid's epochs that reaches its {best} is {needed}."
    yield detail("replay", text, epochs_to_best=means("epochs_to_best", orders))
    cohorts = [name for name in strategies if "cohort" in name]
    cuts = [
        f"{name.split()[-1]} would have spent {shares('epochs_spent', name)} of the epochs, and "
        f"kept the {best} in {shares('found_best', name)} of grids"
        for name in cohorts
    ]
    text = f"With all of a grid's cells training together, the pruner {'; '.join(cuts)}."
    values = {column: means(column, cohorts) for column in ("epochs_spent", "found_best")}
    yield detail("pruning", text, **values)
