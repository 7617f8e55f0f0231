import re
import subprocess
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from nlitune.errors import NlituneError
from nlitune.models.lstm import SimpleLSTM
from nlitune.specs.protocols import TrainingKeys
from nlitune.specs.trial import TrialConfig
from nlitune.training import devices, engines
from nlitune.training.apart import NoAnswerError
from nlitune.training.engines import Backend, choose_backend, choose_device, use_threads
from nlitune.training.fused import architectures
from nlitune.training.fused.triton import support
from tests.comparisons import CPU
from tests.tasks import fresh_starts, make_task

POINT = {"hidden_size": 4, "learning_rate": 0.01, "dropout": 0.1, "l2": 0.1, "patience": 2}


def choose(engine, device, task, point=POINT):
    return choose_backend(engine, device, task.config(point), task.data)


class Variant(SimpleLSTM):
    """A subclass may compute anything, so the fused engine must leave it alone."""


@pytest.mark.parametrize("model", ["simple", "cnn", "dual", "concat"])
def test_auto_takes_the_fused_engine_for_the_thesis_models(model):
    assert choose("auto", CPU, make_task(model)) == Backend("fused", CPU)


@pytest.mark.parametrize(
    ("engine", "built"), [("fused", "CpuEngine"), ("reference", "ReferenceEngine")]
)
def test_the_named_engine_is_the_one_that_starts(engine, built):
    task = make_task()
    backend = choose(engine, CPU, task)
    assert backend.fallback_reason is None
    assert type(backend.start(task.data, fresh_starts(task, [POINT]))).__name__ == built


@pytest.mark.parametrize(
    ("fields", "point", "reason"),
    [
        ({"model": "mine", "import_path": f"{__name__}:Variant"}, POINT, 'not "mine"'),
        ({"train_embeddings": True}, POINT, "train_embeddings = true"),
        ({}, {"train_embeddings": True}, "train_embeddings = true"),
        ({}, {"layers": 2}, 'parameter "layers"'),
        ({"max_grad_norm": 1.0}, POINT, "max_grad_norm = 1.0"),
        ({"optimizer": "adamw"}, POINT, 'optimizer = "adamw"'),
        ({"schedule": "linear", "max_epochs": 2}, POINT, 'schedule = "linear"'),
        ({"evaluations": 2}, POINT, "evaluations = 2"),
    ],
)
def test_auto_says_why_it_falls_back_and_fused_refuses(fields, point, reason):
    task = make_task().but(**fields)
    backend = choose("auto", CPU, task, point)
    assert backend.engine == "reference"
    assert reason in backend.fallback_reason
    with pytest.raises(NlituneError, match=f"--engine fused cannot.*{reason}"):
        choose("fused", CPU, task, point)


def test_a_new_training_key_is_an_obstacle_to_the_fused_engine(monkeypatch):
    class LaterKeys(TrainingKeys):
        novelty: float = 0.0

        @property
        def training_keys(self):
            return dict(self)

    class LaterConfig(TrialConfig):
        novelty: float = 0.0

    monkeypatch.setattr(architectures, "TrainingKeys", LaterKeys)
    task = make_task()
    usual, novel = (
        choose_backend("auto", CPU, LaterConfig(**dict(task.base), novelty=value), task.data)
        for value in (0.0, 0.5)
    )
    assert (usual.engine, novel.engine) == ("fused", "reference")
    assert "novelty = 0.5" in novel.fallback_reason


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    """A stand-in for a card, whose `capability` and whose `check` of the kernels a test sets."""
    gpu = SimpleNamespace(device=torch.device("cuda", 0), capability=(9, 0), name="H100")
    gpu.driver = "600.1"
    gpu.check = Mock(return_value=None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: gpu.capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: gpu.name)
    monkeypatch.setattr(support, "_driver", lambda: gpu.driver)
    monkeypatch.setattr(support, "call_apart", gpu.check)
    monkeypatch.setattr(support, "verdicts", {})
    monkeypatch.setattr(support.platformdirs, "user_cache_path", tmp_path.joinpath)
    monkeypatch.setitem(sys.modules, "triton", SimpleNamespace(__version__="3.10.0"))
    return gpu


def test_a_gpu_checks_the_triton_engine_once_and_then_takes_it(gpu):
    backends = [choose("auto", gpu.device, make_task(seed=s)) for s in (0, 1)]
    assert backends == [Backend("triton", gpu.device)] * 2
    assert gpu.check.call_count == 1
    assert choose("fused", gpu.device, make_task()).engine == "fused"


@pytest.mark.parametrize("verdict", [None, "they differ"])
def test_a_verdict_lasts_until_the_card_the_driver_or_the_code_changes(gpu, monkeypatch, verdict):
    def checks_after_a_new_run(**fields):
        support.verdicts.clear()
        engine = choose("auto", gpu.device, make_task(**fields)).engine
        assert engine == ("fused" if verdict else "triton")
        return gpu.check.call_count

    gpu.check.return_value = verdict
    assert [checks_after_a_new_run(), checks_after_a_new_run()] == [1, 1]
    changes = [(gpu, "name", "A100"), (gpu, "driver", "610.0"), (support, "_software", str)]
    for count, change in enumerate([*changes, (sys.modules["triton"], "__version__", "3.11")], 2):
        monkeypatch.setattr(*change)
        assert checks_after_a_new_run() == count
    assert [checks_after_a_new_run(precision="tf32"), checks_after_a_new_run(model="cnn")] == [6, 7]


