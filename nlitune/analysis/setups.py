"""Setups: the groups of studies that ran alike. No statistic pools two of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nlitune.analysis.points import canonical, point_text
from nlitune.results.reading import COLUMNS, TEXTS

SETTINGS = ["sampler", "space", "protocol", "pruner", "max_epochs", "tag"]
FAMILY = ["dataset", "model", "embedding"]  # a study, over all its seeds
STUDY = [*FAMILY, "seed", "study"]
CELL = [*FAMILY, "point"]


@dataclass(frozen=True, eq=False)
class Setup:
    """Trials that differ only in dataset, model, embedding, seed and parameters.

    Beside the columns of `Results`, each trial has `values` (its parameters, as a mapping),
    `point` (the same as text), `capped` and `converged` (1, 0 or unknown) and `dev_score`, by
    which a winner is chosen: the dev loss, or failing that the dev accuracy negated.
    """

    name: str
    trials: pd.DataFrame

    @property
    def sampler(self) -> str:
        """Trials that name no sampler are taken for a grid."""
        return self.trials["sampler"].iloc[0] or "grid"

    @property
    def cap(self) -> float:
        """The epoch cap, which is infinite where there is none."""
        return self.trials["max_epochs"].fillna(np.inf).iloc[0]

    @cached_property
    def complete(self) -> pd.DataFrame:
        """The trials that ran to their end and were tested."""
        trials = self.trials
        return trials[(trials["state"] == "COMPLETE") & trials["test_accuracy"].notna()]

    @cached_property
    def finished(self) -> pd.DataFrame:
        """The trials that can win: the complete ones, and pruned ones at their best epoch."""
        trials = self.trials
        return trials[
            trials["state"].isin(["COMPLETE", "PRUNED"]) & trials["test_accuracy"].notna()
        ]

    @cached_property
    def runs(self) -> pd.DataFrame:
        """One row for each cell and seed. A point that a sampler proposed twice is averaged."""
        scores = ["test_accuracy", "dev_score", "capped", "converged"]
        return self.complete.groupby([*CELL, "seed"], as_index=False)[scores].mean()

    @cached_property
    def cells(self) -> pd.DataFrame:
        """One row for each cell that was started, with its mean over seeds if it has a result."""
        scores = self.runs.groupby(CELL).agg(
            test_accuracy=("test_accuracy", "mean"),
            dev_score=("dev_score", "mean"),
            capped=("capped", "mean"),
            converged=("converged", "min"),
            seeds=("seed", "size"),
        )
        # Rounded, so that equal means tie whatever order their terms were added in.
        scores["test_accuracy"] = scores["test_accuracy"].round(12)
        started = self.trials.drop_duplicates(CELL)[[*CELL, "values"]]
        return started.join(scores, on=CELL).sort_values(CELL, ignore_index=True)

    @cached_property
    def scored(self) -> pd.DataFrame:
        """The cells that have a result."""
        return self.cells.dropna(subset="test_accuracy")


def split_setups(trials: pd.DataFrame) -> list[Setup]:
    """The setups among `trials`, by their complete trials and then their epoch cap, most first."""
    tidy = _tidy(trials)
    tidy["setup"] = [describe_setup(*row) for row in tidy[SETTINGS].itertuples(index=False)]
    _set_apart(tidy, [], tidy["settings_fingerprint"], "settings")
    corpus = tidy["data_fingerprint"].str.rpartition("-")[0]
    _set_apart(tidy, ["dataset"], corpus, "corpus")
    _set_apart(tidy, ["dataset", "embedding"], tidy["data_fingerprint"], "data")
    _set_apart(tidy, [*FAMILY, "seed"], tidy["study"], "study")
    setups = []
    for name, rows in tidy.groupby("setup"):
        has_loss = rows["dev_loss"].notna().any()
        dev_score = rows["dev_loss"] if has_loss else -rows["dev_accuracy"]
        setups.append(Setup(name, rows.assign(dev_score=dev_score)))
    return sorted(setups, key=lambda setup: (-len(setup.complete), -setup.cap, setup.name))


def _tidy(trials: pd.DataFrame) -> pd.DataFrame:
    """Every known column with a plain type, in an order that the input's does not affect."""
    trials = trials.reset_index(drop=True)
    tidy = pd.DataFrame(
        {
            name: column.astype(object).fillna("").astype(str)
            if name in TEXTS
            else column.to_numpy(float, na_value=np.nan)
            for name, column in trials.reindex(columns=COLUMNS).items()
        }
    )
    for column in ("seed", "trial"):
        tidy[column] = tidy[column].fillna(0).astype(int)

    named = sorted({name for names in tidy["parameters"].unique() for name in names.split()})
    columns = {name: trials[name].astype(object).tolist() for name in named if name in trials}
    tidy["values"] = [
        {
            name: canonical(columns[name][row])
            for name in names.split()
            if name in columns and not pd.isna(columns[name][row])
        }
        for row, names in enumerate(tidy["parameters"])
    ]
    tidy["point"] = tidy["values"].map(point_text).astype(str)

    reason = tidy["stop_reason"]
    capped = (reason == "max_epochs").astype(float).where(reason != "")
    tidy["capped"] = capped.fillna(1 - tidy["converged"])
    tidy["converged"] = tidy["converged"].fillna(1 - capped)
    return tidy.sort_values([*STUDY, "point", "trial"], ignore_index=True)


def describe_setup(
    sampler: str, space: str, protocol: str, pruner: str, cap: float | None, tag: str
) -> str:
    """A setup's name, from the values of `SETTINGS`."""
    parts = (
        sampler,
        space and f"space {space}",
        protocol and f"protocol {protocol}",
        pruner not in ("", "none") and f"pruner {pruner}",
        pd.notna(cap) and f"cap {cap:.0f}",
        tag and f"tag {tag}",
    )
    return ", ".join(part for part in parts if part) or "default"


def _set_apart(tidy: pd.DataFrame, within: list[str], version: pd.Series, word: str) -> None:
    """Where one thing has several versions, leave the fullest and give each other its own setup."""
    keys = ["setup", *within]
    if version.groupby([tidy[key] for key in keys]).nunique().max() == 1:
        return
    rows = tidy[keys].assign(version=version, complete=tidy["state"] == "COMPLETE")
    sizes = rows.groupby([*keys, "version"], as_index=False)["complete"].sum()
    fullest = sizes.sort_values(["complete", "version"], ascending=[False, True])
    kept = rows.join(fullest.groupby(keys)["version"].first().rename("kept"), on=keys)["kept"]
    other = version != kept
    tidy.loc[other, "setup"] += f", {word} " + version[other].replace("", "unknown")
