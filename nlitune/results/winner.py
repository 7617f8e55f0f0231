"""Finding a study's winner by the study's name, for the commands that start from it."""

import logging
from contextlib import closing

from sqlalchemy import Connection

from nlitune.errors import NlituneError, suggest
from nlitune.results.ranking import NONE_FEASIBLE, best
from nlitune.results.rows import TrialRow, read_rows
from nlitune.storage.connecting import open_database
from nlitune.storage.studies import read_studies

logger = logging.getLogger(__name__)


def find_winner(storage: str | None, name: str, trial: int | None = None) -> TrialRow:
    """The best finished trial of the study with exactly this name, or the one of this number."""
    with closing(open_database(storage)) as database:
        rows = database.read(_rows_of, name)
    finished = [row for row in rows if row.cell.has_score]
    if not finished:
        raise NlituneError(
            f'Study "{name}" has no finished trial yet. Run `nlitune optimize --study {name}`.'
        )
    named = (row for row in finished if row.trial == trial)
    winner = best(finished) if trial is None else next(named, None)
    if not winner and trial is None:
        raise NlituneError(f'Study "{name}": {NONE_FEASIBLE}')
    if not winner:
        raise NlituneError(
            f'Study "{name}" has no finished trial {trial}. See `nlitune trials --study {name}`.'
        )
    if trial is None and (left := sum(not row.cell.is_done for row in rows)):
        logger.warning('"%s" is unfinished (%d to go), so its winner may still change.', name, left)
    return winner


def _rows_of(connection: Connection, name: str) -> list[TrialRow]:
    studies = {study.name: study for study in read_studies(connection)}
    if name not in studies:
        raise NlituneError(f'The database has no study "{name}". {suggest(name, studies)}')
    return read_rows(connection, [studies[name]])[studies[name].id]
