"""Claims, one transaction at a time, with workers that are only rows."""

from pathlib import Path

import optuna
import pytest

from nlitune.curves import Curve
from nlitune.results.loading import load_results
from nlitune.results.watching import read_status
from nlitune.search.history import read_history
from nlitune.search.objects import SearchObjects
from nlitune.search.search import Search
from nlitune.specs.names import Choices
from nlitune.storage.checkpoint_files import discard_superseded
from nlitune.storage.leases import Lease, renew
from nlitune.storage.schema import workers
from nlitune.workers.claims import ClaimRequest, claim_cells
from nlitune.workers.options import RunOptions
from nlitune.workers.recording import Update, record
from nlitune.workers.run import requested_run
from nlitune.workers.selection import Request
from nlitune.workers.sharing import Workload, share, should_hand_over
from tests.toy import STUDY
from tests.workers.dashboard_actions import optuna_storage


class Floor:
    """Two studies, and workers that do as they are told."""

    def __init__(self, run):
        self.database = run.database
        self.settings = {uuid: each.study.spec for uuid, each in run.studies.items()}
        self.first, self.second = run.studies

    def worker(self, home="shared", host="here"):
        me = Lease("cpu", home, [self.first, self.second], host=host)
        self.database.write(renew, me, 3600)
        return me

    def kill(self, me):
        self.database.write(renew, me, -1)

    def claim(self, me, study=None, cost=1.0, open_studies=1):
        study = study or self.first
        request = ClaimRequest((), lambda _: cost, 1e9, RunOptions(), open_studies)
        search = Search(self.settings[study], SearchObjects())
        return self.database.write(claim_cells, study, me, search, request)

    def report(self, me, claims, epochs, /, sent=0, study=None, **attributes):
        curve = Curve()
        for epoch in range(1, epochs + 1):
            curve.append(
                {"epoch": epoch, "train_loss": 1, "dev_loss": 1 / epoch, "dev_accuracy": 0.5}
            )
        updates = [Update(claim, curve, attributes, sent=sent) for claim in claims]
        return self.database.write(record, study or self.first, me, updates)

    def status(self):
        return read_status(self.database, [self.first]).studies[0]

    def should_hand_over(self, me, study, cheap=False):
        return self.database.read(should_hand_over, me, study, 4, cheap_to_restart=cheap)


@pytest.fixture
def floor(project, storage):
    with requested_run(Request([STUDY], seeds=2), RunOptions()) as run:
        yield Floor(run)


def test_idle_workers_share_a_study_unless_there_is_one_for_each(floor):
    a, b, c = (floor.worker() for _ in range(3))
    assert [len(floor.claim(me)) for me in (a, b, c)] == [3, 3, 3]
    d, _ = floor.worker(), floor.worker()
    assert len(floor.claim(d, floor.second, open_studies=2)) == 9


def test_a_worker_prefers_a_study_that_nobody_holds(floor):
    a, b = floor.worker(), floor.worker()
    floor.claim(a)
    workload = floor.database.read(Workload.read, [floor.first, floor.second])
    assert [study.uuid for study in workload.open_to(b, 4)] == [floor.second, floor.first]


def test_only_the_costliest_holder_hands_over_and_only_when_nothing_is_free(floor):
    a = floor.worker()
    floor.claim(a, cost=5)
    b = floor.worker()
    assert not floor.should_hand_over(a, floor.first)
    floor.claim(b, floor.second, cost=1)
    floor.worker(home="elsewhere")
    assert not floor.should_hand_over(a, floor.first)
    assert floor.should_hand_over(a, floor.first, cheap=True)
    floor.worker()
    assert floor.should_hand_over(a, floor.first)
    assert not floor.should_hand_over(b, floor.second)


def test_a_lost_claim_writes_nothing_while_its_successor_runs(floor):
    old = floor.worker()
    claims = floor.claim(old)
    floor.report(old, claims, 2)
    floor.kill(old)
    assert floor.status().counts == {"waiting": 9}
    floor.claim(floor.worker())
    lost = floor.report(old, claims, 6, stop_reason="max_epochs", dev_loss=0.1)
    assert lost == set(range(9))
    assert floor.status().counts == {"running": 9}
    assert load_results(all_attempts=True).curves["epoch"].max() == 2


