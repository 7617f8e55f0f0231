"""Findings: how much tuning matters."""

from collections.abc import Iterator

from nlitune.analysis.pairs import ALL
from nlitune.analysis.transfer import CAPPED_LIMIT
from nlitune.analysis.variance import pooled
from nlitune.phrases import percent, signed
from nlitune.report.findings.finding import CLOSE_ENOUGH, Finding, answer, caution, detail
from nlitune.report.findings.wording import by_dataset, change, each, listing, points, reason
from nlitune.report.tables import Tables


def findings(tables: Tables) -> Iterator[Finding]:
    ranges = tables["ranges"].dropna(subset="range")
    if ranges.empty:
        yield answer("no_tuning", "It cannot be told: no search has two complete trials.")
    else:
        yield from _ranges(tables)
    yield from _noise(tables)
    split = tables["variance"][tables["variance"]["model"] == ALL]
    terms = pooled(split).dropna().sort_values(["dataset", "share"], ascending=[True, False])
    if len(terms := terms.drop_duplicates("dataset")):
        named = [f"{r.term} on {r.dataset} ({percent(r.share, 0)})" for r in terms.itertuples()]
        text = f"The largest share of the variance in test accuracy is due to {listing(named)}."
        yield detail("variance", text, terms=by_dataset(terms, "term"))
    elif len(split):
        yield detail("no_variance", f"The variance cannot be split: {reason(split['note'])}.")


def _ranges(tables: Tables) -> Iterator[Finding]:
    ranges, summary = tables["ranges"], tables["range_summary"]
    spans = by_dataset(summary, "useful_range")
    spanned = (
        f"From a search's worst cell to its best, test accuracy rises by {each(spans, points)}"
    )
    if gains := by_dataset(summary, "gain"):
        gain = ranges["gain"].mean()
        whose = f"{ranges['model'].iloc[0]}'s" if ranges["model"].nunique() == 1 else "the"
        verdict = "It helped: {} beat" if gain >= CLOSE_ENOUGH else "Hardly at all: {} differ from"
        text = (
            verdict.format(f"{whose} tuned settings")
            + f" the median ones by {each(gains, points)}."
        )
        headline = change(gain), "points of test accuracy"
        yield answer("tuning_gain", text, headline, gain=gain, gains=gains)
        floor = "A cell below the majority class counts as level with it."
        yield detail("range", f"{spanned}. {floor}", ranges=spans)
    else:
        headline = signed(100 * ranges["useful_range"].mean(), 1), "points of test accuracy"
        yield answer("range", f"{spanned}.", headline, ranges=spans)

    slow = summary[(summary["capped"] > CAPPED_LIMIT) & (summary["unconverged"] > CAPPED_LIMIT)]
    if len(slow):
        share = (slow["unconverged"] * slow["n"]).sum() / slow["n"].sum()
        where = f" on {listing(slow['dataset'])}" * (len(slow) < len(summary))
        text = (
            f"{percent(share, 0)} of the settings{where} had not converged at the epoch cap, so "
            "this partly measures how fast they learn."
        )
        yield caution("not_converged", text, share=share)
        if settled := by_dataset(slow, "range_converged"):
            text = f"Among the cells that converged, the mean range is {each(settled, points)}."
            yield detail("range_converged", text, ranges=settled)
    if tables["setups"]["sampler"].iloc[0] not in ("", "grid", "random"):
        text = "This sampler favours good settings, so the median is high and the gain too low."
        yield caution("adaptive_sampler", text)
    winners = tables["winners"]
    if edges := by_dataset(winners[winners["edge"] != ""], "edge"):
        text = f"The best settings lie on the grid's edge on {listing(edges)}: more may be gained."
        yield caution("edge", text, edges=edges)
    if idle := by_dataset(tables["baselines"].query("above_majority < 0.5"), "above_majority"):
        text = f"Few trials beat the majority class: {each(idle, '{:.0%}'.format)}."
        yield caution("few_learned", text, shares=idle)


def _noise(tables: Tables) -> Iterator[Finding]:
    noise = tables["seed_noise"]
    if deviations := noise.groupby("dataset")["median_sd"].median().dropna().to_dict():
        text = (
            "Between seeds, the median cell's test accuracy has a standard deviation of "
            f"{each(deviations, lambda sd: f'{100 * sd:.2f} points')}."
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
