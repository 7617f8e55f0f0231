import numpy as np
import pandas as pd
import pytest

from nlitune.analysis.setups import split_setups
from nlitune.report.findings import across, transfer, tuning
from tests.analysis.simulation import grid_trials, rising, said, tables_of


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
    assert "2 setups" in said(across.findings, tables)


def test_values_match_whatever_type_stored_them():
    trials = grid_trials(rising)
    single = trials.query("dataset == 'b'").astype({"learning_rate": np.float32})
    single = single.astype({"learning_rate": float, "hidden_size": float})
    tables = tables_of(pd.concat([trials.query("dataset == 'a'").astype(object), single]))
    assert list(tables["spearman"].n) == [25, 25]


def test_parameters_are_an_open_mapping():
    trials = grid_trials(rising).head(50).drop(columns=["learning_rate", "hidden_size"])
    trials = trials.assign(
        parameters="merge n point",
        merge=trials.cell.map(lambda cell: ["sum", "None"][cell % 2]),
        n=trials.cell % 3 == 0,
        point=trials.cell // 2,
    )
    tables = tables_of(trials)
    assert list(tables["spearman"].rho) == [1, 1]
    assert tables["winners"].point[0] == "merge=sum, n=True, point=12"
    assert {"merge", "parameter_n", "parameter_point"} < set(tables["cell_means"])


def test_unfinished_cells_are_counted_in_view():
    trials = grid_trials(rising, "a", planned=25).head(21)
    trials.loc[:5, "state"] = ["PRUNED", "FAIL", "FAIL", "RUNNING", "RUNNING", "RUNNING"]
    tables = tables_of(trials)
    row = tables["coverage"].iloc[0]
    assert (row.complete, row.pruned, row.failed, row.running, row.missing) == (15, 1, 2, 3, 4)
    text = "".join(
        said(part, tables) for part in (tuning.extent, tuning.findings, transfer.findings)
    )
    assert "1 pruned, 2 failed, 3 running and 4 missing. The run is unfinished" in text
    assert "there is one dataset only" in text
    assert "rises by 14.0 points on a" in text
