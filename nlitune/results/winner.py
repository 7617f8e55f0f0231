"""A study's winner: the finished trial with the lowest dev loss, never the best test score."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from nlitune.errors import NlituneError, suggest
from nlitune.home import Home
from nlitune.specs.spec import Parameters
from nlitune.storage.cells import read_cells
from nlitune.storage.checkpoint_files import checkpoint_path
from nlitune.storage.database import Database
from nlitune.storage.optuna_tables import read_parameters
from nlitune.storage.studies import Study, read_studies


@dataclass(frozen=True)
class Winner:
    study: Study
    trial: int
    parameters: Parameters
    attributes: dict[str, Any]  # the trial's: best_epoch, the scores, host, engine, versions...
    unfinished_cells: int

    def checkpoint(self, home: Home) -> Path:
        """Where its best weights are, if they are on this machine."""
        return checkpoint_path(home, self.study.uuid, self.attributes["checkpoint"])


def find_winner(database: Database, name: str, trial: int | None = None) -> Winner:
    """The winner so far of the study with exactly this name, or else the trial of this number."""
    return database.read(_find, name, trial)


def _find(connection: Connection, name: str, number: int | None) -> Winner:
    studies = {study.name: study for study in read_studies(connection)}
    if name not in studies:
        raise NlituneError(f'The database has no study "{name}". {suggest(name, studies)}')
    study = studies[name]
    cells = read_cells(connection, [study], keys=None)[study.id]
    done = [cell.attempts[-1] for cell in cells if cell.is_done]
    scored = [trial for trial in done if trial.state != "FAIL"]
    if not scored:
        raise NlituneError(
            f'Study "{name}" has no finished trial yet. Run `nlitune optimize --study {name}`.'
        )
    if number is not None and not (scored := [t for t in scored if t.number == number]):
        raise NlituneError(
            f'Study "{name}" has no finished trial {number}. See `nlitune trials --study {name}`.'
        )
    best = min(scored, key=lambda trial: trial.attributes["dev_loss"])
    parameters = read_parameters(connection, [study.id])[best.id]
    return Winner(study, best.number, parameters, best.attributes, len(cells) - len(done))
