"""Which trial to run next in the time that is left.

It opens at settings that are known to be good, with the encoder and the share of the pairs that
promise most. The leader then gets more layers, other learning rates and lengths, and its rivals.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from nlitune.results.ranking import best
from nlitune.results.rows import TrialRow
from nlitune.specs.study import StudySpec
from nlitune.specs.trial import TrialConfig
from nlitune.tuning.costs import Candidate
from nlitune.tuning.study import LEAST_RATE, LEAST_SHARE, MOST_EPOCHS, MOST_RATE

Point = dict[str, Any]

RATES = {2: 1e-4, 4: 7e-5, 6: 5e-5, 12: 3e-5, 24: 1.5e-5}
"""The learning rate to begin with, for up to so many trained layers."""
OPENING_UPDATES = 250
FEWEST_PAIRS = 200
"""Where not all the training pairs fit, fewer than these are not worth a trial."""
SHRINK = 0.8
"""Each share of the pairs, against the next larger."""
TWICE_THE_SIZE, TWICE_THE_WORK = 0.03, 0.007
"""The accuracy to expect of an encoder with twice the weights, and of twice the pairs or epochs."""
PRIOR_PAIRS = 150
"""A probe on so many pairs counts as much as the encoders' sizes."""
MOST_TRIALS = 30
IN_VAIN = 3
GRACE = 3  # seconds


