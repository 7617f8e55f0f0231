"""`nlitune status`."""

from contextlib import closing
from typing import TYPE_CHECKING

from nlitune import phrases
from nlitune.cli.console import Config, Storage, Studies, out, print_named_rows

if TYPE_CHECKING:
    from nlitune.results.status import StudyStatus

STATES = ("done", "running", "waiting", "failed")


def status(studies: Studies = None, config: Config = None, storage: Storage = None) -> None:
    """Show each study's state, cells and best trial so far, the workers and the time left."""
    from nlitune.cli.summary import print_cells, print_failures, print_warnings
    from nlitune.results.watching import status_of
    from nlitune.specs.loading import load_catalog
    from nlitune.storage.connecting import open_database
    from nlitune.storage.studies import read_studies, select

    catalog = load_catalog(config)
    with closing(open_database(storage)) as database:
        found = database.read(
            lambda link: status_of(link, select(read_studies(link), studies, catalog), config)
        )
    objectives = " or ".join(dict.fromkeys(study.metric.title for study in found.studies))
    print_named_rows(
        ("study", *STATES, objectives, "dev", "state", "time left"),
        (
            (
                study.study.name,
                *(study.counts[state] for state in STATES),  # type: ignore[index]
                study.metric.text(best.value) if (best := study.best) else "",
                phrases.percent(best.get("dev_accuracy")) if best else "",
                study.state,
                _time_left(study),
            )
            for study in found.studies
        ),
    )
    for study in found.studies:
        print_cells(study, "running")
    print_warnings(found.studies)
    print_failures(found.studies)
    for trouble in found.troubles:
        first, *others = trouble.studies
        subject = phrases.count(len(trouble.studies), "study") if others else first.study.name
        out.print(f"\n{subject}: {trouble.state}. {trouble.reason}")
        if trouble.command:
            out.print(f"  {trouble.command}")

    out.print(f"\nLive workers: {len(found.workers)}")
    for worker in found.workers:
        lease, held = worker.lease, [study.study.name for study in found.held_by(worker)]
        heard = f"heard {phrases.duration(worker.quiet_seconds)} ago"
        doing = ", ".join(held) or "no cell of these studies"
        out.print(f"  {lease.host}, process {lease.pid}, {lease.device}, {heard}: {doing}")
    if found.seconds_left:
        untimed = sum(study.work_left is None and not study.command for study in found.studies)
        rest = f", and {phrases.count(untimed, 'study')} not yet timed" if untimed else ""
        left = phrases.duration(found.seconds_left)
        out.print(f"Time left, if no dev score improves again: {left}{rest}")
    if any(study.guess and _time_left(study) for study in found.studies):
        out.print("~ marks a study that has not started, whose time is judged from a like one.")


def _time_left(study: "StudyStatus") -> str:
    if study.work_left == 0 or study.state == "stalled":
        return ""
    return ("~" if study.guess else "") + phrases.duration(study.seconds_left)
