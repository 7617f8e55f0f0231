"""What `tune` found out about the model that it chose. It lies with the study's checkpoints."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from nlitune.errors import NlituneError
from nlitune.home import Home, atomic_write
from nlitune.specs.spec import Parameters
from nlitune.storage.checkpoint_files import study_folder

BASELINES = {
    "zero_shot": "the untrained checkpoint",
    "hypothesis_only": "the hypothesis alone",
    "majority": "the majority class",
}

Scores = dict[str, Any]
"""`pairs`, `accuracy`, `macro_f1` and `mcc`."""


class Gain(BaseModel):
    """The model's test score less a baseline's, with its 95% interval."""

    over: str  # one of `BASELINES`
    metric: str
    difference: float
    interval: tuple[float, float]


class Findings(BaseModel):
    model_config = ConfigDict(frozen=True)

    study: str
    metric: str
    trials: int
    trial: int | None  # the winner's number; None for an untrained checkpoint
    winner: Parameters  # its encoder, and the rest of its point if it was trained
    checkpoint: str
    folds: int
    temperature: float
    dev: Scores
    test: Scores  # with `accuracy_interval` and `macro_f1_interval`
    baselines: dict[str, Scores | None]  # on test
    gain: Gain | None
    more_time: str
    cautions: list[str]
    confusion: dict[str, dict[str, int]]  # on test, by gold and then by predicted label
    errors: list[dict[str, Any]]  # on dev: premise, hypothesis, label, prediction, confidence


def write_findings(home: Home, uuid: str, findings: Findings) -> None:
    with atomic_write(findings_path(home, uuid)) as scratch:
        scratch.write_text(findings.model_dump_json(), "utf-8")


def read_findings(home: Home, uuid: str) -> Findings | None:
    """None unless `tune` has ended on this study in this home."""
    if not (path := findings_path(home, uuid)).exists():
        return None
    try:
        return Findings.model_validate_json(path.read_bytes())
    except ValidationError:
        raise NlituneError(f"{path} is damaged. Delete it, or run `nlitune tune` again.") from None


def findings_time(home: Home, uuid: str) -> float | None:
    """When `tune` last ended on this study, if it has."""
    path = findings_path(home, uuid)
    return path.stat().st_mtime if path.exists() else None


def findings_path(home: Home, uuid: str) -> Path:
    return study_folder(home, uuid) / "findings.json"
