"""A search's dev accuracy as a surface over two parameters (the CALYPSO report's figure 4)."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import interpolate, spatial

from nlitune.analysis.curves import Floats
from nlitune.specs.axes import THESIS_AXES

FEWEST_TRIALS = 5
RESOLUTION = 40


@dataclass(frozen=True, eq=False)
class Axis:
    """Evenly spaced values of one parameter, on the scale that its trials were spread on."""

    name: str
    values: Floats
    log: bool

    @classmethod
    def over(cls, tried: pd.Series) -> "Axis":
        low, high = tried.min(), tried.max()
        log = bool(low > 0 and high >= 4 * low)
        if log and tried.name not in THESIS_AXES:
            middle = tried.median()
            log = bool(abs(middle - np.sqrt(low * high)) < abs(middle - (low + high) / 2))
        spacing = np.geomspace if log else np.linspace
        return cls(str(tried.name), spacing(low, high, RESOLUTION), log)

    def to_unit(self, values: Floats) -> Floats:
        """Positions from 0 to 1, so that neither parameter's units shape the triangles."""
        scale = np.log if self.log else np.asarray
        low, high = scale(self.values[[0, -1]])
        return (scale(values) - low) / (high - low)


@dataclass(frozen=True, eq=False)
class Surface:
    x: Axis
    y: Axis
    heights: Floats  # (y, x); unknown outside the trials' convex hull


def surface(x: pd.Series, y: pd.Series, scores: pd.Series) -> Surface | None:
    """Clough and Tocher's piecewise cubic through the trials, or None if they span no area.

    Trials at one place are averaged. A cubic overshoots between close trials with unlike scores,
    so the surface is cut off at the lowest and highest score seen.
    """
    means = scores.groupby([x, y]).mean().dropna()
    x, y = (pd.Series(means.index.get_level_values(level), dtype=float) for level in (0, 1))
    if len(means) < FEWEST_TRIALS or min(x.nunique(), y.nunique()) < 2:
        return None
    across, down = Axis.over(x), Axis.over(y)
    places = np.column_stack([across.to_unit(x.to_numpy()), down.to_unit(y.to_numpy())])
    try:
        cubic = interpolate.CloughTocher2DInterpolator(places, means.to_numpy())
    except spatial.QhullError:
        return None
    heights = cubic(*np.meshgrid(across.to_unit(across.values), down.to_unit(down.values)))
    return Surface(across, down, heights.clip(means.min(), means.max()))
