"""Format 3: one configuration for a trial, curves by named column, and a dataset's settings."""

import base64
import json
import re
import zlib
from pathlib import Path

import numpy as np

from nlitune.metrics import METRICS, Labels, top_share
from nlitune.migrations.stored import Json, StoredCheckpoint, StoredModel, StoredStudy, StoredTrial
from nlitune.specs.trial import TrialConfig

_CURVE = "nlitune:curve:"
_COLUMNS = ("train_loss", "dev_loss", "dev_accuracy")
_NOT_SETTINGS = ("name", "file", "train", "dev", "test")


def study(stored: StoredStudy) -> None:
    record, old = stored.record, stored.record["settings"]
    model, protocol, frames = old["model"], old["protocol"], old.get("frames")
    base = _config(model, protocol, old | record)
    # The default length shows only where it cut a pair short. Elsewhere any length gives the same.
    cut = re.search(r"max_length = (\d+)", " ".join(record.get("cautions", ())))
    if cut and "max_length" not in old["space"]["axes"]:
        base["arguments"] = {"max_length": int(cut[1])} | base["arguments"]
    own_settings = {key: frames[key] for key in frames or () if key not in _NOT_SETTINGS}
    if "already trained on NLI" in " ".join(record.get("cautions", ())):
        record["seen_nli"] = [old["embedding"]]
    record["language"] = old["language"]
    record["settings"] = {
        "name": old["name"],
        "base_name": f"{old['dataset']}-{model['name']}-{old['embedding']}",
        "choices": _choices(old),
        "base": base | {key: old[key] for key in {"premises", "precision", "tag"} & {*old}},
        "protocol": protocol["name"],
        "space": old["space"],
        "model_axes": [name for name in old["space"]["axes"] if name not in _training(protocol)],
        "dataset_settings": _dataset_defaults(old["dataset"], record.get("leaks")) | own_settings,
        "keep_weights": model.get("keep_weights"),
        **{key: old[key] for key in ("sampler", "pruner")},
        **{key: old[key] for key in {"frames", "confirms", "warm_start", "first_points"} & {*old}},
    }
    for key in ("corpus_fingerprint", "vectors_fingerprint", "encoder"):
        record.pop(key, None)
    gold = stored.attributes.get("nlitune:answers", {}).get("gold")
    for trial in stored.own_trials:
        _count_in_epochs(trial, protocol.get("evaluations", 1))
        if gold and (predicted := trial.hidden.get("nlitune:predictions")):
            outputs = np.eye(len(record["label_names"]), dtype="f")[_labels(predicted["dev"])]
            for metric in (METRICS["f1"], METRICS["mcc"]):
                trial.attributes[metric.column] = metric.compute(outputs, _labels(gold["dev"]))
            trial.attributes["dev_top_share"] = top_share(_labels(predicted["dev"]))


def checkpoint(stored: StoredCheckpoint, config: TrialConfig) -> None:
    """The file ended in a CRC-32 of all before it, and knew its trial by the parameters alone."""
    import torch

    old, tensors = stored.header, stored.tensors
    if old["format"] == 2 or "checksum" in tensors:
        del tensors["checksum"]
        _verify(stored.path)
    curve = tensors.pop("curve")
    tensors["curve/epoch"] = torch.arange(1, len(curve) + 1).double() / config.evaluations
    tensors |= {f"curve/{name}": curve[:, at] for at, name in enumerate(_COLUMNS)}
    stored.header = {
        "format": 3,
        "trial_key": config.key if old["parameters"] == config.point else "",
        "updates": old["steps"],
        "best_step": old["best_epoch"],
        "seconds": old["seconds"],
    }


