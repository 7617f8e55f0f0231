"""`nlitune delete`, `nlitune clean` and `nlitune merge`."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from nlitune.cli.console import Config, Storage, Studies, out, print_named_rows
from nlitune.errors import NlituneError
from nlitune.home import Home
from nlitune.phrases import count

if TYPE_CHECKING:
    from nlitune.housekeeping.cleaning import Leftover
    from nlitune.housekeeping.merging import Merged

Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def delete(
    studies: Studies = None, yes: Yes = False, config: Config = None, storage: Storage = None
) -> None:
    """Delete studies and their checkpoints. It lists them and asks first."""
    from nlitune.housekeeping.cleaning import freed_bytes
    from nlitune.housekeeping.deleting import delete_studies, plan_deletions
    from nlitune.specs.loading import load_catalog
    from nlitune.storage.connecting import open_database
    from nlitune.storage.studies import read_studies, select

    if not studies:
        raise NlituneError("Name a study with --study. `nlitune status` shows those there are.")
    home = Home.locate()
    with closing(open_database(storage)) as database:
        database.require_writable()
        chosen = select(database.read(read_studies), studies, load_catalog(config))
        deletions = plan_deletions(database, home, chosen)
        print_named_rows(
            ("study", "results", "checkpoints"),
            (
                (
                    each.study.name,
                    each.results,
                    f"kept for {each.shared_with}"
                    if each.shared_with
                    else decimal(freed_bytes(each.paths)),
                )
                for each in deletions
            ),
        )
        size = decimal(freed_bytes(path for each in deletions for path in each.paths))
        if not (yes or _agrees(f"Delete {count(len(chosen), 'study')} for good, and free {size}?")):
            raise NlituneError("Nothing was deleted. Answer y, or add --yes.")
        delete_studies(database, home, chosen)
    out.print(f"Deleted {count(len(chosen), 'study')}, and freed {size}.")


def clean(
    yes: Yes = False,
    unknown: Annotated[
        bool,
        typer.Option("--unknown", help="Also remove checkpoints whose database cannot be asked."),
    ] = False,
    storage: Storage = None,
) -> None:
    """Remove the files that no study needs. It shows their size and asks first."""
    from nlitune.housekeeping.cleaning import find_leftovers, freed_bytes, remove
    from nlitune.storage.connecting import NoStudiesError, open_database
    from nlitune.storage.url import storage_url

    home = Home.locate()
    with ExitStack() as stack:
        database = None
        try:
            database = stack.enter_context(closing(open_database(storage)))
            database.require_writable()
        except NoStudiesError:
            # The files may have outlived the home's database. Any other's name may be misspelt.
            if storage_url(storage).database != str(home.database):
                raise

        def look() -> tuple[list["Leftover"], list["Leftover"]]:
            spare, unclaimed = find_leftovers(home, database)
            return (spare + unclaimed, []) if unknown else (spare, unclaimed)

        spare, kept = look()
        if kept:
            _print_leftovers("kept", kept)
            out.print(
                "Another database may need these. Run `nlitune clean --storage URL` for it, or "
                "add --unknown if you are sure that none does.\n"
            )
        if not spare:
            out.print(f"Nothing to remove in {home.root}.")
            return
        _print_leftovers("not needed", spare)
        shown = {path for leftover in spare for path in leftover.paths}
        if not (yes or _agrees(f"Remove {decimal(freed_bytes(shown))} from {home.root}?")):
            out.print("Nothing was removed. Answer y, or add --yes.")
            return
        # A worker may have started meanwhile.
        paths = [path for leftover in look()[0] for path in leftover.paths if path in shown]
        size = decimal(freed_bytes(paths))
        remove(paths)
    out.print(f"Freed {size}.")


def merge(
    source: Annotated[
        str,
        typer.Argument(metavar="HOME_OR_URL", help="A home folder, a SQLite file or a URL."),
    ],
    their_home: Annotated[
        Path | None,
        typer.Option(
            "--home", help="The home with its checkpoints. Default: a file's folder, else yours."
        ),
    ] = None,
    storage: Storage = None,
) -> None:
    """Copy another database's studies and checkpoints into yours. It is left unchanged."""
    from nlitune.housekeeping.merging import merge_studies
    from nlitune.housekeeping.sources import open_source
    from nlitune.storage.connecting import open_database
    from nlitune.storage.url import storage_url

    weightless = 0
    with (
        open_source(source, their_home, storage_url(storage)) as theirs,
        closing(open_database(storage, create=True)) as database,
    ):
        for merged in merge_studies(theirs, database, Home.locate()):
            out.print(_describe(merged))
            weightless += merged.weightless
    if weightless:
        out.print(
            f"No weights for {count(weightless, 'result')} could be read in "
            f"{theirs.home.checkpoints}. If they are in another home, merge again with --home."
        )


def _agrees(question: str) -> bool:
    """No, where there is nobody to answer."""
    try:
        return typer.confirm(f"\n{question}")
    except typer.Abort:
        out.print()
        return False


def _print_leftovers(heading: str, leftovers: Sequence["Leftover"]) -> None:
    from nlitune.housekeeping.cleaning import freed_bytes

    rows = ((each.title, decimal(freed_bytes(each.paths)), each.reason) for each in leftovers)
    print_named_rows((heading, "size", "why"), rows)


def _describe(merged: "Merged") -> str:
    numbers = {
        "result": merged.results,
        "unfinished trial": merged.unfinished,
        "checkpoint": merged.checkpoints,
    }
    news = ", ".join(count(number, noun) for noun, number in numbers.items() if number)
    if merged.is_new and merged.into != merged.name:
        line = f"copied as {merged.into}, since your study of this name is another search"
    elif merged.is_new:
        line = "copied"
    else:
        line = "merged into " + ("yours" if merged.into == merged.name else merged.into)
    line = f"{merged.name}: {line}; {news or 'nothing new'}."
    if merged.in_training:
        line += f" Left to the workers that are training them: {count(merged.in_training, 'cell')}."
    return line
