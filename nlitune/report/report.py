"""A report on some results: its findings, its page and its files."""

import math
import textwrap
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from plotly.offline import get_plotlyjs

from nlitune.analysis.curves import Curves
from nlitune.analysis.points import numeric, varying
from nlitune.analysis.setups import Setup, split_setups
from nlitune.errors import NlituneError, suggest
from nlitune.evaluation.leaderboard import leaderboard
from nlitune.home import atomic_write
from nlitune.phrases import count
from nlitune.report import first_screen, sections
from nlitune.report.advice import EXTEND
from nlitune.report.figures.style import Figure
from nlitune.report.findings import Finding, findings_across, findings_of
from nlitune.report.findings.wording import listing
from nlitune.report.result import Analysis
from nlitune.report.tables import compute_tables
from nlitune.results.status import Status
from nlitune.results.tables import Results

PAGE = "report.html"

templates = jinja2.Environment(
    loader=jinja2.PackageLoader("nlitune.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
templates.filters["counted"] = count
templates.filters["slug"] = lambda name: name.replace(", ", ",").replace(" ", "-")
templates.globals["EXTEND"] = EXTEND
templates.tests["known"] = math.isfinite


class Report:
    def __init__(
        self,
        results: Results,
        *,
        status: Status | None = None,
        replay_seeds: int | None = None,
        surface: Sequence[str] | None = None,
        attention: Figure | None = None,
    ) -> None:
        trials = results.trials
        if trials.empty:
            raise NlituneError("There are no trials to analyse yet. Run `nlitune optimize` first.")
        setups, curves = split_setups(trials), Curves(results.curves)
        if not setups:
            raise NlituneError("These trials only confirm a winner. Select its search as well.")
        if surface is not None:
            _check_surface(surface, setups)
        self.setups, self.curves, self.surface, self.attention = setups, curves, surface, attention
        self.board = leaderboard(results, setups)
        confirmed = self.board.entries[self.board.entries["confirmed"].astype(bool)]
        self.tables = compute_tables(
            setups, curves, results.predictions, replay_seeds=replay_seeds, confirmed=confirmed
        )
        self.by_setup = {s.name: self.tables.of(s) if setups[1:] else self.tables for s in setups}
        self.states = status.studies if status else []
        self.unfinished = [study for study in self.states if study.state != "done"]

    @cached_property
    def findings(self) -> list[Finding]:
        each = [found for s in self.setups for found in findings_of(s, self.by_setup[s.name])]
        return [*each, *findings_across(self.tables)]

    def analysis(self, page: Path | None = None) -> Analysis:
        several = len(self.setups) > 1
        texts = tuple(f"[{f.setup}] " * (several and f.setup != "") + f.text for f in self.findings)
        screen = self._first_screen(self.setups[0])
        inline = templates.get_template("inline.html").render(screen=screen)
        tables = {name: table.infer_objects() for name, table in self.tables.items()}
        return Analysis(self._summary(screen), texts, tables, page, tuple(self.findings), inline)

    def file(self, name: str) -> str | None:
        """The text of one of the report's files, or None if there is no such file."""
        if name == PAGE:
            return self._page
        stem, _, kind = name.rpartition(".")
        return self.tables.on_page(stem).file(kind) if stem in self.tables else None

    def write(self, folder: Path) -> Path:
        """Write every file, empty tables too, so that none is left over from an earlier report."""
        try:
            for name in (PAGE, *(f"{t}.{kind}" for t in self.tables for kind in ("csv", "tex"))):
                with atomic_write(folder / name) as scratch:
                    scratch.write_text(self.file(name) or "", "utf-8", newline="\n")
        except OSError as error:
            raise NlituneError(f"Cannot write the report to {folder}: {error.strerror}.") from None
        return folder / PAGE

    def _first_screen(self, setup: Setup) -> dict[str, Any]:
        findings = [found for found in self.findings if found.setup == setup.name]
        is_unfinished = any(found.code == "unfinished" for found in findings)
        where = self.states[0].options if self.states else ()
        return {
            "name": setup.name,
            "metric": setup.metric,
            "findings": findings,
            "answers": first_screen.answers(findings),
            "panels": first_screen.panels(setup, self.by_setup[setup.name]),
            "extension": "" if is_unfinished else first_screen.extension(setup, where),
        }

    def _summary(self, screen: dict[str, Any]) -> str:
        """The first screen in words. A leak is always named, whatever else is wrong."""
        findings, others = screen["findings"], self.setups[1:]
        lines = [f"{findings[0].text} Setup: {screen['name']}."]
        if states := Counter(study.state for study in self.unfinished):
            tally = listing(f"{count(n, 'study')} {state}" for state, n in states.items())
            lines.append(f"! Unfinished: {tally}. `nlitune status` says more.")
        else:
            lines += [f"! {found.text}" for found in findings if found.code == "unfinished"]
        for answer in screen["answers"]:
            found = answer.finding
            lines += ["", " ".join([answer.question, *found.headline]).strip(), f"  {found.text}"]
            lines += [
                f"  ! {f.text}"
                for f in findings
                if f is answer.caveat or (f.topic, f.code) == (found.topic, "leak")
            ]
        if extension := screen["extension"]:
            lines += ["", EXTEND, "", textwrap.indent(extension, "    ")]
        if others:
            lines += ["", f"The report has {count(len(others), 'more setup')}, analysed apart."]
        return "\n".join(lines)

    @cached_property
    def _page(self) -> str:
        screens = [
            self._first_screen(s)
            | {
                "sections": sections.setup_sections(
                    s, self.by_setup[s.name], self.curves, self.surface
                )
            }
            for s in self.setups
        ]
        return templates.get_template("report.html").render(
            screens=screens,
            short_names=_distinguishing([setup.name for setup in self.setups]),
            unfinished=self.unfinished,
            across=[found for found in self.findings if not found.setup],
            shared=sections.shared_sections(
                self.setups, self.tables, self.curves, self.board, self.attention
            ),
            titles=sections.TITLES,
            best=self.tables.objective_words["best"],
            version=version("nlitune"),
            plotly=get_plotlyjs(),
        )


def _distinguishing(names: Sequence[str]) -> list[str]:
    """The setups' names without the parts that all of them have, unless nothing would be left."""
    parts = [name.split(", ") for name in names]
    common = set(parts[0]).intersection(*parts)
    return [", ".join([part for part in own if part not in common] or own) for own in parts]


def _check_surface(axes: Sequence[str], setups: list[Setup]) -> None:
    if isinstance(axes, str) or len(axes) != 2 or axes[0] == axes[1]:
        raise NlituneError(f"A surface needs the names of two different parameters, not {axes!r}.")
    known = {name for setup in setups for name in numeric(varying(setup.complete))}
    for name in axes:
        if name not in known:
            raise NlituneError(
                f'No study varies a numeric parameter "{name}". {suggest(name, known)}'
            )
