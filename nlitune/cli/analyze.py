"""`nlitune analyze`."""

import shutil
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from nlitune.cli import console


def analyze(
    studies: console.Studies = None,
    out: Annotated[
        Path | None,
        typer.Option(help="The folder for report.html and each table as CSV and LaTeX."),
    ] = None,
    from_csv: Annotated[
        list[Path] | None,
        typer.Option(help="Read trials from this file or folder, not a database. May be repeated."),
    ] = None,
    curves: Annotated[
        Path | None, typer.Option(help="With --from-csv: the trials' curves, for the replays.")
    ] = None,
    predictions: Annotated[
        Path | None, typer.Option(help="With --from-csv: their test answers, for paired tests.")
    ] = None,
    parameter: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="With --from-csv: a parameter. May be repeated."),
    ] = None,
    replay_seeds: Annotated[
        int | None,
        typer.Option(
            min=0, help="Replays of each strategy on each grid. Default: 1 to 50, by size."
        ),
    ] = None,
    surface: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="X Y", help="Draw surfaces over these two parameters only."),
    ] = None,
    attention: Annotated[
        Path | None,
        typer.Option(metavar="MODEL_DIR", help="Show this exported model's attention on a pair."),
    ] = None,
    premise: Annotated[str | None, typer.Option(help="The premise for --attention.")] = None,
    hypothesis: Annotated[str | None, typer.Option(help="The hypothesis for --attention.")] = None,
    config: console.Config = None,
    storage: console.Storage = None,
) -> None:
    """Report which model won, how much tuning mattered, and whether the settings transfer."""
    from nlitune.report import analyzing

    analysis = analyzing.analyze(
        studies or None,
        out=out,
        from_csv=from_csv,
        curves=curves,
        predictions=predictions,
        parameters=parameter,
        storage=storage,
        config=config,
        replay_seeds=replay_seeds,
        surface=surface,
        attention=attention,
        premise=premise,
        hypothesis=hypothesis,
    )
    width = min(100, shutil.get_terminal_size().columns)
    for line in analysis.summary.splitlines():
        if console.out.is_terminal and not line.startswith("    "):  # a command is never folded
            line = textwrap.fill(line, width, subsequent_indent="  ", break_on_hyphens=False)
        console.out.print(line)
    if analysis.report:
        console.out.print(f"\nReport: {analysis.report}")
    else:
        console.err.print("\nAdd --out DIR for the full report, with its figures and tables.")
