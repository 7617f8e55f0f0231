import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from nlitune import NlituneError
from nlitune.training.checkpoints import DamagedCheckpointError, load_checkpoint, save_checkpoint
from nlitune.training.cohort import Cohort, Roster
from nlitune.training.engines import Backend
from nlitune.training.member import TrialProgress
from nlitune.training.reference import ReferenceEngine
from nlitune.training.scoring import macro_f1, mean_loss, score
from tests.comparisons import carry_on
from tests.tasks import make_task

POINTS = [{"hidden_size": size, "learning_rate": 0.01} for size in (3, 4, 5)]
CPU = Backend("reference", torch.device("cpu"))


def fresh(task):
    return [TrialProgress.fresh(task, key, point) for key, point in enumerate(POINTS)]


def train(task, members, epochs, backend=CPU):
    cohort = Cohort(task, backend, members)
    for _ in range(epochs):
        cohort.advance(carry_on)
    return [member.curve for member in members]


def test_a_curve_does_not_depend_on_the_cohort():
    task = make_task()
    assert train(task, fresh(task)[1:2], 2) == train(task, fresh(task), 2)[1:2]


@pytest.mark.parametrize("train_embeddings", [False, True])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)])
def test_a_checkpoint_continues_as_if_nothing_had_happened(tmp_path, train_embeddings, device):
    task = make_task("dual", train_embeddings=train_embeddings)
    backend = Backend("reference", torch.device(device))
    member = fresh(task)[0]
    train(task, [member], 2, backend)
    save_checkpoint(tmp_path / "member", member)
    resumed = load_checkpoint(tmp_path / "member")
    assert ("vectors" in resumed.state.weights) == train_embeddings
    np.testing.assert_allclose(
        train(task, [resumed], 2, backend),
        train(task, fresh(task)[:1], 4, backend),
        rtol=0 if device == "cpu" else 1e-4,
    )


def test_a_damaged_or_a_newer_checkpoint_is_told_apart(tmp_path):
    path = tmp_path / "member"
    save_checkpoint(path, fresh(make_task())[0])
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(DamagedCheckpointError):
        load_checkpoint(path)
    save_file({}, path, {"nlitune": '{"format": 2}'})
    with pytest.raises(NlituneError, match="Upgrade"):
        load_checkpoint(path)


def test_an_interrupted_epoch_leaves_no_trace():
    task = make_task()
    members = fresh(task)
    cohort = Cohort(task, CPU, members)
    cohort.advance(carry_on)
    polls = iter(range(8))
    with pytest.raises(StopIteration):
        cohort.advance(lambda: next(polls))
    cohort.advance(carry_on)
    assert [member.curve for member in members] == train(task, fresh(task), 2)


def test_a_cohort_that_runs_out_of_memory_is_split():
    class Cramped(Backend):
        def start(self, task, entrants):
            if len(entrants) > 2:
                raise torch.OutOfMemoryError
            return ReferenceEngine(task, entrants, self.device)

    task = make_task()
    members = fresh(task)
    roster = Roster(task, Cramped("reference", CPU.device))
    roster.add(members)
    turns = [roster.step(carry_on) for _ in range(4)]
    assert [len(turn.members) for turn in turns] == [1, 2, 1, 2]
    assert [member.curve for member in members] == train(task, fresh(task), 2)


def test_members_at_different_epochs_take_turns_and_can_leave():
    task = make_task()
    ahead, *behind = fresh(task)
    train(task, [ahead], 1)
    roster = Roster(task, CPU)
    roster.add([ahead, *behind])
    roster.step(carry_on)
    roster.step(carry_on)
    roster.keep(behind[:1])
    roster.step(carry_on)
    assert [member.epochs for member in (ahead, *behind)] == [2, 2, 1]


def test_scores_come_from_the_best_epoch_and_not_the_last():
    task = make_task()
    member = TrialProgress.fresh(task, 0, {"hidden_size": 8, "learning_rate": 0.5})
    cohort = Cohort(task, CPU, [member])
    while member.best is None or member.best.dev_accuracy == member.curve[-1].dev_accuracy:
        cohort.advance(carry_on)
        assert member.epochs < 50
    predictions = score(task, CPU, [member], carry_on)[0].dev_predictions
    assert (predictions == task.data.dev.labels).mean() == member.best.dev_accuracy


def test_loss_and_macro_f1_worked_out_on_paper():
    probabilities = np.array([[0.5, 0.5], [0.75, 0.25]], np.float32)
    assert mean_loss(np.log(probabilities), np.array([0, 1])) == pytest.approx(1.5 * np.log(2))
    # Class 0: 2 hits, 3 predicted, 2 gold. Class 1 is absent. Class 2: 1, 1, 1. Class 3: 0, 0, 1.
    assert macro_f1(np.array([0, 0, 0, 2]), np.array([0, 0, 3, 2])) == pytest.approx(1.8 / 3)
