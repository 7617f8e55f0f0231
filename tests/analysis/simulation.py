"""Generated trials with a known answer, in the shape that the database gives."""

import itertools

import numpy as np
import pandas as pd

from nlitune.analysis.curves import Curves
from nlitune.analysis.setups import split_setups
from nlitune.evaluation.entries import rank_entries
from nlitune.report.tables import compute_tables
from nlitune.results.tables import Results, pack_flags

RATES = (1e-6, 4e-6, 1.6e-5, 6.4e-5, 2.56e-4)
SIZES = (10, 20, 40, 80, 160)
CELLS = tuple(itertools.product(RATES, SIZES))


def grid_trials(score, datasets="ab", models=("m",), embeddings=("e",), seeds=(0,), **settings):
    """Full grids whose test accuracy is `score(dataset, model, embedding, cell, seed)`."""
    rows = []
    for dataset, model, embedding, seed in itertools.product(datasets, models, embeddings, seeds):
        for cell, (rate, size) in enumerate(CELLS):
            accuracy = score(dataset, model, embedding, cell, seed)
            rows.append(
                {
                    "study": f"{dataset}-{model}-{embedding}" + (f".seed{seed}" if seed else ""),
                    "dataset": dataset,
                    "model": model,
                    "embedding": embedding,
                    "sampler": "grid",
                    "seed": seed,
                    "trial": cell,
                    "cell": cell,
                    "state": "COMPLETE",
                    "learning_rate": rate,
                    "hidden_size": size,
                    "parameters": "hidden_size learning_rate",
                    "stop_reason": "patience",
                    "converged": True,
                    "dev_loss": 1 - accuracy,
                    "dev_accuracy": accuracy,
                    "test_accuracy": accuracy,
                }
                | settings
            )
    return pd.DataFrame(rows)


def noisy_trials(seed=0, **shape):
    """Scores with no pattern, on two decimals so that many tie."""
    generator = np.random.default_rng(seed)
    trials = grid_trials(lambda *_: round(generator.uniform(0.5, 0.7), 2), **shape)
    return trials.assign(dev_loss=generator.uniform(0.5, 1, len(trials)))


def rising(dataset, model, embedding, cell, seed):
    return 0.5 + cell / 100


def curves_of(trials, dev_loss, dev_accuracy=lambda trial, losses: 1 - losses):
    """The curves table in which each trial's dev loss by epoch is `dev_loss(trial)`."""
    parts = []
    for trial in trials.itertuples():
        losses = np.asarray(dev_loss(trial), float)
        part = {"study": trial.study, "trial": trial.trial, "epoch": np.arange(1, len(losses) + 1)}
        scores = {"dev_loss": losses, "dev_accuracy": dev_accuracy(trial, losses)}
        parts.append(pd.DataFrame(part | {"train_loss": losses} | scores))
    return pd.concat(parts, ignore_index=True)


def tables_of(trials, curves=None, predictions=None, replay_seeds=0):
    setups = split_setups(trials)
    entries = rank_entries(Results(trials, predictions=predictions), setups)
    return compute_tables(setups, entries, Curves(curves), predictions, replay_seeds=replay_seeds)


def findings_in(topic, tables):
    """The values of each finding of a module of `report.findings`, by its code."""
    return {finding.code: finding.values for finding in topic.findings(tables)}


