"""A report on some results: its findings, its page and its files."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs

from nlitune.analysis.curves import Curves
from nlitune.analysis.points import numeric, varying
from nlitune.analysis.setups import Setup, split_setups
from nlitune.errors import NlituneError, suggest
from nlitune.evaluation.display import points
from nlitune.evaluation.entries import rank_entries
from nlitune.evaluation.leaderboard import compared
from nlitune.home import atomic_write
from nlitune.phrases import count
from nlitune.report import first_screen, sections
from nlitune.report.advice import EXTEND
from nlitune.report.figures.style import Figure
from nlitune.report.findings import Finding, all_findings
from nlitune.report.findings.wording import listing
from nlitune.report.result import Analysis
from nlitune.report.tables import compute_tables
from nlitune.report.tunings import tuned_studies, with_tunings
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
templates.filters["points"] = points
templates.filters["slug"] = lambda name: name.replace(", ", ",").replace(" ", "-")
templates.globals["EXTEND"] = EXTEND
templates.tests["known"] = pd.notna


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
        entries = rank_entries(results, setups)
        self.board = compared(entries)
        self.board_tables = sections.board_tables(self.board)
        self.tables = compute_tables(
            setups, entries, curves, results.predictions, replay_seeds=replay_seeds
        )
        self.states = status.studies if status else []
        self.unfinished = [study for study in self.states if study.state != "done"]
        self.tuned = tuned_studies(self.states, setups)

    @cached_property
    def findings(self) -> list[Finding]:
        return with_tunings(all_findings(self.setups, self.tables), self.tuned)

    def analysis(self, page: Path | None = None) -> Analysis:
        several = len(self.setups) > 1
        texts = tuple(f"[{f.setup}] " * (several and f.setup != "") + f.text for f in self.findings)
        opening, screen = self._opening(), self._screen(self.setups[0])
        inline = templates.get_template("inline.html").render(opening=opening, screen=screen)
        tables = {name: table.infer_objects() for name, table in self.tables.items()}
        summary = self._summary(opening, screen)
        return Analysis(summary, texts, tables, page, tuple(self.findings), inline)

    def file(self, name: str) -> str | None:
        """The text of one of the report's files, or None if there is no such file."""
        if name == PAGE:
            return self._page
        stem, _, kind = name.rpartition(".")
        table = self.tables.on_page(stem) if stem in self.tables else self.board_tables.get(stem)
        return table.file(kind) if table else None

    def write(self, folder: Path) -> Path:
        """Write every file, empty tables too, so that none is left over from an earlier report."""
        stems = (*self.tables, *self.board_tables)
        try:
            for name in (PAGE, *(f"{stem}.{kind}" for stem in stems for kind in ("csv", "tex"))):
                with atomic_write(folder / name) as scratch:
                    scratch.write_text(self.file(name) or "", "utf-8", newline="\n")
        except OSError as error:
            raise NlituneError(f"Cannot write the report to {folder}: {error.strerror}.") from None
        return folder / PAGE

    def _opening(self) -> dict[str, Any]:
        """What holds whichever setup is chosen."""
        findings = [found for found in self.findings if not found.setup]
        return {
            "findings": findings,
            "answers": first_screen.answers(findings),
            "standings": first_screen.standings(self.tables["contenders"]),
        }

    def _screen(self, setup: Setup) -> dict[str, Any]:
        """What needs studies that ran alike."""
        findings = [found for found in self.findings if found.setup == setup.name]
        extent = [found.text for found in findings if found.code == "extent"]
        is_unfinished = self.tables.of(setup)["coverage"][["running", "missing"]].any(axis=None)
        where = self.states[0].options if self.states else ()
        return {
            "name": setup.name,
            "lead": " ".join([f"Setup: {setup.name}.", *extent]),
            "findings": findings,
            "answers": first_screen.answers(findings),
            "panels": first_screen.panels(setup),
            "extension": "" if is_unfinished else first_screen.extension(setup, where),
        }

    def _summary(self, opening: dict[str, Any], screen: dict[str, Any]) -> str:
        """The first screen in words."""
        findings, others = opening["findings"], self.setups[1:]
        lines = [findings[0].text]
        if states := Counter(study.state for study in self.unfinished):
            tally = listing(f"{count(n, 'study')} {state}" for state, n in states.items())
            lines.append(f"! Unfinished: {tally}. `nlitune status` says more.")
        else:
            lines += [f"! {found.text}" for found in findings if found.code == "unfinished"]
        lines += [*_in_words(opening), "", screen["lead"], *_in_words(screen)]
        if extension := screen["extension"]:
            lines += ["", EXTEND, "", textwrap.indent(extension, "    ")]
        if others:
            lines += ["", f"The report has these answers for {count(len(others), 'more setup')}."]
        return "\n".join(lines)

    @cached_property
    def _page(self) -> str:
        tables, curves = self.tables, self.curves
        screens = [
            self._screen(s)
            | {"sections": sections.setup_sections(s, tables.of(s), curves, self.surface)}
            for s in self.setups
        ]
        return templates.get_template("report.html").render(
            opening=self._opening() | {"sections": sections.opening_sections(tables, self.board)},
            screens=screens,
            tuned=self.tuned,
            closing=sections.closing_sections(self.setups, tables, curves, self.attention),
            short_names=_distinguishing([setup.name for setup in self.setups]),
            unfinished=self.unfinished,
            titles=sections.TITLES,
            best=tables.objective_words["best"],
            version=version("nlitune"),
            plotly=get_plotlyjs(),
        )


def _in_words(part: dict[str, Any]) -> Iterator[str]:
    """Some answers with their caveats. A leak is always named, whatever else is wrong."""
    for answer in part["answers"]:
        found = answer.finding
        yield from ("", " ".join([answer.question, *found.headline]).strip(), f"  {found.text}")
        for other in (each for each in part["findings"] if each.topic == found.topic):
            if other is answer.caveat or other.code in ("settings", "leak"):
                yield f"  {'! ' * (other.kind == 'caution')}{other.text}"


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
