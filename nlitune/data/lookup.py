"""Which row of an embedding stands for a word."""

from collections.abc import Iterable, Mapping, Sequence


class Lookup:
    """Finds a word as written, else in another case, else through the substitutions.

    Among other cases the earliest row wins, since vector files list the commonest words first.

    >>> Lookup(["Paris", "PARIS", "the"], {"teh": "the"}).rows(["paris", "teh", "cat"])
    [0, 2, None]
    """

    def __init__(self, words: Sequence[str], substitutions: Mapping[str, str]) -> None:
        backwards = list(enumerate(words))[::-1]
        self._written = {word: row for row, word in backwards}
        self._any_case = {word.lower(): row for row, word in backwards}
        self._substitutions = {word.lower(): to for word, to in substitutions.items()}

    def row(self, word: str) -> int | None:
        """The position of the word's vector, or None if it has none."""
        for form in (word, self._substitutions.get(word.lower())):
            if form and form.lower() in self._any_case:
                return self._written.get(form, self._any_case[form.lower()])
        return None

    def rows(self, words: Iterable[str]) -> list[int | None]:
        return [self.row(word) for word in words]
