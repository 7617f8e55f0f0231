"""Findings: whether the best settings transfer, and what else could make it seem so."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from nlitune.analysis.languages import LENGTH_RATIO_LIMIT
from nlitune.analysis.pairs import ALL
from nlitune.analysis.transfer import CAPPED_LIMIT
from nlitune.phrases import count, percent, signed
from nlitune.report.findings.finding import CLOSE_ENOUGH, Finding, answer, caution, detail
from nlitune.report.findings.wording import MOST_LISTED, listing, pair_name, points, reason
from nlitune.report.tables import Tables

MODERATE = 0.4
RHO_MARGIN = 0.1
FEWEST_FOR_A_VERDICT = 5  # four cells fall into the same order by chance once in 24 times
RULE = "the largest learning rate and size"


def findings(tables: Tables) -> Iterator[Finding]:
    means = tables["spearman"][tables["spearman"]["model"] == ALL]
    defined = means.dropna(subset="rho").sort_values("rho", ascending=False, kind="stable")
    regret = tables["regret"].dropna(subset="regret")
    if tables["coverage"]["dataset"].nunique() == 1:
        yield answer("one_dataset", "It takes two datasets to tell. Run this search on another.")
    elif defined.empty:
        why = reason(means["note"]) if len(means) else "no model × embedding in common"
        yield answer("no_transfer", f"It cannot be told: the datasets have {why}.", reason=why)
    elif regret.empty:
        rho = defined["rho"].median()
        text = "With no dev scores, only ranks compare: 1 is the same order, and 0 no relation."
        yield answer("ranks_only", text, (signed(rho), "median rank correlation, ρ"), rho=rho)
    else:
        yield from _borrowing(regret)
    if len(defined):
        yield from _doubts(defined, tables)
        for row in (defined.iloc[[0, -1]] if len(defined) > MOST_LISTED else defined).itertuples():
            yield _agreement(row)
        yield from _languages(tables["languages"].dropna(subset="rho"))


def _borrowing(regret: pd.DataFrame) -> Iterator[Finding]:
    """Another dataset's winner, against what needs no other dataset."""
    mean = regret[["regret", "rule_regret", "random_regret"]].mean()

    def beats(rival: str) -> bool:
        lead = (regret[rival] - regret["regret"]).dropna()
        return lead.mean() >= CLOSE_ENOUGH and (lead > 0).mean() > 0.5

    rivals = f"a random choice {_loses(mean['random_regret'])}"
    if has_rule := pd.notna(mean["rule_regret"]):
        rivals = f"always taking {RULE} {_loses(mean['rule_regret'])}, and {rivals}"
    if not beats("random_regret"):
        code, verdict = "transfer_no_better_than_random", "No"
    elif has_rule and not beats("rule_regret"):
        code, verdict = "transfer_no_better_than_rule", "Yes, but no better than a rule"
    else:
        code, verdict = "transfer_helps", "Yes"
    label = f"points {'gained' if mean['regret'] < 0 else 'lost'} with another dataset's winner"
    headline = f"{100 * abs(mean['regret']):.1f}", label
    yield answer(code, f"{verdict}: {rivals}.", headline, transfers=len(regret), **mean)

    worst, trials = regret.loc[regret["regret"].idxmax()], regret["random_trials"].median()
    yield detail(
        "random_search",
        f"Random search on the target matches a borrowed winner after {count(trials, 'trial')}, "
        f"in the median of {len(regret)} transfers. The worst of them {_loses(worst['regret'])}: "
        f"{worst['model']} with {worst['embedding']}, from {worst['source']} to {worst['target']}.",
        trials=trials,
        worst=worst["regret"],
    )


def _doubts(means: pd.DataFrame, tables: Tables) -> Iterator[Finding]:
    with_rule = means[["rho_rule_a", "rho_rule_b"]].mean(axis=None)
    if (between := means["rho"].mean()) >= MODERATE and with_rule > between - RHO_MARGIN:
        text = (
            "Learning rate × size ranks the settings, with no training, about as well as another "
            f"dataset does (rank correlation {signed(with_rule)} against {signed(between)})."
        )
        yield caution("rule_explains_ranks", text, rho_rule=with_rule, rho=between)
    if min(means["capped"].mean(), share := means["unconverged"].mean()) > CAPPED_LIMIT:
        text = (
            f"{percent(share, 0)} of the settings had not converged at the epoch cap, so the "
            "datasets may agree only on training speed."
        )
        yield caution("training_speed", text, share=share)
    repeated = tables["ceilings"].query(f"model == {ALL!r} and n > 0")
    if noisy := list(map(pair_name, repeated[repeated["ceiling"].isna()].itertuples())):
        text = (
            f"Seeds do not agree on the ranks of {listing(noisy)}, so a low ρ there says nothing."
        )
        yield caution("no_ceiling", text, pairs=noisy)
    unlike = tables["languages"][tables["languages"]["length_ratio"] > LENGTH_RATIO_LIMIT]
    if ratios := {pair_name(row): row.length_ratio for row in unlike.itertuples()}:
        text = (
            f"Vector lengths differ up to {max(ratios.values()):.1f}-fold ({listing(ratios)}), "
            "which shifts the best learning rate. The embedding's normalize option removes that."
        )
        yield caution("vector_lengths", text, ratios=ratios)


def _agreement(row: Any) -> Finding:
    if row.n < FEWEST_FOR_A_VERDICT or row.p >= 0.05 or row.rho_low <= 0 <= row.rho_high:
        code, verdict = "ranks_unclear", "show no clear agreement"
    elif row.rho < 0:
        code, verdict = "ranks_opposed", "rank the cells in opposite orders"
    else:
        code, verdict = "ranks_agree", "tend to rank the cells alike"
    text = (
        f"{row.dataset_a} and {row.dataset_b} {verdict}: ρ = {signed(row.rho)} over {row.n} cells"
    )
    if row.capped > CAPPED_LIMIT and pd.notna(row.rho_converged) and row.n_converged < row.n:
        text += f", and {signed(row.rho_converged)} over the {row.n_converged} that converged"
    rule = row.rho_rule_a, row.rho_rule_b
    if all(map(pd.notna, rule)):
        text += f". Learning rate × size alone has ρ = {listing(map(signed, rule))} with them"
    return detail(code, f"{text}.", pair=pair_name(row), rho=row.rho, rho_rule=rule)


def _languages(pairs: pd.DataFrame) -> Iterator[Finding]:
    same, cross = (pairs[pairs["languages"] == kind]["rho"] for kind in ("same", "cross"))
    if len(same) and len(cross):
        text = (
            f"The mean ρ is {signed(same.mean())} within a language ({count(len(same), 'pair')}) "
            f"and {signed(cross.mean())} across languages ({count(len(cross), 'pair')})."
        )
        if min(len(same), len(cross)) < 3:
            text += " So few pairs cannot separate language from the corpora's other differences."
        yield detail("languages", text, same=same.mean(), cross=cross.mean())
    if shared := list(map(pair_name, pairs[pairs["shared_content"]].itertuples())):
        text = f"{listing(shared)} share sentences, or translations of them, which can raise ρ."
        yield detail("shared_content", text, pairs=shared)


def _loses(regret: float) -> str:
    return f"loses {points(regret)}" if round(regret, 3) >= 0 else f"gains {points(-regret)}"