@dataclass
class Strategy:
    spec: StudySpec
    candidates: list[Candidate]
    most_weights: int  # that a trial may train
    slowness: float = 1.0  # of this machine in the last trial, against the estimate

    def next_point(self, tried: Sequence[TrialRow], seconds: float) -> Point | None:
        """The first idea that fits, with its test and export. A sampler fills in what it lacks."""
        ideas = self.ideas(tried)
        if not any(row.cell.has_score for row in tried) and self.untrained_within(seconds):
            # An NLI checkpoint, even untrained, promises more than a short start on a new head.
            ideas = (point for point in ideas if self.candidate(point).answers)
        return next((point for point in ideas if self.seconds_for(point, tried) <= seconds), None)

    def can_wait(self, tried: Sequence[TrialRow], seconds: float) -> bool:
        """Whether another worker is training a trial that could still be tested and saved here."""
        running = [row.parameters for row in tried if row.state == "running"]
        return bool(running) and seconds > GRACE + max(map(self.closing_seconds, running))

    def untrained_within(self, seconds: float) -> Candidate | None:
        """The best checkpoint that can be scored and saved in time. The quickest may run over."""
        answering = [each for each in self.candidates if each.answers]
        quickest = min(answering, key=Candidate.untrained, default=None)
        fitting = (c for c in answering if c.untrained() <= seconds + GRACE * (c is quickest))
        return max(fitting, key=lambda each: self.merits[each.name], default=None)

    def least_seconds(self) -> float:
        """For any model at all."""
        untrained = [each.untrained() for each in self.candidates if each.answers]
        return min([*untrained, *(self.seconds_for(point, []) for point in self.openings())])

    def promising_point(self, tried: Sequence[TrialRow]) -> Point | None:
        """The next idea, unless so many trials in a row have not beaten the leader."""
        leader = best(row for row in tried if row.cell.has_score)
        ended = (row.trial or 0 for row in tried if row.cell.has_score)
        if leader and sum(trial > (leader.trial or 0) for trial in ended) >= IN_VAIN:
            return None
        return next(self.ideas(tried), None)

    def ideas(self, tried: Sequence[TrialRow]) -> Iterator[Point]:
        """The most promising first. An interrupted trial goes before any new one."""
        if waiting := [row.parameters for row in tried if row.state == "waiting"]:
            return iter(waiting[:1])
        running = next((row for row in tried if row.state == "running"), None)
        leader = best(row for row in tried if row.cell.has_score) or running
        ideas = self._follow_ups(leader, tried) if leader else self.openings()
        known = [row.parameters for row in tried if row.stop_reason != "deadline"]
        new = (point for point in ideas if point not in known and len(tried) < MOST_TRIALS)
        return filter(self._fits_memory, new) if leader else new

    def seconds_for(self, point: Point, tried: Sequence[TrialRow]) -> float:
        """For the trial, and for closing with either it or the leader as the winner."""
        leader = best(row for row in tried if row.cell.has_score)
        endings = [point, leader.parameters] if leader else [point]
        closing = max(map(self.closing_seconds, endings))
        return self.slowness * self.trial_seconds(point, tried) + closing

    def trial_seconds(self, point: Point, tried: Sequence[TrialRow]) -> float:
        frozen = ("encoder", "trained_layers", "train_share")
        is_cached = any(
            all(row.parameters[k] == point[k] for k in frozen) for row in tried if row.epochs
        )
        begun = [row.epochs for row in tried if row.state == "waiting" and row.parameters == point]
        left = max(0.1, 1 - max(begun, default=0) / point["train_epochs"])
        return left * self.candidate(point).trial(self.config(point), is_cached=is_cached)

    def closing_seconds(self, point: Point) -> float:
        return self.slowness * self.candidate(point).closing(point["trained_layers"])

    def candidate(self, point: Point) -> Candidate:
        return next(each for each in self.candidates if each.name == point["encoder"])

    def config(self, point: Point) -> TrialConfig:
        return self.spec.config(point)

    def opening(self, candidate: Candidate, share: float = 1.0) -> Point:
        """The top two layers, for enough epochs to make some hundreds of updates."""
        pairs = share * candidate.pairs["train"]
        batch_size = 32 if pairs >= 2000 else 16
        epochs = math.ceil(OPENING_UPDATES * batch_size / pairs)
        return {
            "encoder": candidate.name,
            **_depth(min(2, *(each.layers for each in self.candidates))),
            "train_epochs": min(max(epochs, 2), 6),
            "batch_size": batch_size,
            "train_share": share,
        }

    def openings(self) -> list[Point]:
        """Each encoder's first trial in every size, the most promising first."""
        points = (point for each in self.candidates for point in self._ever_shorter(each))
        return sorted(points, key=self._promise, reverse=True)

    def contenders(self, seconds: float) -> list[Candidate]:
        """The encoders that could open in so long, and between which only their merits decide."""
        names = {p["encoder"] for p in self.openings() if self.seconds_for(p, []) <= seconds}
        fitting = [each for each in self.candidates if each.name in names]
        return [each for each in fitting if each.answers] or fitting

    def learn(self, scores: Mapping[str, float], pairs: int) -> None:
        """Move the encoders' merits toward the accuracies of their probes on so many pairs."""
        surprises = {name: score - self.merits[name] for name, score in scores.items()}
        weight = pairs / (pairs + PRIOR_PAIRS)
        for name, surprise in surprises.items():
            self.merits[name] += weight * (surprise - fmean(surprises.values()))

    @cached_property
    def merits(self) -> dict[str, float]:
        """The accuracy to expect of each encoder. Only the differences mean anything."""
        return {c.name: TWICE_THE_SIZE * math.log2(c.layers * c.width**2) for c in self.candidates}

    def _promise(self, point: Point) -> tuple[bool, float]:
        """A checkpoint that gives the data's labels goes before any new head."""
        candidate = self.candidate(point)
        work = point["train_share"] * min(
            1, point["train_epochs"] / self.opening(candidate)["train_epochs"]
        )
        return candidate.answers, self.merits[candidate.name] + TWICE_THE_WORK * math.log2(work)

    def _fits_memory(self, point: Point) -> bool:
        return self.candidate(point).weights(self.config(point)) <= self.most_weights

    def _ever_shorter(self, candidate: Candidate) -> Iterator[Point]:
        """Down to two epochs, then on ever fewer pairs, and at last for one epoch."""
        point = self.opening(candidate)
        yield from (point | {"train_epochs": n} for n in range(point["train_epochs"], 1, -1))
        least = max(LEAST_SHARE, FEWEST_PAIRS / candidate.pairs["train"])
        while (share := float(f"{SHRINK * point['train_share']:.2g}")) >= least:
            if self.spec.base.folds > 1:  # every trial must be scored on the same pairs
                break
            yield (point := self.opening(candidate, share) | {"train_epochs": 2})
        yield point | {"train_epochs": 1}

    def _follow_ups(self, leader: TrialRow, tried: Sequence[TrialRow]) -> Iterator[Point]:
        point: Point = leader.parameters
        yield point  # once more, if the clock stopped it
        reached = max(self._promise(row.parameters) for row in tried)
        yield from (each for each in self.openings() if self._promise(each) > reached)
        layers, most = point["trained_layers"], min(each.layers for each in self.candidates)
        if layers < most:  # all the encoders share one space
            yield point | _depth(min([most, *(n for n in RATES if n > layers)]))
        for factor in (2, 0.5):
            if LEAST_RATE <= (rate := point["learning_rate"] * factor) <= MOST_RATE:
                yield point | {"learning_rate": rate}
        yield point | {"train_epochs": min(2 * point["train_epochs"], MOST_EPOCHS)}
        raced = {row.parameters["encoder"] for row in tried}
        yield from (self.opening(each) for each in self.candidates if each.name not in raced)
        yield {name: value for name, value in point.items() if name != "learning_rate"}


def _depth(layers: int) -> Point:
    rate = next((rate for most, rate in RATES.items() if layers <= most), min(RATES.values()))
    return {"trained_layers": layers, "learning_rate": rate}
