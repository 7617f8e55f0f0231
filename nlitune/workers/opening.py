"""Creating a study, or checking that an existing one is still what its name says."""

import uuid
from typing import Any

from sqlalchemy import Connection

from nlitune.data.baselines import BASELINES
from nlitune.data.corpus import count_leaks
from nlitune.data.encoded import EncodedData
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.spaces import MOST_CELLS
from nlitune.specs.study import StudySpec
from nlitune.storage import optuna_tables
from nlitune.storage.database import Database
from nlitune.storage.owners import sign
from nlitune.storage.packing import pack_labels
from nlitune.storage.studies import (
    ANSWERS,
    PLANNED,
    RECORD,
    UUID,
    Record,
    Study,
    lock_study,
    read_studies,
)
from nlitune.training.families import cautions
from nlitune.workers.preparing import PreparedStudy

DEFAULT_TRIALS = 25
"""For a space with ranges, which has no size."""


def open_study(
    database: Database,
    home: Home,
    name: str,
    spec: StudySpec,
    dataset: DatasetSpec,
    prepared: PreparedStudy,
    trials: int | None,
) -> Study:
    """The study of this name, created if it is new. `trials` may raise the number planned."""
    study, data = database.read(_find, name), prepared.task.data
    if study is None:
        planned = _planned(spec, trials) or min(spec.space.size or DEFAULT_TRIALS, MOST_CELLS)
        about = _describe(spec, prepared, count_leaks(dataset, home))
        study = database.write(_create, name, about | {PLANNED: planned})
    check_unchanged(study, spec, data)
    sign(home, database, study.uuid)
    return database.write(_plan, study, _planned(spec, trials))


def check_unchanged(study: Study, spec: StudySpec, data: EncodedData) -> None:
    """Refuse to add trials that could not be compared with the ones that a study has."""
    changes = [
        f"{key} was {was} and is now {now}"
        for key, (was, now) in study.settings.differences(spec).items()
    ]
    if changes := changes + data_changes(study.record, data):
        raise NlituneError(
            f'Study "{study.name}" was started with other settings or data: {"; ".join(changes)}. '
            "Put them back to continue it, or add --tag NAME to start a new study beside it."
        )


def data_changes(record: Record, data: EncodedData) -> list[str]:
    if record.corpus_fingerprint != data.corpus_fingerprint:
        return [f'the pairs of dataset "{record.settings.dataset}", or their tokens, differ']
    if record.vectors_fingerprint == data.vectors_fingerprint:
        return []
    embedding = f'embedding "{record.settings.embedding}"'
    if data.encoder and data.encoder.label != record.encoder:
        return [f'the encoder of {embedding} was "{record.encoder}", not "{data.encoder.label}"']
    if data.vectors.size:
        return [f"the vectors of {embedding} differ"]
    return [f'the sentences of dataset "{record.settings.dataset}" are written differently']


def _planned(spec: StudySpec, trials: int | None) -> int:
    """How many cells the request asks for; 0 if it leaves that to the study."""
    if spec.sampler == "grid" and (size := spec.space.size):
        return min(size, int(trials or size))
    return int(trials or 0)


def _describe(spec: StudySpec, prepared: PreparedStudy, leaks: dict[str, int]) -> dict[str, Any]:
    data = prepared.task.data
    gold = {"dev": data.dev.labels, "test": data.test.labels}
    guesses = {name: vars(baseline(data)) for name, baseline in BASELINES.items()}
    record = Record(
        settings=spec,
        corpus_fingerprint=data.corpus_fingerprint,
        vectors_fingerprint=data.vectors_fingerprint,
        label_names=data.label_names,
        pairs={"train": len(data.train), "dev": len(data.dev), "test": len(data.test)},
        leaks=leaks,
        encoder=data.encoder.label if data.encoder else "",
        cautions=tuple(cautions(prepared.task, spec.space.probes() or [{}])),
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
    return {
        UUID: uuid.uuid4().hex,
        RECORD: record.model_dump(mode="json", by_alias=True),
        ANSWERS: answers,
    }


def _find(connection: Connection, name: str) -> Study | None:
    return next((study for study in read_studies(connection) if study.name == name), None)


def _create(connection: Connection, name: str, attributes: dict[str, Any]) -> Study:
    if all(name != taken for _, taken, _ in optuna_tables.read_studies(connection, ())):
        optuna_tables.create_study(connection, name, "dev_loss", attributes)
    if study := _find(connection, name):
        return study
    raise NlituneError(
        f'The database has a study "{name}" that nlitune did not create. Delete or rename it, '
        "or add --tag NAME to start a new study beside it."
    )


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
