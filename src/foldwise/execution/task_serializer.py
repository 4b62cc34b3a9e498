"""Pickling a task for a machine with no shared disk. Columns, large arrays, weights and user code become blobs."""

import functools
import io
import os
import pickle
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import cloudpickle
import numpy as np
import xxhash

from foldwise.config.user_code import UserCode
from foldwise.execution.blobs import Blob
from foldwise.pretrained.weights import Weights, register_directory
from foldwise.storage.atomic import write_bytes
from foldwise.storage.columns import Column
from foldwise.storage.keys import compute_file_digest, compute_key

_MIN_BLOB_ARRAY_BYTES = 1 << 12


@dataclass(frozen=True)
class SerializedTask:
    """A pickle, the blobs that it refers to by digest, and the digest of each user source file by relative path."""

    payload: bytes
    blobs: dict[str, Blob]
    code_digests: dict[str, str]


def serialize_task(value: object) -> SerializedTask:
    """Pickle `value`, replacing its column files, large arrays, pretrained weights and user code with digests."""
    buffer = io.BytesIO()
    pickler = _TaskPickler(buffer)
    pickler.dump(value)
    return SerializedTask(buffer.getvalue(), pickler.blobs, pickler.code_digests)


def deserialize_task(payload: bytes, blob_paths: dict[str, Path], code_directory: Path) -> Any:
    """Unpickle `payload`, reading each digest's file in `blob_paths` and restoring user code under `code_directory`."""
    return _TaskUnpickler(io.BytesIO(payload), blob_paths, code_directory).load()


@functools.lru_cache(1 << 16)
def _compute_cached_digest(path: Path, size: int, mtime_ns: int) -> str:
    """Hash the file at `path`. `size` and `mtime_ns` only invalidate the cache."""
    return compute_file_digest(path)


class _TaskPickler(cloudpickle.Pickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.blobs: dict[str, Blob] = {}
        self.code_digests: dict[str, str] = {}
        # Each value is stored with its reference, so that its id cannot be reused by another object.
        self._references: dict[int, tuple[object, tuple[Any, ...]]] = {}

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if id(value) in self._references:
            return self._references[id(value)][1]
        if isinstance(value, Column):
            for path in (value.data, value.label_source):
                if isinstance(path, Path) and id(path) not in self._references:
                    self._references[id(path)] = path, ("file", self._add_file(path))
            return None
        if type(value) is np.ndarray and value.nbytes >= _MIN_BLOB_ARRAY_BYTES and value.dtype.kind in "biuf":
            reference: tuple[Any, ...] = "array", self._add_array(value), value.dtype.str, value.shape
        elif isinstance(value, UserCode):
            reference = self._add_user_code(value)
        elif isinstance(value, Weights):
            directory = value.find_directory()
            digests = {name: self._add_file(directory / name) for name in value.file_names}
            reference = "weights", value.version, digests, value.repository
        else:
            return None
        self._references[id(value)] = value, reference
        return reference

    def _add_user_code(self, code: UserCode) -> tuple[Any, ...]:
        root = Path(os.path.commonpath(code.search_directories))
        digests = {path.relative_to(root).as_posix(): self._add_file(path) for path in code.source_files}
        self.code_digests |= digests
        directories = [directory.relative_to(root).as_posix() for directory in code.search_directories]
        path = code.path.relative_to(root).as_posix()
        return "code", digests, path, directories, code.name, code.imported_modules, code.digest, code.tracking_key

    def _add_file(self, path: Path) -> str:
        status = path.stat()
        digest = _compute_cached_digest(path, status.st_size, status.st_mtime_ns)
        self.blobs[digest] = Blob(path)
        return digest

    def _add_array(self, array: np.ndarray) -> str:
        array_bytes = array.ravel().view(np.uint8)
        digest = xxhash.xxh3_128_hexdigest(array_bytes.data)
        self.blobs[digest] = Blob(array_bytes)
        return digest


class _TaskUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], blob_paths: dict[str, Path], code_directory: Path) -> None:
        super().__init__(file)
        self._blob_paths, self._code_directory = blob_paths, code_directory

    def persistent_load(self, reference: tuple[Any, ...]) -> Any:
        match reference:
            case "file", digest:
                return self._blob_paths[digest]
            case "array", digest, dtype, shape:
                return np.fromfile(self._blob_paths[digest], dtype).reshape(shape)
            case "weights", version, digests, repository:
                directory = self._link_files({name: self._blob_paths[digest] for name, digest in digests.items()})
                register_directory(version, directory)
                return Weights(version, tuple(digests), directory, repository)
            case "code", digests, path, directories, name, modules, code_digest, tracking_key:
                root = self._code_directory
                source_files = tuple(root / relative_path for relative_path in digests)
                for source_file, digest in zip(source_files, digests.values(), strict=True):
                    if not source_file.exists():
                        write_bytes(source_file, self._blob_paths[digest].read_bytes())
                search_directories = tuple(root / directory for directory in directories)
                return UserCode(root / path, name, search_directories, modules, code_digest, source_files, tracking_key)

    def _link_files(self, paths: dict[str, Path]) -> Path:
        """Return a directory with a link to each of `paths`, by relative path. Copies would outlive their blobs."""
        directory = self._code_directory.with_name(compute_key({name: str(path) for name, path in paths.items()}))
        for name, path in paths.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                (directory / name).symlink_to(path)
        return directory
