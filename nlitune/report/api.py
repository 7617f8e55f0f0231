"""`analyze`, for the callers that have yet to import it from `nlitune.reporting`."""

from nlitune.reporting import analyze

__all__ = ["analyze"]
