"""Findings that set several setups, or the CALYPSO family's models, side by side."""

from collections.abc import Iterator

import pandas as pd

from nlitune.analysis.findings.wording import MOST_LISTED, Finding, listing, pair_name, points
from nlitune.analysis.tables import Tables
from nlitune.phrases import count, percent, signed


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
    studies = by_setup.groupby(["dataset_a", "dataset_b", "model", "embedding"])
    for _, rows in list(studies)[:MOST_LISTED]:
        steps = [
            f"{signed(row.rho)} with "
            + ("no cap" if pd.isna(row.max_epochs) else f"a cap of {row.max_epochs}")
            + (f" (n = {row.n})" if pd.isna(row.capped) else f" ({percent(row.capped, 0)} capped)")
            for row in rows.itertuples()
        ]
        first = rows.iloc[0]
        name = f"{first['model']} with {first['embedding']}"
        text = f"For {name} on {pair_name(first)}, ρ is {listing(steps)}."
        if rows["protocol"].nunique() > 1:
            text += " The protocols differ too."
        yield Finding("across", text, "main")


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
