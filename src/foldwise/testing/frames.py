"""Reading and comparing the frames that the contract tests check."""

import numpy as np

from foldwise.engine.builder import Builder
from foldwise.features.inference import FittedStepCache, InferenceBatch
from foldwise.readers.source_parser import SourceParser
from foldwise.storage.columns import CODED_ROLES, Column, Frame
from foldwise.utils.lazy_imports import sparse


def read_test_file_as_new_rows(builder: Builder, columns: dict[str, Column]) -> Frame:
    """Return `columns`, which `builder` has built, as prediction computes them for the rows of the test file."""
    competition = builder.competition
    parser = SourceParser(competition.open_files("test")[0], competition.schema, list(competition.table.features))
    [(row_count, raw_values)] = parser.iter_chunks()
    return InferenceBatch(FittedStepCache(competition, builder.datasets), row_count, raw_values).build_frame(columns)


def are_frames_equal(left: Frame, right: Frame) -> bool:
    """Return whether `left` and `right` have the same columns and values, whatever the codes of their levels."""
    pairs = ((_read_canonical_values(left, name), _read_canonical_values(right, name)) for name in left.columns)
    return left.columns.keys() == right.columns.keys() and all(
        first.shape == second.shape and np.allclose(first, second, atol=1e-6, equal_nan=True) for first, second in pairs
    )


def _read_canonical_values(frame: Frame, name: str) -> np.ndarray:
    """Return a column as a dense array. Levels are numbered by first occurrence, since only their grouping matters."""
    values = frame.values(name)
    if frame.columns[name].role in CODED_ROLES:
        _, first_indices, inverse = np.unique(values, return_index=True, return_inverse=True)
        return np.where(values == 0, -1, first_indices[inverse])
    return values.toarray() if sparse.issparse(values) else values
