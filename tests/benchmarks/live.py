"""How long a refresh of the live page takes, with 360 studies and with very long curves.

    python -m tests.benchmarks.live [--postgres]

One toy study of 25 cells is trained, and its rows are copied. Each figure is the median of five
requests over HTTP, after the first, which is given apart. CPU time leaves out PostgreSQL's.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, chdir, closing
from functools import partial
from pathlib import Path

import sqlalchemy as sql
from optuna.storages._rdb.models import BaseModel

import nlitune
from nlitune.curves import Curve
from nlitune.metrics import LOSS
from nlitune.storage import optuna_tables
from nlitune.storage.connecting import open_database
from nlitune.storage.curves import CurveUpdate, write_curves
from nlitune.storage.studies import UUID
from tests.dashboard.serving import ask, serving
from tests.processes import postgres_server
from tests.toy import STUDY, write_project

STUDIES, CELLS, EPOCHS, SECONDS = 360, 25, 100_000, 1
TABLES = BaseModel.metadata.tables


def copy_study(connection):
    """Give the one study in the database its copies, under new ids, names and UUIDs."""
    uuids = [json.dumps(uuid.uuid4().hex) for _ in range(STUDIES)]
    for table in BaseModel.metadata.sorted_tables:
        if not {"study_id", "trial_id"} & set(table.c.keys()):
            continue
        own_ids = {column.name for column in table.primary_key} - {"study_id", "trial_id"}
        columns = [column for column in table.c if column.name not in own_ids]
        rows, copies = connection.execute(sql.select(*columns)).mappings().all(), []
        for number in range(1, STUDIES):
            for row in map(dict, rows):
                row |= {k: row[k] + number * CELLS for k in ("study_id", "trial_id") if k in row}
                if "study_name" in row:
                    row["study_name"] += f".copy{number}"
                if row.get("key") in (UUID, "study_uuid"):
                    row["value_json"] = uuids[number]
                copies.append(row)
        if copies:
            connection.execute(table.insert(), copies)


def lengthen_curves(connection):
    """Those of the first study."""
    epochs = range(1, EPOCHS + 1)
    shared = {"epoch": epochs, "train_loss": [1] * EPOCHS, "dev_accuracy": [0.5] * EPOCHS}
    for trial in range(1, CELLS + 1):
        curve = Curve(shared | {"dev_loss": [1 / epoch + trial / 100 for epoch in epochs]})
        write_curves(connection, LOSS, {trial: CurveUpdate(curve, 6, is_final=True)})
        optuna_tables.set_attributes(connection, {trial: {"steps": EPOCHS, "epochs": EPOCHS}})


def interrupt_all(connection):
    connection.execute(TABLES["trials"].update().values(state="RUNNING"))


def train_on(connection, studies):
    """Give every cell of the first studies a further epoch."""
    table = TABLES["trial_user_attributes"]
    moving = table.update().where(table.c.trial_id <= studies * CELLS)
    for key, kind in (("steps", sql.Integer), ("epochs", sql.Double)):
        further = sql.cast(sql.cast(table.c.value_json, kind) + 1, sql.Text)
        connection.execute(moving.where(table.c.key == key).values(value_json=further))


def measure(name, path, between=lambda: None):
    with serving() as server:
        times = []
        for _ in range(6):
            between()
            wall, cpu = time.perf_counter(), time.process_time()
            status, page = ask(server, path)
            assert status == 200, page
            times.append((time.perf_counter() - wall, time.process_time() - cpu))
    wall, cpu = map(statistics.median, zip(*times[1:], strict=True))
    print(
        f"{name}: {wall:.2f} s ({cpu:.2f} s of CPU; the first {times[0][0]:.2f} s), "
        f"{len(page) / 1e6:.2f} MB: {'met' if wall < SECONDS else 'MISSED'}",
        flush=True,
    )
    return wall < SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true", help="instead of SQLite")
    postgres = parser.parse_args().postgres
    os.environ.pop("NLITUNE_CONFIG", None)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(chdir(folder))
        write_project(folder)
        server = stack.enter_context(postgres_server()) if postgres else None
        url = server.new_database() if server else f"sqlite:///{folder / 'studies.db'}"
        os.environ |= {"NLITUNE_HOME": str(folder), "NLITUNE_STORAGE": url}
        nlitune.optimize(STUDY, space="thesis")
        database = stack.enter_context(closing(open_database()))
        database.write(copy_study)
        met = [measure(f"{STUDIES} finished studies", "/nlitune/matrix")]
        database.write(lengthen_curves)
        met.append(measure(f"one of them with {EPOCHS:,} epochs", "/nlitune/matrix?open=1"))
        database.write(interrupt_all)
        met.append(measure(f"all {STUDIES * CELLS:,} cells unfinished", "/nlitune/matrix"))
        for studies in (36, STUDIES):
            moving = f"{studies} of them with a new epoch at every refresh"
            between = partial(database.write, train_on, studies)
            met.append(measure(moving, "/nlitune/matrix", between))
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
