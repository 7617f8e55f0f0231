"""The first screen: three questions, each with a sentence, a number and a panel for each dataset.

Its figures are plain HTML, so they need no script and show in a notebook too. A place in one is a
percentage of its width or height.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from nlitune.analysis.setups import SEARCH, Setup
from nlitune.analysis.winners import searched
from nlitune.evaluation.display import points
from nlitune.metrics import METRICS
from nlitune.report.advice import wider_grid
from nlitune.report.findings import Finding
from nlitune.report.findings.winners import basis
from nlitune.report.heatmap import accuracy_heatmaps

QUESTIONS = {
    "winners": "Which model won?",
    "tuning": "How much did tuning matter?",
    "transfer": "Do the settings transfer?",
}
MOST_DATASETS, MOST_BARS = 6, 4


@dataclass(frozen=True)
class Answer:
    question: str
    finding: Finding
    caveat: Finding | None


def answers(findings: list[Finding]) -> list[Answer]:
    """Each question's answer, with its gravest caution."""
    first = {(found.topic, found.kind): found for found in reversed(findings)}
    return [
        Answer(question, first[topic, "answer"], first.get((topic, "caution")))
        for topic, question in QUESTIONS.items()
        if (topic, "answer") in first
    ]


def standings(contenders: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """For each test set, the best search of each model × encoder, in the order of their places."""
    panels = {}
    for dataset, rivals in itertools.islice(contenders.groupby("dataset"), MOST_DATASETS):
        rows = list(rivals.drop_duplicates(["model", "encoder"]).itertuples())
        panels[dataset] = {
            "rows": rows[:MOST_BARS],
            "more": len(rows[MOST_BARS:]),
            "basis": basis(rows[0]),
            "metric": METRICS[rows[0].chosen_by],
        }
    return panels


def panels(setup: Setup) -> dict[str, dict[str, Any]]:
    """What the figures of a setup's own questions show of each dataset."""
    shown = sorted(set(setup.finished["dataset"]))[:MOST_DATASETS]
    cells = setup.scored[setup.scored["dataset"].isin(shown)].groupby("dataset")
    winners = {row["dataset"]: row for _, row in setup.winners.iterrows()}
    return {
        "tuning": {d: found for d, rows in cells if (found := _profiles(rows, winners.get(d)))},
        "transfer": accuracy_heatmaps(setup, shown),
    }


def extension(setup: Setup, where: Sequence[str]) -> str:
    """How to widen the grid where a dataset's winner lies on its edge; empty if none does."""
    if setup.sampler != "grid" or setup.winners.empty:
        return ""
    grids, best = searched(setup), setup.winners
    like, seeds = best.iloc[0], setup.trials.merge(best[SEARCH]).groupby(SEARCH)["seed"]
    return wider_grid(
        like["space"],
        [("-".join(key), at, grids[*key]) for *key, at in best[[*SEARCH, "exact"]].to_numpy()],
        like[["pruner", "tag", "precision", "metric", "protocol"]].to_dict()
        | {"max-epochs": int(like["max_epochs"]) if pd.notna(like["max_epochs"]) else None}
        | {"seed": seeds.min().max(), "seeds": seeds.nunique().min()},
        where,
    )


def _profiles(cells: pd.DataFrame, winner: pd.Series | None) -> dict[str, Any]:
    """Each search's cells from worst to best, from the majority class up, if they differ."""
    cells = cells.assign(score=cells["test_accuracy"].clip(lower=cells["majority"]))
    low, high = cells[["score", "majority"]].min(axis=None), cells["score"].max()
    if points(low) == points(high):
        return {}
    lines: list[dict[str, Any]] = []
    for key, rows in cells.sort_values("score").groupby(["model", "embedding"]):
        heights = (high - rows["score"].to_numpy()) / (high - low)
        places = (100 * np.column_stack([np.linspace(0, 1, len(rows)), heights])).round(1)
        chosen = places[(rows["dev_rank"] == rows["dev_rank"].min()).to_numpy()]
        won = winner is not None and key == (winner["model"], winner["embedding"])
        lines.append({"name": " · ".join(key), "places": places, "chosen": chosen, "won": won})
    lines = sorted((line for line in lines if len(line["places"]) > 1), key=itemgetter("won"))
    return {"lines": lines, "low": low, "high": high} if lines else {}