def test_transactions_whose_answer_was_lost_are_safe_to_repeat(floor):
    me = floor.worker()
    floor.claim(me)
    claims = floor.claim(me)
    for epochs, sent in ((2, 0), (2, 0), (5, 2), (5, 2)):
        floor.report(me, claims, epochs, sent)
    curves = load_results().curves
    assert list(curves["dev_loss"]) == [1, 1 / 2, 1 / 3, 1 / 4, 1 / 5] * 9
    for _ in range(2):
        floor.report(me, claims, 6, stop_reason="max_epochs", dev_loss=0.1)
    states = load_results(all_attempts=True).trials["state"]
    assert list(states) == ["COMPLETE"] * 9


def test_deaths_count_only_without_progress(floor):
    for epochs, cells in [(1, 9), (2, 9), (3, 9), (4, 9), (4, 9), (2, 9), (0, 1)]:
        me = floor.worker()
        claims = floor.claim(me)
        assert len(claims) == cells
        floor.report(me, claims, epochs)
        floor.kill(me)
    floor.claim(floor.worker())
    assert floor.status().counts == {"failed": 1, "running": 1, "waiting": 7}


def test_a_checkpoint_is_progress_even_behind_an_earlier_attempt_and_clears_failures(floor):
    for epochs, saved in [
        (400, {}),
        (0, {}),
        *[(n, {"checkpoint": "x"}) for n in (10, 20, 30)],
        (0, {}),
    ]:
        me = floor.worker()
        floor.report(me, floor.claim(me), epochs, **saved)
        floor.kill(me)
    assert len(floor.claim(floor.worker())) == 9


def test_workers_whose_leases_lapsed_together_keep_their_cells(floor):
    a, b = floor.worker(), floor.worker()
    theirs = floor.claim(a)
    floor.database.write(
        lambda link: link.execute(workers.update().values(expires=workers.c.expires - 7200))
    )
    mine = floor.claim(b)
    assert len(theirs) + len(mine) == 9
    assert floor.status().counts == {"running": 9}
    assert not floor.report(a, theirs, 1)


def test_a_broken_machine_cannot_use_up_a_cells_tries(floor):
    broken, twin = floor.worker(host="broken"), floor.worker(host="broken")
    sound = floor.worker()
    failed = floor.claim(broken)
    floor.report(broken, failed, 0, stop_reason="error", error="out of memory")
    cells = {claim.cell for claim in failed}
    for me in (broken, twin):
        assert not cells & {claim.cell for claim in floor.claim(me)}
    assert cells <= {claim.cell for claim in floor.claim(sound)}


def test_a_worker_that_has_just_failed_is_handed_nothing(floor):
    broken = floor.worker()
    floor.report(broken, floor.claim(broken), 0, stop_reason="error", error="out of memory")
    floor.claim(floor.worker(), floor.second, cost=0.1, open_studies=2)
    sound = floor.worker()
    assert len(floor.claim(sound)) == 9
    assert not floor.should_hand_over(sound, floor.first)


def test_a_saved_cell_goes_to_an_idle_worker_that_sees_its_checkpoint(floor):
    first = floor.worker()
    floor.report(first, floor.claim(first), 3, stop_reason="interrupted", checkpoint="x")
    stranger = floor.worker(home="elsewhere")
    assert not floor.claim(stranger)
    floor.kill(first)
    assert len(floor.claim(stranger)) == 9


def test_a_trial_copied_half_way_through_its_ending_is_not_done(floor):
    me = floor.worker()
    floor.report(me, floor.claim(me), 6, stop_reason="max_epochs", dev_loss=0.1)
    floor.database.write(lambda link: link.exec_driver_sql("UPDATE trials SET state = 'RUNNING'"))
    assert len(floor.claim(me)) == 9


def test_a_pruner_reads_only_the_epochs_that_it_lacks(floor):
    me = floor.worker()
    claims = floor.claim(me)[:1]
    for sent, epochs in ((0, 2), (2, 300), (300, 700)):
        floor.report(me, claims, epochs, sent)
        seen = floor.database.read(read_history, floor.first, {0: sent})[0]
        assert seen.new_values == [1 / epoch for epoch in range(sent + 1, epochs + 1)]


def test_a_long_curve_is_stored_whole_and_drawn_thinly(floor):
    me = floor.worker()
    claims = floor.claim(me)[:1]
    for sent, epochs in ((0, 255), (255, 257), (257, 60_000)):
        floor.report(me, claims, epochs, sent)
    floor.report(me, claims, 100_001, 60_000, stop_reason="patience", dev_loss=0.1)
    assert list(load_results().curves["dev_loss"]) == [1 / n for n in range(1, 100_002)]
    with optuna_storage() as rdb:
        drawn = optuna.load_study(study_name=STUDY, storage=rdb).trials[0].intermediate_values
    assert len(drawn) < 1500
    assert drawn.keys() >= {*range(1, 257), 65_536, 100_001}
    assert all(loss == 1 / epoch for epoch, loss in drawn.items())


