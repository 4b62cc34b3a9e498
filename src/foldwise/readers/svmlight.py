"""Reading the SVMlight format of LIBSVM and LETOR: `target qid:1 3:0.5 7:1 # comment`."""

import functools
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from foldwise.errors import FoldwiseError
from foldwise.readers.decoding import iter_lines
from foldwise.readers.files import get_file_version
from foldwise.readers.reader import BATCH_ROWS, Reader
from foldwise.readers.spec import ReadSpec

_FIRST_ROW_PATTERN = re.compile(
    r"(?:\s*#.*\n)*\s*(?:[-+\d.eE]+[ \t]*\r?\n)*"
    r"[-+\d.eE]+(?:[ \t]+qid:\d+)?(?>(?:[ \t]+\d+:[-+\d.eE]+)+)[ \t]*(?:[#\r\n]|\Z)"
)
_QUERY_PATTERN = re.compile(r"\s*[^\s#]+\s+qid:(\S+)")
_FEATURE_NAME_PATTERN = re.compile(r"f(0|[1-9]\d*)")
_MAX_BATCH_CELLS = 1 << 23


def is_svmlight(text: str) -> bool:
    """Return whether a file that starts with `text` is in the SVMlight format."""
    return bool(_FIRST_ROW_PATTERN.match(text))


class SvmlightReader(Reader):
    """A reader of the columns `target`, `qid` and `f1`, `f2` and so on. A feature that a row omits is 0.

    Args:
        path: The file.
        spec: The read settings, for the encoding.
    """

    target_column = "target"
    decimal_separator = "."

    def __init__(self, path: Path, spec: ReadSpec) -> None:
        self._features, targets, query_ids = _load_file(path, get_file_version(path), spec.encoding)
        self._columns = {"target": targets}
        if len(query_ids):
            if len(query_ids) != len(targets):
                raise FoldwiseError(f"{path.name} has a qid in {len(query_ids):,} of its {len(targets):,} rows.")
            self._columns["qid"], self.query_column, self.declared_roles = query_ids, "qid", {"qid": "category"}
        self.column_names = [*self._columns, *(f"f{index}" for index in np.unique(self._features.indices))]

    def has_implicit_column(self, name: str) -> bool:
        # A test file may never mention a rare feature of the training file.
        return bool(_FEATURE_NAME_PATTERN.fullmatch(name))

    def read_record_batches(self, column_names: list[str], keeps_blank_rows: bool) -> Iterator[pa.RecordBatch]:
        indices = {name: int(name[1:]) for name in column_names if name not in self._columns}
        stored_names = [name for name, index in indices.items() if index < self._features.shape[1]]
        batch_size = min(BATCH_ROWS, max(_MAX_BATCH_CELLS // len(column_names), 1))
        for start in range(0, self._features.shape[0], batch_size):
            rows = slice(start, start + batch_size)
            matrix = self._features[rows][:, [indices[name] for name in stored_names]].toarray("F")
            columns = dict(zip(stored_names, matrix.T, strict=True))
            columns |= {name: values[rows] for name, values in self._columns.items()}
            zeros = np.zeros(len(matrix))
            yield pa.RecordBatch.from_arrays(
                [pa.array(columns.get(name, zeros)) for name in column_names], column_names
            )


class _LineSource(io.RawIOBase):
    """The lines of a file in UTF-8. It counts them, since scikit-learn's errors do not name the line.

    It also collects the query ids, for which scikit-learn takes time quadratic in the number of rows.
    """

    def __init__(self, path: Path, encoding: str | None) -> None:
        self._lines = iter_lines(path, ReadSpec.model_validate({"encoding": encoding}))
        self.line_number = 0
        self.query_ids: list[int] = []

    def __iter__(self) -> Iterator[bytes]:
        for line in self._lines:
            self.line_number += 1
            if match := _QUERY_PATTERN.match(line):
                self.query_ids.append(int(match[1]))
            yield line.encode()


# A command opens a file several times, and only a full pass finds every feature.
@functools.lru_cache(2)
def _load_file(path: Path, version: object, encoding: str | None) -> tuple[Any, np.ndarray, np.ndarray]:
    from sklearn.datasets import load_svmlight_file

    source = _LineSource(path, encoding)
    try:
        features, targets = load_svmlight_file(source, zero_based=True)
        return features, targets, np.array(source.query_ids, np.int64)
    except (ValueError, OverflowError) as error:
        raise FoldwiseError(f"{path.name}, line {source.line_number:,} is not in SVMlight format: {error}") from None
