"""The order of parameters. It imports nothing, because the command line needs it at start-up."""

THESIS_AXES = ("learning_rate", "hidden_size")
"""The two parameters that the thesis searches, both on a log scale."""


def by_thesis_order(name: str) -> tuple[int, str]:
    """A sort key: learning rate, hidden size, then the other parameters by name."""
    return THESIS_AXES.index(name) if name in THESIS_AXES else len(THESIS_AXES), name
