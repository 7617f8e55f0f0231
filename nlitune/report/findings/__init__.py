"""What the tables say: each finding as a code, its values and a plain sentence."""

from dataclasses import replace
from types import ModuleType

from nlitune.analysis.setups import Setup
from nlitune.report.findings import across, extent, search, transfer, tuning, winners
from nlitune.report.findings.finding import Finding
from nlitune.report.tables import Tables

__all__ = ["Finding", "all_findings"]


def all_findings(setups: list[Setup], tables: Tables) -> list[Finding]:
    """In the order of the report: of all the trials, of each setup, and of setups side by side."""
    found = _about(tables, "", extent, winners)
    for setup in setups:
        topics = [extent] * (len(setups) > 1) + [tuning, transfer, search] * (
            len(setup.finished) > 0
        )
        found += _about(tables.of(setup), setup.name, *topics)
    return found + _about(tables, "", across)


def _about(tables: Tables, setup: str, *topics: ModuleType) -> list[Finding]:
    return [
        replace(finding, topic=topic.__name__.rpartition(".")[2], setup=setup)
        for topic in topics
        for finding in topic.findings(tables)
    ]
