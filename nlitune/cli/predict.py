"""`nlitune predict`."""

import json
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nlitune.cli.console import Config, Device, Format, number_or_word, print_table, records
from nlitune.errors import NlituneError
from nlitune.home import atomic_write

if TYPE_CHECKING:
    import pandas as pd

    from nlitune.serving.model import TrainedModel

logger = logging.getLogger(__name__)

Column = Annotated[
    str | None, typer.Option(help="A column's name, or its number from 1 if there is no header.")
]
Model = Annotated[
    str,
    typer.Argument(
        metavar="MODEL",
        help="A folder from `export` or `retrain`, a Hugging Face classifier's folder or id, or "
        "an NLI encoder such as nlideberta.",
    ),
]
Language = Annotated[
    str, typer.Option(metavar="CODE", help="The pairs'. It chooses a named encoder's checkpoint.")
]
Encoding = Annotated[str | None, typer.Option(help="The file's. Default: detected.")]
TrustCode = Annotated[
    bool, typer.Option("--trust-code", help="Run the Python code that the folder names.")
]


def predict(
    name: Model,
    file: Annotated[Path | None, typer.Argument(help="Pairs, with or without labels.")] = None,
    premise: Annotated[str | None, typer.Option(help="One premise, in place of a file.")] = None,
    hypothesis: Annotated[str | None, typer.Option(help="Its hypothesis.")] = None,
    format: Annotated[Format, typer.Option(help="How to print the rows.")] = Format.TABLE,
    heatmap: Annotated[
        Path | None, typer.Option(help="Write one pair's attention to this HTML file.")
    ] = None,
    premise_column: Column = None,
    hypothesis_column: Column = None,
    label_column: Column = None,
    encoding: Encoding = None,
    language: Language = "en",
    device: Device = "cpu",
    trust_code: TrustCode = False,
    config: Config = None,
) -> None:
    """Label pairs with a saved model: a row for each pair, in order."""
    if [premise, hypothesis].count(None) != (2 if file else 0):
        raise NlituneError("Give either a FILE of pairs, or both --premise and --hypothesis.")
    if heatmap and heatmap.suffix.lower() not in (".html", ".htm"):
        raise NlituneError(f"--heatmap writes a web page, so {heatmap} must end in .html.")
    from nlitune.serving.model import load_model

    model = load_model(name, language=language, device=device, trust_code=trust_code, config=config)
    if file:
        columns = by_role(premise=premise_column, hypothesis=hypothesis_column, label=label_column)
        table = model.predict_file(file, columns=columns, encoding=encoding)
    else:
        table = model.predict(premise or "", hypothesis or "")
    if heatmap:
        _write_heatmap(model, table, heatmap)
    _print_predictions(table, format)
    if "label" in table:
        _report_accuracy(table.dropna(subset="label"), model.labels)


def by_role(**columns: str | None) -> dict[str, str | int]:
    """The columns that options name or number."""
    return {role: number_or_word(name) for role, name in columns.items() if name}


def _write_heatmap(model: "TrainedModel", table: "pd.DataFrame", path: Path) -> None:
    from nlitune.report.attention import attention_figure

    if len(table) > 1:
        raise NlituneError(
            f"--heatmap shows one pair, and the file has {len(table):,}. Give the pair with "
            "--premise and --hypothesis."
        )
    pair = table.iloc[0]
    figure = attention_figure(
        model.attention(pair["premise"], pair["hypothesis"]),
        title=f"Predicted {pair['prediction']} ({pair['p_' + pair['prediction']]:.0%})",
    )
    try:
        with atomic_write(path) as scratch:
            figure.write_html(scratch, include_plotlyjs=True, config={"displaylogo": False})
    except OSError as error:
        raise NlituneError(f"Cannot write {path}: {error.strerror}.") from None
    logger.info("Wrote the heatmap to %s", path)


def _print_predictions(table: "pd.DataFrame", format: Format) -> None:
    from nlitune.spreadsheet import write_csv

    if format is Format.CSV:
        write_csv(table, sys.stdout)
        return
    rows = records(table)
    if format is Format.JSON:
        print(json.dumps(rows, indent=2, ensure_ascii=False))
    else:
        print_table(list(table.columns), (list(map(_shown, row.values())) for row in rows))


def _shown(cell: object) -> str:
    return f"{cell:.3f}" if isinstance(cell, float) else str(cell or "")


def _report_accuracy(labelled: "pd.DataFrame", known: tuple[str, ...]) -> None:
    from nlitune.serving.answers import by_name, in_labels

    renamed = by_name(known, set(labelled["label"]))
    if foreign := sorted(set(labelled["label"]) - set(renamed.values())):
        logger.warning(
            "No accuracy is given: the file has the labels %s, and the model knows only %s.",
            ", ".join(map(_shown, foreign[:5])),
            ", ".join(known),
        )
    else:
        right = int((labelled["label"] == in_labels(labelled, renamed).idxmax(axis=1)).sum())
        logger.info(
            "Accuracy: %.2f%% (%d of %d labelled pairs)",
            100 * right / len(labelled),
            right,
            len(labelled),
        )
