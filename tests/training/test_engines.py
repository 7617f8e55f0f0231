import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from nlitune.errors import NlituneError
from nlitune.models.lstm import SimpleLSTM
from nlitune.training import engines
from nlitune.training.engines import Backend, choose_backend, choose_device, use_threads
from tests.comparisons import CPU
from tests.tasks import fresh_starts, make_task

POINTS = [{"hidden_size": 4, "learning_rate": 0.01, "dropout": 0.1, "l2": 0.1, "patience": 2}]


class Variant(SimpleLSTM):
    """A subclass may compute anything, so the fused engine must leave it alone."""


@pytest.mark.parametrize("model", ["simple", "cnn", "dual", "concat"])
def test_auto_takes_the_fused_engine_for_the_thesis_models(model):
    assert choose_backend("auto", CPU, make_task(model), POINTS) == Backend("fused", CPU)


@pytest.mark.parametrize(
    ("engine", "built"), [("fused", "CpuEngine"), ("reference", "ReferenceEngine")]
)
def test_the_named_engine_is_the_one_that_starts(engine, built):
    task = make_task()
    backend = choose_backend(engine, CPU, task, POINTS)
    assert backend.fallback_reason is None
    assert type(backend.start(task, fresh_starts(task, POINTS))).__name__ == built


def variant_task():
    task = make_task()
    update = {"name": "mine", "import_path": f"{__name__}:Variant"}
    return replace(task, model=task.model.model_copy(update=update))


@pytest.mark.parametrize(
    ("task", "points", "reason"),
    [
        (variant_task(), POINTS, 'not "mine"'),
        (make_task(train_embeddings=True), POINTS, "frozen embeddings"),
        (make_task(), [*POINTS, {"train_embeddings": True}], "frozen embeddings"),
        (make_task(), [{"layers": 2}], 'parameter "layers"'),
    ],
)
def test_auto_says_why_it_falls_back_and_fused_refuses(task, points, reason):
    backend = choose_backend("auto", CPU, task, points)
    assert backend.engine == "reference"
    assert reason in backend.fallback_reason
    with pytest.raises(NlituneError, match=f"--engine fused cannot.*{reason}"):
        choose_backend("fused", CPU, task, points)


def test_a_misspelt_engine_gets_a_suggestion():
    with pytest.raises(NlituneError, match='Did you mean "fused"'):
        choose_backend("fuzed", CPU, make_task(), POINTS)


@pytest.mark.parametrize(
    ("name", "gpus", "device"),
    [("auto", 0, "cpu"), ("auto", 2, "cuda:0"), ("cpu", 2, "cpu"), ("cuda:1", 2, "cuda:1")],
)
def test_devices(name, gpus, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert choose_device(name) == torch.device(device)


@pytest.mark.parametrize(
    ("name", "gpus", "message"),
    [("gpu", 1, "takes auto, cpu"), ("cuda", 0, "needs a CUDA GPU"), ("cuda:2", 2, "to cuda:1")],
)
def test_a_missing_device_is_named(name, gpus, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    with pytest.raises(NlituneError, match=message):
        choose_device(name)


def test_a_gpu_is_made_current_before_anything_is_put_on_it(monkeypatch):
    calls, gpu = [], torch.device("cuda", 1)
    monkeypatch.setattr(torch.cuda, "set_device", calls.append)
    monkeypatch.setattr(engines, "ReferenceEngine", lambda *_: calls.append("engine"))
    Backend("reference", gpu).start(make_task(), {})
    assert calls == [gpu, "engine"]


def test_threads_govern_torch_and_blas():
    before = torch.get_num_threads()
    with threadpool_limits():  # puts the libraries' counts back
        for threads in (2, 1):
            use_threads(threads)
            blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
            assert blas | {torch.get_num_threads()} == {threads}
    torch.set_num_threads(before)


def test_choosing_an_engine_does_not_load_numba():
    script = "import sys, nlitune.training.engines; assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
