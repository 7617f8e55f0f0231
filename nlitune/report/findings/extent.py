"""Findings: what was run, and what is left out."""

from collections.abc import Iterator

from nlitune.phrases import count
from nlitune.report.findings.finding import Finding, answer, caution, detail
from nlitune.report.findings.wording import listing
from nlitune.report.tables import Tables


def findings(tables: Tables) -> Iterator[Finding]:
    studies = tables["coverage"]
    totals = studies.sum(numeric_only=True)
    sizes = {name: studies[name].nunique() for name in ("dataset", "model", "embedding")}
    text = f"{count(totals['complete'], 'complete trial')} of "
    text += listing(count(sizes[name], name) for name in ("model", "embedding"))
    text += f" on {count(sizes['dataset'], 'dataset')}"
    text += f", in {setups} setups." if (setups := len(tables["setups"])) > 1 else "."
    yield answer("extent", text, trials=totals["complete"], **sizes)
    states = {state: int(totals[state]) for state in ("pruned", "failed", "running", "missing")}
    if left := states["running"] + states["missing"]:
        text = f"Unfinished: {count(left, 'trial')} still to end, so these answers may change."
        yield caution("unfinished", text, trials=left)
    if left_out := [f"{number:,} {state}" for state, number in states.items() if number]:
        text = f"Left out of ranges and correlations: {listing(left_out)}."
        yield detail("left_out", text, **states)
    if diverged := totals["diverged"]:
        text = f"{count(diverged, 'trial')} diverged. Each is scored at its best finite epoch."
        yield detail("diverged", text, trials=diverged)
