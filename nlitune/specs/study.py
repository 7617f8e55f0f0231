"""A study's settings: everything but the data that decides its results."""

import hashlib
from collections.abc import Iterator
from typing import Any

from nlitune.specs.models import ModelSpec
from nlitune.specs.protocols import Protocol
from nlitune.specs.spaces import Space
from nlitune.specs.spec import Spec


class StudySpec(Spec):
    """A study stores these, so they are part of its format."""

    name: str
    dataset: str
    language: str
    model: ModelSpec
    embedding: str
    sampler: str
    space: Space
    protocol: Protocol  # with the epoch cap applied
    pruner: str
    seed: int
    tag: str

    @property
    def base_name(self) -> str:
        return f"{self.dataset}-{self.model.name}-{self.embedding}"

    @property
    def fingerprint(self) -> str:
        """Tells apart two spaces, or two protocols, that went by one name at different times."""
        # Without defaults, so that a key added in a later release changes no fingerprint.
        space, protocol = (
            part.model_dump_json(exclude_defaults=True) for part in (self.space, self.protocol)
        )
        # The letter keeps a spreadsheet from reading the digits as a number.
        return "s" + hashlib.sha256((space + protocol).encode()).hexdigest()[:8]

    def differences(self, other: "StudySpec") -> dict[str, tuple[Any, Any]]:
        """Each setting that would change the results, with its value here and in `other`."""
        # A model's default space and protocol matter only through the ones that they select.
        ignored = {"name": True, "model": {"space", "protocol"}}
        here, there = (
            dict(_leaves(settings.model_dump(mode="json", by_alias=True, exclude=ignored)))  # type: ignore[arg-type]
            for settings in (self, other)
        )
        pairs = {key: (here.get(key), there.get(key)) for key in sorted(here | there)}
        return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _leaves(table: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, prefix if key == "axes" else f"{prefix}{key}.")
        else:
            yield prefix + key, value
