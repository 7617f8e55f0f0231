"""The Triton engine with no GPU. On one, test_agreement.py runs all of its cases on it as well."""

import gzip
import re
import signal
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch

pytest.importorskip("triton")

import triton
import triton.language as tl

from nlitune.models.dropout import draw_keep
from nlitune.results.loading import load_results
from nlitune.training.blocking import Blocking
from nlitune.training.cohort import Cohort
from nlitune.training.engines import Backend
from nlitune.training.fused.triton import network, self_check
from nlitune.training.fused.triton.dropout import Masks, generator_states
from nlitune.training.fused.triton.engine import TritonEngine
from nlitune.training.fused.triton.layer import WideLayer
from nlitune.training.fused.triton.settings import Settings, narrow_units
from nlitune.training.reference import ReferenceEngine
from tests import kernels
from tests.comparisons import CPU, carry_on, relative_error, update_error
from tests.tasks import fresh_starts, generated_data, make_task

pytestmark = pytest.mark.triton

MODELS = ("simple", "cnn", "dual", "concat")
NARROW, WIDE = Settings(CPU, "float32", 64), Settings(CPU, "float32", 0)
POINTS = [
    {"hidden_size": 3, "learning_rate": 1e-2},
    {"hidden_size": 19, "learning_rate": 3e-3, "dropout": 0.2, "l2": 0.01},
]


@pytest.fixture
def interpreter():
    with kernels.interpreted():
        yield


@triton.jit
def shift(numbers, distance):
    at = numbers + tl.program_id(0)
    tl.store(at, tl.load(at + distance))


@pytest.mark.parametrize(("distance", "complaint"), [(1, "a race"), (3, "out of bounds")])
def test_the_interpreter_is_as_strict_as_a_gpu(interpreter, distance, complaint):
    with pytest.raises(Exception, match=complaint):
        shift[(2,)](torch.zeros(4), distance)


def assert_same_epoch(task, points, settings):
    starts = fresh_starts(task, points)
    engine, expected = (
        TritonEngine(task.data, starts, settings),
        ReferenceEngine(task.data, starts, CPU),
    )
    losses, dev = expected.train(1, carry_on), task.data.dev
    scores = expected.predict(dev, carry_on)
    for key, epoch in engine.finish(1, carry_on).items():
        dev_loss = -scores[key][np.arange(len(dev)), dev.labels].mean()
        accuracy = (scores[key].argmax(1) == dev.labels).mean()
        step = {"train_loss": losses[key], "dev_loss": dev_loss, "dev_accuracy": accuracy}
        assert epoch == pytest.approx(step, abs=1e-5)
        found, wanted = engine.state(key), expected.state(key)
        assert found.updates == wanted.updates
        assert update_error(starts[key].state, found, wanted) < 1e-3
        for name, moment in wanted.first_moments.items():
            assert relative_error(found.first_moments[name], moment) < 2e-5, name


@pytest.mark.parametrize(
    ("model", "settings"), [*((model, WIDE) for model in MODELS), ("dual", NARROW)]
)
def test_an_epoch_of_buckets_matches_autograd(interpreter, model, settings):
    data = generated_data(pairs=8, longest=3)
    task = make_task(model, data, seed=5, batch_size=5, batching="buckets")
    assert [len(rows) for rows in task.batches({}, 1)] == [3, 5]  # the short one is not the last
    assert_same_epoch(task, POINTS, settings)


def test_many_classes_a_large_batch_and_64_bit_offsets(interpreter, monkeypatch):
    monkeypatch.setattr(network, "LARGEST_INT32_OFFSET", 0)
    data = generated_data(pairs=66, longest=1)
    train = replace(data.train, labels=np.arange(66) % 20)
    dev = generated_data(pairs=8, longest=1).dev
    data = replace(data, train=train, dev=dev, label_names=tuple(map(str, range(20))))
    assert_same_epoch(make_task("simple", data, batch_size=66), POINTS[:1], WIDE)


