"""Format 2: a trial carries its study's UUID, and an interrupted one waits to be continued."""

from nlitune.migrations.stored import StoredCheckpoint, StoredModel, StoredStudy, StoredTrial
from nlitune.specs.trial import TrialConfig

_ASSIN2_PAIRS = {"train": 6500, "dev": 500, "test": 2448}
_ASSIN2_LEAKS = {"dev": 403}


def study(stored: StoredStudy) -> None:
    for trial in filter(_is_own, stored.trials):
        found = trial.attributes
        found["study_uuid"] = stored.attributes["nlitune:uuid"]
        found.setdefault("progressed", found.get("epochs", 0) > 0)
        if "checkpoint" in found:
            found.setdefault("saved_on", {key: found[key] for key in {"host", "home"} & {*found}})
        found.pop("home", None)
    for last in {trial.attributes["cell"]: trial for trial in stored.own_trials}.values():
        if last.state == "FAIL" and last.attributes.get("stop_reason") == "interrupted":
            last.state = "WAITING"
    # Leaks were not counted, but those of ASSIN 2's official splits are known.
    record = stored.record
    if (record["settings"]["dataset"], record["pairs"]) == ("assin2", _ASSIN2_PAIRS):
        record["leaks"] = _ASSIN2_LEAKS


def checkpoint(stored: StoredCheckpoint, _: TrialConfig) -> None:
    """The curve was in the header. With no checksum, only the parts' fit can be checked."""
    import torch

    def names(group: str) -> set[str]:
        return {name.partition("/")[2] for name in stored.tensors if name.startswith(f"{group}/")}

    curve, best, weights = stored.header.pop("curve"), names("best"), names("weights")
    if (
        stored.header["best_epoch"] > len(curve)
        or (best and weights and best != weights)
        or not weights >= names("first_moments") == names("second_moments")
    ):
        raise ValueError("its parts do not belong together")
    stored.tensors["curve"] = torch.tensor(curve, dtype=torch.float64).reshape(-1, 3)


def model(_: StoredModel) -> None:
    """Format 2 only added other families of models."""


def _is_own(trial: StoredTrial) -> bool:
    """A trial that `add_trials` brought has a checkpoint that is named after another number."""
    found = trial.attributes
    if "study_uuid" in found or not {"worker", "cell"} <= found.keys():
        return False
    own = f"{found['cell']}.{trial.number}."
    return bool(found.get("checkpoint", own).startswith(own))
