"""Findings: how much search is enough, and whether another strategy would do."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from nlitune.analysis.setups import STUDY
from nlitune.phrases import percent
from nlitune.report.findings.finding import CLOSE_ENOUGH, Finding, detail
from nlitune.report.findings.wording import listing, points, reason
from nlitune.report.tables import Tables


def findings(tables: Tables) -> Iterator[Finding]:
    budget = tables["budget"]
    if budget["trials"].isna().all():
        yield detail("no_budget", f"The expected best score is unknown: {reason(budget['note'])}.")
    elif len(expected := budget.dropna(subset="dev_accuracy").query("n > 1")):
        best = expected.groupby(STUDY)["dev_accuracy"].transform("max")
        enough = expected[expected["dev_accuracy"] >= best - CLOSE_ENOUGH].drop_duplicates(STUDY)
        trials, of = np.ceil(enough[["trials", "n"]].median())
        text = (
            f"Random search can expect to come within {points(CLOSE_ENOUGH)} of the median "
            f"study's best dev accuracy after {trials:.0f} of its {of:.0f} trials."
        )
        yield detail("budget", text, trials=trials, of=of)
    if len(tables["replay"]):
        yield from _replay(tables["replay"], tables.objective_words["best"])


def _replay(replay: pd.DataFrame, best: str) -> Iterator[Finding]:
    def mean(column: str) -> pd.Series:
        weighted = (replay[column] * replay["n"]).groupby(replay["strategy"], sort=False).sum()
        return weighted / replay.groupby("strategy", sort=False)["n"].sum()

    orders = {"random": "in random order", "tpe": "under TPE"}
    needed = mean("epochs_to_best").filter(orders).to_dict()
    shares = listing(f"{percent(share, 0)} {orders[name]}" for name, share in needed.items())
    text = f"Replayed, the share of a grid's epochs that reaches its {best} is {shares}."
    yield detail("replay", text, epochs_to_best=needed)
    spent, kept = (mean(name).filter(like="cohort") for name in ("epochs_spent", "found_best"))
    cuts = listing(f"{percent(part, 0)} under {name.split()[-1]}" for name, part in spent.items())
    text = (
        f"With all its cells training together, pruning would have cut a grid's epochs to {cuts}, "
        f"and kept the {best} in {listing(percent(part, 0) for part in kept)} of grids."
    )
    yield detail("pruning", text, epochs_spent=spent.to_dict(), found_best=kept.to_dict())
