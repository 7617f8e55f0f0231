"""Opening a study for workers: checking that it can run, and creating it if it is new."""

import logging
import math
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from nlitune.data.baselines import BASELINES
from nlitune.data.corpus import count_leaks
from nlitune.data.identity import HeldOut, held_out
from nlitune.errors import NlituneError
from nlitune.search.samplers import grid_proposals
from nlitune.specs.spaces import MOST_CELLS
from nlitune.specs.study import StudySpec
from nlitune.storage import optuna_tables
from nlitune.storage.database import Database
from nlitune.storage.owners import sign
from nlitune.storage.packing import pack_clusters, pack_labels
from nlitune.storage.studies import (
    ANSWERS,
    CLUSTERS,
    PLANNED,
    RECORD,
    UUID,
    Record,
    Study,
    lock_study,
    read_studies,
)
from nlitune.training.engines import Backend, choose_backend, choose_device
from nlitune.training.faults import describe, is_device_error
from nlitune.training.networks import cautions
from nlitune.training.untrained import answers_untrained, untrained_scores
from nlitune.workers.local import LocalStudy
from nlitune.workers.options import RunOptions
from nlitune.workers.selection import refusal

logger = logging.getLogger(__name__)

DEFAULT_TRIALS = 25
"""For a space with ranges, which has no size."""


@dataclass(frozen=True)
class OpenStudy:
    """A study that exists, and all that a worker needs to train it."""

    study: Study
    local: LocalStudy
    # Each grid cell's count of weights, and last the most in the space, for any other cell.
    weights: list[int]
    notes: list[tuple[int, str]]  # for the user, each with its level of logging
    engines: frozenset[str]  # those that its trials take on this machine

    def cost(self, cell: int) -> float:
        """Grows with a cell's time and memory, and compares across studies."""
        return self.weights[min(cell, len(self.weights) - 1)] * self.study.record.pairs["train"]


def open_study(
    database: Database, name: str, local: LocalStudy, options: RunOptions, trials: int | None
) -> OpenStudy:
    """What would fail in every trial is refused first. `trials` may raise the number planned."""
    spec = local.spec
    grid = [cell.parameters for cell in grid_proposals(spec)] if spec.sampler == "grid" else []
    weights = [1 + local.size(config).saved for config in [*map(spec.config, grid)] or spec.probes]
    device = choose_device(options.device)
    backends = [choose_backend(options.engine, device, c, local.data(c)) for c in spec.probes]
    notes = _notes(local, backends)
    study = database.read(_find, name)
    if study is None:
        planned = _planned(spec, trials) or min(spec.space.size or DEFAULT_TRIALS, MOST_CELLS)
        attributes = _describe(local, options) | {PLANNED: planned}
        study = database.write(_create, name, spec, attributes)
    _require_same(study, spec)
    sign(local.home, database, study.uuid)
    if not study.record.test_fingerprint:
        database.write(_note_test_pairs, study.uuid, held_out(local.dataset, local.home))
    study = database.write(_plan, study, _planned(spec, trials))
    notes += [(logging.WARNING, caution) for caution in study.record.cautions]
    if trials and trials != study.planned:
        notes += [(logging.INFO, f"{name} has {study.planned} trials planned, not {trials}.")]
    engines = frozenset(backend.engine for backend in backends)
    return OpenStudy(study, local, [*weights[: len(grid)], max(weights)], notes, engines)


def _require_same(study: Study, spec: StudySpec) -> None:
    """Another worker may have created it a moment ago, from other files."""
    stored = study.spec
    changes = [f"{key} was {a} and is now {b}" for key, (a, b) in stored.differences(spec).items()]
    if changes or [c.key for c in stored.probes] != [c.key for c in spec.probes]:
        raise refusal(study.name, changes or ["its data or its model's code differs"])


def _notes(local: LocalStudy, backends: Sequence[Backend]) -> list[tuple[int, str]]:
    notes = []
    for config, backend in zip(local.spec.probes, backends, strict=True):
        data = local.data(config)
        covered = f"; {data.coverage:.1%} of the tokens have a vector" * bool(data.vectors.size)
        whole = local.load(config.embedding)
        sizes = (
            f"{len(whole.train):,} training, {len(whole.dev):,} dev and {len(whole.test):,} test"
        )
        notes.append(
            (logging.INFO, f"{config.dataset} with {config.embedding}: {sizes} pairs{covered}.")
        )
        notes += [(logging.WARNING, warning) for warning in (*data.warnings, *backend.notes)]
        if reason := backend.fallback_reason:
            notes.append((logging.INFO, f"{config.model} takes the reference engine: {reason}"))
    return notes


