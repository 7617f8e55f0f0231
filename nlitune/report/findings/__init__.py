"""What the tables say, in plain sentences."""

from nlitune.analysis.setups import Setup
from nlitune.analysis.tables import Tables
from nlitune.report.findings import across, search, transfer, tuning, winners
from nlitune.report.findings.wording import Finding

__all__ = ["Finding", "findings_across", "findings_of"]


def findings_of(setup: Setup, tables: Tables) -> list[Finding]:
    """One setup's findings, in the order of the report."""
    own = tables.of(setup)
    if setup.finished.empty:
        return list(tuning.extent(own))
    return [
        *tuning.extent(own),
        *tuning.findings(own),
        *transfer.findings(own),
        *search.findings(own),
        *winners.findings(own),
    ]


def findings_across(tables: Tables) -> list[Finding]:
    """The findings that set several setups, or the CALYPSO family's models, side by side."""
    return list(across.findings(tables))
