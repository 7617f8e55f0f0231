"""The parts of the check. Each calls `report(what, found, whether that is as it should be)`."""

import math
import multiprocessing
import os
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

import nlitune
from nlitune.cli import main
from nlitune.home import Home
from nlitune.results.loading import load_results
from nlitune.training.cohort import Cohort
from nlitune.training.engine import State
from nlitune.training.engines import Backend, choose_backend, choose_device
from nlitune.training.fused.triton import self_check as kernel_check
from nlitune.training.fused.triton.settings import Settings
from tests import encoders
from tests.benchmarks.engine import MODELS, RIVALS
from tests.benchmarks.engine_timings import Setting, time_baseline, time_nlitune, write_stand_in
from tests.comparisons import CPU, carry_on, update_error
from tests.gpu_check.running import kill, write_output_to
from tests.tasks import encoder_task, generated_data, make_task

STUDY = "generated-concat-noise"


@dataclass(frozen=True)
class Size:
    device: str
    rivals: list  # (engine, precision, how many times as fast as the script it should be)
    models: tuple
    pairs: tuple  # of the grid's train, dev and test
    width: int
    toml: str
    epochs: int
    encoder: dict
    encoder_pairs: int

    @property
    def is_full(self):
        return self.device == "cuda"

    def setting(self):
        """The grid on generated pairs, with the engine that `auto` should take."""
        write_stand_in(Path(), self.pairs, self.width, self.toml)
        return Setting(STUDY, 1, self.device, "wall", self.rivals[0][0])


FULL = Size(
    device="cuda",
    rivals=[(engine, precision, target) for engine, precision, _, target in RIVALS if target],
    models=MODELS,
    pairs=(6500, 500, 2448),
    width=300,
    toml="",
    epochs=60,
    encoder={"num_hidden_layers": 12, "num_attention_heads": 12, "hidden_size": 768}
    | {"intermediate_size": 3072, "vocab_size": 30522, "max_position_embeddings": 512}
    | {"initializer_range": 0.02, "noise": 0.002},
    encoder_pairs=2048,
)
TINY = Size(
    device="cpu",
    rivals=[("fused", "float32", 0)],
    models=MODELS[:1],
    pairs=(70, 20, 20),
    width=4,
    toml="[spaces.thesis]\nlearning_rate = [1e-3]\nhidden_size = [10]",
    epochs=2,
    encoder={},
    encoder_pairs=96,
)


def self_check(size, report):
    device = choose_device(size.device)
    provenance = Backend("reference", device).provenance
    report("machine", f"{provenance['device']}, {provenance['versions']}")
    task = make_task("concat", generated_data(width=size.width))
    if not size.is_full:
        from tests.kernels import interpreted

        with interpreted():
            sample = kernel_check.with_random_pairs(task.data, 2, 1)
            verdict = kernel_check.compare(task.base, sample, Settings(CPU, "float32", 0))
        report("the interpreted kernels", verdict or "they agree", verdict is None)
        return
    for _, precision, _ in size.rivals:
        backend = choose_backend("auto", device, task.base.but(precision=precision), task.data)
        report(
            f"the kernels in {precision}",
            " ".join(backend.notes) or "they agree",
            not backend.notes,
        )


