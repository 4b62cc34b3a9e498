"""The content of a file or an array, in the form in which Dask holds it and moves it."""

import threading
import uuid
import weakref
from pathlib import Path

import numpy as np

_store_lock = threading.Lock()


class Blob:
    """The bytes of `source`, a file or a uint8 array. A file is read only when the blob is pickled."""

    def __init__(self, source: Path | np.ndarray) -> None:
        self._source = source
        self.size = source.stat().st_size if isinstance(source, Path) else source.nbytes

    def __reduce__(self) -> tuple[type, tuple[np.ndarray]]:
        # Dask sends an array without copying it into the pickle.
        return Blob, (self.read_content(),)

    def __sizeof__(self) -> int:
        """Return the size by which Dask batches transfers."""
        return self.size

    @classmethod
    def move_file(cls, path: Path, directory: Path) -> "Blob":
        """Move the file `path` into `directory`, and return a blob that deletes it when it is garbage-collected."""
        blob = cls(path)
        blob._source = path.rename(blob._reserve_path(directory))
        return blob

    def read_content(self) -> np.ndarray:
        """Return the bytes."""
        source = self._source
        return np.fromfile(source, np.uint8) if isinstance(source, Path) else source

    def store_file(self, directory: Path) -> Path:
        """Return a file of the bytes that lives as long as the blob. Bytes in memory are moved into `directory`."""
        with _store_lock:
            if not isinstance(self._source, Path):
                path = self._reserve_path(directory)
                path.write_bytes(self._source.data)
                self._source = path
            return self._source

    def _reserve_path(self, directory: Path) -> Path:
        directory.mkdir(parents=True, exist_ok=True)
        path = directory / uuid.uuid4().hex
        weakref.finalize(self, path.unlink, missing_ok=True)
        return path
