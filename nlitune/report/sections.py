"""What the report shows, and in what order."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from nlitune.analysis.curves import Curves
from nlitune.analysis.setups import Setup
from nlitune.analysis.tables import Tables
from nlitune.analysis.winners import ranked
from nlitune.report.display import DisplayTable, display
from nlitune.report.figures import search, style, training, transfer, tuning
from nlitune.report.figures.style import Figure, Panels

# These bound the page's size. The CSV files have every row.
MOST_PANELS = 36
MOST_ROWS = 120
SIDE_BY_SIDE = 6

TITLES = {
    "tuning": "How much does tuning matter?",
    "transfer": "Do the best settings transfer?",
    "search": "How much search is enough?",
    "winners": "Which trial won, and did it learn the task?",
    "extent": "What was run",
    "across": "Side by side",
}


@dataclass(frozen=True)
class Figures:
    """Figures of one kind: next to each other, or one at a time under a row of choices."""

    title: str
    caption: str
    panels: list[tuple[str, Figure]]
    side_by_side: bool


@dataclass(frozen=True)
class Shown:
    """A table, open or folded."""

    table: DisplayTable
    open: bool


Block = Figures | Shown
Sections = dict[str, list[Block]]


def setup_sections(
    setup: Setup, tables: Tables, curves: Curves, surface: Sequence[str] | None
) -> Sections:
    """One setup's part of the report, by topic."""
    own = tables.of(setup)
    colours = style.colours(setup.trials["model"])
    repeated = setup.trials["seed"].nunique() > 1
    sections = {
        "tuning": [
            *_figures(
                "Every cell's test accuracy",
                "One dot for each cell, averaged over its seeds. The ring is the cell that the "
                "dev set would choose.",
                tuning.ranges(setup),
            ),
            *_tables(own, "range_summary", open=True),
            *_tables(own, "ranges"),
            *(_tables(own, "seed_noise", open=True) if repeated else []),
            *_figures(
                "Mean test accuracy of each cell (%)",
                "Averaged over models, embeddings, seeds and any further parameters. Yellow is "
                "each dataset's highest, and purple its lowest.",
                tuning.heatmaps(setup),
                side_by_side=True,
            ),
            *_tables(own, "cell_means"),
            *_figures(
                "The search's surface",
                "A piecewise cubic through the complete trials, which are the dots. A peak or pit "
                "with no dot in it is only the cubic's guess, and other parameters vary too.",
                search.surfaces(setup, surface),
            ),
            *_figures(
                "Which factor matters",
                "The exact split of the full grid's variance into main effects and interactions. "
                "With one seed, the interactions hold most of the seed noise too.",
                tuning.variance(own["variance"]),
            ),
            *_tables(own, "variance"),
            *_figures(
                "Where the best and the worst cells lie",
                "Each ribbon is one cell, and each label has its count. This ranks by test "
                "accuracy to describe the results; no winner is chosen that way.",
                tuning.parallel_categories(setup),
            ),
            *_tables(own, "factor_counts"),
        ],
        "transfer": [
            *_figures(
                "Rank correlation between datasets",
                "1 means that two datasets rank the cells alike, and 0 that they are unrelated. "
                "Lines are nominal 95% intervals, and n is in brackets. A diamond may rest on "
                "very few cells; the table has their number.",
                transfer.correlations(own["spearman"]),
                side_by_side=True,
            ),
            *_tables(own, "spearman", open=True),
            *_tables(own, "spearman_within", "languages"),
            *(_tables(own, "ceilings", open=True) if repeated else []),
            *_figures(
                "The same cell on two datasets",
                "Each dot is one model, embedding and point of the space, with each model's "
                "least-squares line.",
                transfer.scatters(setup, own["regression"]),
                side_by_side=True,
            ),
            *_tables(own, "regression"),
            *_figures(
                "Transfer, or training speed?",
                "ρ of dev accuracy had training stopped at each epoch. The shaded area is the "
                "share of cells still improving; while it is high, every dataset ranks the cells "
                "by how fast they learn.",
                transfer.by_cap(own["rho_by_cap"], colours),
                side_by_side=True,
            ),
            *_tables(own, "rho_by_cap"),
            *_figures(
                "The cost of borrowing settings",
                "What the target loses under the source's dev winner instead of its own. "
                "Borrowing helps where it loses less than a random cell does.",
                transfer.regret(own["regret"]),
            ),
            *_tables(own, "regret"),
        ],
        "search": [
            *_figures(
                "Expected best score by budget",
                "The best dev accuracy to expect from so many trials drawn at random, averaged "
                "over each model's embeddings and seeds.",
                search.budget(own["budget"], colours),
                side_by_side=True,
            ),
            *_tables(own, "budget"),
            *_figures(
                "Would TPE or pruning have found it sooner?",
                "Each strategy replayed over the grid's stored curves; lower and further left is "
                "better. Trials run one at a time. To see a pruned grid whose cells train "
                "together, click a cohort line in the legend.",
                search.replay(own["replay_curves"]),
            ),
            *_tables(own, "replay", "replay_curves"),
        ],
        "winners": [
            *_tables(own, "winners", "baselines", open=True),
            *_tables(own, "paired_tests", "study_winners", "published"),
            *_loss_curves(training.loss_curves(ranked(setup), curves)),
        ],
        "extent": _tables(own, "coverage", open=True),
    }
    return {topic: blocks for topic, blocks in sections.items() if blocks}


def across_blocks(
    setups: list[Setup], tables: Tables, curves: Curves, attention: Figure | None
) -> list[Block]:
    """The part of the report that is the same whichever setup is chosen."""
    family = tables["ablation"].sort_values("dev_accuracy", ascending=False)
    return [
        *(_tables(tables, "setups", open=True) if len(setups) > 1 else []),
        *_figures(
            "ρ as the cap rises",
            "Test accuracy of the same cells, trained under each cap. The table has the intervals "
            "and the share of cells that had converged, and any run with no cap.",
            transfer.by_setup(tables["rho_by_setup"]),
            side_by_side=True,
        ),
        *_tables(tables, "rho_by_setup", open=True),
        *_figures(
            "Real searches against the grid",
            "Each dot is a trial's end, with the trials taken one after another.",
            search.real_searches(setups, tables["searches"]),
            side_by_side=True,
        ),
        *_tables(tables, "searches", "ablation", open=True),
        *_loss_curves(training.loss_curves(family, curves)),
        *_figures(
            "Attention",
            "How strongly the trained model aligns the words of the given pair.",
            iter([("", attention)] if attention else []),
        ),
    ]


def _loss_curves(panels: Panels) -> list[Block]:
    caption = "Each model's best trial on the dev set. The dot is its lowest dev loss."
    return _figures("Loss during training", caption, panels)


def _figures(
    title: str, caption: str, panels: Panels, *, side_by_side: bool = False
) -> list[Block]:
    shown = list(itertools.islice(panels, MOST_PANELS))
    if next(panels, None):
        caption += f" Only the first {MOST_PANELS} are drawn; choose studies with --study."
    side_by_side = side_by_side and len(shown) <= SIDE_BY_SIDE
    return [Figures(title, caption, shown, side_by_side)] if shown else []


def _tables(tables: Tables, *names: str, open: bool = False) -> list[Block]:
    return [
        Shown(display(name, tables[name], most_rows=MOST_ROWS), open)
        for name in names
        if len(tables[name])
    ]
