"""A finding: a code, the values behind it, and a sentence."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

CLOSE_ENOUGH = 0.005  # of accuracy


@dataclass(frozen=True)
class Finding:
    """One thing that the trials show.

    Attributes:
        code: What was found, such as "transfer_beats_rule". It outlasts changes of wording.
        values: The numbers and names behind the text. Accuracies are fractions.
        kind: A topic has one `answer`. Its `caution`s limit that, the gravest first.
        headline: An answer's number, and what it measures.
        setup: Empty for a finding that spans the setups, such as which model won.
    """

    code: str
    text: str
    values: Mapping[str, Any]
    kind: Literal["answer", "caution", "detail"]
    headline: tuple[str, str] = ("", "")
    topic: str = ""
    setup: str = ""


def answer(code: str, text: str, headline: tuple[str, str] = ("", ""), **values: Any) -> Finding:
    return Finding(code, text, values, "answer", headline)


def caution(code: str, text: str, **values: Any) -> Finding:
    return Finding(code, text, values, "caution")


def detail(code: str, text: str, **values: Any) -> Finding:
    return Finding(code, text, values, "detail")