def engines(size, report):
    """Two epochs of a narrow and of a wide cohort, against the reference engine on the CPU."""

    def train(backend, hidden_sizes):
        points = [{"hidden_size": units, "learning_rate": 2.56e-4} for units in hidden_sizes]
        trials = [task.fresh(key, point) for key, point in enumerate(points)]
        starts, cohort = [trial.state for trial in trials], Cohort(task.data, backend, trials)
        for _ in range(2):
            cohort.advance(carry_on)
        states = [State({n: w.cpu() for n, w in t.state.weights.items()}) for t in trials]
        return starts, states, np.array([trial.curve["dev_loss"] for trial in trials])

    torch.set_num_threads(min(4, torch.get_num_threads()))
    device, cohorts = choose_device(size.device), [(10, 20), (40, 160)][: 1 + size.is_full]
    data = generated_data(pairs=min(1100, size.pairs[0]), width=size.width, longest=12)
    rivals = [rival[:2] for rival in size.rivals]
    rivals += [("fused", "float32"), ("reference", "float32")] * size.is_full
    for model in size.models:
        task = make_task(model, data, batch_size=64)
        plain = {each: train(Backend("reference", CPU), each) for each in cohorts}
        # Each precision is compiled apart, which there is time for with one model only.
        for engine, precision in (r for r in rivals if r[1] == "float32" or model == "concat"):
            gaps, errors = [], []
            for hidden_sizes, (starts, wanted, losses) in plain.items():
                _, found, found_losses = train(Backend(engine, device, precision), hidden_sizes)
                gaps.append(np.abs(found_losses - losses).max())
                errors += map(update_error, starts, found, wanted)
            gap, error, slack = np.max(gaps), np.max(errors), 10 if precision == "tf32" else 1
            report(
                f"{model}, {engine} in {precision}",
                f"off by {gap:.1e} in dev loss and by {error:.1e} of the change in weights",
                gap < 1e-3 * slack and error < 0.01 * slack,
            )


def speed(size, report):
    setting = size.setting()
    script = time_baseline(setting).epoch
    report("the script", f"{script:.3f} s an epoch of the grid")
    for engine, precision, target in size.rivals:
        epoch = time_nlitune(
            replace(setting, engine=engine, precision=precision), size.epochs
        ).epoch
        found = f"{epoch:.3f} s, {script / epoch:.1f} times as fast (target: {target or 'none'})"
        report(f"{engine} in {precision}", found, script / epoch >= target)


def _optimize(log, *options):
    write_output_to(log)
    sys.argv = ["nlitune", "optimize", "--study", STUDY, "--threads", "1", *options]
    main()


def kill_and_resume(size, report):
    """The command is killed, run again and stopped. Its curves must be an undisturbed run's."""

    def run_until(epoch, log):
        options = log, "--device", size.device, "--checkpoint-seconds", str(int(size.is_full))
        (process := multiprocessing.Process(target=_optimize, args=options)).start()
        while process.is_alive() and furthest_saved_by_all() < epoch:
            time.sleep(0.02)
        if not process.is_alive():
            raise RuntimeError(f"the command ended early: {Path(log).read_text()[-150:]!r}")
        return process

    def furthest_saved_by_all():
        saved = {}
        for file in Home.locate().checkpoints.glob("*/*[0-9].safetensors"):
            cell, _, epoch, _ = file.name.split(".")
            saved[cell] = max(int(epoch), saved.get(cell, 0))
        return min(saved.values()) if len(saved) == (25 if size.is_full else 1) else 0

    def curves():
        results = load_results(all_attempts=True)
        table = results.curves.merge(results.trials[["study", "trial", "cell"]])
        return table.query(f"epoch <= {goal}").set_index(["cell", "epoch"])["dev_loss"].sort_index()

    # A patience that no run outlasts.
    engine = (
        replace(size, toml=f"{size.toml}\n[protocols.thesis]\npatience = 99999").setting().engine
    )
    kill(run_until(2, "first.log"))
    goal = furthest_saved_by_all() + 2
    second = run_until(goal, "second.log")
    second.terminate()
    second.join()
    print(Path("first.log").read_text(), said := Path("second.log").read_text(), sep="\n")
    report("resumed from the checkpoints", "resuming" in said, "resuming" in said)
    attempts, resumed = nlitune.load_trials(all_attempts=True), curves()
    states = {*zip(attempts["state"], attempts["engine"], strict=True)}
    report("the trials", f"{len(attempts)}, {states}", states == {("WAITING", engine)})
    os.environ["NLITUNE_HOME"] = str(Path("undisturbed").absolute())
    nlitune.optimize(STUDY, max_epochs=goal, device=size.device, threads=1, progress=False)
    gap = (resumed - curves()).abs().max(skipna=False)
    report(f"largest gap in dev loss over {goal} epochs", f"{gap:.1e}", gap < 1e-3)


