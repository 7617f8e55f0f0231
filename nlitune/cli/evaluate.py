"""`nlitune evaluate`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nlitune.cli.console import Config, Device, Storage, number_or_word
from nlitune.cli.predict import Column, Encoding, Language, Model, TrustCode, by_role
from nlitune.cli.tables import Format, Style, print_result
from nlitune.errors import NlituneError
from nlitune.home import atomic_write

logger = logging.getLogger(__name__)


def evaluate(
    model: Model,
    data: Annotated[
        str,
        Argument(metavar="FILE_OR_DATASET", help="Labelled pairs, or a dataset's test split."),
    ],
    renamings: Annotated[
        list[str] | None,
        Option("--map", metavar="FROM=TO", help="Rename a predicted label. May be repeated."),
    ] = None,
    by: Annotated[str | None, Option(help="Also score each value of this column.")] = None,
    errors: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="Write the wrong pairs, the most confident first."),
    ] = None,
    style: Format = Style.TABLE,
    premise_column: Column = None,
    hypothesis_column: Column = None,
    label_column: Column = None,
    encoding: Encoding = None,
    language: Language = "en",
    device: Device = "cpu",
    trust_code: TrustCode = False,
    config: Config = None,
    storage: Storage = None,
) -> None:
    """Score a model: precision, recall and F1 by class, and the confusion matrix."""
    renamed = _parse(renamings or [])
    if errors:
        _check_target(errors, Path(data).expanduser())
    from nlitune.evaluation import scoring
    from nlitune.spreadsheet import write_csv

    evaluation = scoring.evaluate(
        model,
        data,
        map=renamed,
        by=by and number_or_word(by),
        columns=by_role(premise=premise_column, hypothesis=hypothesis_column, label=label_column),
        encoding=encoding,
        language=language,
        device=device,
        trust_code=trust_code,
        storage=storage,
        config=config,
    )
    print_result(evaluation, style)
    if errors:
        try:
            with atomic_write(errors) as scratch:
                write_csv(evaluation.errors, scratch)
        except OSError as error:
            raise NlituneError(f"Cannot write {errors}: {error.strerror}.") from None
        logger.info("Wrote the %d wrong pairs to %s", len(evaluation.errors), errors)


def _check_target(errors: Path, data: Path) -> None:
    if errors.suffix.lower() != ".csv":
        raise NlituneError(f"--errors writes a CSV file, so {errors} must end in .csv.")
    if errors.resolve() == data.resolve():
        raise NlituneError(f"--errors {errors} would overwrite the pairs that are to be scored.")


def _parse(renamings: list[str]) -> dict[str, str]:
    renamed: dict[str, str] = {}
    for text in renamings:
        old, _, new = map(str.strip, text.partition("="))
        if not (old and new):
            raise NlituneError(
                f'--map takes FROM=TO, such as neutral=non-entailment, not "{text}".'
            )
        if renamed.setdefault(old.lower(), new) != new:
            raise NlituneError(f'--map gives "{old}" two names: {renamed[old.lower()]} and {new}.')
    return renamed
