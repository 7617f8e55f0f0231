"""What `analyze` returns."""

import html
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from nlitune.report.findings import Finding


@dataclass(frozen=True, eq=False)
class Analysis:
    """The findings and tables of a set of trials. A notebook shows the report's first screen.

    Attributes:
        summary: The main findings, as `nlitune analyze` prints them.
        findings: Every finding, in plain sentences. Where the trials ran under several setups,
            each starts with its setup's name in brackets.
        tables: Each table under the name of its CSV file, such as "spearman" or "ranges".
        report: The path of `report.html`, if one was written.
        coded: The same findings for programs, each with its `code`, `values` and `setup`.
    """

    summary: str = field(repr=False)
    findings: tuple[str, ...] = field(repr=False)
    tables: Mapping[str, pd.DataFrame] = field(repr=False)
    report: Path | None = None
    coded: tuple[Finding, ...] = field(default=(), repr=False)
    _first_screen: str = field(default="", repr=False)

    def __str__(self) -> str:
        return self.summary

    def _repr_html_(self) -> str:
        # In a frame, so that its style and the notebook's leave each other alone.
        return (
            f'<iframe title="Tuning report" srcdoc="{html.escape(self._first_screen)}" '
            'style="width: 100%; height: 820px; border: 0" '
            'onload="style.height = contentDocument.documentElement.scrollHeight + `px`"></iframe>'
        )
