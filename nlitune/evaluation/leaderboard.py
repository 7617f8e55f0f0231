"""`nlitune.compare`: systems × datasets, whatever spaces and protocols they were tuned in."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nlitune import phrases
from nlitune.analysis.baselines import holm
from nlitune.analysis.clusters import LEVEL
from nlitune.analysis.setups import CELL, SEARCH, Setup, split_setups, tidy
from nlitune.errors import NlituneError
from nlitune.evaluation.display import Tabulated, mean_and_sd, p_value, points, span
from nlitune.evaluation.statistics import PackedAnswers, paired_test
from nlitune.metrics import BY_COLUMN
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
]
DIFFERENCE_COLUMNS = [
    *("dataset", "system", "rival", "difference", "low", "high", "p", "p_holm", "significant"),
    "clustered",
]
# With `_identified`, by these a winner finds its confirmation.
_SETTINGS = ["protocol", "max_epochs", "tag", "precision", "metric", "data_fingerprint"]


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Tabulated):
    """What `compare` returns.

    Attributes:
        entries: A row for each search: its winner's mean and SD over seeds, and what it cost.
        differences: A row for each two entries on one dataset that have several seeds, with the
            paired test of their accuracies.
    """

    entries: pd.DataFrame
    differences: pd.DataFrame

    def tables(self) -> list[Table]:
        return [table for table in (self.grid(), self.tests(), self.costs()) if table.rows]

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
    if not from_csv:
        results = load_results(storage=storage, config=config, curves=False)
    else:
        results = _read_all([from_csv] if isinstance(from_csv, str | os.PathLike) else from_csv)
    trials = results.trials
    chosen = trials.index.isin(select_results(results, studies, config).trials.index)
    comparison = leaderboard(replace(results, trials=trials[chosen | (trials["confirms"] != "")]))
    if comparison.entries.empty:
        raise NlituneError(
            "There is nothing to compare: no selected search has a finished trial with a dev "
            "score. Name studies that `nlitune optimize` ran."
        )
    return comparison


def _read_all(sources: Sequence[StrPath]) -> Results:
    parts = [read_results(source) for source in sources]
    studies = Counter(name for part in parts for name in part.trials["study"].unique())
    if twice := [name for name, count in studies.items() if count > 1]:
        raise NlituneError(f'The study "{twice[0]}" is in two of the files. Leave one out.')
    answers = [part.predictions for part in parts if part.predictions is not None]
    trials = pd.concat([part.trials for part in parts], ignore_index=True)
    return Results(trials, predictions=pd.concat(answers) if answers else None)


def leaderboard(results: Results, setups: Sequence[Setup] | None = None) -> Comparison:
    """An entry for each search that has a winner, and the tests between the entries.

    `setups` are those of `results`, if the caller has split them already.
    """
    trials, packed = results.trials, PackedAnswers(results.predictions)
    repeats = trials[trials["confirms"] != ""] if "confirms" in trials else trials[:0]
    if len(repeats):
        repeats = tidy(repeats).query("confirms != '' and premises != 0 and state == 'COMPLETE'")
    if setups is None:
        setups = split_setups(trials) if len(trials) else []
    found = [_entries(setup, repeats, packed) for setup in setups if len(setup.ranked_cells)]
    if not found:
        return Comparison(*(pd.DataFrame(columns=c) for c in (ENTRY_COLUMNS, DIFFERENCE_COLUMNS)))
    entries = pd.concat(found, ignore_index=True)
    entries["dataset"] = _columns(entries)
    entries["system"] = _systems(entries)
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


def _entries(setup: Setup, repeats: pd.DataFrame, packed: PackedAnswers) -> pd.DataFrame:
    runs = _runs(setup, repeats).groupby(SEARCH)
    searches = setup.trials.groupby(SEARCH)
    about_data = ["stored_in", "test_pairs", "corpus"]
    entries = runs[["study", "point", "confirmed", "metric", *about_data]].first()
    entries = entries.assign(
        **runs[["test_accuracy", "test_f1", *BY_COLUMN, "seconds", "weights"]].mean(),
        **runs[["test_accuracy", "test_f1"]].std().add_suffix("_sd"),
        seen_nli=runs["seen_nli"].max() == 1,
        seeds=runs.size(),
        trials=searches.size(),
        epochs=searches["epochs"].sum(min_count=1),
        search_seconds=searches["seconds"].sum(min_count=1),
        setup=setup.name,
        answers=list(map(packed.of, runs["stored_in"].agg(list), runs["trial"].agg(list))),
        test_fingerprint=runs["test_fingerprint"].max(),
        outline=list(map(packed.outline, entries["stored_in"], entries["test_pairs"])),
    )
    return entries.reset_index()


def _runs(setup: Setup, repeats: pd.DataFrame) -> pd.DataFrame:
    """The trials whose scores stand for each search, one for each seed, under its study's name."""
    runs = winners = setup.ranked_trials.drop_duplicates([*SEARCH, "seed"])
    # The seeds of a grid share their cells, and choose one together. A sampler's share none.
    if setup.sampler == "grid" and winners.duplicated(SEARCH).any():
        chosen = setup.ranked_cells.drop_duplicates(SEARCH)[CELL]
        runs = setup.ranked_trials.merge(chosen).drop_duplicates([*SEARCH, "seed"])
    if len(repeats):
        fresh = _identified(repeats[~repeats["seed"].isin(winners["seed"])], "confirms")
        wanted = _identified(winners, "stored_in")[["study", "identity", *CELL, *_SETTINGS]]
        confirmed = wanted.merge(fresh.drop(columns="study"))
        best = confirmed.drop_duplicates(SEARCH)["study"]
        confirmed = confirmed[confirmed["study"].isin(best)].drop_duplicates([*SEARCH, "seed"])
        others = ~runs.set_index(SEARCH).index.isin(confirmed.set_index(SEARCH).index)
        runs = pd.concat([confirmed, runs[others]], ignore_index=True)
    return runs.assign(confirmed=runs["confirms"] != "")


