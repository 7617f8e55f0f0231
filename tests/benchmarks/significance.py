"""How often `compare` calls two generated systems different.

python -m tests.benchmarks.significance
"""

import numpy as np
from scipy import special

from nlitune.analysis.baselines import mcnemar, wilson
from nlitune.analysis.clusters import Clusters
from nlitune.evaluation.statistics import Answers, paired_test

# The SD, in log-odds, of a seed's luck and of a system's taste for a premise.
NOISES = {"neither": (0, 0), "seeds": (0.5, 0), "premises": (0, 3), "both": (0.5, 3)}
# Each pair's premise.
LAYOUTS = {
    "1 pair a premise": np.arange(300),
    "3 pairs a premise": np.arange(300) // 3,
    "10 pairs a premise": np.arange(300) // 10,
    "1 to 24 pairs a premise": np.repeat(np.arange(24), np.arange(1, 25)),
}


def systems(generator, seeds, seed_sd, taste_sd, *, lead=0.0, pairs=300, premises=None, told=True):
    """Two systems on one test set. Each finds its own premises hard; each seed has its luck."""
    premises = np.arange(pairs) if premises is None else premises
    count = premises.max() + 1
    ease = generator.normal(1.5, 2, count)
    for advantage in (lead, 0):
        odds = (ease + advantage + generator.normal(0, taste_sd, count))[premises]
        odds = odds + generator.normal(0, seed_sd, (seeds, 1))
        right = generator.random(odds.shape) < special.expit(odds)
        yield Answers(right, Clusters.of(premises) if told else None)


def share_called_different(runs, *shape, **more):
    generator = np.random.default_rng(0)
    return np.mean([paired_test(*systems(generator, *shape, **more)).p < 0.05 for _ in range(runs)])


def errors_of_one_seed(runs, premises, told):
    """How often McNemar's test errs, and how often Wilson's interval misses the true accuracy."""
    generator = np.random.default_rng(0)
    truth = special.expit(generator.normal(1.5, np.hypot(2, 3), 10**6)).mean()
    clusters = Clusters.of(premises if told else np.arange(len(premises)))
    errors = []
    for _ in range(runs):
        first, second = (each.right[0] for each in systems(generator, 1, 0, 3, premises=premises))
        low, high = wilson(first.mean(), clusters.effective_pairs(first.astype(float)))
        errors.append([mcnemar(first, second, clusters)["p"] < 0.05, not low < truth < high])
    return np.mean(errors, axis=0)


if __name__ == "__main__":
    for name, premises in LAYOUTS.items():
        rates = [
            max(
                share_called_different(2000, seeds, *sd, premises=premises)
                for sd in NOISES.values()
            )
            for seeds in (2, 3, 5)
        ]
        blind = share_called_different(2000, 5, *NOISES["premises"], premises=premises, told=False)
        print(f"{name}: 2, 3 and 5 seeds", *map("{:.1%}".format, rates), f"({blind:.1%} by pairs)")
        by_premise, by_pair = (errors_of_one_seed(2000, premises, told) for told in (True, False))
        for at, method in enumerate(("McNemar", "Wilson")):
            print(f"    {method} {by_premise[at]:.1%} ({by_pair[at]:.1%} by pairs)")
    for seeds in (2, 3, 5):
        found = share_called_different(500, seeds, 0.05, 1, lead=0.27, pairs=5000)
        print(f"{seeds} seeds, 3.5 points apart on 5,000 pairs: {found:.1%}")
