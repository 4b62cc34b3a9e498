"""Reading several text columns in batches of bounded size, with each distinct text once."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from foldwise.storage.column_chunks import to_arrow_strings
from foldwise.storage.columns import Frame
from foldwise.storage.vocabulary import compute_string_keys

# The n-grams of a batch then fit in the CPU cache.
BATCH_BYTES = 1 << 19


@dataclass(frozen=True)
class TextBatch:
    """Some rows of several text columns.

    Attributes:
        texts: The distinct texts of all the columns. A missing text is "".
        indices: For each column, the index of each row's text in `texts`.
    """

    texts: pl.Series
    indices: dict[str, np.ndarray]


def map_text_batches(
    function: Callable[[TextBatch], dict[str, np.ndarray]], columns: dict[str, pl.Series]
) -> dict[str, np.ndarray]:
    """Return the concatenated outputs of `function` on batches of the rows of `columns`, as float32."""
    sizes = np.sum([count_bytes(texts) for texts in columns.values()], axis=0)
    parts = []
    for rows in split_by_size(sizes):
        texts = pl.concat([texts[rows] for texts in columns.values()]).fill_null("")
        _, first_indices, indices = np.unique(hash_texts(texts), return_index=True, return_inverse=True)
        column_indices = dict(zip(columns, indices.reshape(len(columns), -1), strict=True))
        outputs = function(TextBatch(texts.gather(first_indices), column_indices))
        parts.append({name: values.astype(np.float32) for name, values in outputs.items()})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def split_by_size(sizes: np.ndarray) -> Iterator[slice]:
    """Yield at least one slice of the rows. Each holds about `BATCH_BYTES` of `sizes`, or one larger row."""
    batch_numbers = np.cumsum(sizes + 1) // BATCH_BYTES
    ends = [*(1 + np.flatnonzero(np.diff(batch_numbers))).tolist(), len(sizes)]
    return map(slice, [0, *ends], ends)


def count_bytes(texts: pl.Series) -> np.ndarray:
    """Return the UTF-8 length of each of `texts`, with 0 for a missing one."""
    return texts.str.len_bytes().fill_null(0).to_numpy().astype(np.int64)


def hash_texts(texts: pl.Series) -> np.ndarray:
    """Return a 64-bit hash of each of `texts`, with 0 for a missing or empty one."""
    return compute_string_keys(to_arrow_strings(texts.fill_null("")))


def collect_distinct_texts(frame: Frame, names: Iterable[str]) -> pl.Series:
    """Return the distinct non-empty texts in the columns `names` of `frame`, in sorted order of their hashes."""
    codes = {name: np.flatnonzero(np.bincount(frame.values(name))) for name in names}
    texts = pl.concat(frame.columns[name].labels().gather(codes[name]).alias("text") for name in codes)
    keys, first_indices = np.unique(hash_texts(texts), return_index=True)
    return texts.gather(first_indices[keys != 0])
