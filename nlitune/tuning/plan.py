"""What `tune` would do: the data as it was understood, the candidates, and what fits."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch

from nlitune import phrases
from nlitune.data.encoders import download_size, encoder_availability
from nlitune.evaluation.display import Tabulated
from nlitune.home import Home
from nlitune.specs.embeddings import EmbeddingSpec
from nlitune.specs.loading import Catalog
from nlitune.specs.names import Choices
from nlitune.table import Table
from nlitune.training.sizing import weight_budget
from nlitune.tuning.budget import Budget
from nlitune.tuning.costs import Candidate
from nlitune.tuning.holding import folds_for
from nlitune.tuning.pairs import TuningData
from nlitune.tuning.strategy import Strategy
from nlitune.tuning.study import fetch, resolve_study
from nlitune.workers.local import LocalStudy

CPU_WEIGHTS = 10**8
"""A trial may always train so many, which takes up to 4.4 GB."""


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Tabulated):
    """What `tune` returns for a dry run.

    Attributes:
        labels: Each split's number of pairs, by label.
        folds: 1, or the number of folds over which train and dev together are cross-validated.
        candidates: For each encoder: its `checkpoint`; the `download` that it needs, if any; and
            if it is at hand, the `seconds` of its first trial with test and export, and whether
            that `fits`.
    """

    seconds: float
    language: str | None
    labels: dict[str, dict[str, int]]
    folds: int
    candidates: dict[str, dict[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def tables(self) -> list[Table]:
        names = list(self.labels["train"])
        choice = "The dev split chooses the winner."
        if self.folds > 1:
            choice = f"Dev is small, so train and dev together make {self.folds} folds."
        pairs = Table(
            "Pairs",
            f"The language is {self.language or 'unknown'}. {choice}",
            ["split", "pairs", *names],
            [
                [split, *(f"{n:,}" for n in (sum(counts.values()), *counts.values()))]
                for split, counts in self.labels.items()
            ],
        )
        fits = {True: "yes", False: "no", None: "timed after the download"}
        encoders = Table(
            "Candidates",
            "The time is that of a first trial with its test and export. Where none fits in "
            f"{phrases.duration(self.seconds)}, tune trains for fewer epochs or on fewer pairs.",
            ["encoder", "checkpoint", "download", "time", "fits"],
            [
                [
                    name,
                    about["checkpoint"],
                    about["download"] or "none",
                    phrases.duration(about["seconds"]),
                    fits[about["fits"]],
                ]
                for name, about in self.candidates.items()
            ],
            text_columns=(0, 1, 2, 4),
        )
        return [pairs, encoders]


def make_strategy(local: LocalStudy, device: torch.device) -> Strategy:
    """Time each encoder."""
    configs = {config.embedding: config.but(train_share=1.0) for config in local.spec.probes}
    candidates = [
        Candidate.timed(config, local.data(config), device) for config in configs.values()
    ]
    return Strategy(local.spec, candidates, max(CPU_WEIGHTS, weight_budget(device)))


def dry_plan(
    pairs: TuningData,
    embeddings: dict[str, EmbeddingSpec],
    choices: Choices,
    catalog: Catalog,
    home: Home,
    device: torch.device,
    budget: Budget,
) -> Plan:
    language = pairs.dataset.language
    missing = {
        n for n, e in embeddings.items() if encoder_availability(e, language, home) == "download"
    }
    at_hand = {name: embedding for name, embedding in embeddings.items() if name not in missing}
    seconds = {}
    if encoders := fetch(at_hand, language, home, needs_all=True):
        strategy = make_strategy(
            resolve_study(pairs, at_hand, encoders, choices, catalog, home), device
        )
        seconds = {
            c.name: strategy.seconds_for(strategy.opening(c), []) for c in strategy.candidates
        }
    candidates = {}
    for name, embedding in embeddings.items():
        checkpoint = str(embedding.encoder_for(language))
        candidates[name] = {
            "checkpoint": checkpoint,
            "download": download_size(checkpoint) if name in missing else None,
            "seconds": seconds.get(name),
            "fits": bool(seconds[name] <= budget.left) if name in seconds else None,
        }
    counts = {
        name: Counter(p.label for p in part.pairs) for name, part in pairs.splits.parts.items()
    }
    labels = {
        name: {x: found[x] for x in pairs.splits.label_names} for name, found in counts.items()
    }
    return Plan(budget.seconds, pairs.language, labels, folds_for(pairs.splits), candidates)
