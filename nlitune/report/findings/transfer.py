"""Findings: whether the best settings transfer, and what else could make it seem so."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from nlitune.analysis.languages import LENGTH_RATIO_LIMIT
from nlitune.analysis.pairs import ALL
from nlitune.analysis.tables import Tables
from nlitune.analysis.transfer import CAPPED_LIMIT
from nlitune.phrases import count, percent, signed
from nlitune.report.findings.wording import (
    MOST_LISTED,
    Finding,
    listing,
    p_value,
    pair_name,
    points,
    reason,
)

STRONG, MODERATE = 0.7, 0.4
FEWEST_FOR_A_VERDICT = 5  # four cells fall into the same order by chance once in 24 times


def findings(tables: Tables) -> Iterator[Finding]:
    means = tables["spearman"][tables["spearman"]["model"] == ALL]
    if means.empty:
        alone = tables["coverage"]["dataset"].nunique() == 1
        why = "there is one dataset only" if alone else "no two datasets share a model × embedding"
        yield Finding("transfer", f"Transfer between datasets is undefined: {why}.", "main")
        return
    yield from _cell_means(means)
    if means["rho"].isna().all():
        return
    yield from _regret(tables["regret"].dropna(subset="regret"))
    yield from _by_model(tables)
    yield from _ceilings(tables["ceilings"])
    yield from _caps(tables["rho_by_cap"])
    yield from _languages(tables["languages"].dropna(subset="rho"))


def _cell_means(means: pd.DataFrame) -> Iterator[Finding]:
    defined = means.dropna(subset="rho").sort_values("rho", ascending=False, kind="stable")
    if len(defined) > MOST_LISTED:
        yield Finding(
            "transfer",
            f"Over {len(defined)} pairs of datasets, the cell means have a median ρ of "
            f"{signed(defined['rho'].median())}. The highest and the lowest follow.",
            "main",
        )
        defined = defined.iloc[[0, -1]]
    for row in defined.itertuples():
        yield Finding("transfer", _verdict(row), "main")
    for why, rows in means[means["rho"].isna()].groupby("note"):
        names = listing(map(pair_name, rows.itertuples()))
        yield Finding("transfer", f"For {names}, ρ is {why}.", "main")


def _verdict(row: Any) -> str:
    if row.n < FEWEST_FOR_A_VERDICT or row.p >= 0.05 or row.rho_low <= 0 <= row.rho_high:
        verdict = "show no clear agreement on which cells are best"
    elif row.rho < 0:
        verdict = "rank the cells in opposite orders"
    else:
        degree = "strongly" if row.rho >= STRONG else "partly" if row.rho >= MODERATE else "weakly"
        verdict = f"agree {degree} on which cells are best"
    nominal = p_value(row.p)
    if pd.notna(row.rho_low):
        nominal = f"95% interval {signed(row.rho_low)} to {signed(row.rho_high)}, {nominal}"
    text = (
        f"{row.dataset_a} and {row.dataset_b} {verdict}: ρ = {signed(row.rho)} over {row.n} cell "
        f"means (nominal {nominal})."
    )
    if not row.capped > CAPPED_LIMIT:
        return text
    converged = "undefined" if pd.isna(row.rho_converged) else signed(row.rho_converged)
    capped, unconverged = percent(row.capped, 0), percent(row.unconverged, 0)
    aside = "" if capped == unconverged else f" ({unconverged} had not converged)"
    return (
        f"{text} The epoch cap stopped {capped} of the cells{aside}, so this may show only "
        f"training speed; over the converged cells ρ is {converged} (n = {row.n_converged})."
    )


def _by_model(tables: Tables) -> Iterator[Finding]:
    models = tables["spearman"][tables["spearman"]["model"] != ALL].dropna(subset="rho")
    within = tables["spearman_within"].dropna(subset="rho")
    if models["model"].nunique() > 1:
        low, high = (
            f"{signed(row.rho)} ({row.model}, {pair_name(row)}, n = {row.n})"
            for row in models.sort_values("rho").iloc[[0, -1]].itertuples()
        )
        text = (
            f"For single models, ρ runs from {low} to {high}. The highest R² of a least-squares "
            f"line is {percent(tables['regression']['r2'].max())}."
        )
        if capped := (models["capped"] > CAPPED_LIMIT).sum():
            text += (
                f" In {capped} of these {len(models)} comparisons the epoch cap stopped more than "
                f"{percent(CAPPED_LIMIT, 0)} of the cells."
            )
        yield Finding("transfer", text)
    if within["embedding"].nunique() > 1:
        yield Finding(
            "transfer",
            f"With the embedding held fixed too, so that only the hyperparameters vary, the median "
            f"ρ is {signed(within['rho'].median())} over {count(len(within), 'comparison')}, "
            f"against {signed(models['rho'].median())} with the embeddings mixed.",
        )


def _ceilings(ceilings: pd.DataFrame) -> Iterator[Finding]:
    repeated = ceilings[(ceilings["model"] == ALL) & (ceilings["n"] > 0)]
    if len(defined := repeated.dropna(subset="ceiling")):
        parts = [
            f"{signed(row.rho_single)} against {signed(row.ceiling)} for {pair_name(row)}"
            for row in defined.itertuples()
        ]
        text = (
            f"Against the rough ceiling that seed noise sets, single seeds' ρ is {listing(parts)}."
        )
        yield Finding("transfer", text)
    if len(undefined := repeated[repeated["ceiling"].isna()]):
        yield Finding(
            "transfer",
            f"The ceiling on ρ is undefined for {listing(map(pair_name, undefined.itertuples()))}: "
            f"{reason(undefined['note'])}. A low ρ there says nothing about transfer.",
            "caution",
        )


def _caps(by_cap: pd.DataFrame) -> Iterator[Finding]:
    parts = []
    means = by_cap[by_cap["model"] == ALL].dropna(subset="rho")
    for _, rows in means.groupby(["dataset_a", "dataset_b"]):
        *shorter, full = rows.itertuples()
        if early := [row for row in shorter if 4 * row.cap <= full.cap]:
            parts.append(
                f"from {signed(early[-1].rho)} at {count(early[-1].cap, 'epoch')} to "
                f"{signed(full.rho)} at {full.cap} for {pair_name(full)}"
            )
    if parts:
        text = f"As the epoch cap rises, ρ of the mean dev accuracies goes {listing(parts)}."
        yield Finding("transfer", text)


def _languages(pairs: pd.DataFrame) -> Iterator[Finding]:
    same, cross = (pairs[pairs["languages"] == kind]["rho"] for kind in ("same", "cross"))
    if len(same) and len(cross):
        text = (
            f"The mean ρ is {signed(same.mean())} within a language ({count(len(same), 'pair')}) "
            f"and {signed(cross.mean())} across languages ({count(len(cross), 'pair')})."
        )
        if min(len(same), len(cross)) < 3:
            text += " So few pairs cannot separate language from the corpora's other differences."
        yield Finding("transfer", text)
    elif len(cross):
        text = "Every pair crosses languages, so the effect of language is undefined."
        yield Finding("transfer", text)
    if len(shared := pairs[pairs["shared_content"]]):
        yield Finding(
            "transfer",
            f"The two corpora of {listing(map(pair_name, shared.itertuples()))} share sentences, "
            "or translations of them, which can raise ρ.",
        )
    if len(unlike := pairs[pairs["length_ratio"] > LENGTH_RATIO_LIMIT]):
        ratios = [
            f"{row.length_ratio:.1f}-fold for {pair_name(row)}" for row in unlike.itertuples()
        ]
        yield Finding(
            "transfer",
            f"Mean vector lengths differ {listing(ratios)}. That shifts the best learning rate "
            "whatever the language; the embedding's normalize option removes it.",
            "caution",
        )


def _regret(regret: pd.DataFrame) -> Iterator[Finding]:
    if regret.empty:
        return
    mean, random = regret["regret"].mean(), regret["random_regret"].mean()
    worst = regret.loc[regret["regret"].idxmax()]
    text = (
        f"Reusing another dataset's dev winner {_costs(mean)} of test accuracy on average, where a "
        f"random cell {_costs(random)} ({count(len(regret), 'transfer')})."
    )
    if worst["regret"] > 0:
        text += (
            f" The worst loss is {points(worst['regret'])}, from {worst['source']} to "
            f"{worst['target']} for {worst['model']} with {worst['embedding']}."
        )
    yield Finding("transfer", text, "main")


def _costs(regret: float) -> str:
    return f"costs {points(regret)}" if round(regret, 3) >= 0 else f"gains {points(-regret)}"
