"""`export` and `retrain`: a study's winner as a model folder."""

import logging
import math
import os
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Literal

from nlitune.data.embedding import first_rows
from nlitune.data.loading import load_data
from nlitune.data.vectors.scan import Vectors
from nlitune.errors import NlituneError, require_at_least, suggest
from nlitune.home import Home
from nlitune.results.winner import Winner, find_winner
from nlitune.serving import retraining
from nlitune.serving.folder import Destination
from nlitune.serving.model import TrainedModel
from nlitune.serving.saving import Trained, save_model
from nlitune.serving.trust import spec_of_study
from nlitune.specs.loading import Catalog, load_catalog
from nlitune.specs.patterns import OptunaStudy, name_of
from nlitune.specs.study import StudySpec
from nlitune.specs.suffixes import PRECISIONS
from nlitune.storage.connecting import open_database
from nlitune.training.checkpoints import DamagedCheckpointError, load_checkpoint
from nlitune.training.engine import Weights
from nlitune.training.engines import choose_backend, choose_device, use_threads
from nlitune.training.families import cautions
from nlitune.training.reference import predict_pairs
from nlitune.training.scoring import mean_loss
from nlitune.training.task import Task

logger = logging.getLogger(__name__)

DEFAULT_VOCABULARY = 100_000
_RESULTS = (
    *("best_epoch", "epochs", "stop_reason", "converged", "train_accuracy", "dev_loss"),
    *("dev_accuracy", "test_accuracy", "test_f1", "seconds", "engine", "device"),
)