def model(stored: StoredModel) -> None:
    old, origin = stored.manifest, stored.manifest["provenance"]
    config = _config(old.pop("model"), origin["protocol"], origin)
    point, training = old["parameters"], _training(origin["protocol"])
    config["arguments"] |= {name: point[name] for name in point if name not in training}
    config |= {name: point[name] for name in {"learning_rate", "l2"} & {*point}}
    if config["reads"] == "tokens":  # its tokenizer was saved with the length that it trained at
        tokenizer = json.loads((stored.folder / "tokenizer_config.json").read_bytes())
        config["arguments"]["max_length"] = tokenizer["model_max_length"]
    old["encoder_folder"] = "."
    old["config"] = config | {"point": point}
    old["dataset_settings"] = old.pop("text") | {
        "split_by": "pair",
        "remove_leaks": origin["dataset"] == "assin2clean",
        "language": origin["language"],
        "columns": old.pop("columns"),
        "labels": old.pop("label_map"),
        "premises": old.pop("premises", True),
    }


def _dataset_defaults(name: str, leaks: Json | None) -> Json:
    """Those of the day. Keys that the user's TOML sets are laid over them, as they were then.

    Where no leak was counted, removing leaks gives the study's pairs whether it did so or not.
    """
    return {
        "text": "letters",
        "lowercase": True,
        "as_written": True,
        "split_by": "pair",
        "split_seed": 0,
        "remove_leaks": not any(leaks.values()) if leaks else name == "assin2clean",
    }


def _config(model: Json, protocol: Json, origin: Json) -> Json:
    return {
        **{key: value for key, value in protocol.items() if key != "name"},
        **{key: origin[key] for key in ("dataset", "embedding", "seed")},
        "corpus": origin["corpus_fingerprint"],
        "vectors": origin["vectors_fingerprint"],
        "encoder": origin.get("encoder", ""),
        "model": model["name"],
        "import_path": model["class"],
        "reads": model.get("reads", "vectors"),
        "arguments": dict(model["options"]),
        "head": "new" if model.get("reads") == "tokens" else None,  # none was ever kept
    }


def _training(protocol: Json) -> set[str]:
    """The parameters that went to training, and not to the class, by the rule of the day."""
    names = {"learning_rate", "l2", "batch_size", "patience", "train_embeddings"}
    if protocol.get("optimizer") == "adamw":
        names |= {"weight_decay"}
    if protocol.get("schedule", "constant") != "constant":
        names |= {"warmup_ratio", "train_epochs"}
    return names


def _choices(old: Json) -> Json:
    """Only the name said which settings had been chosen."""
    suffixes = {suffix.rpartition("=")[2] for suffix in old["name"].split(".")[1:]}
    cap = old["protocol"]["max_epochs"]
    words = {key: old.get(key) for key in ("sampler", "pruner", "precision")}
    words |= {key: old[key]["name"] for key in ("space", "protocol")}
    choices = {key: word for key, word in words.items() if word in suffixes - {old["tag"]}}
    choices |= {"max_epochs": f"e{cap}" in suffixes and cap}
    choices |= {key: old.get(key) for key in ("seed", "warm_start", "tag")}
    return {key: value for key, value in choices.items() if value}


def _count_in_epochs(trial: StoredTrial, evaluations: int) -> None:
    """What were called epochs were the steps of the curve."""
    found = trial.attributes
    for epochs, steps in (("epochs", "steps"), ("best_epoch", "best_step")):
        if found.get(epochs) is not None:
            found[steps], found[epochs] = found[epochs], found[epochs] / evaluations
    if found.get("pace"):
        found["pace"] *= evaluations
    for key in (key for key in trial.hidden if key.startswith(_CURVE)):
        block = np.frombuffer(base64.b64decode(trial.hidden[key]), "<f8").reshape(-1, 3)
        epoch = (int(key.removeprefix(_CURVE)) + np.arange(len(block))) / evaluations
        columns = {"epoch": epoch.astype("<f8"), **dict(zip(_COLUMNS, block.T, strict=True))}
        trial.hidden[key] = {n: base64.b64encode(c.tobytes()).decode() for n, c in columns.items()}


def _labels(packed: str) -> Labels:
    return np.frombuffer(zlib.decompress(base64.b64decode(packed)), "<u2").astype(np.int64)


def _verify(path: Path) -> None:
    content = memoryview(path.read_bytes())
    if zlib.crc32(content[:-4]) != int.from_bytes(content[-4:], "little"):
        raise ValueError("its checksum does not match its contents")
