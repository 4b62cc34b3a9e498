import random

import numpy as np
import pyarrow as pa
import pytest
from validation_helpers import create_competition
from wide_tables import simulate_number_columns

from foldwise import FoldwiseError
from foldwise.readers import number_blocks, table_file
from foldwise.readers.column_types import infer_column_type
from foldwise.readers.number_blocks import infer_plain_number_types
from foldwise.readers.spec import ReadSpec
from foldwise.storage import writer

ODD_CELLS = ["", "NA", "nan", "-nan", "?", "inf", "-0", "1.0", "007", "0012", "1" * 17, " 3", "1,5", "1,234", "-999"]
ODD_CELLS += ["1e3", "+4", ">20", "5%", "true", "unknown", "2020-01-01"]


def create_text_column(rng, row_count=90):
    level_count = rng.choice([1, 3, 16, 17, 18, 19, 500])
    scale, offset = rng.choice([(1, 0), (1, 0), (0.25, 0), (7, 20_001), (1, 1_600_000_000)])
    weights = [1 / (1 + level) ** rng.choice([0, 2]) for level in range(level_count)]
    cells = [f"{offset + scale * level:.12g}" for level in rng.choices(range(level_count), weights, k=row_count)]
    for cell in rng.sample(ODD_CELLS, rng.choice([0, 0, 1, 2])):
        cells[rng.randrange(row_count)] = cell
    return cells


@pytest.mark.parametrize(("separator", "missing"), [(".", []), (".", ["-999", "Unknown"]), (",", [])])
def test_block_types_of_text_equal_those_of_single_columns(separator, missing):
    rng, spec = random.Random(0), ReadSpec.model_validate({"missing": missing})
    names = [f"{rng.choice(['x', 'x', 'x', 'store_id', 'date'])}_{index}" for index in range(300)]
    columns = {name: pa.array([cell.replace(".", separator) for cell in create_text_column(rng)]) for name in names}
    types = infer_plain_number_types(columns, separator, missing)
    assert len(types) > 80 and len(set(map(repr, types.values()))) == 2
    assert types == {name: infer_column_type(name, columns[name], separator, spec, None) for name in types}


@pytest.mark.parametrize("dtype", [pa.float64(), pa.float32(), pa.int64()])
@pytest.mark.parametrize("missing", [[], ["2"]])
def test_block_types_of_typed_columns_equal_those_of_single_columns(dtype, missing):
    rng, columns = np.random.default_rng(0), {}
    for index in range(100):
        levels = rng.zipf(1.3, 90) % rng.choice([2, 17, 18, 19, 400]) + rng.choice([0, 0, 20_001, 10**16])
        values = levels if dtype == pa.int64() else np.where(levels == 5, np.nan, levels / rng.choice([1, 3]))
        columns[f"x{index}"] = pa.array(values, mask=levels == 1).cast(dtype, safe=False)
    types, spec = infer_plain_number_types(columns, ".", missing), ReadSpec.model_validate({"missing": missing})
    assert len(types) > 40
    assert types == {name: infer_column_type(name, columns[name], ".", spec, None) for name in types}


def create_mixed_table():
    frame = simulate_number_columns(120, copy_count=20)
    frame.insert(3, "colour", np.resize(["red", "green", "blue"], 120))
    frame.insert(40, "store_id", np.arange(120) % 7)
    frame["worded"] = frame["normal0"].astype(object).mask(frame.index == 110, "refused")
    frame["bounded"] = frame["normal1"].astype(object).mask(frame.index == 5, ">3")
    return frame.assign(y=np.arange(120.0))


def test_wide_table_has_the_keys_schema_and_values_of_the_general_path(tmp_path, monkeypatch):
    frame = create_mixed_table()
    actual = create_competition(tmp_path / "blocks", frame[:90], frame[90:])
    assert sum(column.extent[0] >= 0 for column in actual.table.columns.values()) > 200
    monkeypatch.setattr(number_blocks, "MIN_BLOCK_COLUMN_COUNT", 10**6)
    monkeypatch.setattr(table_file, "_MIN_WIDE_COLUMN_COUNT", 10**6)
    monkeypatch.setattr(writer, "_MIN_PACKED_COLUMN_COUNT", 10**6)
    expected = create_competition(tmp_path / "general", frame[:90], frame[90:])
    assert (actual.key, actual.schema) == (expected.key, expected.schema)
    assert actual.schema.types["worded"].missing_words == ["refused"]
    assert list(actual.table.columns) == list(expected.table.columns)
    for name, column in expected.table.columns.items():
        assert column.extent[0] < 0 and actual.table.columns[name].key == column.key
        assert actual.table.columns[name].read(slice(None)).tobytes() == column.read(slice(None)).tobytes()


def test_invalid_cell_in_a_block_is_reported_with_its_column_and_row(tmp_path):
    frame = create_mixed_table()
    frame["normal9"] = frame["normal9"].astype(object).mask(frame.index == 100, "1x2")
    with pytest.raises(FoldwiseError, match=r"test.csv, data row 11: '1x2' in the column 'normal9' is not a number"):
        _ = create_competition(tmp_path, frame[:90], frame[90:]).table
