"""Findings: whether the best settings transfer, and what else could make it seem so."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from nlitune.analysis.languages import LENGTH_RATIO_LIMIT
from nlitune.analysis.pairs import ALL
from nlitune.analysis.transfer import CAPPED_LIMIT
from nlitune.evaluation import display
from nlitune.phrases import count, epoch, percent, settled, signed
from nlitune.report.findings.finding import CLOSE_ENOUGH, Finding, answer, caution, detail
from nlitune.report.findings.wording import MOST_LISTED, between, listing, pair_name, points, reason
from nlitune.report.tables import Tables

CHEAP = 1  # point of regret
MODERATE = 0.4
RHO_MARGIN = 0.1
FEWEST_FOR_A_VERDICT = 5  # four cells fall into the same order by chance once in 24 times
RULE = "the largest learning rate and size"


def findings(tables: Tables) -> Iterator[Finding]:
    means = tables["spearman"][tables["spearman"]["model"] == ALL]
    defined = means.dropna(subset="rho").sort_values("rho", ascending=False, kind="stable")
    regret = tables["regret"].dropna(subset="regret")
    if tables["coverage"]["dataset"].nunique() == 1:
        yield answer("one_dataset", "It takes two datasets to tell, and this setup has one.")
    elif defined.empty:
        why = reason(means["note"]) if len(means) else "no model × embedding in common"
        yield answer("no_transfer", f"It cannot be told: the datasets have {why}.", reason=why)
    elif regret.empty:
        headline = between(defined["rho"], signed), "rank correlation, ρ"
        text = "With no dev scores, only ranks compare: 1 is the same order, and 0 no relation."
        yield answer("ranks_only", text, headline, rho=defined["rho"].median())
    else:
        yield from _borrowing(tables["regret_summary"].iloc[0], regret)
    if len(defined):
        yield from _doubts(defined, tables)
        for row in (defined.iloc[[0, -1]] if len(defined) > MOST_LISTED else defined).itertuples():
            yield _agreement(row)
        yield from _languages(tables["languages"].dropna(subset="rho"))


def _borrowing(mean: pd.Series, regret: pd.DataFrame) -> Iterator[Finding]:
    """Another dataset's winner, against what needs no other dataset."""

    def beats(rival: str) -> bool:
        lead = mean[f"{rival}_regret"] - mean["regret"]
        return lead >= CLOSE_ENOUGH and mean[f"leads_{rival}"] > 0.5

    rivals = f"a random choice {_loses(mean['random_regret'])}"
    if has_rule := pd.notna(mean["rule_regret"]):
        rivals = f"always taking {RULE} {_loses(mean['rule_regret'])}, and {rivals}"
    is_cheap = round(100 * settled(mean["regret"]), 1) < CHEAP
    code, verdict = "transfer_helps", "Yes" if is_cheap else "Partly"
    if not beats("random"):
        code = "transfer_no_better_than_random"
        verdict = "Borrowing is cheap, but not clearly better than chance" if is_cheap else "No"
    elif has_rule and not beats("rule"):
        code = "transfer_no_better_than_rule"
        verdict += ", but not clearly better than a rule"
    size, verb = display.points(abs(mean["regret"])), "gained" if _gains(mean["regret"]) else "lost"
    headline = size, f"points {verb} on average with another dataset's winner"
    values = mean[["regret", "rule_regret", "random_regret"]]
    yield answer(code, f"{verdict}: {rivals}.", headline, transfers=mean["n"], **values)

    worst = regret.loc[regret["regret"].idxmax()]
    yield detail(
        "random_search",
        f"In the median of {mean['n']} transfers, the number of random trials that matches a "
        f"borrowed winner is {epoch(mean['random_trials'])}. The worst transfer "
        f"{_loses(worst['regret'])}: {worst['model']} with {worst['embedding']}, from "
        f"{worst['source']} to {worst['target']}.",
        trials=mean["random_trials"],
        worst=worst["regret"],
    )


def _doubts(means: pd.DataFrame, tables: Tables) -> Iterator[Finding]:
    with_rule = means[["rho_rule_a", "rho_rule_b"]]
    rule, rho = with_rule.mean(axis=None), means["rho"].mean()
    if rho >= MODERATE and rule > rho - RHO_MARGIN:
        text = (
            "Learning rate × size, with no training, ranks the settings about as well as another "
            f"dataset does, or better (ρ of {between(with_rule, signed)}, against "
            f"{between(means['rho'], signed)})."
        )
        yield caution("rule_explains_ranks", text, rho_rule=rule, rho=rho)
    if min(means["capped"].mean(), share := means["unconverged"].mean()) > CAPPED_LIMIT:
        text = (
            f"{between(means['unconverged'], percent)} of the settings had not converged at the "
            "epoch cap, so any agreement may be only on training speed."
        )
        yield caution("training_speed", text, share=share)
    at_odds = tables["ceilings"].query(f"model == {ALL!r} and (rho_aa <= 0 or rho_bb <= 0)")
    if noisy := list(map(pair_name, at_odds.itertuples())):
        text = (
            f"Seeds do not agree on the ranks of {listing(noisy)}, so a low ρ there says nothing."
        )
        yield caution("no_ceiling", text, pairs=noisy)
    unlike = tables["languages"][tables["languages"]["length_ratio"] > LENGTH_RATIO_LIMIT]
    if ratios := {pair_name(row): row.length_ratio for row in unlike.itertuples()}:
        text = (
            f"Vector lengths differ up to {max(ratios.values()):.1f}-fold ({listing(ratios)}), "
            "which can shift the best learning rate. The embedding's normalize option removes that."
        )
        yield caution("vector_lengths", text, ratios=ratios)


def _agreement(row: Any) -> Finding:
    if row.n < FEWEST_FOR_A_VERDICT or row.p >= 0.05 or row.rho_low <= 0 <= row.rho_high:
        code, verdict = "ranks_unclear", "show no clear agreement"
    elif row.rho < 0:
        code, verdict = "ranks_opposed", "tend to rank the cells in opposite orders"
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
            f"ρ is {between(same, signed)} within a language ({count(len(same), 'pair')}) "
            f"and {between(cross, signed)} across languages ({count(len(cross), 'pair')})."
        )
        if min(len(same), len(cross)) < 3:
            text += " So few pairs cannot separate language from the corpora's other differences."
        yield detail("languages", text, same=same.mean(), cross=cross.mean())
    if shared := list(map(pair_name, pairs[pairs["shared_content"]].itertuples())):
        text = f"{listing(shared)} share sentences, or translations of them, which can raise ρ."
        yield detail("shared_content", text, pairs=shared)


def _loses(regret: float) -> str:
    return f"{'gains' if _gains(regret) else 'loses'} {points(abs(regret))}"


def _gains(regret: float) -> bool:
    return round(100 * settled(regret), 1) < 0
