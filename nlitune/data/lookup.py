"""Which row of an embedding stands for a word."""

from collections.abc import Iterable, Mapping, Sequence


def without_case(word: str) -> str:
    return word.lower()


class Lookup:
    """Finds a word as written, else in another case, else through the substitutions.

    Among other cases the earliest row wins, since vector files list the commonest words first.

    >>> Lookup(["Paris", "PARIS", "the"], {"teh": "the"}).rows(["paris", "teh", "cat"])
    [0, 2, None]
    """

    def __init__(self, words: Sequence[str], substitutions: Mapping[str, str]) -> None:
        backwards = list(enumerate(words))[::-1]
        self._written = {word: row for row, word in backwards}
        self._any_case = {without_case(word): row for row, word in backwards}
        self._substitutions = {without_case(word): to for word, to in substitutions.items()}

    def row(self, word: str) -> int | None:
        """The position of the word's vector, or None if it has none."""
        for form in (word, self._substitutions.get(without_case(word))):
            if form and (row := self._written.get(form, self._in_any_case(form))) is not None:
                return row
        return None

    def rows(self, words: Iterable[str]) -> list[int | None]:
        return [self.row(word) for word in words]

    def _in_any_case(self, word: str) -> int | None:
        return self._any_case.get(without_case(word))
