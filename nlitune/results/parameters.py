"""Which columns of a file of trials are parameters, whatever their order."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from nlitune.errors import NlituneError, suggest
from nlitune.metrics import METRICS
from nlitune.results.sheet import Sheet, heading
from nlitune.results.tables import ADDED_COLUMNS, DETAIL_COLUMNS, SCORE_COLUMNS, SETTING_COLUMNS

logger = logging.getLogger(__name__)

RESERVED = (*SETTING_COLUMNS, *SCORE_COLUMNS, *DETAIL_COLUMNS)  # no parameter has such a name
COLUMNS = (*RESERVED, *ADDED_COLUMNS)
REQUIRED = ("dataset", "model", "embedding", "test_accuracy")
# What the trials of one study share.
STUDY = tuple(name for name in SETTING_COLUMNS if name not in ("engine", "trial", "state"))
USUAL = ("learning_rate", "hidden_size", "dropout", "batch_size", "l2", "weight_decay")

# How Optuna, scikit-learn, MLflow, Ray Tune and W&B mark a parameter, and what else they write.
_PREFIX = re.compile(r"^(params?|config)[_./]")
_BOOKKEEPING = re.compile(
    r"""(?ix)
    _.* | (user|system)_attrs_.* | values?(_\d+)? | unnamed:.* | (tags|metrics?)[./].*
    | ((run|trial|job|sweep|experiment)_?)?id | notes? | tags | user(name)? | host(name)?
    | sweep | commit | status | job_type
    | (run_?)?name | number | index | run | group | pid | node_ip | done | logdir | (global_)?step
    | .*(time|duration|created|updated|timestamp|_at) | date | datetime_.* | time_.*_s
    | seconds | minutes | hours | (.*[_./])?(accuracy|f1|auc|score)
    | (train|val|valid|validation|dev|test|eval|best)[_./](.*_)?(acc|loss|precision|recall|epoch)
    """
)
_ALSO_RESULTS = ("epochs", "epoch", "loss", "acc", "precision", "recall")


def read_parameters(
    sheet: Sheet, asked: Sequence[str], failed: pd.Series
) -> tuple[pd.DataFrame, pd.Series, list[str]]:
    """The parameters' values, the names of each row's, and the columns that they came from.

    They are those `asked` for, else those in the column `parameters`, else those that were swept.
    """
    is_told = "parameters" in sheet.text and not asked
    told = sheet.names("parameters") if is_told else pd.Series("", failed.index)
    names = {name: name for name in set(" ".join(told.unique()).split()) - set(RESERVED)}
    if (told == "").any():
        for column in _asked(sheet, asked) if asked else _swept(sheet, failed):
            name = column.removeprefix("params_")
            names.setdefault(column, f"params_{name}" if name in RESERVED else name)
    left = ", ".join(sorted(set(foreign_columns(sheet)) - set(names)))
    rest = f" Left out: {left}. To choose, use --parameter." if left else ""
    taken = ", ".join(sorted(names)) or "no column"
    logger.info("%s: taken as parameters: %s.%s", sheet.source, taken, rest)
    columns = [column for column in sheet.text if column in names]
    values = pd.DataFrame({names[column]: sheet.values(column) for column in columns}, told.index)
    return values, told.replace("", " ".join(values)), columns


def foreign_columns(sheet: Sheet) -> list[str]:
    """Those that are not ours. In another tool's file, `precision` or `weights` is its own."""
    is_ours = "parameters" in sheet.text or {"trial_key", "reused_from"} <= set(sheet.text)
    return [name for name in sheet.text if name not in (COLUMNS if is_ours else RESERVED)]


def with_swept_metric(sheet: Sheet) -> Sheet:
    """A column `metric` as `params_metric`, where it is a parameter and not the objective."""
    text = sheet.text
    if "metric" not in text or "params_metric" in text:
        return sheet
    if "parameters" in text:
        told = text["parameters"].str.replace(r"(^| )metric( |$)", r"\1params_metric\2", regex=True)
        is_swept, text = not told.equals(text["parameters"]), text.assign(parameters=told)
    else:
        named = text.assign(metric=text["metric"].str.lower())[text["metric"] != ""]
        studies = named.groupby([name for name in STUDY if name in text and name != "metric"])
        is_swept = (studies["metric"].nunique() > 1).any() and not named["metric"].isin(
            METRICS
        ).any()
    return (
        replace(sheet, text=text.rename(columns={"metric": "params_metric"})) if is_swept else sheet
    )


def _asked(sheet: Sheet, asked: Sequence[str]) -> list[str]:
    allowed = set(sheet.text) - {*REQUIRED, "study", "trial", "state", "parameters"}
    columns = {_PREFIX.sub("", name): name for name in allowed} | {name: name for name in allowed}
    try:
        return [columns[heading(name, (*RESERVED, *USUAL))] for name in asked]
    except KeyError as error:
        problem = f"has no column {error} for a parameter. {suggest(error.args[0], allowed)}"
        raise NlituneError(f"{sheet.source} {problem}") from None


def _swept(sheet: Sheet, failed: pd.Series) -> list[str]:
    cells = sheet.text[~failed].drop_duplicates()
    study = [name for name in STUDY if name in cells]
    columns = foreign_columns(sheet)
    # Beside any of these, `epochs` is how long a trial ran.
    if not {"best_epoch", "stop_reason", "max_epochs", "parameters"} & set(cells):
        columns += {"epochs"}.intersection(cells)

    def points(columns: list[str]) -> int:
        return len(cells[study + columns].drop_duplicates())

    def recurs(column: str) -> bool:
        return 2 * cells[column].nunique() <= len(cells)

    sure = [name for name in columns if name in USUAL or _PREFIX.match(name)]
    others = [name for name in columns if name not in sure and not _BOOKKEEPING.fullmatch(name)]
    # Only a column that tells apart trials which are otherwise alike can have been swept.
    varying = [name for name in others if points([*sure, name]) > points(sure)]
    if not varying or (len(varying) == 1 and not sure):
        return sure + varying
    # Words that never recur name a run, and so do such numbers under a result's name.
    varying = [
        name
        for name in varying
        if recurs(name) or (name not in _ALSO_RESULTS and cells[name].str.match(r"-?[\d.]").all())
    ]
    swept = [name for name in varying if recurs(name)]
    whole = points(sure + varying)

    def is_needed(name: str) -> bool:
        rest = sure + [other for other in swept if other != name]
        is_crossed = points(rest) * cells[name].nunique() == whole
        return is_crossed if name in _ALSO_RESULTS else points(rest) < whole

    if (sure or swept) and points(sure + swept) == whole and all(map(is_needed, swept)):
        return sure + swept
    options = " ".join(f"--parameter {name}" for name in sorted(sure + (varying or others)))
    raise NlituneError(
        f"{sheet.source}: cannot tell which columns are parameters and which are results. "
        f"Name every parameter, keeping the right ones of: {options}"
    )
