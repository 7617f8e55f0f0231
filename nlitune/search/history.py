"""What a sampler or a pruner is told about a study's cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from nlitune.specs.spec import Parameters
from nlitune.storage.cells import CLAIM_ATTRIBUTES, read_cells
from nlitune.storage.curves import read_curve
from nlitune.storage.optuna_tables import read_parameters
from nlitune.storage.studies import read_one


@dataclass(frozen=True)
class Observation:
    """A cell that has been or is being tried."""

    cell: int
    parameters: Parameters
    state: str = "RUNNING"  # Optuna's; FAIL only once the cell will not be tried again
    dev_loss: float | None = None
    epochs: int = 0
    enqueued: Parameters | None = None  # the values that the user or a warm start fixed
    sampled_from: int = 0  # how many results its proposal had seen
    ended_after: int = 0  # how many results came before its own
    new_losses: Sequence[float] = ()  # its last dev losses, as far as they were not known


def read_history(
    connection: Connection, uuid: str, known_epochs: Mapping[int, int] | None
) -> list[Observation]:
    """Each started cell, with its dev losses past `known_epochs` unless that is None."""
    study = read_one(connection, uuid)
    keys = (*CLAIM_ATTRIBUTES, "dev_loss", "sampled_from", "ended_after")
    points = read_parameters(connection, [study.id])
    history = []
    for cell in read_cells(connection, [study], keys)[study.id]:
        if not cell.attempts:
            continue
        trial, epochs = cell.attempts[-1], cell.latest("epochs", 0)
        known = epochs if known_epochs is None else known_epochs.get(cell.index, 0)
        losses = read_curve(connection, trial.id, known, epochs)[:, 1] if known < epochs else ()
        history.append(
            Observation(
                cell=cell.index,
                parameters=points[trial.id],
                state=trial.state if cell.has_ended else "RUNNING",
                dev_loss=cell.latest("dev_loss") if cell.has_score else None,
                epochs=epochs,
                enqueued=cell.latest("enqueued"),
                sampled_from=cell.latest("sampled_from", 0),
                ended_after=cell.latest("ended_after", 0),
                new_losses=list(map(float, losses)),
            )
        )
    return history
