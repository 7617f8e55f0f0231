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
    import nlitune
    from nlitune.cli.progress import STOPPED, showing_progress

    try:
        confirmation = nlitune.confirm(
            study,
            seeds=seeds,
            baseline=baseline,
            progress=showing_progress,
            device=device,
            engine=engine,
            workers=workers,
            threads=threads,
            retry_failed=retry_failed,
            storage=storage,
            config=config,
        )
    except (KeyboardInterrupt, SystemExit):
        err.print(STOPPED)
        raise
    print_result(confirmation, style)
    if confirmation.failed:
        raise typer.Exit(1)
