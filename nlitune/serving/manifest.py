"""`model.json`: what a model folder holds, and where it came from."""

import json
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from nlitune.errors import NlituneError
from nlitune.migrations import FORMAT, upgrade_model
from nlitune.migrations.stored import StoredModel
from nlitune.specs.datasets import Columns, TextSettings
from nlitune.specs.spec import Parameters, Table
from nlitune.specs.trial import TrialConfig

KIND = "nlitune model"
MANIFEST = "model.json"


class Provenance(BaseModel):
    """How a model was made."""

    model_config = ConfigDict(frozen=True)

    command: Literal["export", "retrain", "tune", "untrained"]
    created: str  # ISO 8601, in UTC
    study: str
    study_uuid: str
    trial: int | None  # whose parameters these are; None for an untrained checkpoint
    metric: str = "loss"  # by which that trial won
    dataset: str  # the one that these weights were trained on
    language: str
    embedding: str
    encoder: str = ""  # the pretrained one that training started from, with its revision
    corpus_fingerprint: str
    vectors_fingerprint: str
    protocol: dict[str, Any]
    seed: int
    results: dict[str, Any]  # of these weights, under the column names of `nlitune trials`
    versions: dict[str, str]  # of the libraries that wrote the folder

    @classmethod
    def of(cls, config: TrialConfig, **others: Any) -> Self:
        """Of a model that is written now. `others` are the fields that `config` does not give."""
        libraries = ("nlitune", "torch", "numpy", "transformers" if config.encoder else "nltk")
        return cls(
            created=datetime.now(UTC).isoformat(timespec="seconds"),
            dataset=config.dataset,
            embedding=config.embedding,
            encoder=config.encoder,
            corpus_fingerprint=config.corpus,
            vectors_fingerprint=config.vectors,
            seed=config.seed,
            versions={library: version(library) for library in libraries},
            **others,
        )


class Manifest(BaseModel):
    """Everything in a model folder but its numbers and its words."""

    model_config = ConfigDict(frozen=True)

    kind: str = KIND
    format: int = FORMAT
    config: TrialConfig
    parameters: Parameters
    label_names: tuple[str, ...]  # in the order of the model's outputs
    # It divides an untrained checkpoint's log-probabilities. A trained model's weights hold theirs.
    temperature: float = 1.0
    # How the training data was read, so that more files like it are read the same way.
    dataset_settings: Table
    provenance: Provenance
    encoder_folder: Literal["encoder", "."] = "encoder"  # for a user's class that takes one
    sha256: dict[str, str] = {}  # of each of the other files

    @property
    def text(self) -> TextSettings:
        return TextSettings(
            **{key: self.dataset_settings[key] for key in TextSettings.model_fields}
        )

    @property
    def columns(self) -> Columns:
        return Columns(**self.dataset_settings["columns"])

    @property
    def label_map(self) -> dict[str, str]:
        return self.dataset_settings["labels"]

    @property
    def premises(self) -> bool:
        """False if it was trained on hypotheses alone, and so reads no premise."""
        return self.dataset_settings["premises"]


def read_manifest(folder: Path) -> Manifest:
    """The manifest of a folder that nlitune wrote, in a format that this release knows."""
    path = folder / MANIFEST
    if not path.is_file():
        problem = f"has no {MANIFEST}" if folder.is_dir() else "is not a folder"
        raise NlituneError(
            f"{folder} {problem}. A model folder is made by `nlitune export` or `nlitune retrain`."
        )
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise NlituneError(f"Cannot read {path}: {error}.") from None
    if not isinstance(stored, dict) or stored.get("kind") != KIND:
        raise NlituneError(f"{path} was not written by nlitune.")
    try:
        upgrade_model(StoredModel(folder, stored))
        return Manifest.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise NlituneError(f"{path} is damaged at {where}: {first['msg']}.") from None
    except (OSError, LookupError, TypeError, ValueError) as error:
        raise NlituneError(f"The model in {folder} is damaged: {error!r}.") from None
