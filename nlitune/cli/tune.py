"""`nlitune tune`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nlitune.cli.console import Config, Device, Storage, err
from nlitune.cli.export import Overwrite
from nlitune.cli.predict import Column, by_role
from nlitune.cli.tables import Format, Style, print_result


def tune(
    data: Annotated[
        str,
        Argument(help="A file of labelled pairs, a folder of split files, or a dataset's name."),
    ],
    time: Annotated[str, Option(help="Such as 90s, 10m or 2h. Downloads do not count.")] = "10m",
    metric: Annotated[str, Option(help="The objective: f1 (macro), accuracy, mcc or loss.")] = "f1",
    language: Annotated[str | None, Option(help="Such as en or pt. Default: detected.")] = None,
    encoder: Annotated[
        list[str] | None, Option(help="A candidate: a name, a hub id or a folder. May be repeated.")
    ] = None,
    folder: Annotated[
        Path | None, Option("--out", help="The model folder. Default: one in the home.")
    ] = None,
    seed: Annotated[int, Option(help="Of weights, batches and the sampler.")] = 0,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan, and train nothing.")] = False,
    premise_column: Column = None,
    hypothesis_column: Column = None,
    label_column: Column = None,
    style: Format = Style.TABLE,
    overwrite: Overwrite = False,
    device: Device = "auto",
    threads: Annotated[int | None, Option(help="CPU cores to train on. Default: all.")] = None,
    config: Config = None,
    storage: Storage = None,
) -> None:
    """From a file of pairs to the best model that your time allows."""
    import nlitune

    try:
        result = nlitune.tune(
            data,
            time=time,
            metric=metric,
            language=language,
            encoder=encoder,
            out=folder,
            seed=seed,
            columns=by_role(
                premise=premise_column, hypothesis=hypothesis_column, label=label_column
            ),
            dry_run=dry_run,
            overwrite=overwrite,
            device=device,
            threads=threads,
            storage=storage,
            config=config,
        )
    except (KeyboardInterrupt, SystemExit):
        err.print("\nStopped. The same command goes on from the trials that there are.")
        raise
    print_result(result, style)
