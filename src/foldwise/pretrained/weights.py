"""`Weights`, the reference to pretrained files that a fitted model stores instead of their contents."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from foldwise.pretrained.hub import HubRepository, WeightsUnavailableError

_CONFIG_SUFFIXES = (".json", ".txt", ".model", ".spm", ".codes", ".tiktoken", ".jinja")
_OTHER_RUNTIME_DIRECTORIES = {"onnx", "openvino", "coreml"}

# By version: where this process last saw the files. A stored `directory` may be on another machine, or have moved.
_known_directories: dict[str, Path] = {}


@dataclass(frozen=True)
class Weights:
    """Some files of one version of a pretrained model. `export` bundles them once, and Dask workers receive them once.

    Attributes:
        version: The commit, or the hash of a directory's contents.
        file_names: The files' paths, relative to their directory.
        directory: Where the files were when this object was created. Use `find_directory` to read them.
        repository: Where to download them again, unless they are from a directory.
    """

    version: str
    file_names: tuple[str, ...]
    directory: Path
    repository: HubRepository | None = None

    def find_directory(self) -> Path:
        """Return a directory on this machine that has the files, downloading them again if the cache has lost them."""
        snapshot_directory = self.repository and self.repository.get_snapshot_directory(self.version)
        for directory in (_known_directories.get(self.version), self.directory, snapshot_directory):
            if directory and all((directory / name).is_file() for name in self.file_names):
                return directory
        if not self.repository:
            raise WeightsUnavailableError(f"folder: the pretrained model's files are no longer in {self.directory}.")
        file_sizes = self.repository.fetch_listing(self.version)[1]
        self.repository.download_files(self.version, {name: file_sizes[name] for name in self.file_names}, self.version)
        return self.repository.get_snapshot_directory(self.version)

    def find_checkpoint_path(self) -> Path:
        """Return the path on this machine of weights that are a single file."""
        return self.find_directory() / self.file_names[0]


def register_directory(version: str, directory: Path) -> None:
    """Make every `Weights` of `version` in this process read its files from `directory`."""
    _known_directories[version] = directory


def list_files(directory: Path) -> list[str]:
    """Return the relative paths of the files under `directory`, except for hidden top-level entries."""
    # Unlike `Path.rglob`, this follows links to directories.
    paths = (Path(parent, name) for parent, _, names in os.walk(directory, followlinks=True) for name in names)
    names = (path.relative_to(directory).as_posix() for path in paths if path.is_file())
    return sorted(name for name in names if not name.startswith("."))


def select_files(names: Iterable[str], checkpoint: str | None) -> tuple[str, ...]:
    """Return those of a repository's file `names` that PyTorch needs, or none if it has no weights.

    They are the file `checkpoint` if that is set. Otherwise they are the configuration, the tokenizer, and the tensors
    in one format.
    """
    if checkpoint:
        return tuple(name for name in names if name == checkpoint)
    paths = [path for path in map(PurePosixPath, names) if path.parts[0] not in _OTHER_RUNTIME_DIRECTORIES]
    tensor_paths = [path for path in paths if path.suffix == ".safetensors"]
    converted_directories = {path.parent for path in tensor_paths}
    tensor_paths += [
        path for path in paths if path.match("pytorch_model*.bin") and path.parent not in converted_directories
    ]
    config_paths = [path for path in paths if path.suffix in _CONFIG_SUFFIXES]
    return tuple(sorted(map(str, tensor_paths + config_paths))) if tensor_paths else ()
