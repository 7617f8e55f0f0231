"""Studies as the database holds them, and finding them by name."""

import functools
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict
from sqlalchemy import Connection

from nlitune.errors import NlituneError
from nlitune.migrations import FORMAT, refuse_newer
from nlitune.specs.loading import Catalog
from nlitune.specs.patterns import Named, Patterns, matching
from nlitune.specs.study import StudySpec
from nlitune.storage import optuna_tables

# User attributes, because optuna-dashboard's renaming copies those and no others.
UUID = "nlitune:uuid"
RECORD = "nlitune:study"
PLANNED = "nlitune:trials"
ANSWERS = "nlitune:answers"  # packed labels by split: the gold ones, and each baseline's
CLUSTERS = "nlitune:clusters"  # packed: which test pairs share a premise


class StudyGoneError(NlituneError):
    """The study was deleted while a worker was running it."""


class Record(BaseModel):
    """What a study stores about itself, so that analysis needs no corpus."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    settings: StudySpec
    language: str
    label_names: tuple[str, ...]
    pairs: dict[str, int]  # by split
    coverage: float
    mean_vector_length: float
    baselines: dict[str, dict[str, float]]  # accuracy by baseline, then by split
    leaks: dict[str, int] | None = None  # pairs that are also training pairs, by split
    cautions: tuple[str, ...] = ()
    seen_nli: tuple[str, ...] = ()  # the embeddings whose encoders were trained on NLI data before
    # By embedding, the scores of its checkpoint with no training, under a trial's names for them.
    zero_shot: dict[str, dict[str, float]] = {}
    test_fingerprint: str = ""  # noted with `CLUSTERS`, when it is first opened for workers


@dataclass(frozen=True)
class Study:
    """A study of ours. Renaming changes its `id` and `name`; only its `uuid` is for good."""

    id: int
    name: str
    uuid: str
    planned: int
    record: Record

    @property
    def spec(self) -> StudySpec:
        return self.record.settings

    def continues(self, other: "Study") -> bool:
        """Whether `other` has the same cells under a lower epoch cap."""
        ours, theirs = self.spec, other.spec
        return (
            theirs.base.max_steps < ours.base.max_steps
            and (theirs.base_name, theirs.sampler) == (ours.base_name, ours.sampler)
            and theirs.space == ours.space
            and theirs.base.key == ours.base.key
        )


def read_studies(connection: Connection, study_id: int | None = None) -> list[Study]:
    """Every study of ours, or the one with this id, oldest first. Other studies are left out."""
    keys = {UUID, RECORD, PLANNED}
    return [
        Study(id_, name, found[UUID], found[PLANNED], _record(name, found[RECORD]))
        for id_, name, found in optuna_tables.read_studies(connection, keys, study_id)
        # One that was copied in from an older database waits for the next command to migrate it.
        if found.keys() == keys and found[RECORD]["format"] >= FORMAT
    ]


def read_by_uuid(connection: Connection, uuids: Collection[str]) -> list[Study]:
    """The studies that still exist, in the order given. Of a study and its copy, the study."""
    oldest = {study.uuid: study for study in reversed(read_studies(connection))}
    return [oldest[uuid] for uuid in uuids if uuid in oldest]


def lock_study(connection: Connection, uuid: str) -> Study:
    """Read a study and keep every other worker from writing to it until the transaction ends."""
    return read_one(connection, uuid, lock=True)


def read_one(connection: Connection, uuid: str, *, lock: bool = False) -> Study:
    """The study with this UUID. Of a study and its copy, the study."""
    study_id = optuna_tables.find_study(connection, UUID, uuid, lock=lock)
    found = [] if study_id is None else read_studies(connection, study_id)
    if not found:
        raise StudyGoneError("it was deleted from the database during the run.")
    return found[0]


def select(studies: Sequence[Study], patterns: Patterns, catalog: Catalog) -> list[Study]:
    """The studies that some names, globs or groups select, by name; all of them for no pattern."""
    named = {Named(study.name, study.spec.base_name): study for study in studies}
    return [
        named[key] for key in sorted(matching(named, patterns, catalog.groups, "in the database"))
    ]


def _record(name: str, stored: dict[str, Any]) -> Record:
    refuse_newer(stored, f'Study "{name}"')
    return _validate(json.dumps(stored))


@functools.lru_cache(maxsize=4096)
def _validate(text: str) -> Record:
    return Record.model_validate_json(text)
