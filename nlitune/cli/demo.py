"""`nlitune demo`."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from nlitune.cli.console import err, out

SEARCH = """
[spaces.small]
learning_rate = [3e-4, 1e-3, 3e-3, 1e-2]
hidden_size = [8, 16, 32]

[protocols.short]
batch_size = 32
patience = 5
max_epochs = 60
"""
GRIDS = ["demo_*-concat-demo", "demo_*-dual-demo"]
TPE = "demo_en-concat-demo"


def demo(
    folder: Annotated[
        Path, typer.Option("--out", help="Where its data, database and report go.")
    ] = Path("nlitune-demo"),
) -> None:
    """Run real studies on small generated corpora, offline, and write their report."""
    from nlitune import analyze
    from nlitune.cli.progress import showing_progress_and_summary
    from nlitune.data.synthetic import write_demo_inputs
    from nlitune.home import Home
    from nlitune.results.watching import read_status
    from nlitune.specs.loading import BUILT_IN
    from nlitune.specs.names import Choices
    from nlitune.storage.url import sqlite_url
    from nlitune.workers.options import RunOptions
    from nlitune.workers.run import requested_run
    from nlitune.workers.selection import Request

    err.print(
        "The demo's data is synthetic: three small corpora from a toy grammar, in English and "
        "Portuguese, with vectors trained on them. The training is real; the scores say nothing "
        "about real language.\n"
    )
    config = write_demo_inputs(folder / "inputs")
    config.write_text(config.read_text(encoding="utf-8") + SEARCH, encoding="utf-8")
    # Its own database, whatever the environment names: these results belong in no other.
    home = Home.locate(folder)
    storage = sqlite_url(home.database)
    searches = [
        (GRIDS, Choices(space="small", protocol="short"), None),
        ([TPE], Choices(sampler="tpe", space="small", protocol="short"), 20),
    ]
    for patterns, choices, trials in searches:
        request = Request(patterns, choices, trials)
        with requested_run(request, RunOptions(), storage=storage, config=config, home=home) as run:
            run.execute(progress=showing_progress_and_summary)
            if not all(each.is_complete for each in read_status(run.database, run.studies).studies):
                raise typer.Exit(1)
    analyze(storage=storage, config=config, out=folder / "report")

    out.print(f"\nThe report on this synthetic data is {folder / 'report' / 'report.html'}")
    out.print("For a report on real corpora, from recorded trials and with no training:")
    out.print(
        f"  {_command('analyze', '--from-csv', _short(BUILT_IN / 'results'), '--out', 'report')}"
    )
    out.print("To see the demo's studies in the dashboard:")
    out.print(f"  {_command('dashboard', '--storage', sqlite_url(_short(home.database)))}")


def _command(*arguments: str) -> str:
    """A command as the user can type it, also where the environment is not activated."""
    script = Path(sys.executable).with_name("nlitune")
    on_path = shutil.which("nlitune") == str(script) or not script.exists()
    return shlex.join(["nlitune" if on_path else _short(script), *arguments])


def _short(path: Path) -> str:
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)