def twelve_studies(size, report):
    setting, epochs = size.setting(), max(2, size.epochs // 5)
    one, twelve = (time_nlitune(setting, epochs, seeds) for seeds in (1, 12))
    found = f"{one.epoch:.3f} s alone, {twelve.epoch:.3f} s as one of twelve"
    report("an epoch of one grid", found, twelve.epoch <= one.epoch or not size.is_full)
    gap = np.abs(np.subtract(one.dev_losses, twelve.dev_losses)).max()
    report("largest gap in dev loss", f"{gap:.1e}", gap < 1e-3)


def transformer(size, report):
    """An epoch and a dev pass, from the same weights on the same batches, with no dropout."""
    import transformers

    def ours():
        trial = task.fresh(0, point)
        cohort = Cohort(task.data, Backend("reference", device), [trial])
        cohort.advance(carry_on)
        network = task.build(point)
        network.load_state_dict(trial.state.weights)
        return trial.seconds, trial.curve["dev_loss"][-1], network.standalone()

    def examples(split, rows):
        pairs = tokenizer(*split.text.take(rows).sides)
        return [
            {name: pairs[name][n] for name in pairs} | {"labels": int(split.labels[row])}
            for n, row in enumerate(rows)
        ]

    def theirs():
        config, rows = task.config(point), np.concatenate(task.batches(point, 1))
        arguments = transformers.TrainingArguments(
            "trainer",
            use_cpu=not size.is_full,
            per_device_train_batch_size=config.batch_size,
            num_train_epochs=1,
            learning_rate=config.learning_rate,
            warmup_steps=math.ceil(config.warmup_ratio * len(task.batches(point, 1))),
            weight_decay=config.weight_decay,
            train_sampling_strategy="sequential",
            save_strategy="no",
            report_to="none",
        )
        trainer = transformers.Trainer(
            task.build(point).standalone().requires_grad_(),
            arguments,
            transformers.DataCollatorWithPadding(tokenizer),
            examples(task.data.train, rows),
            examples(task.data.dev, np.arange(len(task.data.dev))),
        )
        started = time.perf_counter()
        trainer.train()
        loss = trainer.evaluate()["eval_loss"]
        return time.perf_counter() - started, loss, trainer.model

    def weights(model):
        # A key's bias has no true gradient, and Adam magnifies the rounding in its place.
        return State({n: w.cpu() for n, w in model.state_dict().items() if "key.bias" not in n})

    encoders.write_project(Path(), pairs=size.encoder_pairs, **size.encoder)
    task, point = encoder_task(max_epochs=1, evaluations=1), {"dropout": 0.0}
    device = choose_device(size.device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(task.data.encoder.folder)
    # The last round counts, in which the libraries are warm.
    *_, (found, wanted) = ((ours(), theirs()) for _ in range(1 + size.is_full))
    report("an epoch", f"{found[0]:.2f} s, and {wanted[0]:.2f} s with the Trainer")
    gap = abs(found[1] - wanted[1])
    report("dev loss", f"{found[1]:.4f}, and {wanted[1]:.4f} with the Trainer", gap < 0.01)
    error = update_error(*map(weights, (task.build(point).standalone(), found[2], wanted[2])))
    report("relative error of the change in weights", f"{error:.1e}", error < 0.05)


LIMITS = {
    self_check: 150,
    engines: 150,
    speed: 120,
    kill_and_resume: 100,
    twelve_studies: 80,
    transformer: 90,
}
"""In seconds. They add up to more than the whole, so a slow machine loses the last parts."""
