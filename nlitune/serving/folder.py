"""Writing and reading the files of a model folder. None of them is a pickle."""

import hashlib
import json
import os
import shutil
import uuid
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy
import safetensors.torch
from safetensors import SafetensorError

from nlitune.errors import NlituneError
from nlitune.serving.manifest import MANIFEST, Manifest, read_manifest
from nlitune.serving.vocabulary import Vocabulary
from nlitune.training.engine import Weights

WEIGHTS = "weights.safetensors"
VECTORS = "vectors.safetensors"
WORDS = "words.json"
CODE = "model.py"
_SCRATCH = ".nlitune-partial-"


@dataclass(frozen=True, eq=False)
class Contents:
    """A model folder in memory."""

    manifest: Manifest
    weights: Weights  # of the module alone; the word vectors are in the vocabulary
    vocabulary: Vocabulary
    code: bytes | None  # the source file of a user's class


@dataclass(frozen=True)
class Destination:
    """Where a model is to go, and which model it is."""

    folder: Path
    origin: tuple[str, str, str]  # command, study, dataset
    overwrite: bool

    def check(self) -> None:
        """Refuse a place that cannot be written, or that holds anything but an earlier version."""
        nearest = _nearest_existing(self.folder)
        if not nearest.is_dir():
            raise NlituneError(f"{nearest} is a file, so no model folder can go in its place.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise NlituneError(f"Cannot write in {nearest}. Choose another folder with --out.")
        if all(entry.name.startswith(_SCRATCH) for entry in self.folder.glob("*")):
            return
        try:
            earlier = read_manifest(self.folder).provenance
        except NlituneError:
            raise NlituneError(
                f"{self.folder} is not empty, and holds no model that this nlitune can read. "
                "Nothing was changed. Choose a new or an empty folder with --out."
            ) from None
        if (earlier.command, earlier.study, earlier.dataset) != self.origin and not self.overwrite:
            raise NlituneError(
                f"{self.folder} holds another model, the {earlier.command} of {earlier.study} on "
                f"{earlier.dataset}. Choose another folder, or add --overwrite to replace it."
            )

    def write(self, contents: Contents) -> None:
        """Write every file aside, and move them into place only once all are on the disk."""
        self.check()
        scratch = _nearest_existing(self.folder) / f"{_SCRATCH}{uuid.uuid4().hex[:8]}"
        try:
            scratch.mkdir()
            names = _write_files(scratch, contents)
            if self.folder.exists():
                # The folder itself stays: it may be a mount or hold the user's own files. The
                # manifest goes last, and its checksums give away a move that was cut short.
                for name in names:
                    (scratch / name).replace(self.folder / name)
            else:
                self.folder.parent.mkdir(parents=True, exist_ok=True)
                scratch.rename(self.folder)
        except (OSError, SafetensorError) as error:
            raise NlituneError(f"Cannot write the model to {self.folder}: {error}.") from None
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def read_folder(folder: Path) -> Contents:
    """Read a model folder, refusing any file that is not the one that was written."""
    manifest = read_manifest(folder)

    def verified(name: str) -> Path:
        path = folder / name
        if not path.is_file():
            raise NlituneError(f"{path} is missing. Copy the whole model folder again.")
        if _sha256(path) != manifest.sha256.get(name):
            raise NlituneError(
                f"{path} is damaged or has been changed: its checksum is not the one in "
                f"{MANIFEST}. Copy or export the model again."
            )
        return path

    try:
        words = json.loads(verified(WORDS).read_bytes())
        vectors = safetensors.numpy.load_file(verified(VECTORS))
        vocabulary = Vocabulary(
            corpus_words=words["corpus"],
            corpus_vectors=vectors["corpus"],
            pretrained_words=words["pretrained"],
            pretrained_vectors=vectors["pretrained"],
            substitutions=manifest.text.substitutions,
        )
        weights = safetensors.torch.load(verified(WEIGHTS).read_bytes())
        code = verified(CODE).read_bytes() if CODE in manifest.sha256 else None
    except (OSError, SafetensorError, ValueError, KeyError) as error:
        raise NlituneError(f"Cannot read the model in {folder}: {error}.") from None
    return Contents(manifest, weights, vocabulary, code)


def _write_files(folder: Path, contents: Contents) -> list[str]:
    """Returns the files' names, with the manifest's last."""
    vocabulary = contents.vocabulary
    words = {"corpus": vocabulary.corpus_words, "pretrained": vocabulary.pretrained_words}
    vectors = {"corpus": vocabulary.corpus_vectors, "pretrained": vocabulary.pretrained_vectors}
    (folder / WORDS).write_text(json.dumps(words, ensure_ascii=False), encoding="utf-8")
    (folder / WEIGHTS).write_bytes(
        safetensors.torch.save(
            {name: weight.cpu().clone().contiguous() for name, weight in contents.weights.items()}
        )
    )
    safetensors.numpy.save_file(vectors, folder / VECTORS)
    shutil.copymode(folder / WORDS, folder / VECTORS)  # safetensors makes its files private
    if contents.code is not None:
        (folder / CODE).write_bytes(contents.code)

    sha256 = {path.name: _sha256(path) for path in sorted(folder.iterdir())}
    manifest = contents.manifest.model_copy(update={"sha256": sha256})
    text = manifest.model_dump_json(indent=2, by_alias=True)
    (folder / MANIFEST).write_text(f"{text}\n", encoding="utf-8")
    for path in folder.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    return [*sha256, MANIFEST]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if os.path.exists(each))  # noqa: PTH110
