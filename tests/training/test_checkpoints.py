import json
import math
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from nlitune.curves import Curve
from nlitune.errors import NlituneError
from nlitune.migrations import FORMAT
from nlitune.specs.trial import TrialConfig
from nlitune.training.checkpoints import (
    DamagedCheckpointError,
    ForeignCheckpointError,
    load_checkpoint,
    save_checkpoint,
)
from nlitune.training.engine import State
from nlitune.training.progress import Snapshot, TrialProgress

SAMPLES = Path(__file__).parents[1] / "formats"
CONFIG = TrialConfig(
    dataset="generated",
    model="mine",
    embedding="random",
    import_path="mine:Model",
    arguments={"size": 2, "merge": "sum", "tied": True},
    point={"learning_rate": 1e-3, "size": 2, "merge": "sum", "tied": True},
)


def progress(best_step=1):
    """What the samples hold. `tied` shares its memory with `w`, and is a transposed view."""
    w = torch.arange(6.0).view(2, 3)
    weights = {"w": w, "tied": w.T, "count": torch.tensor(7), "on": torch.tensor([True])}
    curve = Curve(
        {
            "epoch": [1, 2],
            "train_loss": [1.0, 0.1],
            "dev_loss": [0.75, 0.8],
            "dev_accuracy": [0.5, 1 / 3],
        }
    )
    state = State(weights, {"w": w / 2}, {"w": w / 4}, 40)
    best = weights if best_step == 2 else weights | {"w": -w}
    return TrialProgress(3, CONFIG, curve, Snapshot(2, state, best_step, best), seconds=1.5)


def load(path):
    return load_checkpoint(path, 3, CONFIG)


def assert_same(found, expected):
    for name in ("key", "config", "curve", "best_step", "seconds"):
        assert getattr(found, name) == getattr(expected, name)
    torch.testing.assert_close(vars(found.state), vars(expected.state), rtol=0, atol=0)
    torch.testing.assert_close(found.best_weights, expected.best_weights, rtol=0, atol=0)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_every_released_format_loads(version):
    assert_same(load(SAMPLES / f"checkpoint-{version}.safetensors"), progress())


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_another_trials_checkpoint_is_refused(version):
    other = CONFIG.but(point=CONFIG.point | {"size": 3})
    with pytest.raises(ForeignCheckpointError):
        load_checkpoint(SAMPLES / f"checkpoint-{version}.safetensors", 3, other)


@pytest.mark.parametrize("best_step", [1, 2])
def test_a_checkpoint_comes_back_whole_and_holds_its_weights_once(tmp_path, best_step):
    save_checkpoint(tmp_path / "c", progress(best_step))
    assert_same(load(tmp_path / "c"), progress(best_step))
    assert ("best/w" in load_file(tmp_path / "c")) == (best_step == 1)


def test_a_final_checkpoint_keeps_a_long_curve_and_the_best_weights_alone(tmp_path):
    trial = progress(2)
    for n in range(3, 100_000):
        trial.curve.append(
            {"epoch": n, "train_loss": n / 7, "dev_loss": math.inf, "dev_accuracy": 0.5}
        )
    save_checkpoint(tmp_path / "c", trial, resumable=False)
    found = load(tmp_path / "c")
    assert (found.curve, found.state.weights) == (trial.curve, {})
    torch.testing.assert_close(found.best_weights, trial.best_weights)


def changed_bytes(whole, path):
    for place in range(len(whole)):
        for bit in (1, 32):
            path.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
            yield path


def test_a_change_to_any_byte_is_damage_and_is_told_in_one_line(tmp_path):
    save_checkpoint(tmp_path / "c", progress())
    for path in changed_bytes((tmp_path / "c").read_bytes(), tmp_path / "changed"):
        with pytest.raises(DamagedCheckpointError) as refusal:
            load(path)
        assert str(refusal.value).isprintable()


def test_a_changed_byte_in_format_1_never_gives_a_traceback(tmp_path):
    refusals = []
    for path in changed_bytes((SAMPLES / "checkpoint-1.safetensors").read_bytes(), tmp_path / "c"):
        try:
            load(path)
        except NlituneError as error:
            refusals.append(str(error))
    assert refusals
    assert all(map(str.isprintable, refusals))


def test_a_newer_format_is_not_called_damage(tmp_path):
    save_file({}, tmp_path / "c", {"nlitune": json.dumps({"format": FORMAT + 1})})
    with pytest.raises(NlituneError, match="Upgrade") as refusal:
        load(tmp_path / "c")
    assert not isinstance(refusal.value, DamagedCheckpointError)
