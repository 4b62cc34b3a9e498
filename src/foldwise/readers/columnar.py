"""Reading Parquet and Arrow IPC (Feather) files, whose columns keep their types."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from foldwise.readers.files import is_plain_file, open_binary_stream
from foldwise.readers.reader import BATCH_ROWS, Reader
from foldwise.readers.spec import ReadSpec
from foldwise.readers.token_sets import format_token_sets
from foldwise.storage.column_chunks import to_arrow_strings

ARROW_FILE_MAGIC = b"ARROW1"
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
PARQUET_MAGIC = b"PAR1"

_PANDAS_INDEX_PATTERN = re.compile(r"__index_level_\d+__")


class _ColumnarReader(Reader):
    def __init__(self, path: Path, spec: ReadSpec) -> None:
        self._path, self._token_sets = path, spec.token_sets
        with self._open_source() as source:
            schema = self._read_schema(source)
        fields = [field for field in schema if not _PANDAS_INDEX_PATTERN.fullmatch(field.name)]
        # Parquet gives back a pandas categorical of integers as plain integers.
        pandas_columns = (schema.pandas_metadata or {}).get("columns", [])
        self._categoricals = {column["name"] for column in pandas_columns if column["pandas_type"] == "categorical"}
        # pandas stores a period as its ordinal.
        dtypes = {
            column["field_name"]: str(column["numpy_type"]) for column in pandas_columns if "field_name" in column
        }
        self._period_dtypes = {name: dtype for name, dtype in dtypes.items() if dtype.startswith("period[")}
        self.column_names = [field.name for field in fields]
        self.list_columns = [field.name for field in fields if _is_token_list(field.type)]

    def read_record_batches(self, column_names: list[str], keeps_blank_rows: bool) -> Iterator[pa.RecordBatch]:
        with self._open_source() as source:
            for batch in self._iter_batches(source, column_names):
                columns = [self._convert_column(batch[name], name) for name in column_names]
                yield pa.RecordBatch.from_arrays(columns, column_names)

    def _read_schema(self, source: pa.NativeFile) -> pa.Schema:
        raise NotImplementedError

    def _iter_batches(self, source: pa.NativeFile, column_names: list[str]) -> Iterator[pa.RecordBatch]:
        raise NotImplementedError

    def _convert_column(self, cells: pa.Array, name: str) -> pa.Array:
        if name in self._token_sets:
            return to_arrow_strings(format_token_sets(cells.to_pylist()))
        if name in self._period_dtypes:
            from foldwise.utils.pandas_frames import convert_period_ordinals

            self.differs_from_release = True
            return convert_period_ordinals(cells, self._period_dtypes[name])
        if name in self._categoricals and (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)):
            return cells.dictionary_encode()
        return cells.cast(pa.large_string()) if pa.types.is_string_view(cells.type) else cells

    def _open_source(self) -> pa.NativeFile:
        # Arrow reads on its own threads, which abort the process if they call into Python during shutdown.
        if is_plain_file(self._path):
            return pa.OSFile(str(self._path))
        with open_binary_stream(self._path) as stream:
            content = pa.BufferOutputStream()
            content.upload(stream)
        return pa.BufferReader(content.getvalue())


class ParquetReader(_ColumnarReader):
    """A reader of the Parquet file `path`."""

    def _read_schema(self, source: pa.NativeFile) -> pa.Schema:
        import pyarrow.parquet as pq

        return pq.read_schema(source)

    def _iter_batches(self, source: pa.NativeFile, column_names: list[str]) -> Iterator[pa.RecordBatch]:
        import pyarrow.parquet as pq

        return pq.ParquetFile(source).iter_batches(BATCH_ROWS, columns=column_names)


class ArrowFileReader(_ColumnarReader):
    """A reader of the Arrow IPC file `path`, which is also version 2 of Feather."""

    def _read_schema(self, source: pa.NativeFile) -> pa.Schema:
        return pa.ipc.open_file(source).schema

    def _iter_batches(self, source: pa.NativeFile, column_names: list[str]) -> Iterator[pa.RecordBatch]:
        file = pa.ipc.open_file(source)
        return map(file.get_batch, range(file.num_record_batches))


class ArrowStreamReader(_ColumnarReader):
    """A reader of `path` in Arrow's streaming format, as Hugging Face's datasets are saved."""

    def _read_schema(self, source: pa.NativeFile) -> pa.Schema:
        return pa.ipc.open_stream(source).schema

    def _iter_batches(self, source: pa.NativeFile, column_names: list[str]) -> Iterator[pa.RecordBatch]:
        return iter(pa.ipc.open_stream(source))


def _is_token_list(data_type: pa.DataType) -> bool:
    if not (pa.types.is_list(data_type) or pa.types.is_large_list(data_type)):
        return False
    item_type = data_type.value_type
    return not (pa.types.is_nested(item_type) or pa.types.is_floating(item_type))
