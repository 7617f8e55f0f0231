"""Findings: what was run, and how much tuning matters."""

from collections.abc import Iterator

from nlitune.analysis.pairs import ALL
from nlitune.analysis.tables import Tables
from nlitune.analysis.transfer import CAPPED_LIMIT
from nlitune.analysis.variance import NOISE
from nlitune.phrases import count, percent
from nlitune.report.findings.wording import Finding, listing, points, reason


def extent(tables: Tables) -> Iterator[Finding]:
    studies = tables["coverage"]
    totals = studies.sum(numeric_only=True)
    sizes = [count(studies[name].nunique(), name) for name in ("dataset", "model", "embedding")]
    yield Finding(
        "extent",
        f"{count(totals['complete'], 'complete trial')} in {count(len(studies), 'study')}: "
        f"{listing([*sizes, count(studies['seed'].nunique(), 'seed')])}.",
        "main",
    )
    states = ("pruned", "failed", "running", "missing")
    if left_out := [f"{totals[state]:,.0f} {state}" for state in states if totals[state]]:
        text = f"Left out of ranges and correlations: {listing(left_out)}."
        if totals["running"] or totals["missing"]:
            text += " The run is unfinished, so these findings may change."
        yield Finding("extent", text, "caution")
    if totals["diverged"]:
        yield Finding(
            "extent",
            f"{count(totals['diverged'], 'trial')} diverged. Each is scored at its best finite "
            "epoch, or has failed if it had none.",
            "caution",
        )


def findings(tables: Tables) -> Iterator[Finding]:
    yield from _ranges(tables)
    yield from _noise(tables)
    yield from _factors(tables)


def _ranges(tables: Tables) -> Iterator[Finding]:
    ranges = tables["ranges"].dropna(subset="range")
    if ranges.empty:
        text = f"The effect of tuning is undefined: {reason(tables['ranges']['note'])} in a study."
        yield Finding("tuning", text, "main")
        return
    summary = tables["range_summary"].dropna(subset="mean_range")
    means = [f"{points(row.mean_range)} on {row.dataset}" for row in summary.itertuples()]
    text = f"From a study's worst cell to its best, test accuracy rises by {listing(means)}"
    if len(ranges) > len(summary):
        top = ranges.loc[ranges["range"].idxmax()]
        text += (
            f", on average. The largest range is {points(top['range'])}, for {top['model']} with "
            f"{top['embedding']} on {top['dataset']}"
        )
    yield Finding("tuning", f"{text}.", "main")
    if len(capped := summary[summary["capped"] > CAPPED_LIMIT]):
        shares = [f"{percent(row.capped, 0)} on {row.dataset}" for row in capped.itertuples()]
        text = (
            f"The epoch cap stopped many cells ({listing(shares)}), so these ranges partly show "
            "how fast a cell learns, and not how well it would end."
        )
        if settled := [
            f"{points(row.range_converged)} on {row.dataset} ({row.n_converged} of {row.n} cells)"
            for row in capped.dropna(subset="range_converged").itertuples()
        ]:
            text += f" Among the cells that converged, the mean range is {listing(settled)}."
        yield Finding("tuning", text, "caution")


def _noise(tables: Tables) -> Iterator[Finding]:
    noise = tables["seed_noise"]
    tested = noise.dropna(subset="noise_range")
    if noise.empty:
        return
    if noise["seeds"].max() == 1:
        yield Finding(
            "tuning",
            "With one seed only, no range or correlation can be told from seed noise. The "
            "--seeds option of nlitune optimize runs the repeats.",
            "caution",
        )
    elif tested.empty:
        yield Finding("tuning", "Too few cells are repeated to measure seed noise.", "caution")
    else:
        text = (
            f"A cell's test accuracy varies between seeds with a standard deviation of "
            f"{points(tested['seed_sd'].median())} (the median study). The range is more than "
            f"seed noise in {(tested['range_low'] > 0).sum()} of {count(len(tested), 'study')}"
        )
        rest = len(noise) - len(tested)
        text += f"; {rest} more lack the repeats to tell." if rest else "."
        yield Finding("tuning", text, "main")


def _factors(tables: Tables) -> Iterator[Finding]:
    split = tables["variance"][tables["variance"]["model"] == ALL]
    terms = split.dropna(subset="share").sort_values("share", ascending=False, kind="stable")
    leading = [
        f"{row.term} on {row.dataset} ({percent(row.share, 0)})"
        for row in terms.drop_duplicates("dataset").sort_values("dataset").itertuples()
    ]
    if leading:
        text = f"The largest share of the variance in test accuracy is due to {listing(leading)}."
        interaction_leads = terms.drop_duplicates("dataset")["term"].str.contains("×|interactions")
        if interaction_leads.any() and NOISE not in set(terms["term"]):
            text += " An interaction's share includes seed noise."
        yield Finding("tuning", text)
    if len(unsplit := split[split["share"].isna()]):
        yield Finding(
            "tuning",
            f"The variance split is undefined for {listing(unsplit['dataset'])} as a whole: "
            f"{reason(unsplit['note'])}.",
        )
