import numpy as np
import pytest

from foldwise.storage.columns import Column


@pytest.mark.parametrize(("row_count", "is_packed"), [(100, False), (100, True), (300_000, False), (300_000, True)])
def test_column_read_gives_the_same_slices_as_an_array(tmp_path, row_count, is_packed):
    values, padding = np.arange(row_count, dtype=np.int32), np.full(7 * is_packed, -1, np.int32)
    np.concatenate([padding, values, padding]).tofile(tmp_path / "values")
    extent = (row_count, padding.nbytes) if is_packed else (-1, 0)
    column = Column("number", "", tmp_path / "values", "int32", extent=extent)
    for bounds in [(None, None), (3, 40), (40, 3), (5, 5), (-9, None), (row_count - 2, row_count + 5), (2, 60, 3)]:
        np.testing.assert_array_equal(column.read(slice(*bounds)), values[slice(*bounds)])
