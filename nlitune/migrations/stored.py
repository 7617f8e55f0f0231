"""What a migration works on: stored things as plain data, in whichever format they have."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]


@dataclass
class StoredTrial:
    number: int
    state: str
    attributes: Json  # Optuna's user attributes
    hidden: Json  # its system attributes, as far as they are nlitune's


@dataclass
class StoredStudy:
    name: str
    attributes: Json  # Optuna's user attributes
    trials: list[StoredTrial]

    @property
    def record(self) -> Json:
        return self.attributes["nlitune:study"]

    @property
    def own_trials(self) -> list[StoredTrial]:
        uuid = self.attributes["nlitune:uuid"]
        return [trial for trial in self.trials if trial.attributes.get("study_uuid") == uuid]


@dataclass
class StoredCheckpoint:
    path: Path
    header: Json
    tensors: dict[str, Any]


@dataclass
class StoredModel:
    folder: Path
    manifest: Json
