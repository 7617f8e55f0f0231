"""`nlitune.compare`: systems × datasets, whatever spaces and protocols they were tuned in."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from nlitune import phrases
from nlitune.analysis.baselines import holm
from nlitune.analysis.clusters import LEVEL
from nlitune.analysis.setups import split_setups
from nlitune.errors import NlituneError
from nlitune.evaluation.display import Tabulated, mean_and_sd, p_value, points, span
from nlitune.evaluation.entries import rank_entries
from nlitune.evaluation.statistics import paired_test
from nlitune.latex import COLUMN, Layout
from nlitune.metrics import BY_COLUMN, METRICS
from nlitune.results.loading import load_results
from nlitune.results.reading import read_results, select_results
from nlitune.results.tables import Results
from nlitune.specs.patterns import Patterns
from nlitune.table import Table

StrPath = str | os.PathLike[str]

ENTRY_COLUMNS = [
    *("dataset", "system", "model", "embedding", "study", "point", "confirmed", "seeds"),
    *("test_accuracy", "test_accuracy_sd", "test_f1", "test_f1_sd", "metric", *BY_COLUMN),
    *("trials", "epochs", "search_seconds", "seconds", "weights", "leads", "behind", "seen_nli"),
    *("place", "chosen_by", "encoder"),
]
DIFFERENCE_COLUMNS = [
    *("dataset", "system", "rival", "difference", "low", "high", "p", "p_holm", "significant"),
    "clustered",
]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Tabulated):
    """What `compare` returns.

    Attributes:
        entries: A row for each search: its winner's mean and SD over seeds, what it cost, and
            its `place` on its test set by the dev score `chosen_by`. The first place won.
        differences: A row for each two entries on one dataset that have several seeds, with the
            paired test of their accuracies.
    """

    entries: pd.DataFrame
    differences: pd.DataFrame

    def tables(self) -> list[Table]:
        tables = self.grid(), self.winners(), self.tests(), self.costs()
        return [table for table in tables if table.rows]

    def to_dict(self) -> dict[str, Any]:
        return {
            name: table.astype(object).where(table.notna(), None).to_dict("records")
            for name, table in (("entries", self.entries), ("differences", self.differences))
        }

    def grid(self) -> Table:
        cells = {
            (row.system, row.dataset): mean_and_sd(row.test_accuracy, row.test_accuracy_sd)
            + "†" * row.behind
            + "*" * row.seen_nli
            for row in self.entries.itertuples()
        }
        systems, datasets = (sorted(set(self.entries[key])) for key in ("system", "dataset"))
        caption = (
            "Mean ± SD over seeds. †: significantly below the best mean of its column that has "
            "an SD."
        )
        if self.entries["seen_nli"].any():
            caption += " *: its encoder had been trained on NLI data before."
        if (self.entries["seeds"] == 1).any():
            caption += " A figure with no SD is one seed's, and is not tested: confirm its study."
        return Table(
            "Test accuracy (%)",
            caption,
            ["model", *datasets],
            [[system, *(cells.get((system, d), "–") for d in datasets)] for system in systems],
            layout=Layout(COLUMN),
        )

    def winners(self) -> Table:
        return Table(
            "Winners",
            "A winner has the best dev score, so another entry may have a higher test accuracy.",
            ["dataset", "model", "settings", "chosen by", "accuracy (%)", "seeds"],
            [
                [
                    *(row.dataset, row.system, row.point, METRICS[row.chosen_by].title),
                    *(mean_and_sd(row.test_accuracy, row.test_accuracy_sd), str(row.seeds)),
                ]
                for row in self.entries.query("place == 1").itertuples()
            ],
            text_columns=range(4),
        )

    def tests(self) -> Table:
        caption = (
            "A paired test over seeds and test pairs, in which pairs that share a premise are one "
            "cluster. The p-values, and not the intervals, have Holm's correction within each "
            f"dataset. Significant means p < {LEVEL}."
        )
        if unknown := sorted(set(self.differences["dataset"][self.differences["clustered"] == 0])):
            caption += f" Where no clusters were recorded, each pair is one: {', '.join(unknown)}."
        return Table(
            "Differences in accuracy (points)",
            caption,
            ["dataset", "model", "rival", "difference", "95% interval", "p", "significant"],
            [
                [
                    *(row.dataset, row.system, row.rival, points(row.difference)),
                    *(span((row.low, row.high)), p_value(row.p_holm)),
                    "yes" if row.significant else "no",
                ]
                for row in self.differences.itertuples()
            ],
            text_columns=range(3),
            layout=Layout(keys=range(3)),
        )

    def costs(self) -> Table:
        def shown(number: float, form: Any = "{:,.0f}".format) -> str:
            return "–" if pd.isna(number) else form(number)

        return Table(
            "What each entry cost",
            "Trials, epochs and wall time are the whole search's. One run is the time to train the "
            "winner once, and weights counts those that it trains.",
            ["study", "seeds", "macro F1 (%)", "trials", "epochs", "time", "one run", "weights"],
            [
                [
                    *(row.study, str(row.seeds), mean_and_sd(row.test_f1, row.test_f1_sd)),
                    *map(shown, (row.trials, row.epochs)),
                    *(shown(time, phrases.duration) for time in (row.search_seconds, row.seconds)),
                    shown(row.weights),
                ]
                for row in self.entries.itertuples()
            ],
        )


def compare(
    studies: Patterns = None,
    *,
    from_csv: StrPath | Sequence[StrPath] | None = None,
    storage: str | None = None,
    config: StrPath | None = None,
) -> Comparison:
    """Set the winners of some studies side by side, and test their differences. Trains nothing.

    Args:
        studies: Names, globs or groups; the default is every study. What `confirm` has trained
            for their winners is found without being named.
        from_csv: One or more files or folders of recorded trials, in place of a database.
        storage: The database's URL. The default is $NLITUNE_STORAGE, else the local SQLite file.
        config: The TOML file that defines the groups, if it is not the default one.
    """
    if from_csv:
        results = read_results(from_csv)
    else:
        results = load_results(storage=storage, config=config, curves=False)
    comparison = leaderboard(select_results(results, studies, config))
    if comparison.entries.empty:
        raise NlituneError(
            "There is nothing to compare: no selected search has a finished trial with a dev "
            "score. Name studies that `nlitune optimize` ran."
        )
    return comparison


def leaderboard(results: Results) -> Comparison:
    setups = split_setups(results.trials) if len(results.trials) else []
    return compared(rank_entries(results, setups))


def compared(entries: pd.DataFrame) -> Comparison:
    """What `rank_entries` gives, with the tests between its rows."""
    if entries.empty:
        return Comparison(*(pd.DataFrame(columns=c) for c in (ENTRY_COLUMNS, DIFFERENCE_COLUMNS)))
    entries = entries.sort_values(["dataset", "test_accuracy"], ascending=[True, False])
    tested = entries.dropna(subset="answers")
    differences = pd.DataFrame(
        [row for _, rivals in tested.groupby("dataset") for row in _differences(rivals)],
        columns=DIFFERENCE_COLUMNS,
    )
    leaders = tested.drop_duplicates("dataset")
    beaten = differences.merge(leaders[["dataset", "system"]]).query("significant")
    entries["leads"] = entries.index.isin(leaders.index)
    entries["behind"] = pd.MultiIndex.from_frame(entries[["dataset", "system"]]).isin(
        list(zip(beaten["dataset"], beaten["rival"], strict=True))
    )
    return Comparison(entries[ENTRY_COLUMNS].reset_index(drop=True), differences)


def _differences(ranked: pd.DataFrame) -> list[dict[str, Any]]:
    """Every two entries are tested, because which one leads is itself a result of the test set."""
    rows = []
    for better, worse in itertools.combinations(ranked.itertuples(), 2):
        names = {"dataset": better.dataset, "system": better.system, "rival": worse.system}
        if len(better.answers.by_pair) == len(worse.answers.by_pair):
            clustered = bool(better.answers.clusters or worse.answers.clusters)
            found = paired_test(better.answers, worse.answers)
            rows.append(names | asdict(found) | {"clustered": clustered})
    adjusted = holm(np.array([row["p"] for row in rows], float))
    return [
        row | {"p_holm": p, "significant": p < LEVEL} for row, p in zip(rows, adjusted, strict=True)
    ]
