"""`nlitune compare`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from nlitune.cli.console import Config, Storage, Studies
from nlitune.cli.tables import Format, Style, print_result


def compare(
    studies: Studies = None,
    style: Format = Style.TABLE,
    from_csv: Annotated[
        Path | None, Option(help="Recorded trials, as for `analyze`, in place of a database.")
    ] = None,
    config: Config = None,
    storage: Storage = None,
) -> None:
    """Set studies' winners side by side: mean ± SD, paired tests, and what each cost."""
    from nlitune.evaluation import leaderboard

    comparison = leaderboard.compare(studies, from_csv=from_csv, storage=storage, config=config)
    print_result(comparison, style)
