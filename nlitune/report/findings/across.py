"""Findings that set several setups, or the CALYPSO family's models, side by side."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from nlitune.analysis.tables import Tables
from nlitune.phrases import count, percent, signed
from nlitune.report.findings.wording import MOST_LISTED, Finding, listing, pair_name, points

MOST_COMPARISONS = 2


def findings(tables: Tables) -> Iterator[Finding]:
    if len(setups := tables["setups"]) > 1:
        yield Finding(
            "across",
            f"The trials ran under {len(setups)} setups, which differ in sampler, space, protocol, "
            "pruner, epoch cap, tag or data, or repeat a study. Each is analysed apart.",
            "caution",
        )
    yield from _caps(tables["rho_by_setup"])
    yield from _searches(tables["searches"].dropna(subset="grid_dev_loss"))
    yield from _ablation(tables["ablation"])


def _caps(by_setup: pd.DataFrame) -> Iterator[Finding]:
    """The comparisons that ran longest; the table has them all."""
    groups = by_setup.groupby(["dataset_a", "dataset_b", "model", "embedding"])
    reach = by_setup["max_epochs"].astype(float).fillna(math.inf)
    comparisons = sorted((rows for _, rows in groups), key=lambda rows: -reach[rows.index].max())
    for comparison in comparisons[:MOST_COMPARISONS]:
        rows = comparison.tail(MOST_LISTED)
        steps = [f"{signed(row.rho)} with {_cap(row)}" for row in rows.itertuples()]
        first, last = rows.iloc[0], rows.iloc[-1]
        name = f"{first['model']} with {first['embedding']}"
        text = f"For {name} on {pair_name(first)}, ρ is {listing(steps)}."
        if rows["capped"].notna().all():
            shares = (first["capped"], last["capped"], last["unconverged"])
            shortest, longest, unconverged = (percent(share, 0) for share in shares)
            text += (
                f" The shortest stopped {shortest} of the cells and the longest {longest}, with "
                f"{unconverged} not converged."
            )
        if rows["protocol"].nunique() > 1:
            text += " The protocols differ too."
        yield Finding("across", text, "main")
    if rest := comparisons[MOST_COMPARISONS:]:
        text = f"The table of ρ under the caps that ran has {count(len(rest), 'more comparison')}."
        yield Finding("across", text)


def _cap(row: Any) -> str:
    return "no cap" if pd.isna(row.max_epochs) else f"a cap of {row.max_epochs}"


def _searches(searches: pd.DataFrame) -> Iterator[Finding]:
    for (strategy, _), rows in searches.groupby(["strategy", "setup"]):
        who = rows["study"].iloc[0] if len(rows) == 1 else f"the mean of {len(rows)} studies"
        mean = rows.mean(numeric_only=True)
        text = (
            f"A real {strategy} search ({who}) reached a dev loss of {mean['dev_loss']:.3f} and a "
            f"test accuracy of {percent(mean['test_accuracy'])}, against the grid's "
            f"{mean['grid_dev_loss']:.3f} and {percent(mean['grid_test_accuracy'])}"
        )
        if mean["epochs"] and mean["grid_epochs"]:
            text += (
                f", in {count(mean['epochs'], 'epoch')} to the grid's {mean['grid_epochs']:,.0f}"
            )
        if doubts := {doubt for note in rows["note"] if note for doubt in note.split(", ")}:
            text += f", with {listing(sorted(doubts))}"
        yield Finding("across", f"{text}.", "main")


def _ablation(ablation: pd.DataFrame) -> Iterator[Finding]:
    parts = ablation[ablation["model"].str.startswith("calypso_no_")].dropna(subset="change")
    for (dataset, embedding, _), rows in parts.groupby(["dataset", "embedding", "setup"]):
        changes = [
            f"{'+' * (row.change > 0)}{points(row.change)} without "
            f"{row.model.removeprefix('calypso_no_')} matching"
            for row in rows.itertuples()
        ]
        yield Finding(
            "across",
            f"On {dataset} with {embedding}, calypso's test accuracy changes by "
            f"{listing(changes)}. Each is a single trial, so a small change may be seed noise.",
            "main",
        )
