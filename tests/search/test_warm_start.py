"""Which points a warm start proposes."""

import numpy as np
import pandas as pd
import pytest

from nlitune.errors import NlituneError
from nlitune.search.warm_start import SAMPLER_POINTS, first_points
from nlitune.specs.spaces import Space
from tests.benchmarks.warm_start import MOST_TRIALS, simulation


def source(dataset, losses, study="", **parameters):
    columns = {"dataset": dataset, "study": study or dataset, "parameters": " ".join(parameters)}
    outcome = {"state": "COMPLETE", "stop_reason": "patience", "dev_score": losses}
    return pd.DataFrame(columns | outcome | parameters)


def order(sources, *, grid=True, **axes):
    trials = pd.concat(sources, ignore_index=True)
    return first_points(trials, Space.from_table("new", axes), grid=grid)


def sizes(sources, values=(1, 2, 3)):
    return [point["size"] for point in order(sources, size=list(values))]


def test_ranks_count_and_scales_do_not():
    small = [source(name, [0.13, 0.11, 0.12], size=[1, 2, 3]) for name in "ab"]
    assert sizes([*small, source("c", [100, 900, 500], size=[1, 2, 3])]) == [2, 3, 1]


def test_a_dataset_has_one_vote_however_many_studies():
    many = [source("a", [1, 2, 3], f"a.seed{seed}", size=[1, 2, 3]) for seed in range(5)]
    others = [source(name, [3, 2, 1], size=[1, 2, 3]) for name in "bc"]
    assert sizes(many + others) == [3, 2, 1]


def test_a_cell_that_no_source_tried_follows_its_nearest_on_a_log_scale():
    tried = source("a", [0.9, 0.5], size=[10, 1000])
    assert sizes([tried], (10, 30, 200, 1000)) == [1000, 200, 10, 30]


def test_only_a_searchs_own_results_vote():
    tried = source("a", [0.5, np.nan, 0.1, 0.7], size=[1, 2, 3, 5])
    tried["state"] = ["PRUNED", "FAIL", "RUNNING", "COMPLETE"]
    tried["stop_reason"] = ["pruned", "diverged", "", "patience"]
    repeats = source("b", [0.9, 0.1], size=[1, 5]).assign(confirms="b")
    assert sizes([tried, repeats], (1, 2, 5)) == [1, 5, 2]


def test_a_samplers_points_lie_in_the_new_space():
    tried = source(
        "a",
        [0.1, 0.2, 0.3, 0.4, 0.5],
        rate=[0.5, 0.9, 3e-3, 1e-9, 1e-3],
        size=[500, 900, 37, 1, 32],
        merge=["sum", "sum", "concat", "sum", "other"],
        unused=[1, 2, 3, 4, 5],
    )
    points = order(
        [tried],
        grid=False,
        rate={"low": 1e-4, "high": 1e-2, "log": True},
        size={"low": 16, "high": 70, "step": 16},
        merge=["concat", "sum"],
        dropout={"low": 0.0, "high": 0.5},
        frozen=True,
    )
    rest = {"dropout": 0.25, "frozen": True}
    assert points == [
        {"rate": 1e-2, "size": 64, "merge": "sum"} | rest,
        {"rate": 3e-3, "size": 32, "merge": "concat"} | rest,
        {"rate": 1e-4, "size": 16, "merge": "sum"} | rest,
    ]
    assert type(points[0]["size"]) is int


def test_useless_sources_are_refused():
    tried = source("a", [0.1], size=[1])
    with pytest.raises(NlituneError, match="to be searched: dropout"):
        order([tried], dropout=[0.1, 0.2])
    with pytest.raises(NlituneError, match="finished trial"):
        sizes([tried.assign(state="RUNNING")])


def test_a_helpful_source_halves_the_trials_and_a_reversed_one_is_recovered_from():
    _, *rows = simulation(runs=12)
    mean, most = ({row[0]: row[column] for row in rows} for column in (1, 2))
    assert mean["helpful"] <= mean["none"] / 2
    assert mean["none"] < mean["reversed"] <= mean["none"] + 2 * SAMPLER_POINTS
    assert most["reversed"] < MOST_TRIALS
