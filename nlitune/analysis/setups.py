"""Setups: the groups of studies that ran alike. No statistic pools two of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from nlitune.analysis.points import canonical, point_text, rule_score
from nlitune.metrics import BY_COLUMN, LOSS, METRICS, Metric
from nlitune.results.ranking import dev_scores, ranked
from nlitune.results.reading import COLUMNS, TEXTS

SETTINGS = ["sampler", "space", "protocol", "pruner", "max_epochs", "tag", "precision", "metric"]
SEARCH = ["dataset", "model", "embedding"]  # a search: a study, over all its seeds
STUDY = [*SEARCH, "seed", "study"]
CELL = [*SEARCH, "point"]


@dataclass(frozen=True, eq=False)
class Setup:
    """Trials that differ only in dataset, model, embedding, seed and parameters.

    Beside the columns of `Results`, each trial has `exact` (its parameters, as a mapping),
    `values` (the same, rounded for matching), `point` (those as text), `capped` and `converged`
    (1, 0 or unknown), `stored_in` (the study that holds its curve and predictions), `dev_score`
    (its objective, on a scale where lower is better), `tests_trials` (false where its study tests
    only the winner, as `tune` does) and `has_result` (whether it has the scores that it should).
    """

    name: str
    trials: pd.DataFrame

    @property
    def sampler(self) -> str:
        """Trials that name no sampler are taken for a grid."""
        return self.trials["sampler"].iloc[0] or "grid"

    @property
    def metric(self) -> Metric:
        return METRICS[self.trials["metric"].iloc[0]]

    @property
    def cap(self) -> float:
        """The epoch cap, which is infinite where there is none."""
        return self.trials["max_epochs"].fillna(np.inf).iloc[0]

    @cached_property
    def complete(self) -> pd.DataFrame:
        """The trials that ran to their end, in the studies that test them all."""
        finished = self.finished
        return finished[(finished["state"] == "COMPLETE") & finished["tests_trials"]]

    @cached_property
    def finished(self) -> pd.DataFrame:
        """The complete trials, and pruned ones at their best epoch. A reused one is here once."""
        trials = self.trials
        trials = trials[trials["has_result"] & trials["state"].isin(["COMPLETE", "PRUNED"])]
        return trials[~trials.duplicated(["trial_key", "state"]) | (trials["trial_key"] == "")]

    @cached_property
    def ranked_trials(self) -> pd.DataFrame:
        """The trials that can win, the best first."""
        return ranked(self.finished)

    @cached_property
    def _deciding_trials(self) -> pd.DataFrame:
        """A grid's seed has no say until it has most of the cells that its fullest seed has."""
        trials = self.ranked_trials
        if self.sampler != "grid":
            return trials
        sizes = trials.groupby([*SEARCH, "seed"])["point"].transform("size")
        return trials[2 * sizes > trials.assign(n=sizes).groupby(SEARCH)["n"].transform("max")]

    @cached_property
    def ranked_cells(self) -> pd.DataFrame:
        """The cells that can win, each as its best trial with the cell's mean dev scores."""
        return ranked(_with_dev_means(self._deciding_trials, CELL).drop_duplicates(CELL))

    @cached_property
    def winning_trials(self) -> pd.DataFrame:
        """The trials that stand for each search, with their mean dev scores, the best first.

        The seeds of a grid share their cells, and choose one together. A sampler's choose alone.
        """
        trials = self._deciding_trials
        if self.sampler == "grid":
            trials = trials.merge(self.ranked_cells.drop_duplicates(SEARCH)[CELL])
        else:
            trials = trials.drop_duplicates([*SEARCH, "seed"])
        return _with_dev_means(trials, SEARCH)

    @cached_property
    def search_winners(self) -> pd.DataFrame:
        """The first of each search's `winning_trials`, the best search first."""
        return ranked(self.winning_trials.drop_duplicates(SEARCH))

    @cached_property
    def winners(self) -> pd.DataFrame:
        """Each dataset's best cell within this setup."""
        return self.search_winners.drop_duplicates("dataset").sort_values("dataset")

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each cell and seed. A point that a sampler proposed twice is averaged."""
        scores = dict.fromkeys(["test_accuracy", self.metric.column, "capped", "converged"], "mean")
        return self.complete.groupby([*CELL, "seed"], as_index=False).agg(scores | {"trial": "min"})

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Each cell that was started, with its mean scores over seeds if it has a result.

        `dev_rank` is its place by the objective, from 0 for the best.
        """
        scores = self.runs.groupby(CELL).agg(
            test_accuracy=("test_accuracy", "mean"),
            **{self.metric.column: (self.metric.column, "mean")},
            trial=("trial", "min"),
            capped=("capped", "mean"),
            converged=("converged", "min"),
            seeds=("seed", "size"),
        )
        # Rounded, so that equal means tie whatever order their terms were added in.
        scores["test_accuracy"] = scores["test_accuracy"].round(12)
        feasible = self.complete.groupby(CELL)["feasible"].min()
        order = ranked(scores.assign(metric=self.metric.name, feasible=feasible)).index
        scores["dev_rank"] = pd.Series(range(len(order)), order, float)
        started = self.trials.drop_duplicates(CELL)[[*CELL, "values"]]
        majority = self.trials.groupby("dataset")["majority_test_accuracy"].mean()
        started = started.assign(
            rule=started["values"].map(rule_score), majority=started["dataset"].map(majority)
        )
        return started.join(scores, on=CELL).sort_values(CELL, ignore_index=True)

    @cached_property
    def scored(self) -> pd.DataFrame:
        """The cells that have a result."""
        return self.cells.dropna(subset="test_accuracy")


