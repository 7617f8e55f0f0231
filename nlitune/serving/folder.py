"""Writing and reading the files of a model folder. None of them is a pickle."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import safetensors.numpy
import safetensors.torch
from safetensors import SafetensorError

from nlitune.data.encoders import file_sha256
from nlitune.data.identity import KnownPairs
from nlitune.errors import NlituneError
from nlitune.home import nearest_existing
from nlitune.serving.manifest import MANIFEST, Manifest, read_manifest
from nlitune.serving.vocabulary import Vocabulary
from nlitune.training.engine import Weights

WEIGHTS = "weights.safetensors"
VECTORS = "vectors.safetensors"
WORDS = "words.json"
CODE = "model.py"
PAIRS = "pairs.safetensors"
ENCODER = "encoder"
"""The one subfolder: the untuned encoder that a user's class is built from."""
CARD, ERRORS = "README.md", "dev-errors.csv"
NOTES = {CARD, ERRORS}
"""For people, who may edit or remove them."""
_SCRATCH = ".nlitune-partial-"


@dataclass(frozen=True, eq=False)
class Contents:
    """A model folder in memory."""

    manifest: Manifest
    # Of the module alone: word vectors are in the vocabulary, and a transformer has its own files.
    weights: Weights
    vocabulary: Vocabulary | None
    code: bytes | None  # the source file of a user's class
    pairs: KnownPairs | None = None  # of the dataset that it was trained on


