"""Every table, computed for each setup apart and then stacked."""

import pandas as pd

from nlitune.analysis import baselines, caps, seeds, spread, strategies, transfer, winners
from nlitune.analysis.budget import budget
from nlitune.analysis.coverage import coverage, overview
from nlitune.analysis.curves import Curves
from nlitune.analysis.languages import languages
from nlitune.analysis.pairs import match_datasets
from nlitune.analysis.published import published
from nlitune.analysis.schema import SCHEMAS
from nlitune.analysis.setups import Setup
from nlitune.analysis.variance import variance

Tables = dict[str, pd.DataFrame]


def compute_tables(
    setups: list[Setup],
    curves: Curves,
    predictions: pd.DataFrame | None = None,
    *,
    replay_seeds: int | None = None,
) -> Tables:
    """All the tables of `tables.toml`. One that the data cannot fill has no rows."""
    if replay_seeds is None:
        replay_seeds = strategies.default_seeds(setups)
    each = {setup.name: _tables_of(setup, curves, predictions, replay_seeds) for setup in setups}
    tables = {}
    for name in each[setups[0].name]:
        parts = [found[name].assign(setup=setup) for setup, found in each.items()]
        filled = [part for part in parts if len(part)]
        tables[name] = SCHEMAS[name].conform(pd.concat(filled or parts))
    across = {
        "rho_by_setup": caps.rho_by_setup(tables["spearman_within"], tables["setups"]),
        "searches": strategies.searches(setups, tables["study_winners"]),
        "ablation": winners.ablation(tables["study_winners"]),
    }
    tables |= {name: SCHEMAS[name].conform(rows) for name, rows in across.items()}
    return {name: tables[name] for name in SCHEMAS}


def of_setup(tables: Tables, setup: Setup) -> Tables:
    """One setup's rows of each table."""
    return {name: table[table["setup"] == setup.name] for name, table in tables.items()}


def _tables_of(
    setup: Setup, curves: Curves, predictions: pd.DataFrame | None, replay_seeds: int
) -> Tables:
    pairs = match_datasets(setup)
    ranges = spread.ranges(setup)
    spearman, within = transfer.spearman_table(pairs), transfer.spearman_within(pairs)
    best = winners.dataset_winners(setup)
    replay, replay_curves = strategies.replay(setup, curves, replay_seeds)
    return {
        "setups": overview(setup),
        "coverage": coverage(setup),
        "range_summary": spread.range_summary(setup, ranges),
        "ranges": ranges,
        "seed_noise": seeds.seed_noise(setup),
        "factor_counts": spread.factor_counts(setup),
        "cell_means": spread.cell_means(setup),
        "variance": variance(setup),
        "spearman": spearman,
        "spearman_within": within,
        "regression": transfer.regression(pairs),
        "ceilings": seeds.ceilings(setup, pairs),
        "rho_by_cap": caps.rho_by_cap(setup, pairs, curves),
        "languages": languages(setup, spearman, within) if pairs else pd.DataFrame(),
        "regret": transfer.regret(pairs),
        "budget": budget(setup),
        "replay": replay,
        "replay_curves": replay_curves,
        "winners": best,
        "study_winners": winners.study_winners(setup),
        "baselines": baselines.baselines(setup),
        "paired_tests": baselines.paired_tests(setup, predictions),
        "published": published(best),
    }
