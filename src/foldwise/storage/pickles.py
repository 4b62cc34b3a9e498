"""Saving and loading fitted models and step states."""

import pickle
from pathlib import Path
from typing import IO, Any

from foldwise.storage.migrations import MigratingUnpickler
from foldwise.storage.store import create_corruption_error


def dump_object(value: object, file: IO[bytes]) -> None:
    """Append a pickle of `value` to `file`. It uses cloudpickle, since fitted state may hold the user's closures."""
    import cloudpickle

    cloudpickle.dump(value, file, pickle.HIGHEST_PROTOCOL)


def load_objects(path: Path) -> list[Any]:
    """Return every object pickled in the file `path`, migrated to the current names. An empty file is an error."""
    objects: list[Any] = []
    with path.open("rb") as file:
        try:
            while file.peek(1) or not objects:
                objects.append(MigratingUnpickler(file).load())
        except (pickle.UnpicklingError, EOFError, ImportError, AttributeError, ValueError, TypeError) as error:
            raise create_corruption_error(path, error, ", or requires other library versions") from None
    return objects


def load_object(path: Path) -> Any:
    """Return the first object pickled in the file `path`."""
    return load_objects(path)[0]
