"""`export` and `retrain`: a study's winner as a model folder."""

import logging
import math
import os
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from nlitune.catalog.inputs import DatasetSpec
from nlitune.catalog.loading import Catalog, load_catalog
from nlitune.catalog.protocols import Protocol
from nlitune.data.embedding import first_rows
from nlitune.data.loading import load_data
from nlitune.data.vectors.scan import Vectors
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.serving import retraining
from nlitune.serving.folder import Contents, Destination
from nlitune.serving.manifest import Manifest, Provenance
from nlitune.serving.model import TrainedModel
from nlitune.serving.trust import source_of, spec_of_study
from nlitune.serving.vocabulary import Vocabulary
from nlitune.training.checkpoints import DamagedCheckpointError, load_checkpoint
from nlitune.training.engine import Weights
from nlitune.training.engines import choose_backend, choose_device, use_threads
from nlitune.training.reference import predict
from nlitune.training.scoring import mean_loss
from nlitune.training.task import Task
from nlitune.tuning.database import open_database
from nlitune.tuning.winner import Winner, find_winner

logger = logging.getLogger(__name__)

DEFAULT_VOCABULARY = 100_000
_RESULTS = (
    *("best_epoch", "epochs", "stop_reason", "converged", "train_accuracy", "dev_loss"),
    *("dev_accuracy", "test_accuracy", "test_f1", "seconds", "engine", "device"),
)


