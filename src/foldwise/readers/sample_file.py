"""Reading a sample submission."""

from functools import cached_property

import pyarrow as pa

from foldwise.readers.table_file import Batch, TableFile


class SampleFile(TableFile):
    """A sample submission, which unlike other tables may consist of its header alone."""

    @property
    def unnamed_column(self) -> str | None:
        """The first column whose cell in the header is empty, as that of a pandas index is."""
        return next(iter(self._reader.unnamed_columns), None)

    @cached_property
    def sample_batch(self) -> Batch:
        if next(self.iter_batches(self.column_names[:1]), None) is None:
            return dict.fromkeys(self.column_names, pa.array([], pa.string()))
        return super().sample_batch
