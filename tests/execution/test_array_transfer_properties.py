import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from property_testing import deterministic, random_generators

from foldwise.execution.task_serializer import deserialize_task, serialize_task


@given(random_generators, st.integers(0, 3_000), st.sampled_from(["f4", "i2", "?"]))
@deterministic
def test_serialize_task_with_any_array_layout_round_trips(rng, row_count, dtype):
    values = (100 * rng.random((row_count, 4)) - 50).astype(dtype)
    arrays = [values, np.asfortranarray(values), values[::-2, 1:]]
    serialized_task = serialize_task(arrays)
    with tempfile.TemporaryDirectory() as directory:
        paths = {digest: blob.store_file(Path(directory)) for digest, blob in serialized_task.blobs.items()}
        restored_arrays = deserialize_task(serialized_task.payload, paths, Path(directory))
        for expected, actual in zip(arrays, restored_arrays, strict=True):
            np.testing.assert_array_equal(actual, expected, strict=True)