def export(
    study: str,
    *,
    out: str | os.PathLike[str],
    vocabulary: int | Literal["all"] = DEFAULT_VOCABULARY,
    overwrite: bool = False,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> TrainedModel:
    """Save the trial with the lowest dev loss, as it is, in the folder `out`.

    The folder holds the vectors of the corpus's words and the first `vocabulary` rows of the
    embedding's file. `overwrite` lets it replace a model of another origin, but never other files.
    """
    count = _row_count(vocabulary)
    catalog, home, winner = load_catalog(config), Home.locate(), _winner(study, storage)
    settings = winner.study.settings
    destination = _destination(out, ("export", study, settings.dataset), overwrite)
    weights = _weights_of(winner, home)
    task = _task(winner, catalog, home, settings.dataset, settings.protocol, settings.seed)
    if change := _change_of_data(winner, task):
        raise NlituneError(
            f'{change} since "{study}" ran, so its weights no longer fit. Put the files and '
            f"settings back, or train on today's data: nlitune retrain --study {study} --out {out}"
        )
    _check_dev_loss(winner, task, weights)
    rows = _pretrained(catalog, task, home, count)
    results = {key: winner.attributes[key] for key in _RESULTS if key in winner.attributes}
    trained = _Trained("export", task, catalog.datasets[task.dataset], weights, results)
    return _save(destination, winner, trained, rows)


def retrain(
    study: str,
    *,
    out: str | os.PathLike[str],
    dataset: str | None = None,
    protocol: str | None = None,
    max_epochs: int | None = None,
    seed: int | None = None,
    device: str = "auto",
    engine: str = "auto",
    threads: int | None = None,
    vocabulary: int | Literal["all"] = DEFAULT_VOCABULARY,
    overwrite: bool = False,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> TrainedModel:
    """Train the parameters of the trial with the lowest dev loss afresh, and save as `export` does.

    `dataset`, `protocol`, `max_epochs` and `seed` default to the study's own. The database is
    only read. After an interruption, the same call continues from the last saved epoch.
    """
    count = _row_count(vocabulary)
    for name, value, least in (
        ("max-epochs", max_epochs, 1),
        ("seed", seed, 0),
        ("threads", threads, 1),
    ):
        if value is not None and value < least:
            raise NlituneError(f"--{name} must be at least {least}, not {value}.")
    chosen_device = choose_device(device)
    catalog, home, winner = load_catalog(config), Home.locate(), _winner(study, storage)
    settings = winner.study.settings
    spec = catalog.datasets[dataset or settings.dataset]
    destination = _destination(out, ("retrain", study, spec.name), overwrite)
    rules = catalog.protocols[protocol] if protocol else settings.protocol
    rules = rules.model_copy(update={"max_epochs": max_epochs or rules.max_epochs})
    task = _task(winner, catalog, home, spec.name, rules, settings.seed if seed is None else seed)
    for warning in task.data.warnings:
        logger.warning("%s", warning)
    if spec.name == settings.dataset and (change := _change_of_data(winner, task)):
        logger.warning('%s since "%s" ran. Training on today\'s data.', change, study)
    # Read now, so that a fault in the file does not wait for the end of a long training.
    rows = _pretrained(catalog, task, home, count)

    if threads:
        use_threads(threads)
    backend = choose_backend(engine, chosen_device, task, [winner.parameters])
    logger.info(
        "Training trial %d's parameters on %s (%s pairs) for at least %d epochs.",
        winner.trial,
        spec.name,
        f"{len(task.data.train):,}",
        rules.overridden_by(winner.parameters).least_epochs,
    )
    checkpoint = retraining.checkpoint_of(task, winner.parameters, home)
    member = retraining.train(task, backend, winner.parameters, checkpoint)
    results = retraining.results_of(task, backend, member)
    model = _save(
        destination, winner, _Trained("retrain", task, spec, member.best_weights, results), rows
    )
    checkpoint.unlink(missing_ok=True)
    return model


@dataclass(frozen=True)
class _Trained:
    command: Literal["export", "retrain"]
    task: Task
    dataset: DatasetSpec
    weights: Weights  # a `Classifier`'s
    results: dict[str, Any]


def _row_count(vocabulary: object) -> int | None:
    if vocabulary == "all":
        return None
    if isinstance(vocabulary, bool) or not isinstance(vocabulary, int) or vocabulary < 0:
        raise NlituneError(f'--vocabulary takes a number of rows or "all", not {vocabulary!r}.')
    return vocabulary


def _winner(study: str, storage: str | None) -> Winner:
    with closing(open_database(storage)) as database:
        winner = find_winner(database, study)
    if winner.unfinished_cells:
        logger.warning(
            '"%s" is unfinished (%d to go). Taking its best so far.', study, winner.unfinished_cells
        )
    return winner


def _destination(
    out: str | os.PathLike[str], origin: tuple[str, str, str], overwrite: bool
) -> Destination:
    destination = Destination(Path(out).expanduser().resolve(), origin, overwrite)
    destination.check()
    return destination


def _weights_of(winner: Winner, home: Home) -> Weights:
    path = winner.checkpoint(home)
    try:
        return load_checkpoint(path).best_weights
    except DamagedCheckpointError:
        raise NlituneError(
            f"The winner, trial {winner.trial}, was trained on the machine "
            f'"{winner.attributes.get("host")}", and its weights are '
            f"{'damaged' if path.exists() else 'not'} here: {path}. Export it there, copy that "
            f"file over, or train it again: nlitune retrain --study {winner.study.name} --out DIR"
        ) from None


def _task(
    winner: Winner, catalog: Catalog, home: Home, dataset: str, protocol: Protocol, seed: int
) -> Task:
    settings = winner.study.settings
    model = spec_of_study(settings.model, catalog)
    data = load_data(catalog.datasets[dataset], catalog.embeddings[settings.embedding], home)
    return Task(data, dataset, settings.embedding, model, protocol, seed)


def _pretrained(catalog: Catalog, task: Task, home: Home, count: int | None) -> Vectors | None:
    if count == 0:
        return None
    language = catalog.datasets[task.dataset].language
    return first_rows(catalog.embeddings[task.embedding], language, home, count)


def _change_of_data(winner: Winner, task: Task) -> str | None:
    record = winner.study.record
    if task.data.corpus_fingerprint != record.corpus_fingerprint:
        return f'The pairs or the text settings of dataset "{task.dataset}" have changed'
    if task.data.vectors_fingerprint != record.vectors_fingerprint:
        return f'The vectors of embedding "{task.embedding}", or the substitutions, have changed'
    return None


def _check_dev_loss(winner: Winner, task: Task, weights: Weights) -> None:
    """Refuse to save a model that is not the one whose scores it would carry."""
    classifier, dev = task.build(winner.parameters), task.data.dev
    try:
        classifier.load_state_dict(weights)
    except RuntimeError:
        found = math.nan
    else:
        found = mean_loss(predict(classifier, dev.premises, dev.hypotheses), dev.labels)
    # Wide enough for another engine's or device's rounding.
    if not math.isclose(found, winner.attributes["dev_loss"], rel_tol=0.01, abs_tol=0.005):
        raise NlituneError(
            f"The weights of trial {winner.trial} no longer give its dev loss of "
            f'{winner.attributes["dev_loss"]:.4f}. If the class "{task.model.import_path}" has '
            "changed, put it back or use `nlitune retrain`."
        )


def _save(
    destination: Destination, winner: Winner, trained: _Trained, rows: Vectors | None
) -> TrainedModel:
    task, dataset, data = trained.task, trained.dataset, trained.task.data
    provenance = Provenance(
        command=trained.command,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        study=winner.study.name,
        study_uuid=winner.study.uuid,
        trial=winner.trial,
        dataset=dataset.name,
        language=dataset.language,
        embedding=task.embedding,
        corpus_fingerprint=data.corpus_fingerprint,
        vectors_fingerprint=data.vectors_fingerprint,
        protocol=task.protocol.overridden_by(winner.parameters).model_dump(),
        seed=task.seed,
        results=trained.results,
        versions={library: version(library) for library in ("nlitune", "torch", "numpy", "nltk")},
    )
    manifest = Manifest(
        model=task.model,
        parameters=winner.parameters,
        label_names=data.label_names,
        text=dataset.text_settings,
        columns=dataset.columns,
        label_map=dataset.labels,
        provenance=provenance,
    )
    weights = {
        name.removeprefix("model."): weight
        for name, weight in trained.weights.items()
        if name != "vectors"
    }
    tuned = trained.weights.get("vectors")
    vocabulary = Vocabulary(
        corpus_words=data.words,
        corpus_vectors=data.vectors if tuned is None else np.ascontiguousarray(tuned.cpu()),
        pretrained_words=rows.words if rows else [],
        pretrained_vectors=rows.matrix if rows else data.vectors[:0],
        substitutions=dataset.substitutions,
    )
    contents = Contents(manifest, weights, vocabulary, source_of(task.model))
    model = TrainedModel(destination.folder, contents, task.model, torch.device("cpu"))
    destination.write(contents)
    return model
