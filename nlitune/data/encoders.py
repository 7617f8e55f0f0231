"""Finding a pretrained encoder's files: in a folder, in Hugging Face's cache, or on the hub."""

import fnmatch
import hashlib
import json
import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from nlitune.data.cache import digest
from nlitune.errors import InputUnavailableError
from nlitune.home import Home, atomic_write
from nlitune.specs.embeddings import EmbeddingSpec

logger = logging.getLogger(__name__)

HUB_SECONDS = 4
INSTALL = 'pip install "nlitune[transformers]"'

_VOCABULARIES = ("tokenizer.json", "vocab.*", "*.model")
_NEEDED = {
    "config.json": ("config.json",),
    "weights in safetensors (model.safetensors), the only kind that is read": (
        "model*.safetensors",
    ),
    "tokenizer": _VOCABULARIES,
}
# No pickles and no Python files: nothing that is fetched can run. The weights come last, so that
# an interrupted download lacks them.
_FILES = (
    *("config.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *(*_VOCABULARIES, "merges.txt", "model.safetensors.index.json", "model*.safetensors"),
)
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
    def files(self) -> list[Path]:
        return _files_in(self.folder)

    @property
    def was_trained_on_nli(self) -> bool:
        """Whether its name, or the labels in its configuration, say so."""
        labels = json.loads((self.folder / "config.json").read_bytes()).get("id2label")
        return bool(_TRAINED_ON_NLI.search(self.name)) or "entail" in str(labels).lower()


def require_transformers(user: str) -> None:
    """Refuse to go on without the optional library. `user` is what needs it."""
    if not find_spec("transformers"):
        raise InputUnavailableError(f"{user} needs the transformers library. Run: {INSTALL}")


def locate_encoder(embedding: EmbeddingSpec, language: str, home: Home) -> Encoder | None:
    """An embedding's encoder for a language, downloaded if need be. None if it has no encoders."""
    if embedding.kind != "encoder":
        return None
    require_transformers(f'The embedding "{embedding.name}"')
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
    if not find_spec("transformers"):
        return "needs nlitune[transformers]"
    if isinstance(source, Path):
        return f"missing: {source}" if _lack(source) else "local"
    return "downloaded" if _cached(source) else "download"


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
    from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

    name, _, revision = source.partition("@")
    try:
        # Asked first because a download has no deadline for a hub that never answers.
        listing = model_info(name, revision=revision or None, timeout=HUB_SECONDS).siblings or ()
        logger.info("Downloading the encoder %s", source)
        # File by file, since mirrors may lack the listing that `snapshot_download` needs.
        folder = Path(hf_hub_download(name, "config.json", revision=revision or None)).parent
        files = [file.rfilename for file in listing if "/" not in file.rfilename]
        for file in (file for pattern in _FILES for file in fnmatch.filter(files, pattern)):
            hf_hub_download(name, file, revision=folder.name)
        return folder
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
    for what, patterns in _NEEDED.items():
        if not any(file.is_file() for pattern in patterns for file in folder.glob(pattern)):
            return f"has no {what}"
    return None


def _files_in(folder: Path) -> list[Path]:
    return sorted({file for pattern in _FILES for file in folder.glob(pattern) if file.is_file()})


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