def realistic(
    datasets=("assin2", "sick", "rsnli"),
    models=("simple", "cnn", "dual", "concat"),
    embeddings=("glove", "word2vec", "fasttext"),
    *,
    epochs=600,
    seeds=(0,),
    points=None,
    suffix="",
    **settings,
):
    """Results with curves and predictions: slow rates meet the cap, and fast ones overfit."""
    points = points or [{"learning_rate": rate, "hidden_size": size} for rate, size in CELLS]
    generator = np.random.default_rng([len(datasets), len(models), epochs, len(points)])
    steps, pairs = np.arange(1, epochs + 1), 1000
    rows, curves, flags = [], [], []
    studies = itertools.product(
        enumerate(datasets), enumerate(models), enumerate(embeddings), seeds
    )
    for (d, dataset), (m, model), (e, embedding), seed in studies:
        study = f"{dataset}-{model}-{embedding}{suffix}" + (f".seed{seed}" if seed else "")
        difficulty = np.random.default_rng(d).normal(size=pairs)

        def answer(system, accuracy, study=study, difficulty=difficulty):
            luck = 0.4 * generator.normal(size=pairs) * (system != "majority")
            order = (difficulty + luck).argsort().argsort()
            flags.append((study, str(system), pack_flags(order < round(accuracy * pairs))))

        answer("majority", 0.5)
        answer("hypothesis_only", 0.58)
        for cell, point in enumerate(points):
            speed = point["learning_rate"] * point["hidden_size"] ** 0.5 * 400 * (1 + d % 3)
            reach = 0.2 + 0.03 * m + 0.015 * ((e + d) % 3) + generator.normal(0, 0.012)
            reach -= 0.3 * (point.get("dropout", 0.3) - 0.3) ** 2
            learned = 1 - np.exp(-speed * steps)
            loss = 1 - reach * learned + 0.004 * speed * steps + generator.normal(0, 3e-4, epochs)
            accuracy = (0.5 + 0.6 * reach * learned + generator.normal(0, 4e-3, epochs)).round(3)
            curves.append(np.column_stack([1 - 0.6 * learned, loss, accuracy]))
            best = int(loss.argmin())
            test = round(accuracy[best] - 0.01 + generator.normal(0, 0.008), 3)
            converged = best < 0.8 * epochs
            answer(cell, test)
            rows.append(
                {"study": study, "dataset": dataset, "model": model, "embedding": embedding}
                | {"sampler": "grid", "space": "thesis", "protocol": "thesis", "pruner": "none"}
                | {"max_epochs": epochs, "seed": seed, "tag": "", "engine": "reference"}
                | {"data_fingerprint": f"c{d}-v{e}", "trial": cell, "state": "COMPLETE"}
                | point
                | {"best_epoch": best + 1, "epochs": epochs, "converged": converged}
                | {"stop_reason": "patience" if converged else "max_epochs"}
                | {"train_accuracy": accuracy[best] + 0.05, "dev_loss": loss[best]}
                | {"dev_accuracy": accuracy[best], "test_accuracy": test, "test_f1": test - 0.02}
                | {"parameters": " ".join(point), "cell": cell, "planned": len(points)}
                | {"language": "pt" if d == 0 else "en", "mean_vector_length": 2.0 + d % 3}
                | {"test_pairs": pairs, "majority_test_accuracy": 0.5}
                | {"hypothesis_only_test_accuracy": 0.58}
                | settings
            )
    trials = pd.DataFrame(rows)
    table = pd.DataFrame(np.concatenate(curves), columns=["train_loss", "dev_loss", "dev_accuracy"])
    table.insert(0, "epoch", np.tile(steps, len(trials)))
    table.insert(0, "trial", trials["trial"].to_numpy().repeat(epochs))
    table.insert(0, "study", trials["study"].repeat(epochs).reset_index(drop=True))
    return Results(trials, table, pd.DataFrame(flags, columns=["study", "system", "test_correct"]))


def random_points(count, seed=0):
    generator = np.random.default_rng(seed)
    return [
        {
            "learning_rate": 10 ** generator.uniform(-5.5, -3),
            "hidden_size": int(10 * 16 ** generator.uniform()),
            "dropout": generator.uniform(0, 0.6),
        }
        for _ in range(count)
    ]


def joined(*parts):
    """Several `Results` as one."""
    tables = ("trials", "curves", "predictions")
    return Results(*(pd.concat([getattr(p, t) for p in parts], ignore_index=True) for t in tables))
