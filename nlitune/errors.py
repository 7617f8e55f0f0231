"""The errors that a user can act on."""

import difflib
import numbers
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


def require_at_least(least: int, name: str, value: float | None, most: float = 2**63) -> None:
    """Refuse an option's value, unless it is None."""
    option = "--" + name.replace("_", "-")
    if value is not None and not isinstance(value, numbers.Real):
        raise NlituneError(f"{option} must be a number, not {value!r}.")
    if value is not None and not least <= value <= most:
        bound = f"at most {most:,}" if value > most else f"at least {least}"
        raise NlituneError(f"{option} must be {bound}, not {value}.")


def require_whole(least: int, name: str, value: int | None, most: float = 2**63) -> None:
    """The same for a count."""
    require_at_least(least, name, value, most)
    if not isinstance(value, numbers.Integral | None):
        raise NlituneError(f"--{name.replace('_', '-')} must be a whole number, not {value}.")
