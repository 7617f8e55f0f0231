"""From the configuration's sources to files on this machine."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from nlitune.data import downloads, hub
from nlitune.data.corpora.saved import by_split, is_saved, splits_in
from nlitune.data.encoders import encoder_availability
from nlitune.data.files import InputFile
from nlitune.data.vectors.tensors import VOCABULARY
from nlitune.errors import InputUnavailableError
from nlitune.home import Home
from nlitune.specs.datasets import DatasetSpec
from nlitune.specs.embeddings import EmbeddingSpec
from nlitune.specs.sources import Source


@dataclass(frozen=True)
class Input:
    """A source, with the lines of nlitune.toml that would point it at a local file."""

    source: Source
    remedy: str

    def require(self) -> None:
        """Refuse a local file that is not there."""
        if self.source.path and not self.source.path.exists():
            raise InputUnavailableError(f"{self.source.path} does not exist.\n{self.remedy}")

    def locate(self, home: Home) -> InputFile:
        """The file, downloaded first if need be."""
        self.require()
        path = self.source.path
        try:
            if self.source.on_hub:
                path = hub.fetch(str(self.source.url), home)
            elif path and hub.is_clone(path) and not is_saved(path):
                path = hub.fetch(path, home, self.state())
            path = path or downloads.download(self.source, home)
        except downloads.DownloadError as error:
            raise InputUnavailableError(f"{error}\n{self.remedy}") from None
        return InputFile(path, self.source.member)

    def state(self) -> list[object]:
        """What changes whenever a local file does. A download is known by its source alone."""
        self.require()
        if not (path := self.source.path):
            return []
        paths = _files_below(path) if path.is_dir() else [path, path.with_name(VOCABULARY)]
        found = [each.stat() for each in paths if each.exists()]
        return [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in found]


def corpus_inputs(dataset: DatasetSpec) -> dict[str, Input]:
    """A dataset's files, by the key that names each."""
    remedy = _remedy(f"datasets.{dataset.name}", dataset.sources)
    return {key: Input(source, remedy) for key, source in dataset.sources.items()}


def corpus_files(dataset: DatasetSpec, home: Home) -> dict[str, InputFile]:
    """The same on this machine. A Hugging Face dataset as `file` gives its own splits instead."""
    files = {key: given.locate(home) for key, given in corpus_inputs(dataset).items()}
    for key, file in list(files.items()):
        if file.member or dataset.split_column or len(names := splits_in(file.path)) < 2:
            continue
        own = {s: InputFile(file.path, "+".join(parts)) for s, parts in by_split(names).items()}
        if key == "file" and "train" in own:
            return own
        files[key] = own.get(key, file)
    return files


def vector_input(embedding: EmbeddingSpec, language: str) -> Input:
    """An embedding's file for a language."""
    source = embedding.source(language)
    remedy = _remedy(f"embeddings.{embedding.name}", {language: source})
    if source is None:
        raise InputUnavailableError(
            f'The embedding "{embedding.name}" has no vectors for the language "{language}". '
            f'The embedding "trained" learns some from the training split.\n{remedy}'
        )
    return Input(source, remedy)


def dataset_availability(dataset: DatasetSpec, home: Home) -> str:
    """A few words on whether a dataset's files are at hand. Uses no network."""
    return _availability(dataset.sources.values(), home)


def embedding_availability(embedding: EmbeddingSpec, language: str, home: Home) -> str:
    """A few words on whether an embedding's file for a language is at hand. Uses no network."""
    if embedding.kind != "vectors":
        return encoder_availability(embedding, language, home)
    if source := embedding.source(language):
        return _availability([source], home)
    return "trained on the corpus" if embedding.train else f"none for {language}"


def _availability(sources: Iterable[Source], home: Home) -> str:
    remote: dict[str, Source] = {}
    on_hub = []
    for source in sources:
        if source.on_hub:
            on_hub.append(hub.destination(str(source.url), home))
        elif source.path is None:
            remote |= downloads.parts_of(source)
        elif not source.path.exists():
            return f"missing: {source.path}"
    sizes = [
        part.size or 0
        for url, part in remote.items()
        if not downloads.is_whole(downloads.destination(url, home), part)
    ]
    sizes += [0 for folder in on_hub if not folder.is_dir()]
    if sizes:
        return f"download ({decimal(sum(sizes))})" if all(sizes) else "download"
    return "downloaded" if remote or on_hub else "local"


def _files_below(folder: Path) -> list[Path]:
    """As deep as a dataset keeps its splits, and not in a clone's `.git`."""
    depths = ("[!.]*", "[!.]*/*", "[!.]*/*/*")
    return sorted(path for pattern in depths for path in folder.glob(pattern) if path.is_file())


def _remedy(heading: str, sources: Mapping[str, Source | None]) -> str:
    lines = [f'{key} = "path/to/{_file_name(source)}"' for key, source in sources.items()]
    return "\n    ".join(["Name your own copy in nlitune.toml:", f"[{heading}]", *lines])


def _file_name(source: Source | None) -> str:
    if source is None:
        return "vectors.vec"
    return Path((source.member or source.url or str(source.path)).partition("?")[0]).name