def _planned(spec: StudySpec, trials: int | None) -> int:
    """How many cells the request asks for; 0 if it leaves that to the study."""
    if spec.sampler == "grid" and (size := spec.space.size):
        return min(size, int(trials or size))
    return int(trials or 0)


def _zero_shot(local: LocalStudy, options: RunOptions) -> dict[str, dict[str, float]]:
    """The untrained scores of each checkpoint that has any. A confirmation's search has them."""
    spec, scores = local.spec, {}
    by_length = sorted(spec.probes, key=lambda c: c.arguments.get("max_length") or math.inf)
    for name, config in {config.embedding: config for config in by_length}.items():
        data = local.data(config)
        if not (spec.by_tune or spec.confirms) and answers_untrained(config, data):
            logger.info("Scoring %s on %s with no training, as a baseline.", name, config.dataset)
            backend = choose_backend(options.engine, choose_device(options.device), config, data)
            try:
                backend.activate()
                scores[name] = untrained_scores(config, data, backend.device)
            except RuntimeError as error:
                if not is_device_error(error):
                    raise
                logger.warning(
                    "%s failed (%s). The CPU scores it.", backend.device, describe(error)
                )
                scores[name] = untrained_scores(config, data)
    return scores


def _describe(local: LocalStudy, options: RunOptions) -> dict[str, Any]:
    spec, probes = local.spec, local.spec.probes
    data = local.data(probes[0].but(train_share=1.0))
    gold = {"dev": data.dev.labels, "test": data.test.labels}
    guesses = {name: vars(baseline(data)) for name, baseline in BASELINES.items()}
    encoders = {name: local.load(name).encoder for name in local.embeddings}
    record = Record(
        settings=spec.but(dataset_settings=local.dataset.settings),
        language=local.dataset.language,
        label_names=data.label_names,
        pairs={"train": len(data.train), "dev": len(data.dev), "test": len(data.test)},
        leaks=count_leaks(local.dataset, local.home),
        cautions=tuple(
            caution for name in local.embeddings for caution in cautions(probes, local.load(name))
        ),
        seen_nli=tuple(name for name, e in encoders.items() if e and e.was_trained_on_nli),
        zero_shot=_zero_shot(local, options),
        coverage=data.coverage,
        mean_vector_length=data.mean_vector_length,
        baselines={
            name: {split: float((guess[split] == gold[split]).mean()) for split in gold}
            for name, guess in guesses.items()
        },
    )
    answers = {
        name: {split: pack_labels(labels[split]) for split in gold}
        for name, labels in ({"gold": gold} | guesses).items()
    }
    return {UUID: uuid.uuid4().hex, RECORD: record.model_dump(mode="json"), ANSWERS: answers}


def _find(connection: Connection, name: str) -> Study | None:
    return next((study for study in read_studies(connection) if study.name == name), None)


def _create(
    connection: Connection, name: str, spec: StudySpec, attributes: dict[str, Any]
) -> Study:
    if all(name != taken for _, taken, _ in optuna_tables.read_studies(connection, ())):
        optuna_tables.create_study(connection, name, spec.objective, attributes)
    if study := _find(connection, name):
        return study
    raise NlituneError(
        f'The database has a study "{name}" that nlitune did not create. Delete or rename it, '
        "or add --tag NAME to start a new study beside it."
    )


def _note_test_pairs(connection: Connection, study_uuid: str, test: HeldOut) -> None:
    study = lock_study(connection, study_uuid)
    record = study.record.model_copy(update={"test_fingerprint": test.fingerprint})
    attributes = {RECORD: record.model_dump(mode="json"), CLUSTERS: pack_clusters(test.clusters)}
    optuna_tables.set_study_attributes(connection, study.id, attributes)


def _plan(connection: Connection, opened: Study, planned: int) -> Study:
    study = lock_study(connection, opened.uuid)
    if study.id != opened.id:
        raise NlituneError(
            f'Study "{opened.name}" is a copy of "{study.name}", and the two would share their '
            "checkpoints. Run the original, or delete it first."
        )
    if planned > study.planned:
        optuna_tables.set_study_attributes(connection, study.id, {PLANNED: planned})
    return lock_study(connection, opened.uuid)
