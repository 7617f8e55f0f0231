"""One grid on SICK, by nlitune and by Hugging Face's `Trainer.hyperparameter_search`.

    python -m tests.benchmarks.transformer [--encoder ID] [--layers all 2] [--share 0.25]

The rivals take turns in one process, on the same pairs, and are timed in CPU seconds from the
encoder's name to their last trial's end. Both evaluate on dev three times an epoch. The Trainer
pads dynamically and saves nothing. nlitune also tests each trial, and writes its checkpoints and
its database. Its cache of frozen layers begins empty.
"""

import argparse
import logging
import math
import os
import tempfile
import time
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import torch
import transformers
from transformers import trainer_pt_utils

import nlitune
from nlitune.data.splits import read_splits
from nlitune.home import Home
from nlitune.models import stack
from nlitune.models.pretrained import load_once
from nlitune.specs.loading import load_catalog

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DEBERTA = "cross-encoder/nli-deberta-v3-xsmall"
LEAST = {(MINILM, "all"): 1.8, (MINILM, "2"): 3.5, (DEBERTA, "all"): 1.6, (DEBERTA, "2"): 5}
"""The speed-ups below which the benchmark fails."""


def sample_of_sick(share):
    splits = read_splits(load_catalog().datasets["sick2014"], Home.locate())
    frames = {
        name: pd.DataFrame([p[:3] for p in part.pairs], columns=["premise", "hypothesis", "label"])
        for name, part in splits.parts.items()
    }
    return {name: frame.sample(frac=share, random_state=0) for name, frame in frames.items()}


def with_nlitune(frames, trained_layers, options):
    """Returns the lowest dev loss, as `with_trainer` does."""
    load_once.cache_clear()
    frozen = {} if trained_layers is None else {"trained_layers": trained_layers}
    with tempfile.TemporaryDirectory() as home:
        os.environ["NLITUNE_HOME"] = home
        config = Path(home, "nlitune.toml")
        config.write_text(f'[embeddings.timed]\nencoder = "{options.encoder}"')
        run = nlitune.optimize(
            "sample-transformer-timed",
            config=config,
            datasets={"sample": frames},
            space={"learning_rate": options.rates, **frozen},
            precision=options.precision,
            threads=options.threads,
            device="cpu",
        )
        return run.trials["dev_loss"].min()


def with_trainer(frames, trained_layers, options, sampling="random"):
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.encoder)
    labels = sorted(set(frames["train"]["label"]))
    train, dev = (
        [
            {**tokenizer(p, h, truncation=True, max_length=128), "labels": labels.index(label)}
            for p, h, label in frames[name].itertuples(index=False)
        ]
        for name in ("train", "dev")
    )

    def new_model():
        model = transformers.AutoModelForSequenceClassification.from_pretrained(
            options.encoder, num_labels=len(labels), dtype=torch.float32
        )
        if trained_layers is not None:
            frozen_layers = stack.count_frozen(model, trained_layers)
            for weight in stack.frozen_weights(model, frozen_layers):
                weight.requires_grad_(False)
            lower = [model.base_model.embeddings, *stack.layers(model)[:frozen_layers]]
            for module in torch.nn.ModuleList(lower).modules():
                if isinstance(module, torch.nn.Dropout):
                    module.p = 0.0
        return model

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(None):
        arguments = transformers.TrainingArguments(
            folder,
            use_cpu=True,
            bf16=options.precision == "bfloat16",
            per_device_train_batch_size=32,
            per_device_eval_batch_size=32,
            num_train_epochs=3,
            warmup_steps=0.1,
            weight_decay=0.01,
            train_sampling_strategy=sampling,
            eval_strategy="steps",
            eval_steps=math.ceil(len(train) / 32 / 3),
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = transformers.Trainer(
            model_init=new_model,
            args=arguments,
            train_dataset=train,
            eval_dataset=dev,
            data_collator=transformers.DataCollatorWithPadding(tokenizer),
        )
        best = trainer.hyperparameter_search(
            hp_space=lambda trial: {
                "learning_rate": trial.suggest_categorical("learning_rate", options.rates)
            },
            n_trials=len(options.rates),
            backend="optuna",
            sampler=optuna.samplers.GridSampler({"learning_rate": options.rates}),
            pruner=optuna.pruners.NopPruner(),
        )
    return best.objective


RIVALS = {
    "nlitune": with_nlitune,
    "Trainer": with_trainer,
    "Trainer, grouped by length": lambda *given: with_trainer(*given, "group_by_length"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default=MINILM, help=f"a hub id, such as {DEBERTA}")
    parser.add_argument("--layers", nargs="+", default=["all", "2"], help="how many train")
    parser.add_argument("--share", type=float, default=0.25, help="of each of SICK's splits")
    parser.add_argument("--rates", type=float, nargs="+", default=[2e-5, 5e-5, 1e-4])
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.disable(logging.WARNING)
    # The Trainer sorts fewer batches together the smaller the data is, and none below 256 pairs.
    as_on_all_of_sick = partial(trainer_pt_utils.get_length_grouped_indices, mega_batch_mult=35)
    trainer_pt_utils.get_length_grouped_indices = as_on_all_of_sick
    frames, few, missed = sample_of_sick(options.share), sample_of_sick(0.002), False
    one_rate = argparse.Namespace(**vars(options) | {"rates": options.rates[:1]})
    for rival in (with_nlitune, with_trainer):  # so that neither is timed on its imports
        rival(few, 1, one_rate)
    print(options, {name: len(frame) for name, frame in frames.items()}, flush=True)
    for layers in options.layers:
        case, trained_layers = f"{layers} layers", None if layers == "all" else int(layers)
        seconds = {name: [] for name in RIVALS}
        for name in [*RIVALS] * options.rounds:
            started = time.process_time()
            loss = RIVALS[name](frames, trained_layers, options)
            seconds[name].append(time.process_time() - started)
            print(f"{case}: {name}: {seconds[name][-1]:.1f} s, dev loss {loss:.3f}", flush=True)
        ours, shuffled, grouped = map(np.median, seconds.values())
        print(f"{case}: {shuffled / ours:.2f}× the Trainer, {grouped / ours:.2f}× it grouped")
        missed |= shuffled / ours < LEAST.get((options.encoder, layers), 0)
    raise SystemExit(int(missed))


if __name__ == "__main__":
    main()
