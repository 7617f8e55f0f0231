"""`nlitune trials`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from nlitune import phrases
from nlitune.cli.console import Config, Format, Storage, Studies, out, print_table, records
from nlitune.specs.axes import by_thesis_order

if TYPE_CHECKING:
    import pandas as pd


def trials(
    studies: Studies = None,
    format_: Annotated[Format, Option("--format", help="csv and json have every column.")] = (
        Format.TABLE
    ),
    curves: Annotated[
        Path | None, Option(help="Also write every epoch to this CSV file (.gz compresses).")
    ] = None,
    predictions: Annotated[
        Path | None, Option(help="Also write which test pairs each trial got right, as CSV.")
    ] = None,
    all_attempts: Annotated[
        bool, Option("--all", help="Include trials that wait or were retried.")
    ] = False,
    config: Config = None,
    storage: Storage = None,
) -> None:
    """List trials: a table with the best first, or CSV or JSON for other programs."""
    from nlitune.results.loading import load_results
    from nlitune.spreadsheet import write_csv

    results = load_results(
        studies,
        storage=storage,
        config=config,
        curves=curves is not None,
        predictions=predictions is not None,
        all_attempts=all_attempts,
    )
    for table, path in ((results.curves, curves), (results.predictions, predictions)):
        if table is not None and path is not None:
            write_csv(table, path)
    if format_ is Format.CSV:
        write_csv(results.trials, sys.stdout)
    elif format_ is Format.JSON:
        print(json.dumps(records(results.trials), indent=1, ensure_ascii=False))
    elif results.trials.empty:
        out.print("No trials yet.")
    else:
        for name, table in results.trials.groupby("study"):
            out.print(f"\n{name}", style="bold")
            _print_study(table)


def _print_study(table: "pd.DataFrame") -> None:
    from nlitune.metrics import METRICS, shown_with
    from nlitune.results.ranking import ranked

    names = sorted(table["parameters"].iloc[0].split(), key=by_thesis_order)
    metrics, scored = shown_with(METRICS[table["metric"].iloc[0]]), ranked(table).index
    print_table(
        ("trial", "state", *names, "epoch", *(m.title for m in metrics), "test", "stopped by"),
        (
            (
                row["trial"],
                row["state"] + ", infeasible" * (row["feasible"] is False),
                *(phrases.value(row[name]) for name in names),
                "/".join(_epoch(row[key]) for key in ("best_epoch", "epochs")),
                *(metric.text(row[metric.column]) for metric in metrics),
                phrases.percent(row["test_accuracy"]),
                _stopped_by(row),
            )
            for row in records(table.loc[scored.append(table.index.difference(scored))])
        ),
    )


def _epoch(number: float | None) -> str:
    return "-" if number is None else phrases.epoch(number)


def _stopped_by(row: dict) -> str:
    if row["stop_reason"] == "max_epochs" and not row["converged"]:
        return "cap, not converged"
    return str(row["stop_reason"])
