"""What the tables say: each finding as a code, its values and a plain sentence."""

from dataclasses import replace

from nlitune.analysis.setups import Setup
from nlitune.report.findings import across, extent, search, transfer, tuning, winners
from nlitune.report.findings.finding import Finding
from nlitune.report.tables import Tables

__all__ = ["Finding", "findings_across", "findings_of"]


def findings_of(setup: Setup, tables: Tables) -> list[Finding]:
    """One setup's findings, from its own tables, in the order of the report."""
    topics = [extent] if setup.finished.empty else [extent, winners, tuning, transfer, search]
    return [
        replace(finding, topic=topic.__name__.rpartition(".")[2], setup=setup.name)
        for topic in topics
        for finding in topic.findings(tables)
    ]


def findings_across(tables: Tables) -> list[Finding]:
    """The findings that set several setups, or the CALYPSO family's models, side by side."""
    return [replace(finding, topic="across") for finding in across.findings(tables)]
