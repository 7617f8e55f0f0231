"""The one place that knows earlier formats. The rest of nlitune knows only today's.

A numbered step brings a study, a checkpoint and a model folder from the format before it to its
own. A step that has been released never changes. A database is migrated once, in place, by
`storage/upgrading.py`. Files are migrated in memory, each time that they are read.
"""

from types import ModuleType

from nlitune.errors import NlituneError
from nlitune.migrations import to_format_2, to_format_3
from nlitune.migrations.stored import Json, StoredCheckpoint, StoredModel, StoredStudy
from nlitune.specs.trial import TrialConfig

STEPS = {2: to_format_2, 3: to_format_3}
FORMAT = max(STEPS)


def upgrade_study(study: StoredStudy) -> None:
    for step in _steps(study.record, f'Study "{study.name}"'):
        step.study(study)
    study.record["format"] = FORMAT


def upgrade_checkpoint(checkpoint: StoredCheckpoint, config: TrialConfig) -> None:
    """`config` is that of the trial whose checkpoint it is taken to be."""
    for step in _steps(checkpoint.header, f"The checkpoint {checkpoint.path}"):
        step.checkpoint(checkpoint, config)


def upgrade_model(model: StoredModel) -> None:
    for step in _steps(model.manifest, f"The model in {model.folder}"):
        step.model(model)


def refuse_newer(stored: Json, what: str) -> None:
    if stored["format"] > FORMAT:
        raise NlituneError(
            f"{what} has format {stored['format']}, and this nlitune reads up to {FORMAT}. "
            "Upgrade nlitune; nothing was changed."
        )


def _steps(stored: Json, what: str) -> list[ModuleType]:
    refuse_newer(stored, what)
    return [step for number, step in STEPS.items() if number > stored["format"]]
