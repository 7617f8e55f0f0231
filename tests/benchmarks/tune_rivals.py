"""What a user might run in place of `nlitune tune`. It imports no nlitune, and prints predictions.

    python tune_rivals.py autogluon|trainer FOLDER SECONDS SEED [CHECKPOINT]

The seconds are for fitting alone. Imports, and predicting the test split, come on top.
"""

import json
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd


def autogluon(train, dev, test, seconds, seed, checkpoint, scratch):
    from autogluon.multimodal import MultiModalPredictor

    settings = {"model.hf_text.text_trivial_aug_maxscale": 0, "env.num_workers": 0}
    settings |= {"model.hf_text.checkpoint_name": checkpoint} if checkpoint else {}
    predictor = MultiModalPredictor(label="label", eval_metric="f1_macro", path=f"{scratch}/model")
    predictor.fit(
        train,
        tuning_data=dev,
        time_limit=seconds,
        seed=seed,
        hyperparameters=settings,
        column_types={"premise": "text", "hypothesis": "text"},
    )
    return list(predictor.predict(test.drop(columns="label")))


def trainer(train, dev, test, seconds, seed, checkpoint, scratch):
    """TPE over the Trainer, which begins at the usual settings and stops when the time is up."""
    import optuna
    import transformers
    from sklearn.metrics import f1_score

    deadline, best = time.time() + seconds, {"f1": -1}
    if dev is None:
        dev = train.sample(frac=0.2, random_state=seed)
        train = train.drop(dev.index)
    own = list(transformers.AutoConfig.from_pretrained(checkpoint).id2label.values())
    # It keeps the checkpoint's head. The other class of two is trained as neutral.
    (other,) = set(train["label"]) - set(own) or {"contradiction"}
    labels = [label if label in set(train["label"]) else other for label in own]
    targets = {label: own.index(label if label in own else "neutral") for label in labels}
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    classifier = transformers.AutoModelForSequenceClassification
    train, dev, test = (
        [
            {**tokenizer(p, h, truncation=True), "labels": targets[label]}
            for p, h, label in frame.itertuples(index=False)
        ]
        for frame in (train, dev, test)
    )

    class Deadline(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_training_stop |= time.time() > deadline

    def predict(fitted, pairs):
        order = sorted(range(len(pairs)), key=lambda at: len(pairs[at]["input_ids"]))
        outputs = fitted.predict([pairs[at] for at in order]).predictions
        return [labels[best] for _, best in sorted(zip(order, outputs.argmax(1), strict=True))]

    def objective(trial):
        arguments = transformers.TrainingArguments(
            scratch,
            learning_rate=trial.suggest_float("learning_rate", 1e-5, 1e-4, log=True),
            per_device_train_batch_size=trial.suggest_categorical("batch_size", [16, 32]),
            num_train_epochs=trial.suggest_int("epochs", 1, 4),
            per_device_eval_batch_size=64,
            warmup_steps=0.1,
            weight_decay=0.01,
            train_sampling_strategy="group_by_length",
            seed=seed,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        fitted = transformers.Trainer(
            # A checkpoint in float16 would stay so, and take minutes for a step on a CPU.
            classifier.from_pretrained(checkpoint, dtype="float32"),
            arguments,
            train_dataset=train,
            data_collator=transformers.DataCollatorWithPadding(tokenizer),
            callbacks=[Deadline()],
        )
        fitted.train()
        fitted.args.train_sampling_strategy = "random"  # or it would reorder its predictions
        f1 = 0  # for a first trial that took all the time, and so has no rival
        if trial.number or time.time() < deadline:
            gold = [labels[pair["labels"]] for pair in dev]
            f1 = f1_score(gold, predict(fitted, dev), average="macro")
        if f1 > best["f1"]:
            best.update(f1=f1, trainer=fitted)
        return f1

    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial({"learning_rate": 3e-5, "batch_size": 32, "epochs": 2})
    study.optimize(objective, timeout=deadline - time.time())
    return predict(best["trainer"], test)


def main(rival, folder, seconds, seed, checkpoint=""):
    files = (Path(folder, f"{split}.csv") for split in ("train", "dev", "test"))
    frames = [pd.read_csv(f, keep_default_na=False) if f.exists() else None for f in files]
    fit = {"autogluon": autogluon, "trainer": trainer}[rival]
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(sys.stderr):
        predictions = fit(*frames, int(seconds), int(seed), checkpoint, scratch)
    print(json.dumps(predictions))


if __name__ == "__main__":
    main(*sys.argv[1:])
