"""A report on some results: its findings, its page and its files."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from nlitune.analysis.curves import Curves
from nlitune.analysis.points import numeric, varying
from nlitune.analysis.result import Analysis
from nlitune.analysis.setups import Setup, split_setups
from nlitune.analysis.tables import Tables, compute_tables
from nlitune.errors import NlituneError, suggest
from nlitune.home import atomic_write
from nlitune.phrases import count
from nlitune.report import sections
from nlitune.report.display import display
from nlitune.report.figures.style import Figure
from nlitune.report.findings import Finding, findings_across, findings_of
from nlitune.report.latex import latex_table
from nlitune.results.tables import Results
from nlitune.spreadsheet import write_csv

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


@dataclass(frozen=True, eq=False)
class Report:
    setups: list[Setup]
    curves: Curves
    tables: Tables
    surface: Sequence[str] | None = None
    attention: Figure | None = None

    @classmethod
    def of(
        cls,
        results: Results,
        *,
        replay_seeds: int | None = None,
        surface: Sequence[str] | None = None,
        attention: Figure | None = None,
    ) -> "Report":
        if results.trials.empty:
            raise NlituneError("There are no trials to analyse yet. Run `nlitune optimize` first.")
        setups, curves = split_setups(results.trials), Curves(results.curves)
        if surface is not None:
            _check_surface(surface, setups)
        tables = compute_tables(setups, curves, results.predictions, replay_seeds=replay_seeds)
        return cls(setups, curves, tables, surface, attention)

    @cached_property
    def findings(self) -> dict[str, list[Finding]]:
        """Each setup's findings."""
        return {setup.name: findings_of(setup, self.tables) for setup in self.setups}

    @cached_property
    def across(self) -> list[Finding]:
        return findings_across(self.tables)

    def analysis(self, page: Path | None = None) -> Analysis:
        def label(setup: str) -> str:
            return f"[{setup}] " if len(self.setups) > 1 else ""

        every = [label(name) + f.text for name, found in self.findings.items() for f in found]
        every += [finding.text for finding in self.across]
        return Analysis(self._summary(), tuple(every), dict(self.tables), page)

    def file(self, name: str) -> str | None:
        """The text of one of the report's files, or None if there is no such file."""
        if name == PAGE:
            return self._page
        stem, _, kind = name.rpartition(".")
        if stem not in self.tables or kind not in ("csv", "tex"):
            return None
        if kind == "tex":
            return latex_table(display(stem, self.tables[stem]))
        write_csv(self.tables[stem], text := io.StringIO())
        return text.getvalue()

    def write(self, folder: Path) -> Path:
        """Write every file, empty tables too, so that none is left over from an earlier report."""
        try:
            for name in self._file_names():
                with atomic_write(folder / name) as scratch:
                    scratch.write_text(self.file(name) or "", "utf-8", newline="\n")
        except OSError as error:
            raise NlituneError(f"Cannot write the report to {folder}: {error.strerror}.") from None
        return folder / PAGE

    def _file_names(self) -> Iterator[str]:
        yield PAGE
        yield from (f"{name}.{kind}" for name in self.tables for kind in ("csv", "tex"))

    def _summary(self) -> str:
        """The largest setup's main findings and cautions, and a line for each other setup."""
        (name, main), *others = self.findings.items()
        lines = [f"Setup: {name}"]
        lines += [
            ("! " if f.kind == "caution" else "- ") + f.text for f in main if f.kind != "detail"
        ]
        if others:
            lines += ["", "Other setups, each analysed apart:"]
            lines += [f"- {name}: {found[0].text}" for name, found in others]
        if shared := [f"- {f.text}" for f in self.across if f.kind == "main"]:
            lines += ["", "Side by side:", *shared]
        return "\n".join(lines)

    @cached_property
    def _page(self) -> str:
        return templates.get_template("report.html").render(
            setups=self.setups,
            short_names=_distinguishing([setup.name for setup in self.setups]),
            findings=self.findings,
            across_findings=self.across,
            sections={
                setup.name: sections.setup_sections(setup, self.tables, self.curves, self.surface)
                for setup in self.setups
            },
            across=sections.across_blocks(self.setups, self.tables, self.curves, self.attention),
            titles=sections.TITLES,
            datasets=sorted(self.tables["coverage"]["dataset"].unique()),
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
