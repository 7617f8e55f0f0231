"""`nlitune confirm`."""

from typing import Annotated

import typer
from typer import Option

from nlitune.cli.console import Config, Device, Storage, err
from nlitune.cli.tables import Format, Style, print_result


def confirm(
    study: Annotated[str, Option(help="The study whose winner to train again.")],
    seeds: Annotated[int, Option(help="How many new seeds, in all.")] = 5,
    style: Format = Style.TABLE,
    baseline: Annotated[bool, Option(help="Also train the network without premises.")] = True,
    device: Device = "auto",
    engine: Annotated[str, Option(help="As for `optimize`.")] = "auto",
    workers: Annotated[int, Option(help="Processes on this machine.")] = 1,
    threads: Annotated[int | None, Option(help="For each. Default: its share of cores.")] = None,
    retry_failed: Annotated[bool, Option("--retry-failed", help="Try failed seeds again.")] = False,
    config: Config = None,
    storage: Storage = None,
) -> None:
    """Train a study's winning parameters under new seeds, and give the mean ± SD."""
    from nlitune.cli.progress import showing_progress
    from nlitune.evaluation.confirmation import repeat_winner
    from nlitune.workers.options import RunOptions

    options = RunOptions(
        device=device, engine=engine, workers=workers, threads=threads, retry_failed=retry_failed
    )
    try:
        confirmation = repeat_winner(
            study, seeds, baseline, options, showing_progress, storage=storage, config=config
        )
    except (KeyboardInterrupt, SystemExit):
        err.print("\nStopped. The same command goes on from the last checkpoints.")
        raise
    print_result(confirmation, style)
    if confirmation.failed:
        raise typer.Exit(1)