def test_dropout_masks_are_numpys(interpreter):
    task, pairs, seeds = make_task("concat"), 250, [7, 2**62 + 1]
    masks = Masks(WideLayer(task.data, fresh_starts(task, POINTS), CPU), pairs)
    masks.draw(generator_states(seeds))
    bits = np.unpackbits(masks.bits.numpy().view(np.uint8), 1, bitorder="little")
    for row, seed, size, rate in zip(bits, seeds, (3, 19), (0.5, 0.2), strict=True):
        wanted = draw_keep(np.random.default_rng(seed), (pairs * 2 * size,), rate)
        np.testing.assert_array_equal(row[: len(wanted)], wanted)


def test_best_weights_stay_on_the_device_while_trials_leave(interpreter, monkeypatch):
    monkeypatch.setattr("nlitune.training.cohort.COPY_SECONDS", np.inf)
    task = make_task("simple", generated_data(pairs=4, longest=1))
    points = [{"hidden_size": size, "learning_rate": 1.0} for size in (3, 4, 5, 6, 7)]
    results = []
    for engine in ("triton", "reference"):
        trials = [task.fresh(key, point) for key, point in enumerate(points)]
        cohort = Cohort(task.data, Backend(engine, CPU), trials)
        for leaver in trials[:3]:  # the first trains on unread, and the second ends the layer
            cohort.advance(carry_on)
            cohort.remove(leaver)
        assert all(trial.snapshot.steps == 0 for trial in cohort.trials)
        results.append([(t.best_step, t.best_weights, t.state.weights) for t in trials])
    assert any(best_step < 3 for best_step, *_ in results[0][3:])
    torch.testing.assert_close(*results, rtol=0, atol=2e-3)


def test_the_self_check_passes_tf32_and_notices_a_missing_launch(interpreter, monkeypatch):
    task = make_task("simple")
    arguments = task.base, self_check.with_random_pairs(task.data, 3, 1), Settings(CPU, "tf32", 16)
    assert self_check.compare(*arguments) is None
    monkeypatch.setattr(network.narrow, "backward", mock.MagicMock())
    assert "at hidden size 10" in self_check.compare(*arguments)


@pytest.mark.parametrize(
    ("flaw", "complaint"),
    [("nan", "losses"), ("loss", "losses"), ("best", "best weights"), ("full graph", "differ")],
)
def test_the_self_check_notices(flaw, complaint, monkeypatch):
    class Flawed(Blocking):
        def __init__(self, data, starts, settings):
            if flaw == "full graph":  # it loses what follows
                data = replace(data, train=data.train.take(np.arange(len(data.train))[: 16 * 64]))
            super().__init__(ReferenceEngine(data, starts, CPU), starts, data.dev)
            self.predict = self._engine.predict

        def finish(self, epoch, poll):
            scores = super().finish(epoch, poll)
            scores[1]["dev_loss"] *= {"nan": np.nan, "loss": 1.01}.get(flaw, 1)
            return scores

        def keep_best(self, keys):
            super().keep_best([0, 1] if flaw == "best" else keys)

    monkeypatch.setattr("nlitune.training.fused.triton.engine.TritonEngine", Flawed)
    task = make_task("simple")
    data = self_check.with_random_pairs(task.data, longest=1)
    assert complaint in self_check.compare(task.base, data, NARROW)


SMALL_STUDY = """
[datasets.few]
language = "en"
train = "few.csv"
dev = "few.csv"  # so that training improves it
test = "other.csv"
remove_leaks = false

[embeddings.real]
en = "few.vec"

[spaces.two]
hidden_size = 10
learning_rate = [0.0, 0.003]  # the first runs out of patience in its second epoch

[protocols.short]
patience = 1
max_epochs = 5
"""