def _with_dev_means(trials: pd.DataFrame, within: list[str]) -> pd.DataFrame:
    return trials.assign(**trials.groupby(within)[list(BY_COLUMN)].transform("mean"))


def split_setups(trials: pd.DataFrame) -> list[Setup]:
    """The setups among the trials of searches, from the one that can say most.

    The trials of `confirm` are left out: they repeat a winner, and search nothing.
    """
    rows = tidy(trials)
    rows = _join_extensions(rows[rows["confirms"] == ""])
    rows["setup"] = [describe_setup(*row) for row in rows[SETTINGS].itertuples(index=False)]
    _set_apart(rows, [], rows["settings_fingerprint"], "settings")
    _set_apart(rows, ["dataset"], rows["corpus"], "corpus")
    _set_apart(rows, ["dataset", "embedding"], rows["data_fingerprint"], "data")
    _set_apart(rows, SEARCH, rows["config_fingerprint"], "configuration")
    _set_apart(rows, [*SEARCH, "seed"], rows["study"], "study")
    return sorted((Setup(*group) for group in rows.groupby("setup")), key=_reach, reverse=True)


def _reach(setup: Setup) -> tuple[float, ...]:
    """The most datasets that share a search, then the searches, the cells, the cap, the trials."""
    sizes = setup.scored.groupby(SEARCH).size()
    searches = sizes[sizes > 1]
    datasets = max(searches.groupby(["model", "embedding"]).size(), default=0)
    return datasets, len(searches), sizes.sum(), setup.cap, len(setup.complete)


