"""Which columns of another tool's file of trials are parameters, whatever their order."""

import re

import pandas as pd

from nlitune.errors import NlituneError

PREFIX = re.compile(r"^(params?|config)[_./]")
"""How Optuna, scikit-learn, MLflow, Ray Tune and W&B mark a parameter."""

USUAL = ("learning_rate", "hidden_size", "dropout", "batch_size", "l2", "weight_decay")

_BOOKKEEPING = re.compile(
    r"""(?ix)
    _.* | (user|system)_attrs_.* | values?(_\d+)? | unnamed:.* | (tags|metrics?)[./].*
    | (.*[_./])?(id|notes?|tags|user(name)?|host(name)?|sweep|commit|status|job_type)
    | (run_?)?name | number | index | run | group | pid | node_ip | done | logdir | (global_)?step
    | .*(time|duration|created|updated|timestamp|_at) | date | datetime_.* | time_.*_s
    | seconds | minutes | hours | (.*[_./])?(accuracy|f1|auc|score)
    | (train|val|valid|validation|dev|test|eval|best)[_./](.*_)?(acc|loss|precision|recall|epoch)
    """
)
_ALSO_RESULTS = ("epochs", "epoch", "loss", "acc", "precision", "recall")


def infer_parameters(cells: pd.DataFrame, studies: pd.Series, source: str) -> list[str]:
    """The columns of `cells` that were swept. `studies` says which rows belong together."""

    def points(columns: list[str]) -> int:
        return len(cells[columns].assign(**{"": studies}).drop_duplicates())

    def recurs(column: str) -> bool:
        return 2 * cells[column].nunique() <= len(cells)

    sure = [name for name in cells if name in USUAL or PREFIX.match(name)]
    others = [name for name in cells if name not in sure and not _BOOKKEEPING.fullmatch(name)]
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
        f"{source}: cannot tell which of the columns are parameters and which are results. Name "
        f"every parameter, keeping the right ones of: {options}"
    )
