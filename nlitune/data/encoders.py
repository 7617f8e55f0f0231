"""Finding a pretrained encoder's files: in a folder, in Hugging Face's cache, or on the hub."""

import fnmatch
import hashlib
import json
import logging
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nlitune.data.cache import digest
from nlitune.data.meanings import meaning
from nlitune.errors import InputUnavailableError
from nlitune.home import Home, atomic_write
from nlitune.specs.embeddings import EmbeddingSpec

logger = logging.getLogger(__name__)

HUB_SECONDS = 4

_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model")
_SETTINGS = (
    *("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *(*_VOCABULARIES, "merges.txt"),
)
# Each kind's files, and the index that lists them if they are several. The first kind is preferred.
_WEIGHTS = {
    "model*.safetensors": "model.safetensors.index.json",
    "pytorch_model*.bin": "pytorch_model.bin.index.json",
}
# By their model cards, these saw SNLI and MultiNLI, or were distilled from a model that did.
_TRAINED_ON_NLI = re.compile(r"^sentence-transformers/(all|paraphrase)-|nli(?![a-z])", re.I)


@dataclass(frozen=True)
class Encoder:
    """A pretrained encoder whose files are on this machine."""

    name: str  # its hub id, or its folder's name
    revision: str  # the hub's commit, or a hash of a local folder's files
    folder: Path

    @property
    def label(self) -> str:
        return f"{self.name}@{self.revision}"

    @property
    def size(self) -> int:
        """Of its files, in bytes."""
        return sum(file.stat().st_size for file in self.files)

    @property
    def files(self) -> list[Path]:
        return _files_in(self.folder)

    @property
    def was_trained_on_nli(self) -> bool:
        """Whether its name, or the labels in its configuration, say so."""
        labels = json.loads((self.folder / "config.json").read_bytes()).get("id2label") or {}
        entails = (meaning(str(label)) == {"entailment"} for label in labels.values())
        return bool(_TRAINED_ON_NLI.search(self.name)) or any(entails)


def locate_encoder(embedding: EmbeddingSpec, language: str, home: Home) -> Encoder | None:
    """An embedding's encoder for a language, downloaded if need be. None if it has no encoders."""
    if embedding.kind != "encoder":
        return None
    remedy = (
        f"Name a hub id or your own copy in nlitune.toml:\n    [embeddings.{embedding.name}]\n"
        '    encoder = "path/to/folder"'
    )
    source = _source(embedding, language, home)
    if source is None:
        raise InputUnavailableError(
            f'The embedding "{embedding.name}" has no encoder for the language "{language}". '
            f"minilm and xlmr are multilingual.\n{remedy}"
        )
    folder = source if isinstance(source, Path) else _cached(source) or _download(source, remedy)
    if lack := _lack(folder):
        raise InputUnavailableError(f"The encoder {source} {lack}.\n{remedy}")
    if isinstance(source, Path):
        return Encoder(folder.name, digest(*map(file_sha256, _files_in(folder))), folder)
    encoder = Encoder(source.partition("@")[0], folder.name, folder)
    if "@" not in source:
        with atomic_write(_pin(source, home)) as scratch:
            scratch.write_text(encoder.label, "utf-8")
    return encoder


def encoder_availability(embedding: EmbeddingSpec, language: str, home: Home) -> str:
    """A few words on whether an encoder is at hand. Uses no network."""
    if embedding.kind == "raw":
        return "the text itself"
    if (source := _source(embedding, language, home)) is None:
        return f"none for {language}"
    if isinstance(source, Path):
        return f"missing: {source}" if _lack(source) else "local"
    return "downloaded" if _cached(source) else "download"


def download_size(source: str) -> str:
    """In words, as the hub gives it."""
    from huggingface_hub import model_info

    name, _, revision = source.partition("@")
    with suppress(Exception):  # the hub's client passes on those of its HTTP library
        about = model_info(
            name, revision=revision or None, timeout=HUB_SECONDS, files_metadata=True
        )
        sizes = {file.rfilename: file.size or 0 for file in about.siblings or ()}
        if total := sum(
            sizes[file] for file in _wanted([file for file in sizes if "/" not in file])
        ):
            return f"{total / 1e6:,.0f} MB"
    return "of unknown size"


def _source(embedding: EmbeddingSpec, language: str, home: Home) -> Path | str | None:
    """A hub id without a revision gets the one that this home first used."""
    source = embedding.encoder_for(language)
    if isinstance(source, str) and (pin := _pin(source, home)).exists():
        return pin.read_text("utf-8").strip()
    return source


def _pin(source: str, home: Home) -> Path:
    """Hugging Face's own note will not do: any program that loads the model moves it on."""
    return home.root / "encoders" / source.replace("/", "--")


def _cached(source: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    name, _, revision = source.partition("@")
    with suppress(ValueError):  # a malformed id, which the download explains
        config = try_to_load_from_cache(name, "config.json", revision=revision or None)
        if isinstance(config, str) and not _lack(Path(config).parent):
            return Path(config).parent
    return None


def _download(source: str, remedy: str) -> Path:
    from huggingface_hub import hf_hub_download, model_info
    from huggingface_hub.errors import (
        GatedRepoError,
        RepositoryNotFoundError,
        RevisionNotFoundError,
    )

    name, _, revision = source.partition("@")
    try:
        # Asked first because a download has no deadline for a hub that never answers.
        listing = model_info(name, revision=revision or None, timeout=HUB_SECONDS).siblings or ()
        logger.info("Downloading the encoder %s", source)
        # File by file, since mirrors may lack the listing that `snapshot_download` needs.
        folder = Path(hf_hub_download(name, "config.json", revision=revision or None)).parent
        files = [file.rfilename for file in listing if "/" not in file.rfilename]
        for file in _wanted(files):
            hf_hub_download(name, file, revision=folder.name)
        return folder
    except GatedRepoError:
        cause = (
            f"it is gated: accept its terms at https://huggingface.co/{name}, and log in with "
            "`hf auth login`"
        )
    except (RepositoryNotFoundError, RevisionNotFoundError):
        cause = "the hub has no such model or revision, or it is private"
    except Exception as error:  # the hub's client passes on those of its HTTP library
        cause = f"{type(error).__name__}: {error}".splitlines()[0].rstrip(".")
    raise InputUnavailableError(
        f"The encoder {source} is not on this machine, and cannot be downloaded from the Hugging "
        f"Face hub ({cause}).\n{remedy}"
    )


def _lack(folder: Path) -> str | None:
    if not folder.is_dir():
        return "is not a folder"
    names = [file.name for file in _files_in(folder)]
    if "config.json" not in names:
        return "has no config.json"
    if not any(fnmatch.filter(names, pattern) for pattern in _WEIGHTS):
        return "has no weights (model.safetensors or pytorch_model.bin)"
    if not any(fnmatch.filter(names, pattern) for pattern in _VOCABULARIES):
        return "has no tokenizer"
    for index in set(names).intersection(_WEIGHTS.values()):
        with suppress(ValueError, KeyError):  # a damaged index, which loading explains
            shards = json.loads((folder / index).read_bytes())["weight_map"].values()
            if missing := set(shards).difference(names):
                return f"lacks {min(missing)}, a part of its weights"
    return None


def _wanted(names: Collection[str]) -> list[str]:
    """The files that are read, with no Python file among them.

    The weights come last, after their index, so that an interrupted download is seen to lack some.
    """
    kinds = [(index, kind) for kind, index in _WEIGHTS.items() if fnmatch.filter(names, kind)]
    patterns = (*_SETTINGS, *next(iter(kinds), ()))
    return [name for pattern in patterns for name in sorted(fnmatch.filter(names, pattern))]


def _files_in(folder: Path) -> list[Path]:
    names = [file.name for file in folder.iterdir() if file.is_file()]
    return sorted({folder / name for name in _wanted(names)})


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
