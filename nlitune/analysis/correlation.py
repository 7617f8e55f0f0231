"""Correlations that say when they are undefined, and means that holes do not bias."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from nlitune.analysis.curves import Floats

FEWEST_POINTS = 3
Z_95 = 1.959964


@dataclass(frozen=True)
class Correlation:
    """Spearman's ρ with its nominal p and 95% interval, or the reason that there is none."""

    n: int
    rho: float = math.nan
    p: float = math.nan
    rho_low: float = math.nan
    rho_high: float = math.nan
    note: str = ""


def why_undefined(a: Floats, b: Floats) -> str:
    """Why `a` and `b` have no correlation, or "" if they have one."""
    if len(a) < FEWEST_POINTS:
        return f"undefined: fewer than {FEWEST_POINTS} matched cells"
    if np.ptp(a) == 0 or np.ptp(b) == 0:
        return "undefined: constant scores"
    return ""


def spearman(a: Floats, b: Floats) -> Correlation:
    """Over the positions at which both scores are known. The interval is Fisher's, with the
    variance (1 + ρ²/2)/(n − 3) of Bonett and Wright (2000)."""
    known = np.isfinite(a) & np.isfinite(b)
    a, b, n = a[known], b[known], int(known.sum())
    if note := why_undefined(a, b):
        return Correlation(n, note=note)
    rho, p = map(float, stats.spearmanr(a, b))
    if math.isclose(abs(rho), 1, abs_tol=1e-12):
        return Correlation(n, float(round(rho)), 0.0)
    if n == FEWEST_POINTS:
        return Correlation(n, rho, p)
    centre, margin = math.atanh(rho), Z_95 * math.sqrt((1 + rho**2 / 2) / (n - 3))
    return Correlation(n, rho, p, math.tanh(centre - margin), math.tanh(centre + margin))


def adjusted_means(points: NDArray[np.intp], studies: NDArray[np.intp], scores: Floats) -> Floats:
    """Each point's mean score over the studies, in the order of the points' codes.

    These are the least-squares means of `score = point + study`. On a full table they are the
    plain means. With holes, a plain mean would mark a point down for lacking a strong model's
    result, on every dataset alike, and that alone would correlate.
    """
    points, studies = (np.unique(codes, return_inverse=True)[1] for codes in (points, studies))
    counts = np.bincount(points)
    means = np.bincount(points, scores) / counts
    present = np.zeros((studies.max(initial=-1) + 1, len(counts)))  # (studies, points)
    present[studies, points] = 1
    if not present.all():
        normal = np.diag(present.sum(axis=1)) - (present / counts) @ present.T
        residuals = np.bincount(studies, scores - means[points])
        effects = np.linalg.lstsq(normal, residuals, rcond=1e-10)[0]
        means -= effects @ present / counts
    # Rounded, so that equal means tie whatever order their terms were added in.
    return means.round(12)
