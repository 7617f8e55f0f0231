"""Findings: how much tuning matters."""

from collections.abc import Iterator

import pandas as pd

from nlitune.analysis.pairs import ALL
from nlitune.analysis.transfer import CAPPED_LIMIT
from nlitune.analysis.variance import pooled
from nlitune.evaluation import display
from nlitune.phrases import percent, settled
from nlitune.report.findings.finding import CLOSE_ENOUGH, Finding, answer, caution, detail
from nlitune.report.findings.wording import (
    between,
    by_dataset,
    change,
    each,
    listing,
    points,
    reason,
)
from nlitune.report.tables import Tables
from nlitune.results.ranking import ranked

_VERDICTS: dict[tuple[int, ...], str] = {
    (1,): "It helped",
    (-1,): "It did harm",
    (0,): "Hardly at all",
}


def findings(tables: Tables) -> Iterator[Finding]:
    if tables["ranges"]["range"].isna().all():
        yield answer("no_tuning", "It cannot be told: no search has tested two complete cells.")
    else:
        yield from _ranges(tables["range_summary"].dropna(subset="useful_range"))
        yield from _doubts(tables)
    yield from _noise(tables["seed_noise"])
    split = tables["variance"][tables["variance"]["model"] == ALL]
    terms = pooled(split).dropna().sort_values(["dataset", "share"], ascending=[True, False])
    if largest := by_dataset(terms.drop_duplicates("dataset"), "term"):
        text = f"Nothing explains more of the variance in test accuracy than {each(largest, str)}."
        yield detail("variance", text, terms=largest)
    elif len(split):
        yield detail("no_variance", f"The variance cannot be split: {reason(split['note'])}.")


def _ranges(summary: pd.DataFrame) -> Iterator[Finding]:
    average = " on average" if summary["studies"].max() > 1 else ""
    floor = " A score below the majority class counts as level with it."
    floor *= bool((summary["worst"] < summary["majority"]).any())
    spans = by_dataset(summary, "useful_range")
    spanned = f"A search's best and worst cells differ{average} by {each(spans, points)}.{floor}"
    if not (gains := by_dataset(summary, "gain")):
        headline = between(summary["useful_range"], display.points), "points of test accuracy"
        yield answer("range", spanned, headline, ranges=spans)
        return
    signs = tuple({_sign(gain) for gain in gains.values()})
    text = (
        f"{_VERDICTS.get(signs, 'It depends on the dataset')}: against the median settings, the "
        f"tuned ones score{average} {each(gains, change)}.{floor}"
    )
    headline = between(summary["gain"], change), "points of test accuracy"
    yield answer("tuning_gain", text, headline, gain=summary["gain"].mean(), gains=gains)
    yield detail("range", spanned, ranges=spans)


def _sign(gain: float) -> int:
    """Of a gain as it is shown; 0 for one too small to matter."""
    shown = round(100 * settled(gain), 1)
    return 0 if abs(shown) < 100 * CLOSE_ENOUGH else 1 if shown > 0 else -1


def _doubts(tables: Tables) -> Iterator[Finding]:
    summary = tables["range_summary"]
    slow = summary[(summary["capped"] > CAPPED_LIMIT) & (summary["unconverged"] > CAPPED_LIMIT)]
    if len(slow):
        where = f" on {listing(slow['dataset'])}" * (len(slow) < len(summary))
        text = (
            f"{between(slow['unconverged'], percent)} of the settings{where} had not converged at "
            "the epoch cap, so this partly measures how fast they learn."
        )
        share = (slow["unconverged"] * slow["n"]).sum() / slow["n"].sum()
        yield caution("not_converged", text, share=share)
        if ranges := by_dataset(slow, "range_converged"):
            text = f"Among the cells that converged, the mean range is {each(ranges, points)}."
            yield detail("range_converged", text, ranges=ranges)
    setup = tables["setups"].iloc[0]
    if setup["sampler"] not in ("", "grid", "random") or tables["coverage"]["pruned"].any():
        text = "Good settings were likelier to be trained to the end, so the gain may be too low."
        yield caution("adaptive_sampler", text)
    best = ranked(tables["contenders"]).drop_duplicates("dataset")
    if edges := dict(sorted(by_dataset(best[best["edge"] != ""], "edge").items())):
        text = f"The best settings lie on the grid's edge on {listing(edges)}: more may be gained."
        yield caution("edge", text, edges=edges)
    if idle := by_dataset(summary.query("above_majority < 0.5"), "above_majority"):
        text = f"Under half of the cells beat the majority class: {each(idle, percent)}."
        yield caution("few_learned", text, shares=idle)


def _noise(noise: pd.DataFrame) -> Iterator[Finding]:
    if deviations := noise.groupby("dataset")["median_sd"].median().dropna().to_dict():
        text = (
            "Between seeds, the test accuracy of a search's median cell has a standard deviation "
            f"of {between(noise['median_sd'], display.points)} points."
        )
        tested = noise.dropna(subset="noise_range")
        real = int((tested["range_low"] > 0).sum())
        if len(tested):
            text += f" The range exceeds seed noise in {real} of {len(tested)} repeated searches."
        say = caution if len(tested) and not real else detail
        yield say("seed_noise", text, sd=deviations, above_noise=real, tested=len(tested))
    elif (noise["n"] > 1).any():
        text = "No cell ran under two seeds, so this cannot be told from seed noise (use --seeds)."
        yield caution("one_seed", text)
