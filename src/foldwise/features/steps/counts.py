"""Steps that count rows. None of them reads the target."""

from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from foldwise.competition.validation_spec import Duration, parse_duration
from foldwise.features.levels import compute_joint_keys, count_levels, map_codes
from foldwise.features.step import FittedStep, Outputs, coded, create_row_filter, resolve_time_column
from foldwise.storage.column_chunks import CategoryCodes
from foldwise.storage.columns import Column, Frame
from foldwise.utils.lazy_imports import pl


class _FrequencyStep(FittedStep):
    default_columns = ["category"]
    by_level = True

    def fit(self, frame: Frame) -> dict[str, Any]:
        return self._map_columns(lambda name: count_levels(frame, coded(name)), frame)

    def _get_counts(self, frame: Frame, state: Any, name: str) -> np.ndarray:
        """Return the frequency of each row's level of the column `name`."""
        return map_codes(state[name], frame.values(coded(name)))


class FrequencyFlag(_FrequencyStep):
    """Flag frequent or rare values, as the categories `COLUMN_over_N` and `COLUMN_under_N`."""

    above: int | None = Field(None, ge=0)
    """Flag values that occur more times than this."""
    below: int | None = Field(None, ge=1)
    """Flag values that occur fewer times than this."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("set 'above', 'below' or both.")
        return self

    def transform(self, frame: Frame, state: Any) -> Outputs:
        labels, masks = pl.Series([None, "no", "yes"]), {}
        for name in self.columns:
            counts = self._get_counts(frame, state, name)
            if self.above is not None:
                masks[f"{name}_over_{self.above}"] = counts > self.above
            if self.below is not None:
                masks[f"{name}_under_{self.below}"] = counts < self.below
        return {name: CategoryCodes(mask.view(np.uint8) + 1, labels) for name, mask in masks.items()}


class DropRareRows(_FrequencyStep):
    """Exclude rows that contain a rare value from training. They are still predicted and scored."""

    below: int = Field(5, ge=1)
    """Values that occur fewer times than this are rare."""

    def transform(self, frame: Frame, state: Any) -> Outputs:
        mask = np.ones(len(frame), bool)
        for name in self.columns:
            mask &= self._get_counts(frame, state, name) >= self.below
        return create_row_filter(mask)


class _WindowedStep(_FrequencyStep):
    window: Duration | None = None
    """Count within fixed time windows of this length, such as "1h". It is appended to the output name."""
    time: str | None = None
    """The time column for `window`. Required if there are several."""

    def bind(self, available: dict[str, Column]) -> Self:
        bound = super().bind(available)
        return bound.model_copy(update={"time": self.window and resolve_time_column(self.time, available)})

    def reads(self) -> list[str]:
        return [self.time] if self.time else []

    def _format_output_name(self, base_name: str) -> str:
        return base_name if self.window is None else f"{base_name}_{self.window}"

    def _compute_keys(self, frame: Frame, *names: str) -> np.ndarray:
        """Return a hash of each row's levels of `names` and its time window."""
        code_arrays = [frame.values(coded(name)) for name in names]
        if self.window and self.time:
            code_arrays.append(np.nan_to_num(frame.values(self.time) // parse_duration(self.window)).astype(np.int64))
        return compute_joint_keys(code_arrays, len(frame))


class Count(_WindowedStep):
    """Count encoding: add the number of rows with the same value, as `COLUMN_count`."""

    def fit(self, frame: Frame) -> dict[str, Any]:
        if not self.window:
            return super().fit(frame)

        def count_keys(name: str) -> _KeyCounter:
            counter = _KeyCounter()
            for chunk in frame.chunks():
                counter.add_keys(self._compute_keys(chunk, name))
            return counter

        return self._map_columns(count_keys, frame)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        counts = self._map_columns(lambda name: self._get_counts(frame, state, name).astype(np.float32), frame)
        return {self._format_output_name(f"{name}_count"): values for name, values in counts.items()}

    def _get_counts(self, frame: Frame, state: Any, name: str) -> np.ndarray:
        if self.window:
            return state[name].get_counts(self._compute_keys(frame, name))
        return super()._get_counts(frame, state, name)


class Distinct(_WindowedStep):
    """Add the number of distinct values of each column within each group, as `COLUMN_distinct_by_KEY`."""

    by: str
    """The column to group by."""

    def bind(self, available: dict[str, Column]) -> Self:
        bound = super().bind(available)
        return bound.model_copy(update={"columns": [name for name in bound.columns if name != self.by]})

    def reads_as_codes(self) -> list[str]:
        return [*self.columns, self.by]

    def fit(self, frame: Frame) -> dict[str, Any]:
        from foldwise.storage.vocabulary import Vocabulary

        def count_distinct_values(name: str) -> _KeyCounter:
            counter, seen_pairs = _KeyCounter(), Vocabulary()
            for chunk in frame.chunks():
                _, first_occurrences = seen_pairs.encode_keys(self._compute_keys(chunk, self.by, name))
                counter.add_keys(self._compute_keys(chunk, self.by)[first_occurrences])
            return counter

        return self._map_columns(count_distinct_values, frame)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        keys = self._compute_keys(frame, self.by)
        counts = self._map_columns(lambda name: state[name].get_counts(keys).astype(np.float32), frame)
        return {self._format_output_name(f"{name}_distinct_by_{self.by}"): values for name, values in counts.items()}


class _KeyCounter:
    """A counter of 64-bit keys."""

    def __init__(self) -> None:
        from foldwise.storage.vocabulary import Vocabulary

        self._vocabulary = Vocabulary()
        self._counts = np.zeros(2, np.int32)

    def add_keys(self, keys: np.ndarray) -> None:
        from foldwise.features.kernels import add_counts

        codes, _ = self._vocabulary.encode_keys(keys)
        self._counts = np.pad(self._counts, (0, self._vocabulary.size + 1 - len(self._counts)))
        add_counts(self._counts, codes)

    def get_counts(self, keys: np.ndarray) -> np.ndarray:
        return map_codes(self._counts, self._vocabulary.lookup_codes(keys))
