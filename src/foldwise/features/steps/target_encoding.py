"""Smoothed, cross-fitted target encoding (Micci-Barreca, 2001)."""

from typing import Any

import numpy as np
from pydantic import Field

from foldwise.features.levels import map_codes
from foldwise.features.step import Labels, Outputs, SupervisedStep, coded
from foldwise.storage.columns import Frame


class TargetEncode(SupervisedStep):
    """Target encoding: add the smoothed target mean of each value, as `COLUMN_te`, one column per class or target.

    Training rows are encoded out of fold. To encode crosses, add a `cross` step first.
    """

    smoothing: float = Field(10.0, gt=0)
    """The weight, in rows, of the overall mean."""
    replace: bool = False
    """Drop the original columns."""

    default_columns = ["category"]
    by_level = True

    def fit(self, frame: Frame, labels: Labels) -> Any:
        from foldwise.features.kernels import add_sums

        # Under time validation the first block has no earlier rows, so its encoding is missing.
        prior = labels.values.mean(axis=0) if len(frame) else np.full(len(labels.names), np.nan)
        namer = labels.naming()

        def compute_table(name: str) -> np.ndarray:
            sums = np.zeros((frame.columns[coded(name)].size + 1, len(prior) + 1))
            add_sums(sums, frame.values(coded(name)), labels.values)
            means = (sums[:, :-1] + self.smoothing * prior) / (sums[:, -1:] + self.smoothing)
            return np.ascontiguousarray(means.T, namer.dtype)

        return self._map_columns(compute_table, frame), namer

    def transform(self, frame: Frame, state: Any) -> Outputs:
        tables, namer = state

        def encode_column(name: str) -> Outputs:
            codes = frame.values(coded(name))
            return namer.columns(f"{name}_te", np.array([map_codes(table, codes) for table in tables[name]]).T)

        return self._collect_outputs(encode_column, frame)

    def removes(self, available: list[str], state: Any) -> list[str]:
        return self.columns if self.replace else []