def export(
    study: str | OptunaStudy,
    *,
    out: str | os.PathLike[str],
    trial: int | None = None,
    vocabulary: int | Literal["all"] = DEFAULT_VOCABULARY,
    overwrite: bool = False,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> TrainedModel:
    """Save the trial with the lowest dev loss, or number `trial`, as it is, in the folder `out`.

    The folder holds the vectors of the corpus's words and the first `vocabulary` rows of the
    embedding's file, or else a transformer that `transformers.pipeline` loads too. `overwrite` lets
    it replace a model of another origin, but never other files.
    """
    study, count = name_of(study), _row_count(vocabulary)
    catalog, home, winner = load_catalog(config), Home.locate(), _winner(study, trial, storage)
    settings = winner.study.settings
    destination = _destination(out, ("export", study, settings.dataset), overwrite)
    weights = _weights_of(winner, home)
    task = _task(settings, catalog, home)
    if change := _change_of_data(winner, task):
        raise NlituneError(
            f'{change} since "{study}" ran, so its weights no longer fit. Put the files and '
            f"settings back, or train on today's data: nlitune retrain --study {study} --out {out}"
        )
    _check_dev_loss(winner, task, weights)
    rows = _pretrained(settings, catalog, home, count)
    results = {key: winner.attributes[key] for key in _RESULTS if key in winner.attributes}
    trained = Trained("export", task, settings.dataset_in(catalog, home), weights, results)
    return save_model(destination, winner, trained, rows)


def retrain(
    study: str | OptunaStudy,
    *,
    out: str | os.PathLike[str],
    trial: int | None = None,
    dataset: str | None = None,
    protocol: str | None = None,
    max_epochs: int | None = None,
    seed: int | None = None,
    precision: str | None = None,
    device: str = "auto",
    engine: str = "auto",
    threads: int | None = None,
    vocabulary: int | Literal["all"] = DEFAULT_VOCABULARY,
    overwrite: bool = False,
    storage: str | None = None,
    config: str | os.PathLike[str] | None = None,
) -> TrainedModel:
    """Train the parameters of the best trial, or of `trial`, afresh, and save as `export` does.

    `dataset`, `protocol`, `max_epochs`, `seed` and `precision` default to the study's own. The
    database is only read. After an interruption, the same call continues from the last checkpoint.
    """
    study, count = name_of(study), _row_count(vocabulary)
    require_at_least(1, "max_epochs", max_epochs)
    require_at_least(0, "seed", seed)
    require_at_least(1, "threads", threads)
    if precision not in (None, *PRECISIONS):
        raise NlituneError(
            f'There is no precision "{precision}". {suggest(str(precision), PRECISIONS)}'
        )
    chosen_device = choose_device(device)
    catalog, home, winner = load_catalog(config), Home.locate(), _winner(study, trial, storage)
    settings = winner.study.settings
    rules = catalog.protocols[protocol] if protocol else settings.protocol
    rules = rules.model_copy(update={"max_epochs": max_epochs or rules.max_epochs})
    changes = {"protocol": rules, "seed": seed, "precision": precision}
    again = settings.model_copy(update={k: v for k, v in changes.items() if v is not None})
    if dataset and dataset != settings.dataset:
        again = again.model_copy(update={"dataset": dataset, "frames": None})
    if max_epochs and winner.parameters.keys() & rules.searchable.keys() & {"train_epochs"}:
        winner = replace(winner, parameters=winner.parameters | {"train_epochs": max_epochs})
    spec = again.dataset_in(catalog, home)
    destination = _destination(out, ("retrain", study, spec.name), overwrite)
    task = _task(again, catalog, home)
    for warning in (*task.data.warnings, *cautions(task, [winner.parameters])):
        logger.warning("%s", warning)
    if spec.name == settings.dataset and (change := _change_of_data(winner, task)):
        logger.warning('%s since "%s" ran. Training on today\'s data.', change, study)
    # Read now, so that a fault in the file does not wait for the end of a long training.
    rows = _pretrained(again, catalog, home, count)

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
    progress = retraining.train(task, backend, winner.parameters, checkpoint)
    results = retraining.results_of(task, backend, progress)
    model = save_model(
        destination, winner, Trained("retrain", task, spec, progress.best_weights, results), rows
    )
    checkpoint.unlink(missing_ok=True)
    return model


def _row_count(vocabulary: object) -> int | None:
    if vocabulary == "all":
        return None
    if isinstance(vocabulary, bool) or not isinstance(vocabulary, int) or vocabulary < 0:
        raise NlituneError(f'--vocabulary takes a number of rows or "all", not {vocabulary!r}.')
    return vocabulary


def _winner(study: str, trial: int | None, storage: str | None) -> Winner:
    with closing(open_database(storage)) as database:
        winner = find_winner(database, study, trial)
    if winner.unfinished_cells and trial is None:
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
        again = f"nlitune retrain --study {winner.study.name} --trial {winner.trial} --out DIR"
        kept = winner.study.settings.model.keep_weights
        raise NlituneError(
            f'Trial {winner.trial} was trained on the machine "{winner.attributes.get("host")}", '
            f"and its weights are {'damaged' if path.exists() else 'not'} here: {path}. "
            + (f"This study keeps those of its {kept} best trials. " if kept else "")
            + f"Export it there, copy that file over, or train it again: {again}"
        ) from None


def _task(spec: StudySpec, catalog: Catalog, home: Home) -> Task:
    model = spec_of_study(spec.model, catalog)
    data = load_data(spec.dataset_in(catalog, home), catalog.embeddings[spec.embedding], home)
    return Task(data, spec.dataset, spec.embedding, model, spec.protocol, spec.seed, spec.precision)


def _pretrained(spec: StudySpec, catalog: Catalog, home: Home, count: int | None) -> Vectors | None:
    if count == 0 or spec.model.reads != "vectors":
        return None
    language = spec.dataset_in(catalog, home).language
    return first_rows(catalog.embeddings[spec.embedding], language, home, count)


def _change_of_data(winner: Winner, task: Task) -> str | None:
    record = winner.study.record
    if task.data.corpus_fingerprint != record.corpus_fingerprint:
        return f'The pairs or the text settings of dataset "{task.dataset}" have changed'
    if task.data.vectors_fingerprint != record.vectors_fingerprint:
        if task.model.reads != "vectors":
            return f'The encoder "{task.embedding}" or the text of "{task.dataset}" has changed'
        return f'The vectors of embedding "{task.embedding}", or the substitutions, have changed'
    return None


def _check_dev_loss(winner: Winner, task: Task, weights: Weights) -> None:
    """Refuse to save a model that is not the one whose scores it would carry."""
    network, dev = task.build(winner.parameters), task.data.dev
    try:
        network.load_state_dict(weights)
    except RuntimeError:
        found = math.nan
    else:
        found = mean_loss(predict_pairs(network, dev.pairs), dev.labels)
    # Wide enough for another engine's or device's rounding, and wider for bfloat16's.
    slack = 0.02 if task.precision == "bfloat16" else 0.005
    if not math.isclose(found, winner.attributes["dev_loss"], rel_tol=0.01, abs_tol=slack):
        raise NlituneError(
            f"The weights of trial {winner.trial} no longer give its dev loss of "
            f'{winner.attributes["dev_loss"]:.4f}. If the class "{task.model.import_path}" has '
            "changed, put it back or use `nlitune retrain`."
        )
