"""`export`, `retrain` and `predict`."""

import json
import logging
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nlitune.cli.console import Config, Format, Storage, out, print_table
from nlitune.errors import NlituneError
from nlitune.home import atomic_write

if TYPE_CHECKING:
    import pandas as pd

    from nlitune.serving.model import TrainedModel

logger = logging.getLogger(__name__)

Study = Annotated[str, typer.Option(help="The study's full name, as `nlitune status` shows it.")]
Folder = Annotated[Path, typer.Option("--out", help="The model folder to write.")]
Rows = Annotated[
    str,
    typer.Option(
        metavar="N|all", help="Rows of the vector file to keep beside the corpus's own words."
    ),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a model of another origin in that folder.")
]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")]
Column = Annotated[
    str | None, typer.Option(help="A column's name, or its number from 1 if there is no header.")
]


def export(
    study: Study,
    folder: Folder,
    vocabulary: Rows = "100000",
    overwrite: Overwrite = False,
    config: Config = None,
    storage: Storage = None,
) -> None:
    """Save a study's winner, as it is, in a self-contained model folder."""
    from nlitune.serving import exporting

    _summarise(
        exporting.export(
            study,
            out=folder,
            vocabulary=_number_or_word(vocabulary),
            overwrite=overwrite,
            config=config,
            storage=storage,
        )
    )


def retrain(
    study: Study,
    folder: Folder,
    dataset: Annotated[str | None, typer.Option(help="Default: the study's own.")] = None,
    protocol: Annotated[str | None, typer.Option(help="Default: the study's own.")] = None,
    max_epochs: Annotated[int | None, typer.Option(help="Default: the protocol's cap.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: the study's own.")] = None,
    device: Device = "auto",
    engine: Annotated[str, typer.Option(help="auto, reference or fused.")] = "auto",
    threads: Annotated[int | None, typer.Option(help="CPU cores to train on.")] = None,
    vocabulary: Rows = "100000",
    overwrite: Overwrite = False,
    config: Config = None,
    storage: Storage = None,
) -> None:
    """Train a study's winning parameters again, on its dataset or another, and save the model."""
    from nlitune.serving import exporting

    _summarise(
        exporting.retrain(
            study,
            out=folder,
            dataset=dataset,
            protocol=protocol,
            max_epochs=max_epochs,
            seed=seed,
            device=device,
            engine=engine,
            threads=threads,
            vocabulary=_number_or_word(vocabulary),
            overwrite=overwrite,
            config=config,
            storage=storage,
        )
    )


def predict(
    model_dir: Annotated[Path, typer.Argument(help="A folder from `export` or `retrain`.")],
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
    encoding: Annotated[str | None, typer.Option(help="The file's. Default: detected.")] = None,
    device: Device = "cpu",
    trust_code: Annotated[
        bool, typer.Option("--trust-code", help="Run the Python code that the folder names.")
    ] = False,
    config: Config = None,
) -> None:
    """Label pairs with a saved model: a row for each pair, in order."""
    if [premise, hypothesis].count(None) != (2 if file else 0):
        raise NlituneError("Give either a FILE of pairs, or both --premise and --hypothesis.")
    if heatmap and heatmap.suffix.lower() not in (".html", ".htm"):
        raise NlituneError(f"--heatmap writes a web page, so {heatmap} must end in .html.")
    from nlitune.serving.model import load_model

    model = load_model(model_dir, device=device, trust_code=trust_code, config=config)
    if file:
        named = {"premise": premise_column, "hypothesis": hypothesis_column, "label": label_column}
        columns = {role: _number_or_word(name) for role, name in named.items() if name}
        table = model.predict_file(file, columns=columns, encoding=encoding)
    else:
        table = model.predict(premise or "", hypothesis or "")
    if heatmap:
        _write_heatmap(model, table, heatmap)
    _print_predictions(table, format)
    if "label" in table:
        _report_accuracy(table.dropna(subset="label"), model.labels)


def _number_or_word(text: str) -> Any:
    return int(text) if text.isdecimal() else text


def _summarise(model: "TrainedModel") -> None:
    origin, results = model.provenance, model.provenance["results"]
    how = f", trained again on {origin['dataset']}," if origin["command"] == "retrain" else ""
    point = ", ".join(f"{key} = {value}" for key, value in sorted(model.parameters.items()))
    out.print(f"Saved trial {origin['trial']} of {origin['study']}{how} in {model.folder}")
    out.print(f"  {point}")
    out.print(
        f"  epoch {results['best_epoch']} of {results['epochs']}: dev loss "
        f"{results['dev_loss']:.4f}, dev accuracy {results['dev_accuracy']:.1%}, test accuracy "
        f"{results['test_accuracy']:.1%}"
    )
    out.print(f"Use it: nlitune predict {shlex.quote(str(model.folder))} FILE")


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
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    if format is Format.JSON:
        print(json.dumps(rows, indent=2, ensure_ascii=False))
    else:
        print_table(list(table.columns), (list(map(_shown, row.values())) for row in rows))


def _shown(cell: object) -> str:
    if isinstance(cell, float):
        return f"{cell:.3f}"
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(cell or ""))  # a terminal would obey these


def _report_accuracy(labelled: "pd.DataFrame", known: tuple[str, ...]) -> None:
    if foreign := sorted(set(labelled["label"]) - set(known)):
        logger.warning(
            "No accuracy is given: the file has the labels %s, and the model knows only %s.",
            ", ".join(map(_shown, foreign[:5])),
            ", ".join(known),
        )
    else:
        right = int((labelled["label"] == labelled["prediction"]).sum())
        logger.info(
            "Accuracy: %.2f%% (%d of %d labelled pairs)",
            100 * right / len(labelled),
            right,
            len(labelled),
        )
