"""What a GPU demands, checked without one."""

import subprocess
import sys
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nlitune.training import reference
from nlitune.training.apart import NoAnswerError, call_apart
from nlitune.training.reference import ReferenceEngine
from tests.comparisons import carry_on
from tests.encoders import write_project
from tests.tasks import encoder_task, fresh_starts, make_task

pytestmark = pytest.mark.filterwarnings("ignore:.*non-meta parameter")

META = torch.device("meta")
aten = torch.ops.aten


class AsOnAGpu(TorchDispatchMode):
    """Refuses an operation on tensors of two devices, and counts what would make the host wait."""

    def __init__(self):
        super().__init__()
        self.waits = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
        if operation is aten._local_scalar_dense.default and args[0].is_meta:
            self.waits["item"] += 1
            return True if args[0].dtype == torch.bool else 1.0
        if operation is aten._to_copy.default:
            target = kwargs.get("device") or args[0].device
            if args[0].is_meta and target != META:
                self.waits["download"] += 1
                return torch.ones(args[0].shape, dtype=args[0].dtype)
            self.waits["upload"] += target != args[0].device and not kwargs.get("non_blocking")
        elif len({tensor.device for tensor in tensors if tensor.ndim}) > 1:
            raise RuntimeError(f"{operation} has a tensor that was left on the CPU")
        return operation(*args, **kwargs)


@pytest.fixture
def on_meta(monkeypatch):
    """Train a step and predict. Returns the step's waits."""
    # Torch allows neither its fused Adam nor autocast on this device.
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", Mock())
    monkeypatch.setattr(reference, "autocast", lambda config, device: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)

    def run(task, point):
        engine = ReferenceEngine(task.data, fresh_starts(task, [point]), META)
        with AsOnAGpu() as mode:
            engine.train(1, carry_on)
            waits = +mode.waits
            assert engine.predict(task.data.dev, carry_on)[0].shape == (len(task.data.dev), 3)
        state = engine.state(0)
        assert state.updates > 2
        assert all(each.is_meta for each in tree_leaves([state.weights, state.first_moments]))
        return waits

    return run


def test_the_stand_in_notices_a_tensor_on_the_cpu():
    with pytest.raises(RuntimeError, match="left on the CPU"), AsOnAGpu():
        torch.ones(3, device=META).index_select(0, torch.tensor([1]))


def small_task(architecture):
    write_project(Path(), architecture, pairs=30)
    return encoder_task(batch_size=10, evaluations=1)


@pytest.mark.parametrize(
    ("architecture", "point"),
    [("bert", {}), ("distilbert", {"l2": 0.1}), ("deberta-v2", {}), ("modernbert", {})],
)
def test_a_transformer_leaves_nothing_on_the_cpu_and_waits_once(on_meta, architecture, point):
    assert on_meta(small_task(architecture), point) == {"item": 1}


def test_a_frozen_layers_outputs_reach_the_device(on_meta):
    assert "upload" not in on_meta(small_task("roberta"), {"trained_layers": 1})


def test_an_encoders_own_forward_gets_its_inputs_without_a_wait(on_meta):
    assert "upload" not in on_meta(small_task("bert"), {"packed": False})


def test_a_model_of_word_vectors_waits_once(on_meta):
    assert on_meta(make_task("concat", batch_size=32), {"hidden_size": 3}) == {"item": 1}


SWITCHES = """
import os, torch
from torch.backends import cuda, cudnn
from nlitune.training.devices import allow_tf32

for users in [
    "torch.backends.fp32_precision = 'tf32'",
    "cuda.matmul.fp32_precision = 'tf32'",
    "cudnn.fp32_precision = 'tf32'",
    "cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('high')",
]:
    if not os.fork():
        exec(users)
        for allowed in (False, True, False):
            allow_tf32(allowed)
            older = cuda.matmul.allow_tf32, cudnn.allow_tf32
            newer = (each.fp32_precision == "tf32" for each in (cuda.matmul, cudnn.conv, cudnn.rnn))
            overall = torch.get_float32_matmul_precision() == "high"
            assert {overall, *older, *newer} == {allowed}
        os._exit(0)
    assert not os.wait()[1], users
"""


def test_tf32_is_set_after_either_of_torchs_switches():
    subprocess.run([sys.executable, "-c", SWITCHES], check=True)  # they cannot all be put back


def test_a_call_that_hangs_is_ended():
    with pytest.raises(NoAnswerError, match=r"did not end within 0\.1 seconds"):
        call_apart(time.sleep, 3600, seconds=0.1)
