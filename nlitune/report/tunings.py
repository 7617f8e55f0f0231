"""The report's part on a study that `tune` has ended."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from nlitune import phrases
from nlitune.analysis.points import point_text
from nlitune.analysis.setups import Setup
from nlitune.evaluation.display import points
from nlitune.home import Home
from nlitune.metrics import METRICS
from nlitune.report.display import PageTable
from nlitune.report.figures import style
from nlitune.report.findings.finding import Finding, answer, caution
from nlitune.report.findings.wording import change
from nlitune.report.sections import FigureGroup
from nlitune.results.ranking import ranked
from nlitune.results.status import StudyStatus
from nlitune.results.tunings import Findings, read_findings
from nlitune.specs.study import ENCODER
from nlitune.table import Table
from nlitune.tuning.outcome import errors_of, gain_sentence, scores_table


@dataclass(frozen=True, eq=False)
class TunedStudy:
    name: str
    setup: Setup
    found: Findings

    @property
    def trials(self) -> pd.DataFrame:
        """The finished ones, in the order in which they ran."""
        trials = self.setup.finished[self.setup.finished["study"] == self.name]
        encoders = [values.get(ENCODER, "") for values in trials["values"]]
        return trials.assign(encoder=encoders).sort_values("trial")

    def blocks(self) -> list[FigureGroup | PageTable]:
        scores = scores_table(self.found)
        rows = pd.DataFrame(scores.rows, columns=scores.headings)
        return [
            PageTable("tune_scores", scores, True, rows),
            *self._progress(),
            self._encoders(),
            self._confusion(),
            self._errors(),
        ]

    def _progress(self) -> Iterator[FigureGroup]:
        if (trials := self.trials).empty:
            return
        metric, colours = self.setup.metric, style.colours(trials["encoder"])
        scale, unit = (100, " (%)") if "%" in metric.form else (1, "")
        seconds, scores = trials["seconds"].fillna(0).cumsum(), scale * trials[metric.column]
        best = scale * metric.sign * trials["dev_score"].cummin().ffill()
        traces = [style.line(seconds, best, "best so far", style.GREY, shape="hv")]
        traces += [
            style.marks(seconds[own.index], scores[own.index], name, colours[name], size=10)
            | {"text": style.texts(own["point"]), "hoverinfo": "x+y+text"}
            for name, own in trials.groupby("encoder")
        ]
        x = style.axis("Seconds of training", rangemode="tozero")
        figure = style.figure(traces, x, f"Dev {metric.noun}{unit}", height=320)
        caption = "Each dot is a trial's end, with the trials taken one after another."
        yield FigureGroup("The best score against time", caption, [("", figure)], False)

    def _encoders(self) -> PageTable:
        metric, by_encoder = self.setup.metric, self.trials.groupby("encoder")
        best = ranked(self.trials).drop_duplicates("encoder").set_index("encoder")
        rows = best[[metric.column]].assign(
            trials=by_encoder.size(),
            seconds=by_encoder["seconds"].sum(),
            point=[point_text({k: v[k] for k in v if k != ENCODER}) for v in best["values"]],
        )
        table = Table(
            "The encoders side by side",
            "Each encoder's best trial. One that had more trials or more pairs had more chances.",
            ["encoder", metric.title, "trials", "time", "settings"],
            [
                [name, metric.text(score), str(trials), phrases.duration(seconds), point]
                for name, score, trials, seconds, point in rows.itertuples()
            ],
            text_columns=(0, 4),
        )
        return PageTable("tune_encoders", table, True, rows.reset_index())

    def _confusion(self) -> PageTable:
        counts = pd.DataFrame.from_dict(self.found.confusion, "index")
        table = Table(
            "Confusion matrix",
            "Test pairs, with a row for each gold label and a column for each predicted one.",
            ["gold", *counts.columns],
            [[label, *(f"{n:,}" for n in row)] for label, *row in counts.itertuples()],
        )
        rows = counts.reset_index(names="gold", allow_duplicates=True)
        return PageTable("tune_confusion", table, True, rows)

    def _errors(self) -> PageTable:
        errors = errors_of(self.found)
        table = Table(
            "The dev pairs that it got wrong",
            "The most confident first, which is where wrong labels are likeliest.",
            [*errors.columns[:-1], "confidence (%)"],
            [[*texts, points(share)] for *texts, share in errors.itertuples(index=False)],
            text_columns=range(4),
        )
        return PageTable("tune_errors", table, True, errors)


def tuned_studies(states: Sequence[StudyStatus], setups: Sequence[Setup]) -> list[TunedStudy]:
    home, studies = Home.locate(), [state.study for state in states]
    setup_of = {name: setup for setup in setups for name in setup.trials["study"].unique()}
    return [
        TunedStudy(study.name, setup_of[study.name], found)
        for study in studies
        if study.name in setup_of and (found := read_findings(home, study.uuid))
    ]


def with_tunings(findings: list[Finding], studies: Sequence[TunedStudy]) -> list[Finding]:
    """What `tune` knows and its trials do not: its gain, or that it trained in vain."""
    told = list(findings)
    for study in studies:
        found = study.found
        if found.trial is None:
            text = (
                f"tune kept the untrained {found.winner[ENCODER]} in {study.name}, since no trial "
                f"beat it on dev. It has a test accuracy of {points(found.test['accuracy'])}%."
            )
            first = next(at for at, each in enumerate(told) if each.topic == "winners")
            told.insert(first + 1, replace(caution("untrained", text), topic="winners"))
        elif gain := found.gain:
            headline = change(gain.difference), f"points of test {METRICS[gain.metric].noun}"
            text = f"On {study.trials['dataset'].iloc[0]}: {gain_sentence(gain)}"
            own = answer("tune_gain", text, headline, study=study.name, **dict(gain))
            own = replace(own, topic="tuning", setup=study.setup.name)
            told = [own if (f.code, f.setup) == ("no_tuning", own.setup) else f for f in told]
    return told
