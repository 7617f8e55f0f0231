"""`nlitune compare`."""

import html
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from nlitune.cli.console import Config, Storage, Studies, err
from nlitune.cli.tables import Format, Style, print_result
from nlitune.errors import NlituneError
from nlitune.home import atomic_write

if TYPE_CHECKING:
    import pandas as pd

_PAGE = """<!doctype html><meta charset="utf-8"><title>Accuracy against cost</title>
<body style="font-family: system-ui, sans-serif; max-width: 50rem; margin: auto">"""


def compare(
    studies: Studies = None,
    style: Format = Style.TABLE,
    from_csv: Annotated[
        list[Path] | None, Option(help="Recorded trials, as for `analyze`. May be repeated.")
    ] = None,
    plot: Annotated[
        Path | None, Option(help="Draw accuracy against cost in this HTML file.")
    ] = None,
    config: Config = None,
    storage: Storage = None,
) -> None:
    """Set studies' winners side by side: mean ± SD, paired tests, and what each cost."""
    if plot and plot.suffix.lower() not in (".html", ".htm"):
        raise NlituneError(f"--plot writes a web page, so {plot} must end in .html.")
    from nlitune.evaluation import leaderboard

    comparison = leaderboard.compare(studies, from_csv=from_csv, storage=storage, config=config)
    if plot:
        _draw(comparison.entries, plot)
    print_result(comparison, style)


def _draw(entries: "pd.DataFrame", path: Path) -> None:
    import plotly.io

    from nlitune.report.figures.cost import accuracy_against_cost

    panels = [
        f"<h2>{html.escape(dataset)}</h2>"
        + plotly.io.to_html(figure, full_html=False, include_plotlyjs=number == 0, validate=False)
        for number, (dataset, figure) in enumerate(accuracy_against_cost(entries))
    ]
    if not panels:
        raise NlituneError("--plot has no cost to draw: these trials give no seconds or epochs.")
    with atomic_write(path) as scratch:
        scratch.write_text(_PAGE + "".join(panels), "utf-8")
    err.print(f"Wrote accuracy against cost to {path}")
