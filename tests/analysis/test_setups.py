import numpy as np
import pandas as pd
import pytest

from nlitune.analysis.setups import split_setups
from nlitune.report.findings import extent, transfer, tuning
from tests.analysis.simulation import findings_in, grid_trials, rising, tables_of


def opposed(dataset, model, embedding, cell, seed):
    return 0.5 + (cell if dataset == "a" else -cell) / 100


@pytest.mark.parametrize(
    "change",
    [
        {"protocol": "quick"},
        {"sampler": "random"},
        {"space": "small"},
        {"pruner": "median"},
        {"max_epochs": 20},
        {"tag": "mine"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_unlike_settings_are_never_pooled(change):
    trials = pd.concat([grid_trials(rising), grid_trials(opposed, **change)])
    table = tables_of(trials)["spearman"].query("model == 'all'")
    assert sorted(table.rho) == [-1, 1]
    assert list(table.n) == [25, 25]
    assert table.setup.is_unique


@pytest.mark.parametrize(
    ("fingerprint", "name"), [("new-v", "grid, corpus new"), ("c-new", "grid, data c-new")]
)
def test_other_data_is_set_apart(fingerprint, name):
    other = grid_trials(opposed, "b", seeds=(1,), data_fingerprint=fingerprint).head(20)
    setups = split_setups(pd.concat([other, grid_trials(rising, data_fingerprint="c-v")]))
    assert [(setup.name, len(setup.trials)) for setup in setups] == [("grid", 50), (name, 20)]


def test_of_equally_large_setups_the_longest_comes_first():
    trials = pd.concat(grid_trials(rising, max_epochs=cap) for cap in (100, 20, None, 5))
    names = ["grid", "grid, cap 100", "grid, cap 20", "grid, cap 5"]
    assert [setup.name for setup in split_setups(trials)] == names


def test_each_dataset_and_embedding_may_have_its_own_fingerprint():
    trials = grid_trials(rising, embeddings="ef")
    for joint in ("-", ""):
        fingerprints = trials.dataset + joint + trials.embedding
        assert len(split_setups(trials.assign(data_fingerprint=fingerprints))) == 1


def test_a_study_run_again_under_a_new_name_is_no_second_seed():
    again = grid_trials(rising, "a", study="renamed")
    trials = pd.concat([again, grid_trials(rising)])
    tables = tables_of(trials)
    assert list(tables["setups"].setup) == ["grid", "grid, study renamed"]
    assert set(tables["seed_noise"].note) == {"undefined: one seed only"}


def test_values_match_whatever_type_stored_them():
    trials = grid_trials(rising)
    single = trials.query("dataset == 'b'").astype({"learning_rate": np.float32})
    single = single.astype({"learning_rate": float, "hidden_size": float})
    tables = tables_of(pd.concat([trials.query("dataset == 'a'").astype(object), single]))
    assert list(tables["spearman"].n) == [25, 25]


def test_parameters_are_an_open_mapping():
    trials = grid_trials(rising).head(50).drop(columns=["learning_rate", "hidden_size"])
    trials = trials.assign(
        parameters="merge n point weights",
        weights="balanced",
        merge=trials.cell.map(lambda cell: ["sum", "None"][cell % 2]),
        n=trials.cell % 3 == 0,
        point=trials.cell // 2,
    )
    tables = tables_of(trials)
    assert list(tables["spearman"].rho) == [1, 1]
    assert tables["winners"].point[0] == "merge=sum, n=True, point=12, weights=balanced"
    assert {"merge", "parameter_n", "parameter_point"} < set(tables["cell_means"])


def test_unfinished_cells_are_counted_in_view():
    trials = grid_trials(rising, "a", planned=25).head(21)
    trials.loc[:5, "state"] = ["PRUNED", "FAIL", "FAIL", "RUNNING", "RUNNING", "RUNNING"]
    tables = tables_of(trials)
    row = tables["coverage"].iloc[0]
    assert (row.complete, row.pruned, row.failed, row.running, row.missing) == (15, 1, 2, 3, 4)
    assert findings_in(extent, tables)["left_out"] == {
        "pruned": 1,
        "failed": 2,
        "running": 3,
        "missing": 4,
    }
    assert findings_in(extent, tables)["unfinished"] == {"trials": 7}
    assert "one_dataset" in findings_in(transfer, tables)
    assert findings_in(tuning, tables)["range"]["ranges"] == pytest.approx({"a": 0.14})


def test_a_setup_that_can_show_transfer_comes_before_a_larger_one():
    large = grid_trials(rising, "a", "mnop", tag="large")
    untuned = grid_trials(rising, "abc", tag="untuned").query("cell == 0")
    names = [setup.name for setup in split_setups(pd.concat([large, untuned, grid_trials(rising)]))]
    assert names == ["grid", "grid, tag large", "grid, tag untuned"]


def test_the_trials_of_confirm_enter_no_statistic():
    search = grid_trials(rising, confirms="")
    repeats = grid_trials(lambda *_: 0.99, seeds=(1001, 1002), confirms="a-m-e").query("cell == 3")
    alone = tables_of(search)
    for name, table in tables_of(pd.concat([search, repeats])).items():
        pd.testing.assert_frame_equal(table, alone[name])


def keyed(trials, space):
    return trials.assign(
        space=space,
        settings_fingerprint=space,
        study=trials.study + "." + space,
        planned=trials.groupby("study").cell.transform("size"),
        trial_key=trials.study + trials.cell.astype(str),
    )


@pytest.mark.parametrize("reused", [range(20), range(7)], ids=["finished", "under way"])
def test_a_grid_and_its_extension_are_one_grid(reused):
    whole = grid_trials(rising)
    wide = keyed(whole.query("dataset == 'a'"), "wide")
    wide = wide[wide.cell.isin(reused) | (wide.cell >= 20)]
    tables = tables_of(pd.concat([keyed(whole.query("cell < 20"), "small"), wide]))
    assert list(tables["setups"].space) == ["small + wide"]
    assert list(tables["coverage"].study) == ["a-m-e.wide", "b-m-e.small"]
    assert list(tables["coverage"].complete) == list(tables["coverage"].planned) == [25, 20]
    assert list(tables["winners"].n) == [25, 20]
    assert list(tables["winners"].edge) == ["highest learning_rate, highest hidden_size"] * 2
    assert list(tables["spearman"].n) == [20, 20]


def test_grids_that_share_no_trial_or_no_cap_stay_apart():
    whole = grid_trials(rising, "a")
    apart = [keyed(whole.head(10), "low"), keyed(whole.tail(15), "high")]
    longer = keyed(whole, "all").assign(max_epochs=9)
    assert len(split_setups(pd.concat([*apart, longer]))) == 3


def test_a_point_proposed_twice_counts_once():
    trials = keyed(grid_trials(rising, "a", sampler="random").head(4), "s")
    tables = tables_of(pd.concat([trials, trials.tail(1).assign(trial=4)]).assign(planned=5))
    assert (tables["winners"].n[0], len(tables["budget"])) == (4, 4)
    assert tables["coverage"].missing[0] == 0