def test_a_takeover_keeps_the_trial_and_drops_the_epochs_past_the_checkpoint(floor):
    victim = floor.worker()
    floor.report(victim, floor.claim(victim), 5)
    floor.kill(victim)
    heir = floor.worker()
    floor.report(heir, floor.claim(heir), 3)
    results = load_results(all_attempts=True)
    assert list(results.trials["trial"]) == list(range(9))
    assert list(results.curves["epoch"]) == [1, 2, 3] * 9


def test_time_left_follows_the_measured_pace_and_the_workers(floor):
    a, b = floor.worker(), floor.worker()
    mine, theirs = floor.claim(a), floor.claim(b)
    assert floor.status().seconds_left is None
    floor.report(a, mine, 2, seconds=20.0, best_epoch=2)
    # Of 6 epochs at 10 s each, a's cells have 4 left and b's all.
    assert floor.status().seconds_left == (40 * len(mine) + 60 * len(theirs)) / 2


def test_time_left_follows_this_attempts_pace_and_not_the_checkpoints(floor):
    a = floor.worker()
    floor.report(a, floor.claim(a), 2, seconds=1000.0, pace=10.0, best_epoch=2)
    assert floor.status().seconds_left == 9 * 4 * 10


def test_a_first_step_of_less_than_an_epoch_gives_no_time_left(floor):
    a = floor.worker()
    floor.report(a, floor.claim(a), 1, seconds=300.0, epochs=1 / 3, best_epoch=1 / 3)
    assert floor.status().seconds_left is None


def test_studies_that_one_worker_trains_side_by_side_take_no_longer_than_one(floor):
    a = floor.worker()
    for study in (floor.first, floor.second):
        floor.report(a, floor.claim(a, study), 2, study=study, seconds=20.0, best_epoch=2)
    status = read_status(floor.database)
    assert [each.seconds_left for each in (status, *status.studies)] == [9 * 4 * 10] * 3


def test_cells_that_have_not_started_take_their_length_from_the_space(project):
    with Path("nlitune.toml").open("a") as config:
        config.write("\n[spaces.brief]\ntrain_epochs = [1, 2]\nhidden_size = 2\n")
    choices = Choices(space="brief", protocol="finetune")
    with requested_run(Request([STUDY], choices), RunOptions()) as run:
        assert read_status(run.database).studies[0].epochs_left == {0: 1, 1: 1}


def test_a_study_that_has_not_started_is_timed_by_its_like(floor):
    assert read_status(floor.database).seconds_left is None
    a = floor.worker()
    floor.report(a, floor.claim(a), 2, seconds=20.0, best_epoch=2)
    status = read_status(floor.database)
    assert [study.guess for study in status.studies] == [None, pytest.approx(9 * 6 * 10)]
    assert status.seconds_left == pytest.approx(9 * (4 + 6) * 10)


def test_a_higher_cap_is_timed_from_where_the_lower_one_ended(floor):
    a = floor.worker()
    stalled, *capped = floor.claim(a)
    ending = {"seconds": 60.0, "best_epoch": 6, "dev_loss": 0.5}
    floor.report(a, [stalled], 6, stop_reason="diverged", **ending)
    floor.report(a, capped, 6, stop_reason="max_epochs", **ending)
    with requested_run(Request([STUDY], Choices(max_epochs=10)), RunOptions()) as longer:
        (study,) = read_status(longer.database, longer.studies).studies
    assert study.work_left == pytest.approx(8 * 4 * 10)


def test_a_share_is_about_even_by_cost():
    costs = dict(enumerate([1, 1, 2, 2, 4, 4, 6]))
    assert share(costs, 2) == [6, 4]
    assert share(costs, 100) == [6]
    assert sorted(share(costs, 1)) == list(costs)


def test_tidying_up_spares_last_checkpoints_and_other_keys(tmp_path):
    older = ["1.3.9.safetensors", "1.ta.2.safetensors", "1.ta.3.safetensors.ab.partial"]
    spared = ["1.ta-w1.final.safetensors", "1.ta-w2.final.safetensors", "1.4.final.safetensors"]
    spared += ["1.tb.1.safetensors", "11.ta.1.safetensors"]
    for name in older + spared:
        (tmp_path / name).touch()
    discard_superseded(tmp_path / spared[0], resumed_from=tmp_path / older[0])
    assert {file.name for file in tmp_path.iterdir()} == set(spared)
