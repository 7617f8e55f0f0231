"""What the report and the terminal both say of a winner: its dev set's leak, and a wider grid."""

import json
import math
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence

from nlitune.analysis.edges import Axes, beyond
from nlitune.specs.axes import by_thesis_order
from nlitune.specs.spec import Parameters

LEAK_LIMIT = 0.05
"""Above this share of dev pairs that are training pairs too, the dev set rewards memory."""

EXTEND = (
    "A winner lies on the grid's edge. To look beyond it, add this table to your nlitune.toml and "
    "run the command, which trains only the new cells. In Python, pass the table as space=."
)
NOTHING_LEARNT = (
    "Try more epochs, higher learning rates, or --metric f1 if one class is much the commonest."
)
_DEFAULTS = {"pruner": "none", "precision": "float32", "metric": "loss", "seeds": 1}


def leaks_badly(leaked: float | None, dev_pairs: float | None) -> bool:
    """Whether the dev pairs that leak were counted, and are enough to matter."""
    return leaked is not None and dev_pairs is not None and leaked > LEAK_LIMIT * dev_pairs


def leak_warning(dataset: str, leaked: int, dev_pairs: int) -> str:
    return (
        f"{dataset}'s dev set leaks: {leaked:,} of its {dev_pairs:,} pairs are training pairs, so "
        f"it picks winners badly. A new study, under another --tag, trains without them unless "
        "remove_leaks is false."
    )


def wider_grid(
    space: str,
    winners: Iterable[tuple[str, Parameters, Axes]],
    options: Mapping[str, object],
    where: Sequence[str] = (),
) -> str:
    """A `[spaces]` table that reaches one step past the winners, and the command that runs it.

    Each winner comes with its study's base name and its grid. `where` holds the options that name
    the database and the configuration. The text is empty if no grid can be widened.
    """
    studies, axes = [], dict[str, set[object]]()
    for study, point, grid in winners:
        if added := beyond(point, grid):
            studies += ["--study", study]
            for name, values in grid.items():
                axes.setdefault(name, set()).update(values, [added[name]] if name in added else [])
    if not studies:
        return ""
    stem = re.sub(r"(_\d+)?(\W.*)?$", "", space) or "grid"
    name = f"{stem}_{math.prod(map(len, axes.values()))}"
    given = {key: value for key, value in options.items() if value and value != _DEFAULTS.get(key)}
    flags = [word for key, value in given.items() for word in (f"--{key}", str(value))]
    lines = [
        f"{_key(key)} = {json.dumps(sorted(values, key=_numbers_first), ensure_ascii=False)}"
        for key, values in sorted(axes.items(), key=lambda axis: by_thesis_order(axis[0]))
    ]
    command = shlex.join(["nlitune", "optimize", *studies, "--space", name, *flags, *where])
    return "\n".join([f"[spaces.{name}]", *lines, "", command])


def _key(name: str) -> str:
    """TOML wants quotes round a name with a dot, a space or an accent."""
    return name if re.fullmatch(r"[\w-]+", name, re.ASCII) else json.dumps(name, ensure_ascii=False)


def _numbers_first(value: object) -> tuple[bool, object]:
    return isinstance(value, str), value
