"""Writing batches of predictions as one CSV file."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO

from foldwise.storage.atomic import write_atomically
from foldwise.utils.lazy_imports import pl


def write_csv(tables: "Iterable[pl.DataFrame]", output: Path | IO[bytes], include_header: bool = True) -> None:
    """Write `tables` to `output` as one CSV table, with a header if `include_header`. A path is replaced atomically."""
    if isinstance(output, Path):
        with write_atomically(output) as temporary_path, temporary_path.open("wb") as file:
            write_csv(tables, file, include_header)
    else:
        for index, table in enumerate(tables):
            table.write_csv(output, include_header=include_header and index == 0)
