"""Real TPE, random and pruned studies, beside the plain grid."""

import pandas as pd

from nlitune.analysis.setups import SEARCH, STUDY, Setup
from nlitune.analysis.strategies import strategy_name
from nlitune.metrics import BY_COLUMN
from nlitune.results.ranking import ranked


def search_progress(setup: Setup, study: str) -> tuple[pd.Series, pd.Series]:
    """The epochs that a study has spent and its best objective, as if its trials ran in turn."""
    trials = setup.trials[setup.trials["study"] == study]
    ended = trials[trials["state"].isin(["COMPLETE", "PRUNED"])].sort_values(["cell", "trial"])
    return ended["epochs"].cumsum(), setup.metric.sign * ended["dev_score"].cummin().ffill()


def searches(setups: list[Setup], study_winners: pd.DataFrame) -> pd.DataFrame:
    """Each real TPE, random or pruned study, beside the plain grid that is comparable with it.

    That grid has the same data, model, protocol, epoch cap and metric; if several do, the same
    seed and space are preferred.
    """
    trials = pd.concat(setup.trials for setup in setups)
    keys = ["setup", *STUDY]
    state = trials["state"]
    trials = trials.assign(pruned=state == "PRUNED", running=state.isin(["RUNNING", "WAITING"]))
    settings = ["sampler", "pruner", "space", "protocol", "max_epochs", "data_fingerprint"]
    studies = trials.groupby(keys).agg(
        **{name: (name, "first") for name in settings},
        trials=("trial", "size"),
        pruned=("pruned", "sum"),
        epochs=("epochs", "sum"),
        planned=("planned", "max"),
        running=("running", "any"),
    )
    studies["unfinished"] = studies["running"] | (studies["trials"] < studies["planned"])
    scores = ranked(study_winners)[[*keys[:-1], "metric", *BY_COLUMN, "test_accuracy"]]
    studies = studies.reset_index().merge(scores)
    plain = studies["sampler"].isin(["", "grid"]) & studies["pruner"].isin(["", "none"])
    grids = studies[plain]
    alike = [*SEARCH, "protocol", "max_epochs", "data_fingerprint", "metric"]
    rows = []
    for row in studies[~plain].to_dict("records"):
        row["strategy"] = strategy_name(row["sampler"] or "grid", row["pruner"] or "none")
        rivals = grids.merge(pd.DataFrame([row])[alike]).to_dict("records")
        if not rivals:
            rows.append(row | {"note": "no comparable grid"})
            continue
        grid = max(rivals, key=lambda g: (g["seed"] == row["seed"], g["space"] == row["space"]))
        doubts = {
            "cells still to run": row["unfinished"] or grid["unfinished"],
            "another space": row["space"] != grid["space"],
            "another seed": row["seed"] != grid["seed"],
        }
        row["note"] = ", ".join(doubt for doubt, holds in doubts.items() if holds)
        shown = ("study", "setup", "epochs", *BY_COLUMN, "test_accuracy")
        rows.append(row | {f"grid_{name}": grid[name] for name in shown})
    return pd.DataFrame(rows)
