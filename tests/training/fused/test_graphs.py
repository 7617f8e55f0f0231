"""What CUDA graphs demand of a step, checked on a CPU, and the graphs themselves on a GPU."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nlitune.training.fused.cuda.engine import CudaEngine
from nlitune.training.fused.cuda.graphs import GraphStream
from tests.comparisons import CPU, carry_on
from tests.tasks import fresh_starts, generated_data, make_task

MODELS = ("simple", "cnn", "dual", "concat")
POINTS = [{"hidden_size": size, "learning_rate": 0.01} for size in (5, 6, 7)]
DATA = generated_data(pairs=45, longest=9)


class Recording(TorchDispatchMode):
    """A stand-in for a CUDA graph: it changes nothing while it records, and then repeats the
    same operations on the same memory, without the Python that chose them."""

    def __init__(self):
        super().__init__()
        self.operations = []
        self.replays = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*operation.tags}:
            raise RuntimeError(f"{operation} would wait for the device")
        if operation is torch.ops.aten.lift_fresh.default:
            raise RuntimeError("a tensor from the host would be frozen into the graph")
        in_place = operation._schema.is_mutable
        result = args[0] if in_place else operation(*args, **kwargs or {})
        if not operation.is_view:
            self.operations.append((operation, args, kwargs or {}, None if in_place else result))
        return result

    def replay(self):
        self.replays += 1
        for operation, args, kwargs, target in self.operations:
            result = operation(*args, **kwargs)
            if target is not None:
                target.copy_(result)


def train_with_a_leaver(model, device, capturing):
    task = make_task(model, DATA, batch_size=8)
    engine = CudaEngine(task, fresh_starts(task, POINTS), device)
    (stack,) = engine._stacks
    stack.stream.capturing = capturing
    losses = [engine.train(1, carry_on)]
    engine.remove(1)
    return [*losses, engine.train(2, carry_on)]


@pytest.mark.parametrize("model", MODELS)
def test_replayed_steps_equal_eager_ones(model, monkeypatch, caplog):
    recordings = []

    def record(self, step):
        with Recording() as recording:
            step()
        recordings.append(recording)
        return recording.replay

    monkeypatch.setattr(GraphStream, "_capture", record)
    assert train_with_a_leaver(model, CPU, True) == train_with_a_leaver(model, CPU, False)
    assert not caplog.records
    assert sum(recording.replays for recording in recordings) == 12 - len(recordings) > 0


def test_the_stand_in_refuses_a_step_that_waits():
    with pytest.raises(RuntimeError, match="would wait"), Recording():
        torch.ones(2).sum().item()


def test_a_failed_capture_warns_once_and_changes_no_result(monkeypatch, caplog):
    def fail(self, step):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(GraphStream, "_capture", fail)
    assert train_with_a_leaver("dual", CPU, True) == train_with_a_leaver("dual", CPU, False)
    (warning,) = caplog.messages
    assert "could not be captured" in warning
    assert "not permitted" in warning


def test_running_out_of_memory_reaches_the_caller(monkeypatch):
    def fail(self, step):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(GraphStream, "_capture", fail)
    with pytest.raises(torch.OutOfMemoryError):
        train_with_a_leaver("dual", CPU, True)


@pytest.mark.cuda
@pytest.mark.parametrize("model", MODELS)
def test_cuda_graphs_equal_eager_steps(model, caplog):
    gpu = torch.device("cuda", 0)
    replayed, eager = (train_with_a_leaver(model, gpu, graphs) for graphs in (True, False))
    assert not caplog.records
    for found, wanted in zip(replayed, eager, strict=True):
        assert found == pytest.approx(wanted, abs=1e-6)


@pytest.mark.cuda
def test_no_step_waits_for_the_gpu():
    task = make_task("concat", DATA, batch_size=8)
    engine = CudaEngine(task, fresh_starts(task, POINTS), torch.device("cuda", 0))
    engine.train(1, carry_on)  # captures a graph for each shape that this epoch has
    (stack,) = engine._stacks
    stack.begin_epoch(1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        for rows in task.batches({}, 1):
            stack.queue_step(engine._resident(DATA.train), rows)
    finally:
        torch.cuda.set_sync_debug_mode("default")
        stack.stream.close()
    assert stack.losses.isfinite().all()
