"""Findings that set several setups, or the CALYPSO family's models, side by side."""

import math
from collections.abc import Iterator

import pandas as pd

from nlitune.metrics import METRICS
from nlitune.phrases import count, percent, signed
from nlitune.report.findings.finding import Finding, detail
from nlitune.report.findings.wording import MOST_LISTED, change, listing, pair_name
from nlitune.report.tables import Tables


def findings(tables: Tables) -> Iterator[Finding]:
    if len(tables["rho_by_setup"]):
        yield _longest(tables["rho_by_setup"])
    yield from _searches(
        tables["searches"].query("grid_study != ''").dropna(subset="grid_test_accuracy")
    )
    yield from _ablation(tables["ablation"])


def _longest(table: pd.DataFrame) -> Finding:
    """The comparison that ran longest; the table has them all."""
    table = table.assign(cap=table["max_epochs"].astype(float).fillna(math.inf))
    alike = ["dataset_a", "dataset_b", "model", "embedding"]
    rows = table.merge(table.nlargest(1, "cap")[alike]).sort_values("cap").tail(MOST_LISTED)
    first, rho = rows.iloc[0], dict(zip(rows["cap"], rows["rho"], strict=True))
    steps = [
        f"{signed(rho[cap])} with {'no cap' if math.isinf(cap) else f'a cap of {cap:.0f}'}"
        for cap in rho
    ]
    text = f"For {first['model']} with {first['embedding']} on {pair_name(first)}, ρ is "
    text += f"{listing(steps)}." + " The protocols differ too." * (rows["protocol"].nunique() > 1)
    return detail("rho_by_setup", text, model=first["model"], rho=rho)


def _searches(searches: pd.DataFrame) -> Iterator[Finding]:
    for _, row in searches.dropna(subset="test_accuracy").head(MOST_LISTED).iterrows():
        metric = METRICS[row["metric"]]
        own, grid = row[[metric.column, f"grid_{metric.column}"]].map(metric.text)
        text = (
            f"A real {row['strategy']} search ({row['study']}) reached a {metric.title} of {own} "
            f"and a test accuracy of {percent(row['test_accuracy'])}, against the grid's {grid} "
            f"and {percent(row['grid_test_accuracy'])}"
        )
        if row["epochs"] and row["grid_epochs"]:
            text += f", in {count(row['epochs'], 'epoch')} to its {row['grid_epochs']:,.0f}"
        if row["note"]:
            text += f", with {listing(row['note'].split(', '))}"
        yield detail("real_search", f"{text}. Each is one seed's.", **row)


def _ablation(ablation: pd.DataFrame) -> Iterator[Finding]:
    parts = ablation[ablation["model"].str.startswith("calypso_no_")].dropna(subset="change")
    for (dataset, embedding, _), rows in parts.groupby(["dataset", "embedding", "setup"]):
        changes = {row.model.removeprefix("calypso_no_"): row.change for row in rows.itertuples()}
        words = [f"{change(by)} points without {part} matching" for part, by in changes.items()]
        text = (
            f"On {dataset} with {embedding}, calypso's test accuracy changes by {listing(words)}. "
            "Each is a single trial, so a small change may be seed noise."
        )
        yield detail("ablation", text, dataset=dataset, changes=changes)
