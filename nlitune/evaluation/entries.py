"""Each search's winner with its score, and its place on its test set.

The report's opening, its tables and `compare` all take their winners from here.
"""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from nlitune.analysis.setups import CELL, SEARCH, Setup, tidy
from nlitune.analysis.winners import with_edges
from nlitune.evaluation.statistics import PackedAnswers
from nlitune.metrics import METRICS
from nlitune.results.ranking import ranked
from nlitune.results.tables import Results
from nlitune.specs.study import ENCODER

# With `_identified`, by these a winner finds its confirmation.
_SETTINGS = ["protocol", "max_epochs", "tag", "precision", "metric", "data_fingerprint"]


def rank_entries(results: Results, setups: Sequence[Setup]) -> pd.DataFrame:
    """A row for each search that has a winner: its best trial's, with means over its seeds.

    The dev scores are the search's own, since new seeds choose nothing. The test scores are those
    of `confirm`'s seeds wherever there are any. `dataset` is the test set's label, `place` counts
    from 1 on each by the metric `chosen_by`, and `encoder` is what the winner reads its text with.
    """
    trials = results.trials
    repeats = trials[trials["confirms"] != ""] if "confirms" in trials else trials[:0]
    if len(repeats):
        repeats = tidy(repeats).query("confirms != '' and premises != 0 and state == 'COMPLETE'")
    packed = PackedAnswers(results.predictions)
    found = [_entries(setup, repeats, packed) for setup in setups if len(setup.ranked_trials)]
    if not found:
        return pd.DataFrame()
    entries = pd.concat(found, ignore_index=True)
    entries = entries.assign(dataset_name=entries["dataset"], dataset=_columns(entries))
    entries["system"] = _systems(entries)
    return pd.concat(_placed(rivals) for _, rivals in entries.groupby("dataset"))


def _placed(rivals: pd.DataFrame) -> pd.DataFrame:
    """By their objective if they share one, and else by a dev score that they do share."""
    objectives = rivals["metric"].unique()
    names = objectives if len(objectives) == 1 else ["accuracy", *METRICS]
    metric = max(names, key=lambda name: rivals[METRICS[name].column].count())
    # Trials of different studies have no order. Of equals, a confirmed one is first.
    rivals = rivals.sort_values("confirmed", ascending=False, kind="stable")
    scored = ranked(rivals.assign(metric=metric, trial=0)).index
    rivals = pd.concat([rivals.loc[scored], rivals.drop(scored)])
    return rivals.assign(place=range(1, len(rivals) + 1), chosen_by=metric)


def _entries(setup: Setup, repeats: pd.DataFrame, packed: PackedAnswers) -> pd.DataFrame:
    own = setup.winning_trials
    fresh = _confirming(own, repeats)
    # A sampler's seeds each have a winner, and the confirmed one then speaks for them.
    best = pd.concat([own[own["study"].isin(fresh["study"])], own]).drop_duplicates(SEARCH)
    best = with_edges(ranked(best), setup).set_index(SEARCH)
    is_confirmed = own.set_index(SEARCH).index.isin(fresh.set_index(SEARCH).index)
    runs = pd.concat([fresh, own[~is_confirmed]]) if len(fresh) else own
    scores, searches = runs.groupby(SEARCH), setup.trials.groupby(SEARCH)
    each = runs.drop_duplicates([*SEARCH, "seed"]).groupby(SEARCH)[["stored_in", "trial"]].agg(list)
    seeds = scores["seed"].nunique()
    return best.assign(
        **scores[["test_accuracy", "test_f1", "seconds", "weights"]].mean(),
        **scores[["test_accuracy", "test_f1"]].std()[seeds > 1].add_suffix("_sd"),
        confirmed=best["study"].isin(fresh["study"]),
        seen_nli=best["seen_nli"] == 1,
        seeds=seeds,
        points=scores["point"].nunique(),
        encoder=[v.get(ENCODER, key[-1]) for key, v in best["values"].items()],
        trials=searches.size(),
        finished=setup.finished.groupby(SEARCH).size(),
        epochs=searches["epochs"].sum(min_count=1),
        search_seconds=searches["seconds"].sum(min_count=1),
        answers=each["stored_in"].combine(each["trial"], packed.of),
        test_fingerprint=scores["test_fingerprint"].max(),
        outline=list(map(packed.outline, best["stored_in"], best["test_pairs"])),
    ).reset_index()


def _confirming(winners: pd.DataFrame, repeats: pd.DataFrame) -> pd.DataFrame:
    """The trials that repeat each search's winner under new seeds, under its study's name."""
    if repeats.empty:
        return winners[:0]
    fresh = _identified(repeats[~repeats["seed"].isin(winners["seed"])], "confirms")
    wanted = _identified(winners, "stored_in")[["study", "identity", *CELL, *_SETTINGS]]
    confirming = wanted.merge(fresh.drop(columns="study"))
    best = confirming.drop_duplicates(SEARCH)[[*SEARCH, "study"]]
    return confirming.merge(best).drop_duplicates([*SEARCH, "seed"])


def _identified(trials: pd.DataFrame, search: str) -> pd.DataFrame:
    """Trials are known by their configuration. A file that lacks it has the search's name."""
    content = trials["config_fingerprint"]
    return trials.assign(identity=content.mask(content == "", trials[search]))


def _columns(entries: pd.DataFrame) -> list[str]:
    """Each entry's dataset. Where one name stood for several test sets, they are numbered."""
    entries = entries.assign(content=_test_contents(entries))
    firsts: dict[str, list[Any]] = {}
    columns = {}
    # An entry with no hash joins the first column that has its outline, and so comes last.
    for row in sorted(entries.itertuples(), key=lambda row: (not row.content, -len(row.outline))):
        known = firsts.setdefault(row.dataset, [])
        fits = [
            first.content == row.content if row.content else first.outline.startswith(row.outline)
            for first in known
        ]
        if not any(fits):
            known.append(row)
        number = [*fits, True].index(True) + 1
        columns[row.Index] = row.dataset + f" (test set {number})" * (number > 1)
    return [columns[at] for at in entries.index]


def _test_contents(entries: pd.DataFrame) -> pd.Series:
    """The hash of each entry's test pairs; else that of its corpus's others; else its corpus's."""
    own, corpus = entries["test_fingerprint"], entries["corpus"]
    by_corpus = own[(own != "") & (corpus != "")].groupby(corpus).unique()
    agreed = {key: found[0] for key, found in by_corpus.items() if len(found) == 1}
    return own.mask(own == "", corpus.map(lambda key: agreed.get(key, key)))


def _systems(entries: pd.DataFrame) -> pd.Series:
    """The shortest of three names that tells an entry from the others of its model."""
    base = entries["model"] + "-" + entries["embedding"]
    # A study's name without its dataset and its seed is the same in every column.
    variant = entries["study"].map(lambda name: re.sub(r"^\w+-|\.seed\d+(?=\.|$)", "", name))
    names = base
    for longer in (variant, base + " (" + entries["setup"] + ")"):
        clashes = entries.assign(name=names).duplicated(["dataset", "name"])
        names = names.mask(base.isin(base[clashes]), longer)
    return names