def tidy(trials: pd.DataFrame) -> pd.DataFrame:
    """Every known column with a plain type, in an order that the input's does not affect."""
    trials = trials.reset_index(drop=True)
    named = {name for names in trials["parameters"].dropna().unique() for name in names.split()}
    columns = {name: trials[name].astype(object).tolist() for name in named if name in trials}
    # A user's parameter may have the name of a column of ours, such as `weights`.
    ours = trials.drop(columns=list(columns)).reindex(columns=COLUMNS)
    rows = pd.DataFrame(
        {
            name: column.astype(object).fillna("").astype(str)
            if name in TEXTS
            else column.to_numpy(float, na_value=np.nan)
            for name, column in ours.items()
        }
    )
    for column in ("seed", "trial"):
        rows[column] = rows[column].fillna(0).astype(int)

    # A blank in one of our own rows is the choice `None`, which is then a word like any other.
    has_key = (rows["trial_key"] != "").tolist()
    rows["exact"] = [
        {
            name: "None" if pd.isna(columns[name][row]) else columns[name][row]
            for name in names.split()
            if name in columns and (has_key[row] or not pd.isna(columns[name][row]))
        }
        for row, names in enumerate(rows["parameters"])
    ]
    rows["values"] = [{name: canonical(point[name]) for name in point} for point in rows["exact"]]
    rows["point"] = rows["values"].map(point_text).astype(str)
    rows["corpus"] = rows["data_fingerprint"].str.rpartition("-")[0]
    rows["stored_in"] = rows["study"]
    has_accuracy_only = rows["dev_loss"].isna().all() and rows["dev_accuracy"].notna().any()
    rows["metric"] = rows["metric"].replace("", "accuracy" if has_accuracy_only else LOSS.name)
    rows["dev_score"] = dev_scores(rows)
    tested, scored = rows["test_accuracy"].notna(), rows["dev_score"].notna()
    untested = (rows["state"] == "COMPLETE") & scored & ~tested
    rows["tests_trials"] = ~rows["study"].isin(rows["study"][untested])
    rows["has_result"] = tested | (scored & ~rows["tests_trials"])

    reason = rows["stop_reason"]
    capped = (reason == "max_epochs").astype(float).where(reason != "")
    rows["capped"] = capped.fillna(1 - rows["converged"])
    rows["converged"] = rows["converged"].fillna(1 - capped)
    # As one block of objects, text is several times quicker to slice than in Arrow's columns.
    rows = rows.astype(dict.fromkeys([*TEXTS, "point", "corpus", "stored_in"], object)).copy()
    return rows.sort_values([*STUDY, "point", "trial"], ignore_index=True)


def describe_setup(
    sampler: str,
    space: str,
    protocol: str,
    pruner: str,
    cap: float | None,
    tag: str,
    precision: str,
    metric: str,
) -> str:
    """A setup's name, from the values of `SETTINGS`."""
    parts = (
        sampler,
        space and f"space {space}",
        protocol and f"protocol {protocol}",
        pruner not in ("", "none") and f"pruner {pruner}",
        pd.notna(cap) and f"cap {cap:.0f}",
        tag and f"tag {tag}",
        precision != "float32" and precision,
        metric != LOSS.name and f"metric {metric}",
    )
    return ", ".join(part for part in parts if part) or "default"


def _join_extensions(rows: pd.DataFrame) -> pd.DataFrame:
    """Make one grid of those that share a trial, as a grid and its extension do.

    It goes by the name of its largest study, and has each trial once.
    """
    grids = rows[(rows["sampler"] == "grid") & (rows["trial_key"] != "")]

    def codes(*names: str) -> pd.Series:
        return grids.groupby(list(names), dropna=False).ngroup()

    trial = codes("trial_key", "protocol", "pruner", "max_epochs", "metric")
    if trial.is_unique:
        return rows.copy()
    space = codes(*SETTINGS, "settings_fingerprint")
    shared = sparse.csr_array((np.ones(len(grids)), (space, trial)))
    grid = csgraph.connected_components(shared @ shared.T)[1][space]
    joined = grids.assign(grid=grid, key=trial).sort_values(
        ["planned", "reused_from"], ascending=[False, True]
    )
    by_grid = joined.groupby("grid")
    joined = joined.assign(
        space=by_grid["space"].transform(lambda names: " + ".join(names.unique()[::-1])),
        settings_fingerprint=by_grid["settings_fingerprint"].transform("first"),
        study=joined.groupby(["grid", *SEARCH, "seed"])["study"].transform("first"),
    )
    finished_first = joined.sort_values("test_accuracy", key=pd.isna, kind="stable")
    kept = finished_first.drop_duplicates("key")[rows.columns]
    return pd.concat([rows.drop(grids.index), kept]).sort_values([*STUDY, "point", "trial"])


def _set_apart(trials: pd.DataFrame, within: list[str], version: pd.Series, word: str) -> None:
    """Where one thing has several versions, leave the fullest and give each other its own setup."""
    keys = ["setup", *within]
    if version.groupby([trials[key] for key in keys]).nunique().le(1).all():
        return
    rows = trials[keys].assign(version=version, complete=trials["state"] == "COMPLETE")
    sizes = rows.groupby([*keys, "version"], as_index=False)["complete"].sum()
    fullest = sizes.sort_values(["complete", "version"], ascending=[False, True])
    kept = rows.join(fullest.groupby(keys)["version"].first().rename("kept"), on=keys)["kept"]
    other = version != kept
    trials.loc[other, "setup"] += f", {word} " + version[other].replace("", "unknown")
