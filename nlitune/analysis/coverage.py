"""What was run, and what is left out."""

import pandas as pd

from nlitune.analysis.setups import SETTINGS, STUDY, Setup


def coverage(setup: Setup) -> pd.DataFrame:
    """Each study's trials by state, and the cells that it has yet to start or go on with."""
    trials = setup.trials
    state = trials["state"]
    complete = (state == "COMPLETE") & trials["has_result"]
    counted = pd.DataFrame(
        {
            "complete": complete,
            "pruned": state == "PRUNED",
            "failed": (state == "FAIL") | ((state == "COMPLETE") & ~complete),
            "running": state == "RUNNING",
            "waiting": state == "WAITING",
            "stopped_by_cap": complete & (trials["capped"] == 1),
            "not_converged": complete & (trials["converged"] == 0),
            "diverged": trials["stop_reason"] == "diverged",
        }
    )
    studies = trials.groupby(STUDY)
    table = counted.groupby([trials[key] for key in STUDY]).sum()
    started, planned = studies.size(), studies["planned"].max()
    if setup.sampler == "grid":
        started = studies["point"].nunique()
        # With no stored plan, a grid is every point that the model ran anywhere in the setup.
        seen = trials.groupby("model")["point"].nunique()
        planned = planned.fillna(studies["model"].first().map(seen))
    planned = planned.fillna(started).clip(lower=started)
    return table.assign(planned=planned, missing=planned - started + table["waiting"]).reset_index()


def overview(setup: Setup) -> pd.DataFrame:
    """One row: the setup's settings and size."""
    trials = setup.trials
    return (
        trials[SETTINGS]
        .head(1)
        .assign(
            datasets=trials["dataset"].nunique(),
            studies=trials.groupby(STUDY).ngroups,
            seeds=trials["seed"].nunique(),
            trials=len(trials),
            complete=(setup.finished["state"] == "COMPLETE").sum(),
        )
    )
