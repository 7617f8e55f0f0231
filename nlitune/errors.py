"""The errors that a user can act on."""

import difflib
from collections.abc import Iterable


class NlituneError(Exception):
    """A mistake or an obstacle, with a message that names the cause and the way out."""


class InputUnavailableError(NlituneError):
    """A corpus or a vector file is not on this machine and cannot be downloaded."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `word`, or else lists the names."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(word, names, n=1):
        return f'Did you mean "{nearest[0]}"?'
    more = ", ..." if len(names) > 20 else "."
    return f"Choose from {', '.join(names[:20])}{more}" if names else "There are none."


def require_at_least(least: int, name: str, value: float | None) -> None:
    """Refuse an option's value, unless it is None."""
    if value is not None and not least <= value < float("inf"):
        raise NlituneError(f"--{name.replace('_', '-')} must be at least {least}, not {value}.")
