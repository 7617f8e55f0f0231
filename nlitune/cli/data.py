"""`nlitune data`: see what was understood of a corpus or a vector file, and download them."""

import json
import logging
import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from nlitune.cli.console import Config, number_or_word, out
from nlitune.cli.inspection import print_inspection
from nlitune.errors import NlituneError, suggest

logger = logging.getLogger(__name__)

app = typer.Typer(help="Check, split and download corpora and word vectors.", no_args_is_help=True)


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


def _option(help: str) -> Any:
    return typer.Option(help=help, show_default=False)


Member = Annotated[str | None, _option("A file inside an archive, a sheet, or a saved split.")]
Language = Annotated[str | None, _option("Which of an embedding's files to use, such as en.")]
Columns = Annotated[str | None, _option("As in premise=a,hypothesis=b,label=y.")]
SplitColumn = Annotated[str | None, _option("The column that names each pair's split.")]
Encoding = Annotated[str | None, _option("Such as cp1251, if it is not detected.")]
DATA_HELP = "A file, a folder, a hub id or a dataset's name."


@app.command()
def inspect(
    corpus: Annotated[str, typer.Argument(help=DATA_HELP)],
    embedding: Annotated[
        str | None, _option("Show the coverage of this embedding or file.")
    ] = None,
    language: Language = None,
    columns: Columns = None,
    split_column: SplitColumn = None,
    text: Annotated[str | None, _option("A text rule, such as letters or tokenized.")] = None,
    encoding: Encoding = None,
    member: Member = None,
    format: Output = Output.TABLE,
    config: Config = None,
) -> None:
    """Show a corpus's format, counts, labels, lengths, first pair, leaks and coverage."""
    from nlitune.data.inspection import describe_corpus
    from nlitune.specs.loading import load_catalog

    options: dict[str, Any] = {"language": language, "text": text, "encoding": encoding}
    options |= {"split_column": split_column, "columns": _parse_columns(columns)}
    _show(describe_corpus(load_catalog(config), corpus, member, options, embedding), format, corpus)


@app.command()
def split(
    data: Annotated[str, typer.Argument(help=DATA_HELP)],
    folder: Annotated[Path, typer.Option("--out", help="For train.csv, dev.csv and test.csv.")],
    columns: Columns = None,
    split_column: SplitColumn = None,
    group_column: Annotated[str | None, _option("Keep each of its values in one split.")] = None,
    encoding: Encoding = None,
    member: Member = None,
    config: Config = None,
) -> None:
    """Write the train, dev and test pairs that a new study would see."""
    from nlitune.data.given import dataset_from
    from nlitune.data.split_files import write_splits
    from nlitune.data.splits import read_splits
    from nlitune.home import Home
    from nlitune.specs.loading import load_catalog

    keys: dict[str, Any] = {"columns": _parse_columns(columns), "encoding": encoding}
    for key, column in {"split_column": split_column, "group_column": group_column}.items():
        keys[key] = column and number_or_word(column)
    dataset = dataset_from(data, load_catalog(config), member=member, **keys)
    splits = read_splits(dataset, Home.locate())
    for warning in splits.warnings:
        logger.warning("%s", warning)
    for path, part in zip(write_splits(splits, folder), splits.parts.values(), strict=True):
        out.print(f"{path}: {len(part.pairs):,} pairs")


@app.command()
def vectors(
    embedding: Annotated[str, typer.Argument(help="A file of vectors, or an embedding's name.")],
    dataset: Annotated[str | None, _option("Show the coverage of this dataset or file.")] = None,
    language: Language = None,
    member: Member = None,
    format: Output = Output.TABLE,
    config: Config = None,
) -> None:
    """Check a file of word vectors, and show its format, size and coverage."""
    from nlitune.data.inspection import describe_vectors
    from nlitune.specs.loading import load_catalog

    report = describe_vectors(load_catalog(config), embedding, member, language, dataset)
    _show(report, format, dataset or "")


@app.command()
def fetch(
    names: Annotated[list[str], typer.Argument(help="Datasets or embeddings.")],
    language: Language = None,
    config: Config = None,
) -> None:
    """Download datasets and embeddings now, and print where their files are."""
    from nlitune.data.encoders import locate_encoder
    from nlitune.data.sources import corpus_inputs, vector_input
    from nlitune.home import Home
    from nlitune.specs.loading import load_catalog

    catalog, home = load_catalog(config), Home.locate()
    inputs = []
    for name in names:
        if name in catalog.datasets:
            inputs += list(corpus_inputs(catalog.datasets[name]).values())
        elif embedding := catalog.embeddings.get(name):
            for each in [language] if language else embedding.encoder:
                if encoder := locate_encoder(embedding, each, home):
                    out.print(str(encoder.folder))
            if not embedding.files and not embedding.encoder:
                logger.info('"%s" has no files: there is nothing to fetch.', name)
            languages = [language] if language and embedding.files else embedding.files
            inputs += [vector_input(embedding, each) for each in languages]
        else:
            known = [*catalog.datasets, *catalog.embeddings]
            raise NlituneError(f'There is no dataset or embedding "{name}". {suggest(name, known)}')
    for given in inputs:
        out.print(str(given.locate(home)))


def _parse_columns(option: str | None) -> dict[str, str | int]:
    parts = [part.partition("=") for part in option.split(",")] if option else []
    if not all(name for _, _, name in parts):
        raise NlituneError(f'--columns takes premise=a,hypothesis=b,label=y, not "{option}".')
    return {role.strip(): number_or_word(name.strip()) for role, _, name in parts}


def _show(report: dict[str, Any], format: Output, dataset: str) -> None:
    for warning in report["warnings"]:
        logger.warning("%s", warning)
    if format is Output.JSON:
        print(json.dumps(report, indent=2))
    else:
        print_inspection(report, dataset if re.fullmatch(r"\w+", dataset) else "NAME")
