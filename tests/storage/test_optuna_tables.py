"""What we write into Optuna's tables, read back through Optuna's public API."""

import math
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta

import optuna
import pytest
import sqlalchemy as sql
from optuna.distributions import FloatDistribution, IntDistribution

import nlitune
from nlitune.results.loading import load_results
from nlitune.storage.connecting import open_database
from nlitune.storage.optuna_tables import grid_cells, read_trials, report
from nlitune.storage.studies import lock_study, read_studies
from tests.processes import wait_until
from tests.toy import STUDY
from tests.workers.dashboard_actions import delete, optuna_storage, request

pytestmark = pytest.mark.usefixtures("project")

GRID = {"learning_rate": [1e-3, 1e-2, 1e-1], "hidden_size": [2, 4, 8]}


def test_optuna_reads_an_ordinary_finished_grid_study(storage):
    nlitune.optimize(STUDY)
    results = load_results()
    with optuna_storage() as rdb:
        study = optuna.load_study(study_name=STUDY, storage=rdb)
        assert study.direction == optuna.study.StudyDirection.MINIMIZE
        assert study.metric_names == ["dev_loss"]
        assert optuna.samplers.GridSampler(GRID).is_exhausted(study)
        assert study.best_value == results.trials["dev_loss"].min()
        trials = study.trials
        assert study.ask().number == 9
    for trial, row in zip(trials, results.trials.itertuples(), strict=True):
        assert trial.params == {"learning_rate": row.learning_rate, "hidden_size": row.hidden_size}
        assert trial.distributions == {
            "learning_rate": FloatDistribution(1e-3, 1e-1, log=True),
            "hidden_size": IntDistribution(2, 8, log=True),
        }
        curve = results.curves.query("trial == @trial.number").set_index("epoch")["dev_loss"]
        assert trial.intermediate_values == curve.to_dict()
        assert {type(trial.user_attrs[key]) for key in ("epochs", "best_epoch")} == {int}
        assert trial.user_attrs["versions"]["optuna"] == optuna.__version__
        assert timedelta(0) <= trial.duration < timedelta(minutes=10)
        assert abs(datetime.now() - trial.datetime_start) < timedelta(minutes=10)
    assert len(nlitune.load_trials(all_attempts=True)) == 9  # the asked trial is not ours


def test_cells_are_numbered_as_the_grid_sampler_numbers_them():
    study = optuna.create_study(sampler=optuna.samplers.GridSampler(GRID))
    study.optimize(lambda t: sum(t.suggest_categorical(k, GRID[k]) for k in GRID))
    assert grid_cells(GRID) == [(trial.params, trial.system_attrs) for trial in study.trials]
    # Stored studies refer to cells by these numbers, so they must never change.
    order = [point["x"] for point, _ in grid_cells({"x": range(9)})]
    assert order == [7, 2, 1, 4, 8, 6, 3, 0, 5]


def test_the_stock_dashboard_serves_pruned_and_diverged_trials(storage, monkeypatch):
    monkeypatch.setenv("TOY_FAULT", "nan")
    nlitune.optimize(STUDY, pruner="median")
    served = request(f"{STUDY}.median")["trials"]
    assert {trial["state"] for trial in served} == {"Complete", "Pruned", "Fail"}
    assert all(trial["intermediate_values"] and trial["params"] for trial in served)
    with optuna_storage() as rdb:
        trials = optuna.load_study(study_name=f"{STUDY}.median", storage=rdb).trials
    failed = [trial for trial in trials if trial.state.name == "FAIL"]
    assert [math.isnan(trial.intermediate_values[1]) for trial in failed] == [True] * 3


@pytest.mark.parametrize("losses", [[1 / 3, 1, math.nan, 5e-324], [math.nan], []])
def test_optuna_reads_each_reported_loss_exactly(storage, losses):
    with closing(open_database(create=True)) as database, optuna_storage() as rdb:
        study = optuna.create_study(storage=rdb)
        database.write(report, [(study.ask()._trial_id, *step) for step in enumerate(losses)])
        read = [loss for trial in study.trials for loss in trial.intermediate_values.values()]
    assert read == pytest.approx(losses, rel=0, abs=0, nan_ok=True)


def test_rows_that_a_deletion_left_behind_are_not_inherited():
    first = nlitune.optimize(STUDY, max_epochs=3).trials
    with closing(sqlite3.connect("home/studies.db")) as connection, connection:
        for table in ("studies", "study_directions"):
            connection.execute(f"DELETE FROM {table}")
    second = nlitune.optimize(STUDY, max_epochs=2).trials
    assert list(second["trial"]) == list(first["trial"])
    assert len(load_results(all_attempts=True).curves) == 9 * 2


def all_rows(connection):
    names = sql.inspect(connection).get_table_names()
    everything = sql.select(sql.text("*"))
    rows = {name: connection.execute(everything.select_from(sql.table(name))) for name in names}
    return {name: sorted(map(repr, found)) for name, found in rows.items()}


def test_a_deletion_takes_all_of_one_study_and_nothing_else(storage):
    nlitune.optimize(STUDY, max_epochs=2)
    with closing(open_database()) as database, optuna_storage() as rdb:
        before = database.read(all_rows)
        doomed = optuna.create_study(storage=rdb, study_name="doomed")
        doomed.add_trials(optuna.load_study(study_name=f"{STUDY}.e2", storage=rdb).trials)
        doomed.set_user_attr("note", "mine")
        number = rdb.get_study_id_from_name("doomed")
        delete("doomed")
        assert database.read(all_rows) == before
        with pytest.raises(KeyError):
            rdb.delete_study(number)


@pytest.mark.postgres
def test_a_deletion_waits_for_a_workers_write_and_takes_that_too(postgres, monkeypatch):
    monkeypatch.setenv("NLITUNE_STORAGE", postgres.new_database())
    nlitune.optimize(STUDY, max_epochs=2)
    blocked = sql.text(
        "SELECT count(*) FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    )

    def write_while_it_is_deleted(connection):
        study = lock_study(connection, read_studies(connection)[0].uuid)
        report(connection, [(read_trials(connection, [study.id])[0].id, 3, 0.5)])
        deletion = pool.submit(delete, study.name)
        wait_until(lambda: connection.scalar(blocked))
        return deletion

    with closing(open_database()) as database, ThreadPoolExecutor(1) as pool:
        database.write(write_while_it_is_deleted).result()
        assert database.read(read_studies) == []
