"""What `analyze` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd


@dataclass(frozen=True, eq=False)
class Analysis:
    """The findings and tables of a set of trials.

    >>> analysis = nlitune.analyze("thesis")
    >>> analysis.tables["spearman"].query("model == 'all'")

    Attributes:
        summary: The main findings, as `nlitune analyze` prints them.
        findings: Every finding, in plain sentences. Where the trials ran under several setups,
            each starts with its setup's name in brackets.
        tables: Each table under the name of its CSV file, such as "spearman" or "ranges".
        report: The path of `report.html`, if one was written.
    """

    summary: str = field(repr=False)
    findings: tuple[str, ...] = field(repr=False)
    tables: Mapping[str, pd.DataFrame] = field(repr=False)
    report: Path | None = None

    def __str__(self) -> str:
        return self.summary