def test_a_check_that_gave_no_verdict_is_made_again_by_the_next_run(gpu):
    gpu.check.side_effect = [NoAnswerError("out of memory"), None]
    assert [choose("auto", gpu.device, make_task()).engine for _ in range(2)] == ["fused"] * 2
    support.verdicts.clear()
    assert choose("auto", gpu.device, make_task()).engine == "triton"


@pytest.mark.parametrize(
    "reason", ["not installed", "this is 3.2.0", "has 7.5", "NVIDIA", "differ", "no C compiler"]
)
def test_where_triton_cannot_run_the_fused_engine_trains_and_says_why(gpu, monkeypatch, reason):
    match reason:
        case "not installed":
            sys.modules["triton"] = None
        case "this is 3.2.0":
            sys.modules["triton"].__version__ = "3.2.0"
        case "has 7.5":
            gpu.capability = 7, 5
        case "differ":
            gpu.check.return_value = "they differ"
        case "NVIDIA":
            monkeypatch.setattr(torch.version, "hip", "7.0")
        case _:
            gpu.check.side_effect = NoAnswerError("OSError: no C compiler")
    backend = choose("auto", gpu.device, make_task())
    assert backend.engine == "fused"
    assert reason in backend.notes[0]
    with pytest.raises(NlituneError, match=f"--engine triton cannot.*{reason}"):
        choose("triton", gpu.device, make_task())


@pytest.mark.parametrize(
    ("asked", "capability", "engine", "had"),
    [
        ("tf32", (8, 6), "triton", "tf32"),
        ("tf32", (7, 5), "fused", "float32"),
        ("tf32", None, "fused", "float32"),
        ("bfloat16", (8, 0), "reference", "bfloat16"),
    ],
)
def test_a_backend_knows_the_precision_that_it_really_has(gpu, asked, capability, engine, had):
    gpu.capability, task = capability, make_task(precision=asked)
    backend = choose("auto", gpu.device if capability else CPU, task)
    assert (backend.engine, backend.precision) == (engine, had)
    assert any("in float32" in note for note in backend.notes) == (asked != had)


def test_bfloat16_is_refused_where_the_device_lacks_it(gpu):
    gpu.capability = 7, 5
    with pytest.raises(NlituneError, match="bfloat16 cannot run"):
        choose("auto", gpu.device, make_task(precision="bfloat16"))


@pytest.mark.parametrize(("capability", "narrow"), [((9, 0), [10, 20, 40]), ((8, 6), [10, 20])])
def test_which_cells_are_narrow_depends_on_the_card(gpu, capability, narrow):
    gpu.capability, backend, task = capability, Backend("triton", gpu.device), make_task()
    assert [
        s for s in (10, 20, 40, 80) if backend.is_narrow(task.config({"hidden_size": s}))
    ] == narrow


def test_studies_share_only_a_gpu_with_half_of_its_memory_to_spare(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (40, 100))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: 60)
    monkeypatch.setattr(torch.cuda, "memory_allocated", Mock(side_effect=[45, 55]))
    backend = Backend("triton", gpu.device)
    assert [backend.has_room(studies) for studies in (0, 1, 2)] == [True, True, False]
    assert [Backend("fused", CPU).has_room(studies) for studies in (0, 1)] == [True, False]


def test_a_misspelt_engine_gets_a_suggestion():
    with pytest.raises(NlituneError, match='Did you mean "fused"'):
        choose("fuzed", CPU, make_task())


@pytest.mark.parametrize(
    ("name", "gpus", "device"),
    [("auto", 0, "cpu"), ("auto", 2, "cuda:0"), ("cpu", 2, "cpu"), ("cuda:1", 2, "cuda:1")],
)
def test_devices(name, gpus, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(gpus))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(devices, "why_unusable", lambda gpu: None)
    assert choose_device(name) == torch.device(device)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_card_that_is_counted_but_cannot_compute_is_not_taken(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert [choose_device("auto"), choose_device("auto")] == [CPU, CPU]
    (warning,) = caplog.messages
    assert re.search(r"cannot use cuda:0 \(\w+Error: .+\), so the CPU", warning)
    with pytest.raises(NlituneError, match=r"--device cuda: .* cannot use cuda:0"):
        choose_device("cuda")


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
    Backend("reference", gpu).start(make_task().data, {})
    assert calls == [gpu, "engine"]


def test_threads_govern_torch_and_blas():
    before = torch.get_num_threads()
    with threadpool_limits():  # puts the libraries' counts back
        for threads in (2, 1):
            use_threads(threads)
            blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
            assert blas | {torch.get_num_threads()} == {threads}
    torch.set_num_threads(before)


def test_choosing_an_engine_loads_no_kernels():
    script = "import sys, nlitune.training.engines; assert not {'numba', 'triton'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", script], check=True)
