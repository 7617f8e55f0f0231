"""What the report and the closing summary say of real studies."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import nlitune
from nlitune.cli.summary import print_summary
from nlitune.results.watching import read_status
from nlitune.storage.connecting import open_database
from tests.toy import STUDY

ONE = {"learning_rate": 0.1, "hidden_size": 4}


def test_a_trial_that_no_worker_holds_is_not_running(project):
    nlitune.optimize(STUDY, max_epochs=1)
    with closing(sqlite3.connect("home/studies.db")) as database, database:
        database.execute("UPDATE trials SET state = 'RUNNING' WHERE number < 2")
    with closing(open_database(None)) as database:
        (status,) = read_status(database).studies
    analysis = nlitune.analyze(out="out")
    row = analysis.tables["coverage"].iloc[0]
    assert (row.complete, row.running, row.missing) == (7, 0, 2)
    assert status.state in ("stalled", "stopped")
    assert f'data-state="{status.state}"' in analysis.report.read_text("utf-8")
    assert "unfinished" in {found.code for found in analysis.coded}


def test_a_confirmed_winner_has_the_scores_of_its_new_seeds(project):
    name = nlitune.optimize(STUDY, max_epochs=2).winners.study[0]
    before = nlitune.analyze().tables
    nlitune.confirm(name, seeds=3)
    new = nlitune.load_trials().query("confirms != '' and premises").test_accuracy
    for analysis in (nlitune.analyze(), nlitune.analyze(name)):
        chosen = ["point", "trial", "dev_loss"]
        assert analysis.tables["winners"][chosen].equals(before["winners"][chosen])
        for table in (
            *map(analysis.tables.get, ("winners", "contenders")),
            nlitune.compare().entries,
        ):
            (row,) = table.itertuples()
            found = row.seeds, row.test_accuracy, row.test_accuracy_sd
            assert found == pytest.approx((3, new.mean(), new.std()))
        assert analysis.tables["baselines"].test_accuracy.item() == pytest.approx(new.mean())
        assert "the mean of 3 new seeds" in analysis.summary
    with pytest.raises(nlitune.NlituneError, match="only confirm"):
        nlitune.analyze("*confirm*")


@pytest.mark.parametrize("best_epoch", [1, 2])
def test_the_closing_summary_names_a_leak_and_a_best_last_epoch(project, capsys, best_epoch):
    Path("dev.csv").write_text(Path("train.csv").read_text())
    project.write_text(project.read_text().replace("\ntrain =", "\nremove_leaks = false\ntrain ="))
    nlitune.optimize(STUDY, space=ONE, max_epochs=2)
    with closing(open_database(None)) as database:
        (status,) = read_status(database).studies
    status.cells[0].attempt.attributes["best_epoch"] = best_epoch
    print_summary([status])
    out = capsys.readouterr().out
    assert "48 of its 48" in out
    assert ("last epoch" in out) == (best_epoch == 2)
