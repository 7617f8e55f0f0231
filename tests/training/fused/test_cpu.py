"""The parts of the CPU engine, and its promise that a trial's numbers are its own."""

import subprocess
import sys
import threading
import time

import numba
import numpy as np
import pytest
import torch
from scipy.special import expit

from nlitune.data.encoded import EncodedSplit, TokenIds
from nlitune.training.engine import TrialStart
from nlitune.training.fused.architectures import architecture_of
from nlitune.training.fused.cpu import compiling, products, simd
from nlitune.training.fused.cpu.engine import CpuEngine
from nlitune.training.fused.cpu.panels import LANES, from_panels, to_panels
from nlitune.training.fused.cpu.prefix_tree import plan_batch
from nlitune.training.fused.cpu.threads import run_jobs
from tests.comparisons import carry_on
from tests.tasks import fresh_starts, make_task


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("model", ["simple", "cnn", "dual", "concat"])
def test_cohort_threads_and_restarts_change_no_bit(model, set_threads):
    task = make_task(model)
    starts = fresh_starts(task, [{"hidden_size": size} for size in (9, 12, 30)])
    set_threads(3)
    together = CpuEngine(task.data, starts)
    together.train(1, carry_on)
    loss = together.train(2, carry_on)[1]
    set_threads(1)
    alone = CpuEngine(task.data, {1: starts[1]})
    alone.train(1, carry_on)
    restarted = CpuEngine(task.data, {1: TrialStart(starts[1].config, alone.state(1))})
    assert restarted.train(2, carry_on) == {1: loss}
    torch.testing.assert_close(vars(restarted.state(1)), vars(together.state(1)), rtol=0, atol=0)
    scores = [engine.predict(task.data.dev, carry_on)[1] for engine in (restarted, together)]
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize("rows", [*range(9), 13, 192, 193, 400])
@pytest.mark.parametrize(("depth", "columns"), [(1, 1), (16, 32), (37, 50)])
def test_products_match_numpy(rows, depth, columns):
    generator = np.random.default_rng(rows)
    a, b, c = (
        generator.normal(size=shape).astype(np.float32)
        for shape in [(rows + 3, depth), (depth, columns), (rows + 3, columns)]
    )
    span = slice(2, rows + 2)
    out = to_panels(c)
    products.multiply(out, to_panels(a), to_panels(b), span.start, span.stop)
    wanted = c.copy()
    wanted[span] = a[span] @ b
    np.testing.assert_allclose(from_panels(out)[:, :columns], wanted, atol=1e-4)
    out = to_panels(b)
    products.multiply_transposed(out, to_panels(a), to_panels(c), span.start, span.stop)
    np.testing.assert_allclose(from_panels(out)[:, :columns], a[span].T @ c[span], atol=1e-4)


def test_sigmoid_and_tanh_match_scipy():
    @numba.njit
    def apply(matrix):
        for row in range(matrix.shape[1]):
            x = simd.load(matrix, row, 0)
            simd.store(matrix, row, 0, simd.sigmoid(x))
            simd.store(matrix, row, LANES, simd.tanh(x))

    sizes = np.r_[np.geomspace(1e-30, 1e30, 2000), np.linspace(0, 20, 1998), np.inf, np.nan]
    x = np.r_[sizes, -sizes].astype(np.float32).reshape(-1, LANES)
    matrix = to_panels(x)
    apply(matrix)
    sigmoids, tanhs = matrix[0, :, :LANES], matrix[0, :, LANES : 2 * LANES]
    np.testing.assert_allclose(sigmoids, expit(x.astype(float)), rtol=5e-7, atol=1e-30)
    np.testing.assert_allclose(tanhs, np.tanh(x.astype(float)), rtol=5e-7)


@pytest.mark.parametrize(
    ("model", "nodes", "words"),
    # concat: 1, 12, 123, 124, 5. simple: 1, 12, 123, 1231, 12312, 124, 1245.
    # dual: 1, 12, 123, 124 and then 1, 12 and 5. cnn: all nine windows differ.
    [("concat", 5, [5]), ("simple", 7, [5]), ("dual", 7, [4, 3]), ("cnn", 9, [6])],
)
def test_each_prefix_and_word_is_computed_once(model, nodes, words):
    task = make_task(model)
    premises, hypotheses = [[1, 2, 3], [1, 2, 4], [1, 2, 4]], [[1, 2], [5], [5]]
    split = EncodedSplit(*map(TokenIds.from_lists, (premises, hypotheses)), np.arange(3))
    architecture = architecture_of(fresh_starts(task, [{"hidden_size": 3}]))
    batch = plan_batch(architecture, split, np.arange(3), task.data.vectors)
    assert batch.nodes == 1 + nodes
    assert [table.shape[1] for table in batch.vectors] == words


def endless(poll):
    while True:
        poll()
        time.sleep(0.001)


def test_an_interrupt_comes_from_the_caller_and_ends_every_thread(set_threads):
    callers = []

    def poll():
        callers.append(threading.current_thread())
        if len(callers) == 2:
            raise KeyboardInterrupt

    set_threads(2)
    with pytest.raises(KeyboardInterrupt):
        run_jobs(dict.fromkeys(range(3), endless), poll)
    assert set(callers) == {threading.current_thread()}
    assert not [thread for thread in threading.enumerate() if "nlitune-engine" in thread.name]


def test_a_failing_job_stops_the_others(set_threads):
    def fail(poll):
        raise MemoryError

    set_threads(2)
    with pytest.raises(MemoryError):
        run_jobs({0: endless, 1: fail}, carry_on)


def test_jobs_flush_denormals_and_the_caller_does_not():
    if not torch.set_flush_denormal(False):
        pytest.skip("this processor cannot flush denormals")

    def underflows(poll):
        return np.float32(1e-30) * np.float32(1e-10) == 0

    assert run_jobs({0: underflows}, carry_on) == {0: True}
    assert not underflows(carry_on)


def test_a_second_process_compiles_nothing():
    script = (
        "from nlitune.training.fused.cpu import layers, products, recurrence\n"
        "for kernel in (layers.adam, products.multiply, recurrence.forward):\n"
        "    assert kernel.stats.cache_hits and not kernel.stats.cache_misses"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_each_processor_and_numba_has_a_cache_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    locate = compiling.cache_folder.__wrapped__
    folders = [locate(), locate()]
    for features in ("+avx2", "+avx2,+avx512f"):
        monkeypatch.setattr(compiling, "PROCESSOR", ("x86_64", "generic", features))
        folders.append(locate())
    monkeypatch.setattr(numba, "__version__", "0.1")
    assert len({*folders, locate()}) == 4


def test_the_cache_avoids_unwritable_folders_and_follows_the_sources(tmp_path, monkeypatch, caplog):
    package, user = tmp_path / "package", tmp_path / "user"
    package.mkdir()
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(compiling, "_SOURCES", package)
    monkeypatch.setattr(compiling.platformdirs, "user_cache_path", lambda name: user)
    locate = compiling.cache_folder.__wrapped__
    (package / "__pycache__").touch()  # a file in the way stops even the superuser
    first = locate()
    assert first.parent == user
    (package / "simd.py").write_text("LANES = 4")
    assert locate() != first
    user = package / "__pycache__"
    assert locate() is None
    assert "NUMBA_CACHE_DIR" in caplog.text