@dataclass(frozen=True)
class Destination:
    """Where a model is to go, and which model it is."""

    folder: Path
    origin: tuple[str, str, str]  # command, study, dataset
    overwrite: bool
    study_uuid: str = ""  # if the study exists by now; it then counts, and not the study's name

    @classmethod
    def checked(
        cls,
        out: str | os.PathLike[str],
        origin: tuple[str, str, str],
        overwrite: bool,
        study_uuid: str = "",
    ) -> "Destination":
        destination = cls(Path(out).expanduser().resolve(), origin, overwrite, study_uuid)
        destination.check()
        return destination

    def check(self) -> None:
        """Refuse a place that cannot be written, or that holds anything but an earlier version."""
        nearest = nearest_existing(self.folder)
        if not nearest.is_dir():
            raise NlituneError(f"{nearest} is a file, so no model folder can go in its place.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise NlituneError(f"Cannot write in {nearest}. Choose another folder with --out.")
        if all(entry.name.startswith(_SCRATCH) for entry in self.folder.glob("*")):
            return
        try:
            manifest = read_manifest(self.folder)
        except NlituneError:
            raise NlituneError(
                f"{self.folder} is not empty, and holds no model that this nlitune can read. "
                "Nothing was changed. Choose a new or an empty folder with --out."
            ) from None
        earlier = manifest.provenance
        for name in sorted(NOTES & manifest.sha256.keys()):
            if (note := self.folder / name).is_file() and file_sha256(note) != manifest.sha256[
                name
            ]:
                raise NlituneError(
                    f"{note} has been edited, and would be lost with its model. Nothing was "
                    "changed. Move it, or choose another folder."
                )
        command, study, dataset = self.origin
        is_of_study = (
            earlier.study_uuid == self.study_uuid if self.study_uuid else earlier.study == study
        )
        is_same = is_of_study and (earlier.command, earlier.dataset) == (command, dataset)
        if not (is_same or self.overwrite):
            namesake = "another study called " * (earlier.study == study and not is_of_study)
            raise NlituneError(
                f"{self.folder} holds another model, the {earlier.command} of {namesake}"
                f"{earlier.study} on {earlier.dataset}. Choose another folder, or add --overwrite "
                "to replace it."
            )

    def write(
        self,
        contents: Contents,
        add_files: Callable[[Path], object],
        notes: Mapping[str, str] | None = None,
    ) -> None:
        """Write every file aside, and move them into place only once all are on the disk."""
        self.check()
        scratch = nearest_existing(self.folder) / f"{_SCRATCH}{uuid.uuid4().hex[:8]}"
        try:
            scratch.mkdir()
            add_files(scratch)
            for name, text in (notes or {}).items():
                (scratch / name).write_text(text, "utf-8", newline="")
            names = _write_files(scratch, contents)
            if self.folder.exists():
                self._replace_earlier(scratch, names)
            else:
                self.folder.parent.mkdir(parents=True, exist_ok=True)
                scratch.rename(self.folder)
        except (OSError, SafetensorError) as error:
            raise NlituneError(f"Cannot write the model to {self.folder}: {error}.") from None
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _replace_earlier(self, scratch: Path, names: list[str]) -> None:
        # The folder itself stays: it may be a mount or hold the user's own files.
        present = set(_names_in(self.folder))
        earlier = {*read_manifest(self.folder).sha256, MANIFEST} if MANIFEST in present else set()
        for name in sorted(present.intersection(names) - earlier):
            raise NlituneError(
                f"{self.folder / name} is no part of the model there, and the new one has a file "
                "of that name. Nothing was changed. Move it, or choose another folder."
            )
        # The manifest goes last, and its checksums give away a move that was cut short.
        for name in names:
            (self.folder / name).parent.mkdir(exist_ok=True)
            (scratch / name).replace(self.folder / name)
        for name in (present & earlier).difference(names):
            (self.folder / name).unlink()


def read_folder(folder: Path) -> Contents:
    """Read a model folder, refusing any file that is not the one that was written."""
    manifest = read_manifest(folder)

    needed = {"vectors": {WORDS, VECTORS, WEIGHTS}, "tokens": {"config.json"}, "text": {WEIGHTS}}
    try:
        for name in sorted(needed[manifest.config.reads].union(manifest.sha256) - NOTES):
            path = folder / (ENCODER * name.startswith(f"{ENCODER}/")) / Path(name).name
            if not path.is_file():
                raise NlituneError(f"{path} is missing. Copy the whole model folder again.")
            if file_sha256(path) != manifest.sha256.get(name):
                raise NlituneError(
                    f"{path} is damaged or has been changed: its checksum is not the one in "
                    f"{MANIFEST}. Copy or export the model again."
                )
        has = manifest.sha256.keys()
        return Contents(
            manifest,
            safetensors.torch.load((folder / WEIGHTS).read_bytes()) if WEIGHTS in has else {},
            _read_vocabulary(folder, manifest) if WORDS in has else None,
            (folder / CODE).read_bytes() if CODE in has else None,
            KnownPairs(**safetensors.numpy.load_file(folder / PAIRS)) if PAIRS in has else None,
        )
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise NlituneError(f"Cannot read the model in {folder}: {error}.") from None


def _read_vocabulary(folder: Path, manifest: Manifest) -> Vocabulary:
    words = json.loads((folder / WORDS).read_bytes())
    vectors = safetensors.numpy.load_file(folder / VECTORS)
    return Vocabulary(
        corpus_words=words["corpus"],
        corpus_vectors=vectors["corpus"],
        pretrained_words=words["pretrained"],
        pretrained_vectors=vectors["pretrained"],
        substitutions=manifest.text.substitutions,
    )


def _write_files(folder: Path, contents: Contents) -> list[str]:
    """Returns the names of all the files in the folder, with the manifest's last."""
    if vocabulary := contents.vocabulary:
        words = {"corpus": vocabulary.corpus_words, "pretrained": vocabulary.pretrained_words}
        vectors = {"corpus": vocabulary.corpus_vectors, "pretrained": vocabulary.pretrained_vectors}
        (folder / WORDS).write_text(json.dumps(words, ensure_ascii=False), encoding="utf-8")
        safetensors.numpy.save_file(vectors, folder / VECTORS)
    if contents.manifest.config.reads != "tokens":
        weights = {name: each.cpu().clone().contiguous() for name, each in contents.weights.items()}
        safetensors.torch.save_file(weights, folder / WEIGHTS)
    if contents.code is not None:
        (folder / CODE).write_bytes(contents.code)
    if contents.pairs:
        safetensors.numpy.save_file(vars(contents.pairs), folder / PAIRS)

    sha256 = {name: file_sha256(folder / name) for name in _names_in(folder)}
    manifest = contents.manifest.model_copy(update={"sha256": sha256})
    text = manifest.model_dump_json(indent=2)
    (folder / MANIFEST).write_text(f"{text}\n", encoding="utf-8")
    for path in map(folder.joinpath, _names_in(folder)):
        shutil.copymode(folder / MANIFEST, path)  # safetensors makes its files private
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    return [*sha256, MANIFEST]


def _names_in(folder: Path) -> list[str]:
    inner = [f"{ENCODER}/{path.name}" for path in folder.glob(f"{ENCODER}/*")]
    outer = (path.name for path in folder.iterdir() if not (path.name == ENCODER and path.is_dir()))
    return sorted([*outer, *inner])
