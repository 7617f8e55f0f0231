"""What CUDA graphs demand of a step, checked on a CPU, and the graphs themselves on a GPU."""

import gc
from collections import deque
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from nlitune.training.cohorts import Cohorts
from nlitune.training.engines import choose_backend
from nlitune.training.fused.cuda import graphs
from nlitune.training.fused.cuda.engine import CudaEngine
from nlitune.training.fused.cuda.graphs import GraphStream
from nlitune.training.fused.triton.settings import Settings
from nlitune.training.fused.triton.stream import PacedStream
from tests.comparisons import CPU, carry_on
from tests.tasks import fresh_starts, generated_data, make_task

GPU = torch.device("cuda", 0)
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


@contextmanager
def waiting_forbidden():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def train_with_a_leaver(model, device, capturing):
    task = make_task(model, DATA, batch_size=8)
    engine = CudaEngine(task.data, fresh_starts(task, POINTS), device)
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


def test_no_garbage_is_collected_during_a_capture(monkeypatch):
    stream, collecting = GraphStream(CPU), []
    stream.capturing = True
    monkeypatch.setattr(GraphStream, "_capture", lambda self, step: step())
    stream.run("shapes", lambda: collecting.append(gc.isenabled()))
    assert [*collecting, gc.isenabled()] == [True, False, True]


def test_running_out_of_memory_reaches_the_caller(monkeypatch):
    def fail(self, step):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(GraphStream, "_capture", fail)
    with pytest.raises(torch.OutOfMemoryError):
        train_with_a_leaver("dual", CPU, True)


@pytest.mark.triton
@pytest.mark.parametrize("narrow_units", [0, 16])
def test_replayed_launches_of_the_triton_engine_equal_eager_ones(narrow_units, monkeypatch):
    triton = pytest.importorskip("triton")
    from nlitune.training.fused.triton.engine import TritonEngine
    from tests.kernels import interpreted

    def record(self, step):
        def defer(kernel, *args, **kwargs):
            recording.operations.append((launch, (kernel, *args), kwargs, None))

        launch = triton.JITFunction.run
        with Recording() as recording, mock.patch.object(triton.JITFunction, "run", defer):
            step()
        assert all(new is None for *_, new in recording.operations), "a step allocates"
        recordings.append(recording)
        return recording.replay

    def train(capturing):
        starts = fresh_starts(task, POINTS[:1])
        engine = TritonEngine(task.data, starts, Settings(CPU, "float32", narrow_units))
        engine._stream.capturing = capturing
        return [engine.finish(epoch, carry_on) for epoch in (1, 2)]

    task, recordings = make_task("simple", generated_data(pairs=4, longest=1), batch_size=3), []
    monkeypatch.setattr(PacedStream, "_capture", record)
    with interpreted():
        assert train(capturing=True) == train(capturing=False)
    assert [recording.replays for recording in recordings] == [1 if narrow_units else 3, 1]


@pytest.fixture
def three_streams(monkeypatch):
    """A stand-in for torch's pool of streams, whose events end when a test says so."""
    streams = [mock.Mock(name=f"stream {number}") for number in range(3)]
    for stream in streams:
        stream.record_event.side_effect = lambda: mock.Mock(query=mock.Mock(return_value=False))
    monkeypatch.setattr(graphs, "_streams", lambda device: streams)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", object)


def test_no_two_owners_capture_on_one_stream(three_streams):
    first, second, third = (GraphStream(GPU) for _ in range(3))
    freed = third._stream
    del third
    fourth, fifth = GraphStream(GPU), GraphStream(GPU)
    assert fourth._stream is freed
    assert [each.capturing for each in (first, second, fourth, fifth)] == [True, True, True, False]


def test_jobs_are_launched_only_as_the_device_gets_through_them(three_streams):
    stream, launched = PacedStream(GPU), []
    jobs = deque(partial(launched.append, number) for number in range(9))
    progress = []
    while not stream.supply(jobs, turn=2):
        progress.append(len(launched))
        stream._turns[0].query.return_value = True
    assert progress == [6, 8, 9, 9, 9]
    assert launched == [*range(9)]
    stream._stream.synchronize.assert_not_called()


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["float32", "tf32"])
@pytest.mark.parametrize("model", MODELS)
def test_the_triton_engine_passes_its_check_on_this_gpu(model, precision):
    task = make_task(model, generated_data(width=300), precision=precision)
    backend = choose_backend("auto", GPU, task.config(POINTS[0]), task.data)
    assert (backend.engine, backend.precision, backend.notes) == ("triton", precision, ())


@pytest.mark.cuda
def test_studies_that_share_a_gpu_never_wait_for_it_and_train_as_alone(monkeypatch, caplog):
    def start(seed):
        task = make_task("dual", generated_data(pairs=700), seed)
        points = [{"hidden_size": size, "learning_rate": 0.01} for size in (10, 20, 80)]
        trials = [task.fresh(key, point) for key, point in enumerate(points)]
        backend = choose_backend("triton", GPU, trials[0].config, task.data)
        cohorts = Cohorts(lambda config: (task.data, backend), independent=True)
        cohorts.add(trials)
        cohorts.ready()
        return cohorts, trials

    def train(studies):
        while any(trial.epochs < 4 for _, trials in studies for trial in trials):
            for cohorts, trials in studies:
                cohorts.keep(trial for trial in trials if trial.epochs < 4)
                with waiting_forbidden():
                    assert not (cohorts.ready() and cohorts.step(carry_on).error)
        return [[trial.curve for trial in trials] for _, trials in studies]

    monkeypatch.setattr("nlitune.training.cohort.COPY_SECONDS", 1e9)
    together = train([start(seed) for seed in range(3)])
    assert together == [train([start(seed)])[0] for seed in range(3)]
    assert "could not be captured" not in caplog.text


@pytest.mark.cuda
@pytest.mark.parametrize("model", MODELS)
def test_cuda_graphs_equal_eager_steps(model, caplog):
    replayed, eager = (train_with_a_leaver(model, GPU, capturing) for capturing in (True, False))
    assert not caplog.records
    for found, wanted in zip(replayed, eager, strict=True):
        assert found == pytest.approx(wanted, abs=1e-6)


@pytest.mark.cuda
def test_no_step_waits_for_the_gpu():
    task = make_task("concat", DATA, batch_size=8)
    engine = CudaEngine(task.data, fresh_starts(task, POINTS), GPU)
    engine.train(1, carry_on)  # captures a graph for each shape that this epoch has
    (stack,) = engine._stacks
    stack.begin_epoch(1)
    with waiting_forbidden():
        for rows in task.batches({}, 1):
            stack.queue_step(engine._resident(DATA.train), rows)
    stack.stream.close()
    assert stack.losses.isfinite().all()
