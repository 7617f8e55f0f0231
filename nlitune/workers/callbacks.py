"""Optuna's callbacks, called with (study, trial) for each trial that finishes during a run."""

import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from signal import SIGTERM

import optuna
from sqlalchemy import Connection

from nlitune.errors import NlituneError
from nlitune.search.in_memory import StoppableStudy
from nlitune.storage.database import Database
from nlitune.storage.optuna_tables import Trial, read_trials
from nlitune.storage.studies import Study, read_by_uuid
from nlitune.workers.claims import stop_study
from nlitune.workers.stopping import Stop

Callback = Callable[[optuna.Study, optuna.trial.FrozenTrial], None]


def check_callbacks(given: object) -> list[Callback]:
    if isinstance(given, Sequence | None) and all(map(callable, given or ())):
        return list(given or ())
    raise NlituneError(f"callbacks must be a list of functions of (study, trial), not {given!r}.")


class Callbacks:
    def __init__(
        self, functions: Sequence[Callback], database: Database, uuids: Collection[str]
    ) -> None:
        self._functions, self._database, self._uuids = functions, database, uuids
        self._seen: set[tuple[str, int]] = set()
        if functions:
            self._storage = database.optuna_storage()
            database.read(self._newly_finished)

    def call(self) -> None:
        for study, trial in self._database.read(self._newly_finished) if self._functions else ():
            shown = StoppableStudy(study.name, self._storage)
            for function in self._functions:
                function(shown, self._storage.get_trial(trial.id))
            if shown.stop_requested:
                self._database.write(stop_study, study.uuid)

    @contextmanager
    def watching(self, stop: Stop) -> Iterator[None]:
        """Call them from a thread, for trials that other processes train. An error stops those."""
        ended, errors = threading.Event(), []

        def watch() -> None:
            try:
                while not ended.wait(0.2):
                    self.call()
            except Exception as error:
                errors.append(error)
                stop.signal = SIGTERM

        thread = threading.Thread(target=watch, name="callbacks", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
        for error in errors:
            raise error
        self.call()

    def _newly_finished(self, connection: Connection) -> list[tuple[Study, Trial]]:
        studies = {study.id: study for study in read_by_uuid(connection, self._uuids)}
        found = {
            (studies[trial.study_id].uuid, trial.number): trial
            for trial in read_trials(connection, studies, ["ended_after"])
            if trial.state not in ("RUNNING", "WAITING")
        }
        new = [trial for key, trial in found.items() if key not in self._seen]
        self._seen.update(found)
        new.sort(key=lambda trial: trial.attributes.get("ended_after", 0))
        return [(studies[trial.study_id], trial) for trial in new]
