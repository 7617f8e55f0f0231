"""Winners, which are chosen by dev score and never by test score."""

from collections import defaultdict

import numpy as np
import pandas as pd

from nlitune.analysis.edges import Axes, edges
from nlitune.analysis.setups import SEARCH, STUDY, Setup
from nlitune.results.learning import learnt_nothing
from nlitune.results.ranking import ranked
from nlitune.specs.spec import Value

NO_DEV_SCORES = "undefined: no dev scores, and a winner is never chosen by test score"
NO_FEASIBLE_TRIALS = "undefined: no trials that meet the sampler's constraints"
ABLATION_MODELS = (
    *("calypso", "calypso_no_soft", "calypso_no_hard", "calypso_no_full", "calypso_no_maxpool"),
    *("ebim_weighted", "ebim", "bow"),
)


def study_winners(setup: Setup) -> pd.DataFrame:
    """Each study's best trial."""
    counts = setup.finished.groupby(STUDY).size().rename("n").reset_index()
    table = counts.merge(with_edges(setup.ranked_trials.drop_duplicates(STUDY), setup), how="left")
    return table.assign(
        study=np.where(table["stored_in"].isna(), table["study"], table["stored_in"]),
        note=table["dev_score"].isna().map({True: NO_DEV_SCORES, False: ""}),
    )


def with_edges(trials: pd.DataFrame, setup: Setup) -> pd.DataFrame:
    """`edge` names the parameters in which a trial is on its grid's edge."""
    grids = searched(setup) if setup.sampler == "grid" else {}
    return trials.assign(
        edge=[
            ", ".join(f"{end} {name}" for name, end in edges(point, grids.get((*key,), {})).items())
            for *key, point in trials[[*SEARCH, "exact"]].to_numpy()
        ]
    )


def searched(setup: Setup) -> dict[tuple[str, ...], Axes]:
    """The values that each search tried for each parameter."""
    grids: dict[tuple[str, ...], dict[str, set[Value]]] = defaultdict(lambda: defaultdict(set))
    for *key, point in setup.trials[[*SEARCH, "exact"]].to_numpy():
        for name, value in point.items():
            grids[*key][name].add(value)
    return dict(grids)


def contenders(entries: pd.DataFrame) -> pd.DataFrame:
    """The leaderboard's entries, in the order of their places on each test set."""
    if entries.empty:
        return pd.DataFrame(columns=["dataset", "finished", "seeds", "test_accuracy"])
    return entries.assign(
        study=entries["stored_in"],
        majority=entries["majority_test_accuracy"],
        hypothesis_only=entries["hypothesis_only_test_accuracy"],
        learnt_nothing=[learnt_nothing(row) for _, row in entries.iterrows()],
    ).sort_values(["dataset", "place"])


def winners(contenders: pd.DataFrame, setups: list[Setup]) -> pd.DataFrame:
    """Each test set's first contender. A dataset that has none gets a row that says why."""
    table = contenders.assign(
        n=contenders.groupby("dataset")["finished"].transform("sum"),
        seed_mean=contenders["test_accuracy"].where(contenders["seeds"] > 1),
    ).drop_duplicates("dataset")
    finished = pd.concat(setup.finished[["dataset", "feasible"]] for setup in setups)
    unranked = finished[~finished["dataset"].isin(table["dataset"])].groupby("dataset")["feasible"]
    notes = unranked.max().eq(0).map({True: NO_FEASIBLE_TRIALS, False: NO_DEV_SCORES})
    others = pd.DataFrame({"n": unranked.size(), "note": notes}).reset_index()
    return pd.concat([table, others], ignore_index=True)


def ablation(study_winners: pd.DataFrame) -> pd.DataFrame:
    """The CALYPSO report's figure 5: each of its models' dev winner.

    `change` is the test accuracy less that of the whole `calypso`, given only within one setup.
    """
    rows = ranked(study_winners[study_winners["model"].isin(ABLATION_MODELS)])
    alike = ["setup", "dataset", "embedding"]
    rows = rows.assign(n=rows.groupby([*alike, "model"])["n"].transform("sum"))
    rows = rows.drop_duplicates([*alike, "model"])
    whole = rows[rows["model"] == "calypso"].set_index(alike)["test_accuracy"].rename("whole")
    rows = rows.join(whole, on=alike)
    return rows.assign(
        change=(rows["test_accuracy"] - rows["whole"]).where(rows["model"] != "calypso"),
        order=rows["model"].map(ABLATION_MODELS.index),
    ).sort_values(["dataset", "order", "embedding", "setup"])