@pytest.fixture(scope="module")
def few_real_pairs(shared_data, tmp_path_factory):
    """SICK's shortest pairs, and their words' GloVe vectors."""
    folder = tmp_path_factory.mktemp("few")
    sick = pd.read_csv(shared_data / "sick" / "SICK.txt", sep="\t")
    sick = sick.iloc[(sick["sentence_A"] + sick["sentence_B"]).str.len().argsort(kind="stable")]
    sick = sick.groupby("entailment_label").head(2).sort_values("entailment_label")
    pairs = sick[["sentence_A", "sentence_B", "entailment_label"]]
    for name, rows in [("few", pairs[::2]), ("other", pairs[1::2])]:
        rows.to_csv(folder / f"{name}.csv", header=["premise", "hypothesis", "label"], index=False)
    words = set(re.findall(r"\w+", pairs.to_csv().lower()))
    with gzip.open(shared_data / "vectors" / "en-glove-100d.txt.gz", "rt") as lines:
        vectors = [line for line in lines if line.partition(" ")[0] in words]
    (folder / "few.vec").write_text("".join(vectors))
    (folder / "nlitune.toml").write_text(SMALL_STUDY)
    return folder / "nlitune.toml"


@pytest.mark.parametrize("model", MODELS)
def test_a_real_study_is_taken_over_by_a_cpu_worker(
    interpreter, few_real_pairs, nlitune_cli, monkeypatch, model
):
    def finish_and_stop_after_three(engine, epoch, poll):
        trained.append((epoch, len(epochs := finish(engine, epoch, poll))))
        if epoch == 3:
            signal.raise_signal(signal.SIGTERM)
        return epochs

    finish, trained = TritonEngine.finish, []
    monkeypatch.setattr(TritonEngine, "finish", finish_and_stop_after_three)
    monkeypatch.setattr("nlitune.training.cohort.COPY_SECONDS", 0)  # whatever the machine's pace
    monkeypatch.setenv("NLITUNE_CONFIG", str(few_real_pairs))
    command = f"optimize --study few-{model}-real --space two --protocol short --device cpu".split()
    assert nlitune_cli(*command, "--engine", "triton").status == 128 + signal.SIGTERM
    assert trained == [(1, 2), (2, 2), (3, 1)]
    takeover = nlitune_cli(*command, "--engine", "fused")
    assert takeover.status == 0
    assert "after epoch 3" in takeover.err
    found = load_results()
    monkeypatch.setenv("NLITUNE_HOME", "elsewhere")
    assert nlitune_cli(*command, "--engine", "reference").status == 0

    wanted = load_results()
    assert sorted(found.trials["engine"]) == ["fused", "triton"]
    results = ["learning_rate", "epochs", "best_epoch", "dev_loss", "test_accuracy", "stop_reason"]
    pd.testing.assert_frame_equal(found.trials[results], wanted.trials[results], atol=1e-5)
    pd.testing.assert_frame_equal(found.curves, wanted.curves, atol=1e-5)


def launch_every_kernel(settings):
    for model in ("dual", "cnn"):
        task = make_task(model, generated_data(pairs=128, width=300), batch_size=64)
        for size in (settings.narrow_units, 80):
            starts = fresh_starts(task, [{"hidden_size": 10}, {"hidden_size": size}])
            TritonEngine(task.data, starts, settings).train(1, carry_on)


@pytest.mark.parametrize(("capability", "kilobytes"), [(80, 163), (86, 99), (90, 227)])
def test_the_kernels_compile_within_a_cards_shared_memory(capability, kilobytes):
    settings = Settings(CPU, "float32", narrow_units(divmod(capability, 10)))
    with kernels.compiled_for(capability) as compiled:
        launch_every_kernel(settings)
    assert 0 < max(kernel.metadata.shared for kernel in compiled) <= kilobytes * 1024


def test_with_64_bit_tables_no_two_variables_multiply_in_32_bits(monkeypatch):
    def narrow_products(kernel):
        products = re.findall(r"arith\.muli (\S+), (\S+) : (?:tensor<\S+x)?i32", kernel.asm["ttir"])
        constants = re.findall(r"(\S+) = arith\.constant", kernel.asm["ttir"])
        return [factors for factors in products if not {*factors} & {*constants}]

    def overflowing(precision):
        with kernels.compiled_for(86) as compiled:
            launch_every_kernel(Settings(CPU, precision, 32))
        return {kernel.name for kernel in compiled if narrow_products(kernel)}

    assert overflowing("float32") >= {"forward", "backward", "gather"}
    monkeypatch.setattr(network, "LARGEST_INT32_OFFSET", 0)
    assert not overflowing("tf32")
