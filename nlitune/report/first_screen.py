"""The first screen: three questions, each with a sentence, a number and a panel for each dataset.

Its figures are plain HTML, so they need no script and show in a notebook too. A place in one is a
percentage of its width or height.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from nlitune.analysis.setups import SEARCH, Setup
from nlitune.analysis.winners import searched
from nlitune.report.advice import wider_grid
from nlitune.report.findings import Finding
from nlitune.report.findings.winners import names
from nlitune.report.heatmap import accuracy_heatmaps
from nlitune.report.tables import Tables

QUESTIONS = {
    "winners": "Which model won?",
    "tuning": "How much did tuning matter?",
    "transfer": "Do the settings transfer?",
}
MOST_DATASETS, MOST_BARS = 6, 5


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


def panels(setup: Setup, tables: Tables) -> dict[str, dict[str, Any]]:
    """What each question's figure shows of each dataset."""
    shown = sorted(set(setup.finished["dataset"]))[:MOST_DATASETS]
    contenders = tables["contenders"].assign(name=names)
    contenders = contenders[contenders["dataset"].isin(shown)]
    cells = setup.scored[setup.scored["dataset"].isin(shown)].groupby("dataset")
    winners = {row["dataset"]: row for _, row in setup.winners.iterrows()}
    return {
        "winners": {dataset: _bars(rows) for dataset, rows in contenders.groupby("dataset")},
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


def _bars(contenders: pd.DataFrame) -> dict[str, Any]:
    """The contenders in order; where there are many, each model's best. One is the setup's own."""
    rows = contenders.drop_duplicates("model") if len(contenders) > MOST_BARS else contenders
    own = rows[rows["other_setup"] == ""].head(1)
    rows = pd.concat([rows.head(MOST_BARS), own]).drop_duplicates("name")
    return {"rows": list(rows.itertuples()), "majority": contenders["majority"].mean()}


def _profiles(cells: pd.DataFrame, winner: pd.Series | None) -> dict[str, Any]:
    """Each search's cells from the worst to the best, from the majority class up."""
    cells = cells.assign(score=cells["test_accuracy"].clip(lower=cells["majority"]))
    low, high = cells[["score", "majority"]].min(axis=None), cells["score"].max()
    lines: list[dict[str, Any]] = []
    for key, rows in cells.sort_values("score").groupby(["model", "embedding"]):
        heights = (high - rows["score"].to_numpy()) / (high - low or 1)
        places = (100 * np.column_stack([np.linspace(0, 1, len(rows)), heights])).round(1)
        chosen = places[(rows["dev_rank"] == rows["dev_rank"].min()).to_numpy()]
        won = winner is not None and key == (winner["model"], winner["embedding"])
        lines.append({"name": " · ".join(key), "places": places, "chosen": chosen, "won": won})
    lines = sorted((line for line in lines if len(line["places"]) > 1), key=itemgetter("won"))
    return {"lines": lines, "low": low, "high": high} if lines else {}
