"""Every table. Most are computed for each setup apart, and then stacked."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache

import pandas as pd

from nlitune.analysis import baselines, epoch_caps, seeds, spread, strategies, transfer, winners
from nlitune.analysis.budget import budget
from nlitune.analysis.coverage import coverage, overview
from nlitune.analysis.curves import Curves
from nlitune.analysis.languages import languages
from nlitune.analysis.pairs import match_datasets
from nlitune.analysis.searches import searches
from nlitune.analysis.setups import Setup
from nlitune.analysis.variance import variance
from nlitune.report.display import page_table
from nlitune.report.published import published
from nlitune.report.schema import SCHEMAS, objective_words

Recipes = dict[str, Callable[[], pd.DataFrame]]


class Tables(Mapping[str, pd.DataFrame]):
    """The tables of `tables.toml`, each made when it is first read. An unfilled one has no rows."""

    def __init__(self, make: Callable[[str], pd.DataFrame], setups: list[Setup]) -> None:
        metrics = {setup.metric.name for setup in setups}
        self._make = cache(make)
        self.objective_words = objective_words(metrics)
        self.of = cache(self._of) if setups[1:] else lambda setup: self
        self.on_page = cache(lambda name: page_table(name, self[name], metrics))

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self._make(name)

    def __iter__(self) -> Iterator[str]:
        return iter(SCHEMAS)

    def __len__(self) -> int:
        return len(SCHEMAS)

    def _of(self, setup: Setup) -> "Tables":
        """One setup's rows of each table."""
        return Tables(lambda name: self[name][self[name]["setup"] == setup.name], [setup])


def compute_tables(
    setups: list[Setup],
    entries: pd.DataFrame,
    curves: Curves,
    predictions: pd.DataFrame | None = None,
    *,
    replay_seeds: int | None = None,
) -> Tables:
    """The tables of these setups, and of the `entries` that `rank_entries` finds in them."""
    if replay_seeds is None:
        replay_seeds = strategies.default_seeds(setups)
    each = {setup: _recipes(setup, curves, predictions, replay_seeds) for setup in setups}
    contenders = cache(lambda: winners.contenders(entries))
    best = cache(lambda: winners.winners(contenders(), setups))
    across: Recipes = {
        "contenders": contenders,
        "winners": best,
        "baselines": lambda: baselines.baselines(best(), setups, predictions),
        "published": lambda: published(best()),
        "rho_by_setup": lambda: epoch_caps.rho_by_setup(
            tables["spearman_within"], tables["setups"]
        ),
        "searches": lambda: searches(setups, tables["study_winners"]),
        "ablation": lambda: winners.ablation(tables["study_winners"]),
    }

    def make(name: str) -> pd.DataFrame:
        if name in across:
            return SCHEMAS[name].conform(across[name]())
        parts = [own[name]().assign(setup=s.name, metric=s.metric.name) for s, own in each.items()]
        return SCHEMAS[name].conform(pd.concat([part for part in parts if len(part)] or parts))

    tables = Tables(make, setups)
    return tables


def _recipes(
    setup: Setup, curves: Curves, predictions: pd.DataFrame | None, replay_seeds: int
) -> Recipes:
    pairs = cache(lambda: match_datasets(setup))
    ranges = cache(lambda: spread.ranges(setup))
    spearman = cache(lambda: transfer.spearman_table(pairs()))
    within = cache(lambda: transfer.spearman_within(pairs()))
    regret = cache(lambda: transfer.regret(pairs()))
    replay = cache(lambda: strategies.replay(setup, curves, replay_seeds))
    return {
        "setups": lambda: overview(setup),
        "coverage": lambda: coverage(setup),
        "range_summary": lambda: spread.range_summary(setup, ranges()),
        "ranges": ranges,
        "seed_noise": lambda: seeds.seed_noise(setup),
        "factor_counts": lambda: spread.factor_counts(setup),
        "cell_means": lambda: spread.cell_means(setup),
        "variance": lambda: variance(setup),
        "spearman": spearman,
        "spearman_within": within,
        "regression": lambda: transfer.regression(pairs()),
        "ceilings": lambda: seeds.ceilings(setup, pairs()),
        "rho_by_cap": lambda: epoch_caps.rho_by_cap(setup, pairs(), curves),
        "languages": lambda: languages(setup, spearman(), within()),
        "regret": regret,
        "regret_summary": lambda: transfer.regret_summary(regret()),
        "budget": lambda: budget(setup),
        "replay": lambda: replay()[0],
        "replay_curves": lambda: replay()[1],
        "study_winners": lambda: winners.study_winners(setup),
        "paired_tests": lambda: baselines.paired_tests(setup, predictions),
    }
