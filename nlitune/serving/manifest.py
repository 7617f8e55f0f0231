"""`model.json`: what a model folder holds, and where it came from."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from nlitune.errors import NlituneError
from nlitune.specs.datasets import Columns, TextSettings
from nlitune.specs.models import ModelSpec
from nlitune.specs.spec import Parameters

FORMAT = 2
"""Format 2 adds the families other than word vectors, and models that read no premises."""
KIND = "nlitune model"
MANIFEST = "model.json"


class Provenance(BaseModel):
    """How a model was made."""

    model_config = ConfigDict(frozen=True)

    command: Literal["export", "retrain"]
    created: str  # ISO 8601, in UTC
    study: str
    study_uuid: str
    trial: int  # whose parameters these are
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


class Manifest(BaseModel):
    """Everything in a model folder but its numbers and its words."""

    model_config = ConfigDict(frozen=True)

    kind: str = KIND
    format: int
    model: ModelSpec
    parameters: Parameters
    label_names: tuple[str, ...]  # in the order of the model's outputs
    text: TextSettings
    # How the training data was read, so that more files like it are read the same way.
    columns: Columns
    label_map: dict[str, str]
    premises: bool = True  # False: it was trained on hypotheses alone, and reads no premise
    provenance: Provenance
    sha256: dict[str, str] = {}  # of each of the other files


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
    if isinstance(stored.get("format"), int) and stored["format"] > FORMAT:
        raise NlituneError(
            f"{folder} is a model of format {stored['format']}, and this nlitune reads up to "
            f"{FORMAT}. Upgrade nlitune."
        )
    try:
        return Manifest.model_validate(stored)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise NlituneError(f"{path} is damaged at {where}: {first['msg']}.") from None
