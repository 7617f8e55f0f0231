"""Studies as the database holds them, and finding them by name."""

import functools
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from pydantic import BaseModel, ConfigDict
from sqlalchemy import Connection

from nlitune.catalog.loading import Catalog
from nlitune.catalog.settings import Settings
from nlitune.errors import NlituneError, suggest
from nlitune.tuning.storage import optuna_tables

FORMAT = 1

# User attributes, because optuna-dashboard's renaming copies those and no others.
UUID = "nlitune:uuid"
RECORD = "nlitune:study"
PLANNED = "nlitune:trials"
ANSWERS = "nlitune:answers"  # packed labels by split: the gold ones, and each baseline's


class StudyGoneError(NlituneError):
    """The study was deleted while a worker was running it."""


class Record(BaseModel):
    """What a study stores about itself, so that analysis needs no corpus."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    settings: Settings
    corpus_fingerprint: str
    vectors_fingerprint: str
    label_names: tuple[str, ...]
    pairs: dict[str, int]  # by split
    coverage: float
    mean_vector_length: float
    baselines: dict[str, dict[str, float]]  # accuracy by baseline, then by split


@dataclass(frozen=True)
class Study:
    """A study of ours. Renaming changes its `id` and `name`; only its `uuid` is for good."""

    id: int
    name: str
    uuid: str
    planned: int
    record: Record

    @property
    def settings(self) -> Settings:
        return self.record.settings


def read_studies(connection: Connection, study_id: int | None = None) -> list[Study]:
    """Every study of ours, or the one with this id, oldest first. Other studies are left out."""
    keys = {UUID, RECORD, PLANNED}
    return [
        Study(id_, name, found[UUID], found[PLANNED], _record(name, found[RECORD]))
        for id_, name, found in optuna_tables.read_studies(connection, keys, study_id)
        if found.keys() == keys
    ]


def read_by_uuid(connection: Connection, uuids: Collection[str]) -> list[Study]:
    """The studies that still exist, in the order given. Of a study and its copy, the study."""
    oldest = {study.uuid: study for study in reversed(read_studies(connection))}
    return [oldest[uuid] for uuid in uuids if uuid in oldest]


def lock_study(connection: Connection, uuid: str) -> Study:
    """Read a study and keep every other worker from writing to it until the transaction ends."""
    study_id = optuna_tables.lock_study(connection, UUID, uuid)
    found = [] if study_id is None else read_studies(connection, study_id)
    if not found:
        raise StudyGoneError("it was deleted from the database during the run.")
    return found[0]


def is_glob(pattern: str) -> bool:
    return any(symbol in pattern for symbol in "*?[")


def select(
    studies: Sequence[Study], patterns: str | Iterable[str] | None, catalog: Catalog
) -> list[Study]:
    """The studies that some names, globs or groups select; all of them for no pattern."""
    chosen: dict[int, Study] = {}
    for pattern in [patterns] if isinstance(patterns, str) else list(patterns or ["*"]):
        found = [study for study in studies if study.name == pattern]
        found = found or [study for study in studies if _matches(study, pattern, catalog)]
        if not found and pattern != "*":
            hint = suggest(pattern, (study.name for study in studies))
            raise NlituneError(f'No study in the database matches "{pattern}". {hint}')
        chosen |= {study.id: study for study in found}
    return sorted(chosen.values(), key=lambda study: study.name)


def _matches(study: Study, pattern: str, catalog: Catalog) -> bool:
    """A glob or a group with no suffix takes in every variant, as `optimize` may have run any."""
    base, dot, suffixes = pattern.partition(".")
    ours = study.settings.base_name
    if base in catalog.groups:
        has_base = ours in catalog.groups[base].studies
    else:
        has_base = is_glob(base) and fnmatchcase(ours, base)
    has_suffixes = not dot or fnmatchcase(study.name.partition(".")[2], suffixes)
    return (has_base and has_suffixes) or fnmatchcase(study.name, pattern)


def _record(name: str, stored: dict[str, Any]) -> Record:
    if stored["format"] > FORMAT:
        raise NlituneError(
            f'Study "{name}" has format {stored["format"]}, and this nlitune reads up to '
            f"{FORMAT}. Upgrade nlitune; nothing was changed."
        )
    return _validate(json.dumps(stored))


@functools.lru_cache(maxsize=4096)
def _validate(text: str) -> Record:
    return Record.model_validate_json(text)
