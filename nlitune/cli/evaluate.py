"""`nlitune evaluate`."""

from typing import Annotated

from typer import Argument, Option

from nlitune.cli.console import Config, Device, Storage, number_or_word
from nlitune.cli.predict import Column, Encoding, ModelDir, TrustCode, by_role
from nlitune.cli.tables import Format, Style, print_result
from nlitune.errors import NlituneError


def evaluate(
    model_dir: ModelDir,
    data: Annotated[
        str,
        Argument(metavar="FILE_OR_DATASET", help="Labelled pairs, or a dataset's test split."),
    ],
    renamings: Annotated[
        list[str] | None,
        Option("--map", metavar="FROM=TO", help="Rename a predicted label. May be repeated."),
    ] = None,
    by: Annotated[str | None, Option(help="Also score each value of this column.")] = None,
    style: Format = Style.TABLE,
    premise_column: Column = None,
    hypothesis_column: Column = None,
    label_column: Column = None,
    encoding: Encoding = None,
    device: Device = "cpu",
    trust_code: TrustCode = False,
    config: Config = None,
    storage: Storage = None,
) -> None:
    """Score a saved model: precision, recall and F1 by class, and the confusion matrix."""
    renamed = _parse(renamings or [])
    from nlitune.evaluation import scoring

    evaluation = scoring.evaluate(
        model_dir,
        data,
        map=renamed,
        by=by and number_or_word(by),
        columns=by_role(premise=premise_column, hypothesis=hypothesis_column, label=label_column),
        encoding=encoding,
        device=device,
        trust_code=trust_code,
        storage=storage,
        config=config,
    )
    print_result(evaluation, style)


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