def _identified(trials: pd.DataFrame, search: str) -> pd.DataFrame:
    """Trials are known by their configuration. A file that lacks it has the search's name."""
    content = trials["config_fingerprint"]
    return trials.assign(identity=content.mask(content == "", trials[search]))


def _columns(entries: pd.DataFrame) -> list[str]:
    """Each entry's dataset. Where one name stood for several test sets, they are numbered."""
    entries = entries.assign(content=_test_contents(entries))
    firsts: dict[str, list[Any]] = {}
    columns = {}
    # An entry with no hash joins the first column that has its outline, and so comes last.
    for row in sorted(entries.itertuples(), key=lambda row: (not row.content, -len(row.outline))):
        known = firsts.setdefault(row.dataset, [])
        fits = [
            first.content == row.content if row.content else first.outline.startswith(row.outline)
            for first in known
        ]
        if not any(fits):
            known.append(row)
        number = [*fits, True].index(True) + 1
        columns[row.Index] = row.dataset + f" (test set {number})" * (number > 1)
    return [columns[at] for at in entries.index]


def _test_contents(entries: pd.DataFrame) -> pd.Series:
    """The hash of each entry's test pairs; else that of its corpus's others; else its corpus's."""
    own, corpus = entries["test_fingerprint"], entries["corpus"]
    by_corpus = own[(own != "") & (corpus != "")].groupby(corpus).unique()
    agreed = {key: found[0] for key, found in by_corpus.items() if len(found) == 1}
    return own.mask(own == "", corpus.map(lambda key: agreed.get(key, key)))


def _systems(entries: pd.DataFrame) -> pd.Series:
    """The shortest of three names that tells an entry from the others of its model."""
    base = entries["model"] + "-" + entries["embedding"]
    # A study's name without its dataset and its seed is the same in every column.
    variant = entries["study"].map(lambda name: re.sub(r"^\w+-|\.seed\d+(?=\.|$)", "", name))
    names = base
    for longer in (variant, base + " (" + entries["setup"] + ")"):
        clashes = entries.assign(name=names).duplicated(["dataset", "name"])
        names = names.mask(base.isin(base[clashes]), longer)
    return names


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
