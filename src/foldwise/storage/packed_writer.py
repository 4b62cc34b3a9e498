"""Writing many numeric columns to one file, which is much faster than a file for each."""

import functools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.storage.columns import MANIFEST_FILE_NAME, PACKED_FILE_NAME

_ALIGNMENT_BYTES = 8
_BUFFER_BYTES = 1 << 20


def write_packed_columns(columns: Iterable[tuple[str, np.ndarray]], output_directory: Path) -> None:
    """Write the float `columns`, as (name, values), to `output_directory`. Only one is in memory at a time."""
    entries = write_packed_file(columns, output_directory)
    (output_directory / MANIFEST_FILE_NAME).write_text(json.dumps(entries), "utf-8")


def write_packed_file(columns: Iterable[tuple[str, np.ndarray]], output_directory: Path) -> list[dict[str, Any]]:
    """Write the file of `write_packed_columns`, and return the manifest's entries."""
    entries, offset = [], 0
    with (output_directory / PACKED_FILE_NAME).open("wb", _BUFFER_BYTES) as file:
        for name, values in columns:
            entries.append({"name": name, "dtype": _get_dtype_name(values.dtype), "extent": [len(values), offset]})
            offset += file.write(np.ascontiguousarray(values).data)
            offset += file.write(bytes(-offset % _ALIGNMENT_BYTES))
    return entries


# numpy computes the name on each access, which takes longer than writing a short column.
@functools.cache
def _get_dtype_name(dtype: np.dtype) -> str:
    return dtype.name
