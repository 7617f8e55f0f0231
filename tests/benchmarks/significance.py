"""How often `compare` calls two generated systems different.

python -m tests.benchmarks.significance
"""

import numpy as np
from scipy import special

from nlitune.evaluation.statistics import Answers, paired_test

# The SD, in log-odds, of a seed's luck and of a system's taste for a pair.
NOISES = {"neither": (0, 0), "seeds": (0.5, 0), "pairs": (0, 3), "both": (0.5, 3)}


def systems(generator, seeds, seed_sd, taste_sd, *, lead=0.0, pairs=300):
    """Two systems on one test set. Each finds its own pairs hard, and each seed has its luck."""
    ease = generator.normal(1.5, 2, pairs)
    for advantage in (lead, 0):
        odds = ease + advantage + generator.normal(0, taste_sd, pairs)
        odds = odds + generator.normal(0, seed_sd, (seeds, 1))
        yield Answers(generator.random(odds.shape) < special.expit(odds))


def share_called_different(runs, *shape, **more):
    generator = np.random.default_rng(0)
    return np.mean([paired_test(*systems(generator, *shape, **more)).p < 0.05 for _ in range(runs)])


if __name__ == "__main__":
    for seeds in (2, 3, 5):
        rates = {name: share_called_different(4000, seeds, *sd) for name, sd in NOISES.items()}
        print(f"{seeds} seeds, equal:", ", ".join(f"{n} {rate:.1%}" for n, rate in rates.items()))
        found = share_called_different(500, seeds, 0.05, 1, lead=0.27, pairs=5000)
        print(f"{seeds} seeds, 3.5 points apart on 5,000 pairs: {found:.1%}")
