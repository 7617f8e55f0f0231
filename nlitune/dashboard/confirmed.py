"""The scores of confirmed winners, from the leaderboard that `compare` and the report show."""

from typing import Any

from sqlalchemy import Connection

from nlitune.evaluation.leaderboard import leaderboard
from nlitune.results.loading import results_of
from nlitune.results.status import Status

Entries = dict[str, Any]
"""Rows of `Comparison.entries`, by study name."""


class Confirmed:
    """Computes them again only when a confirmation, or a study like it, has changed."""

    def __init__(self) -> None:
        self._known: tuple[object, Entries] = [], {}

    def read(self, connection: Connection, status: Status) -> Entries:
        done = [each for each in status.studies if each.counts["done"]]
        names = {each.study.spec.base_name for each in done if each.study.spec.confirms}
        related = [each for each in done if each.study.spec.base_name in names]
        mark = [(each.study.uuid, each.study.name, each.counts["done"]) for each in related]
        known, entries = self._known
        if mark != known:
            studies, entries = [each.study for each in related], {}
            if studies:
                rows = leaderboard(results_of(connection, studies)).entries.itertuples()
                entries = {row.study: row for row in rows if row.confirmed}
            self._known = mark, entries
        return entries
