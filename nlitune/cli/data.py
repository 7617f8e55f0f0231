"""`nlitune data`: see what was understood of a corpus or a vector file, and download them."""

import json
import logging
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nlitune.cli.console import Config, number_or_word, out
from nlitune.cli.inspection import print_inspection
from nlitune.errors import NlituneError, suggest

if TYPE_CHECKING:
    from nlitune.data.splits import Splits
    from nlitune.home import Home
    from nlitune.specs.datasets import DatasetSpec
    from nlitune.specs.embeddings import EmbeddingSpec
    from nlitune.specs.loading import Catalog, Section

logger = logging.getLogger(__name__)

app = typer.Typer(help="Check and download corpora and word vectors.", no_args_is_help=True)


class Output(StrEnum):
    TABLE = "table"
    JSON = "json"


def _option(help: str) -> Any:
    return typer.Option(help=help, show_default=False)


Member = Annotated[str | None, _option("A file inside an archive, or a sheet of a workbook.")]
Language = Annotated[str | None, _option("Which of an embedding's files to use, such as en.")]


@app.command()
def inspect(
    corpus: Annotated[str, typer.Argument(help="A file of pairs, or a dataset's name.")],
    embedding: Annotated[
        str | None, _option("Show the coverage of this embedding or file.")
    ] = None,
    language: Language = None,
    columns: Annotated[str | None, _option("As in premise=a,hypothesis=b,label=y.")] = None,
    split_column: Annotated[str | None, _option("The column that names each pair's split.")] = None,
    text: Annotated[str | None, _option("letters, numbers, tokenized or characters.")] = None,
    encoding: Annotated[str | None, _option("Such as cp1251, if it is not detected.")] = None,
    member: Member = None,
    format: Output = Output.TABLE,
    config: Config = None,
) -> None:
    """Show a corpus's format, counts, labels, lengths, first pair, leaks and coverage."""
    from nlitune.data.inspection import describe_corpus
    from nlitune.home import Home
    from nlitune.specs.loading import load_catalog

    catalog, home = load_catalog(config), Home.locate()
    keys = {"language": language, "text": text, "encoding": encoding, "split_column": split_column}
    dataset = _dataset(corpus, catalog, member, keys | {"columns": _parse_columns(columns)})
    chosen = _embedding(embedding, catalog, None, dataset.language) if embedding else None
    report = describe_corpus(_read(corpus, dataset, catalog, home), dataset, chosen, home)
    _show(report, format, dataset.name)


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
    from nlitune.data.inspection import describe_vectors, describe_vectors_for
    from nlitune.home import Home
    from nlitune.specs.loading import load_catalog

    catalog, home = load_catalog(config), Home.locate()
    if dataset:
        spec = _dataset(dataset, catalog, None, {"language": language})
        chosen = _embedding(embedding, catalog, member, spec.language)
        report = describe_vectors_for(_read(dataset, spec, catalog, home), spec, chosen, home)
        _show(report, format, spec.name)
    else:
        chosen = _embedding(embedding, catalog, member, language or "en")
        languages = [language] if language else list(chosen.files) or ["en"]
        if len(languages) > 1:
            raise NlituneError(f"Choose one of {', '.join(languages)} with --language.")
        _show(describe_vectors(chosen, languages[0], home), format)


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
                if encoder := locate_encoder(embedding, each):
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


def _file_named(given: str, section: "Section[Any]", member: str | None) -> dict[str, Any] | None:
    """The source that an argument names, or None if it is the name of an entry."""
    if given in section:
        if member:
            raise NlituneError(f'--member goes with a file, not with the {section.kind} "{given}".')
        return None
    if not Path(given).exists():
        hint = f", and is no {section.kind}. {suggest(given, section)}"
        raise NlituneError(f"{given} does not exist{hint if given.isidentifier() else '.'}")
    return {"path": given, "member": member}


def _dataset(
    given: str, catalog: "Catalog", member: str | None, options: dict[str, Any]
) -> "DatasetSpec":
    from pydantic import ValidationError

    from nlitune.specs.datasets import DatasetSpec

    if file := _file_named(given, catalog.datasets, member):
        table = {"name": "NAME", "language": "en", "file": file}
    else:
        table = catalog.datasets[given].model_dump()
    try:
        return DatasetSpec.model_validate(table | {k: v for k, v in options.items() if v})
    except ValidationError as error:
        first = error.errors()[0]
        option = "".join(f"--{key}: ".replace("_", "-") for key in first["loc"][:1])
        raise NlituneError(option + first["msg"].removeprefix("Value error, ")) from None


def _embedding(
    given: str, catalog: "Catalog", member: str | None, language: str
) -> "EmbeddingSpec":
    from nlitune.specs.embeddings import EmbeddingSpec

    if file := _file_named(given, catalog.embeddings, member):
        return EmbeddingSpec.model_validate({"name": "NAME", "files": {language: file}})
    if catalog.embeddings[given].kind != "vectors":
        raise NlituneError(f'"{given}" holds no word vectors, so it has no coverage to show.')
    return catalog.embeddings[given]


def _read(given: str, dataset: "DatasetSpec", catalog: "Catalog", home: "Home") -> "Splits":
    from nlitune.data.splits import read_splits, read_unsplit

    is_divided = given in catalog.datasets or dataset.split_column
    return (read_splits if is_divided else read_unsplit)(dataset, home)


def _parse_columns(option: str | None) -> dict[str, str | int]:
    parts = [part.partition("=") for part in option.split(",")] if option else []
    if not all(name for _, _, name in parts):
        raise NlituneError(f'--columns takes premise=a,hypothesis=b,label=y, not "{option}".')
    return {role.strip(): number_or_word(name) for role, _, name in parts}


def _show(report: dict[str, Any], format: Output, dataset: str = "") -> None:
    for warning in report["warnings"]:
        logger.warning("%s", warning)
    if format is Output.JSON:
        print(json.dumps(report, indent=2))
    else:
        print_inspection(report, dataset)
