"""Points of a space: how one is named, and which parameters vary over several."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from nlitune.specs.axes import THESIS_AXES, by_thesis_order
from nlitune.specs.spec import Value


def canonical(value: object) -> Value:
    """A value in one form whatever stored it: 20.0 is 20, and a fraction has six digits."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | float | np.integer | np.floating):
        return int(value) if float(value).is_integer() else float(f"{value:.6g}")
    return str(value)


def value_text(value: object, digits: int = 6) -> str:
    """A value as a reader expects it: 20, 0.5, 2.56e-4."""
    value = canonical(value)
    if not isinstance(value, float):
        return str(value)
    if abs(value) < 0.01:
        return np.format_float_scientific(value, digits - 1, trim="-", exp_digits=1).replace(
            ".e", "e"
        )
    return f"{value:.{digits}g}"


def point_text(values: Mapping[str, Value]) -> str:
    """The text by which trials are matched across studies."""
    return ", ".join(
        f"{name}={value_text(values[name])}" for name in sorted(values, key=by_thesis_order)
    )


def rule_score(values: Mapping[str, Value]) -> float:
    """The logarithm of learning rate × hidden size, which ranks points with no training."""
    factors = [value for name in THESIS_AXES if isinstance(value := values.get(name), int | float)]
    return round(math.log(math.prod(factors)), 9) if min(factors, default=0) > 0 else math.nan


def varying(rows: pd.DataFrame) -> pd.DataFrame:
    """A column for each parameter that takes more than one value over `rows`."""
    frame = pd.DataFrame(list(rows["values"]), index=rows.index)
    return frame[sorted((name for name in frame if frame[name].nunique() > 1), key=by_thesis_order)]


def numeric(parameters: pd.DataFrame) -> pd.DataFrame:
    """The parameters whose values lie on a scale."""
    return parameters.select_dtypes(include="number", exclude="bool")


def levels(values: pd.Series) -> list[Value]:
    """A factor's distinct values: numbers in order, then the rest."""
    distinct = {canonical(value) for value in values.dropna().unique()}
    return sorted(distinct, key=lambda value: (isinstance(value, str), value))
