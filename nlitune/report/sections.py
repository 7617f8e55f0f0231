"""What folds away beneath the first screen, and in what order."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from nlitune.analysis.curves import Curves
from nlitune.analysis.setups import Setup
from nlitune.evaluation.leaderboard import Comparison
from nlitune.report.display import PageTable
from nlitune.report.figures import cost, search, style, training, transfer, tuning
from nlitune.report.figures.style import Figure, Panels
from nlitune.report.schema import read_toml
from nlitune.report.tables import Tables
from nlitune.results.ranking import ranked

MOST_PANELS = 36  # which bounds the page's size
SIDE_BY_SIDE = 6

TITLES = {
    "winners": "The winners, and whether they learned the task",
    "tuning": "Tuning: ranges, seed noise and factors",
    "transfer": "Transfer: regret, ranks and languages",
    "search": "How much search is enough?",
    "extent": "What was run, and each study's best trial",
    "leaderboard": "Leaderboard of every search",
    "across": "Setups side by side",
    "attention": "Attention",
}
_FIGURES = read_toml("figures.toml")


@dataclass(frozen=True)
class FigureGroup:
    """Figures of one kind: next to each other, or one at a time under a row of choices."""

    title: str
    caption: str
    panels: list[tuple[str, Figure]]
    side_by_side: bool


Sections = dict[str, list[FigureGroup | PageTable]]


def setup_sections(
    setup: Setup, tables: Tables, curves: Curves, surface: Sequence[str] | None
) -> Sections:
    """One setup's part of the report, from its own tables."""
    colours = style.colours(setup.trials["model"])
    repeated = setup.trials["seed"].nunique() > 1
    best_curves = training.learning_curves(setup.ranked_cells, curves)
    found: Sections = {
        "tuning": [
            *_figures("ranges", tuning.ranges(setup)),
            *_tables(tables, "range_summary", "ranges", *["seed_noise"] * repeated),
            *_figures("heatmaps", tuning.heatmaps(setup)),
            *_tables(tables, "cell_means"),
            *_figures("surfaces", search.surfaces(setup, surface)),
            *_figures("variance", tuning.variance(tables["variance"])),
            *_tables(tables, "variance"),
            *_figures("categories", tuning.parallel_categories(setup)),
            *_tables(tables, "factor_counts"),
        ],
        "transfer": [
            *_tables(tables, "regret_summary"),
            *_figures("regret", transfer.regret(tables["regret"])),
            *_tables(tables, "regret"),
            *_figures("correlations", transfer.correlations(tables["spearman"])),
            *_tables(tables, "spearman", "spearman_within", "languages", *["ceilings"] * repeated),
            *_figures("scatters", transfer.scatters(setup, tables["regression"])),
            *_tables(tables, "regression"),
            *_figures("by_cap", transfer.by_cap(tables["rho_by_cap"], colours)),
            *_tables(tables, "rho_by_cap"),
        ],
        "search": [
            *_figures("budget", search.budget(tables["budget"], colours)),
            *_tables(tables, "budget"),
            *_figures("replay", search.replay(tables["replay_curves"], setup.metric)),
            *_tables(tables, "replay", "replay_curves"),
        ],
        "extent": [
            *_tables(tables, "coverage", "study_winners", "paired_tests"),
            *_figures("curves", best_curves, **tables.objective_words),
        ],
    }
    return _filled(found)


def opening_sections(tables: Tables, board: Comparison) -> Sections:
    """The evidence for which model won, which no choice of setup changes."""
    grid, *rest = ([table] * bool(table.table.rows) for table in board_tables(board).values())
    costs = _figures("cost", cost.accuracy_against_cost(board.entries))
    found: Sections = {
        "winners": [*_tables(tables, "winners", "baselines", "contenders", "published")],
        "leaderboard": [*grid, *costs, *itertools.chain(*rest)],
    }
    return _filled(found)


def closing_sections(
    setups: list[Setup], tables: Tables, curves: Curves, attention: Figure | None
) -> Sections:
    family = training.learning_curves(ranked(tables["ablation"]), curves)
    found: Sections = {
        "across": [
            *_tables(tables, *["setups"] * (len(setups) > 1)),
            *_figures("by_setup", transfer.by_setup(tables["rho_by_setup"])),
            *_tables(tables, "rho_by_setup"),
            *_figures("real_searches", search.real_searches(setups, tables["searches"])),
            *_tables(tables, "searches", "ablation"),
            *_figures("curves", family, **tables.objective_words),
        ],
        "attention": [*_figures("attention", iter([("", attention)] if attention else []))],
    }
    return _filled(found)


def board_tables(board: Comparison) -> dict[str, PageTable]:
    """The tables of `nlitune compare`, by the names of their files."""
    shown = (
        PageTable("leaderboard", board.grid(), True, board.entries),
        PageTable("differences", board.tests(), False, board.differences),
        PageTable("costs", board.costs(), False, board.entries),
    )
    return {table.name: table for table in shown}


def _filled(sections: Sections) -> Sections:
    return {topic: blocks for topic, blocks in sections.items() if blocks}


def _figures(name: str, panels: Panels, **words: str) -> list[FigureGroup]:
    about, shown = _FIGURES[name], list(itertools.islice(panels, MOST_PANELS))
    caption = about["caption"].format_map(words)
    if next(panels, None):
        caption += f" Only the first {MOST_PANELS} are drawn; choose studies with --study."
    side_by_side = about.get("side_by_side", False) and len(shown) <= SIDE_BY_SIDE
    return [FigureGroup(about["title"], caption, shown, side_by_side)] if shown else []


def _tables(tables: Tables, *names: str) -> list[PageTable]:
    return [tables.on_page(name) for name in names if len(tables[name])]
