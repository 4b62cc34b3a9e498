"""Steps on time columns."""

from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import PrivateAttr

from foldwise.competition.competition import Competition
from foldwise.errors import FoldwiseError, format_names
from foldwise.features.step import Outputs, Step, coded, raw, resolve_time_column
from foldwise.storage.column_chunks import CategoryCodes
from foldwise.storage.columns import Column, Frame, convert_to_series
from foldwise.utils.lazy_imports import pl

DatePart = Literal["year", "month", "week_of_year", "day_of_year", "day_of_month", "day_of_week"]
TimePart = Literal[DatePart, "hour_of_day", "minute_of_hour", "date"]

# The polars method of each part is the first word of its name, except for these.
_POLARS_METHODS = {"day_of_year": "ordinal_day", "day_of_week": "weekday"}
# The exclusive upper bound of each part. It is 60 for the others.
_PART_CARDINALITIES = {"year": 10_000, "day_of_year": 367, "date": 65_535}


def extract_time_part(times: "pl.Series", part: str) -> "pl.Series":
    """Return the `part`, which is a `TimePart`, of each of `times` as an integer."""
    values: pl.Series = getattr(times.dt, _POLARS_METHODS.get(part, part.split("_")[0]))()
    return values.cast(pl.Int32)


def get_part_labels(part: str, level_count: int | None = None) -> "pl.Series":
    """Return the labels of the `level_count` values of `part`, by default all. A value's code is 1 more than it."""
    stop = level_count or _PART_CARDINALITIES.get(part, 60)
    return pl.int_range(-1, stop, eager=True).cast(pl.String).scatter(0, None)


class TimeParts(Step):
    """Add calendar features, as `COLUMN_PART`. `day_of_week` is 1 on Monday, and `date` is days since 1970."""

    parts: list[TimePart] = ["year", "month", "day_of_week", "hour_of_day"]
    role: Literal["number", "category"] = "number"
    """The role of the outputs. Linear models need categories to fit a cycle, and trees work well with numbers."""
    prefix: str | None = None
    """The prefix of the output names, instead of `COLUMN_`."""

    default_columns = ["time"]
    roles = ("time",)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        if self.prefix is not None and len(self.columns) > 1:
            raise FoldwiseError(f"prefix: the outputs of {format_names(self.columns)} would have the same names.")
        outputs: Outputs = {}
        for name in self.columns:
            prefix = f"{name}_" if self.prefix is None else self.prefix
            # Event logs have long runs of equal times, so the parts are computed once per run.
            seconds = frame.values(name)
            run_starts = np.flatnonzero(np.concatenate([[True], seconds[1:] != seconds[:-1]]))
            run_lengths = np.diff(run_starts, append=len(seconds))
            times = convert_to_series(seconds[run_starts], "time")
            outputs |= {prefix + part: self._extract_part(times, part, run_lengths) for part in self.parts}
        return outputs

    def _extract_part(self, times: "pl.Series", part: str, run_lengths: np.ndarray) -> np.ndarray | CategoryCodes:
        values = extract_time_part(times, part)
        if self.role == "number":
            return values.to_numpy().astype(np.float32).repeat(run_lengths)
        labels = get_part_labels(part)
        codes = (values + 1).fill_null(0).clip(0, len(labels) - 1).cast(pl.UInt16)
        return CategoryCodes(codes.to_numpy().repeat(run_lengths), labels)


class SinceLast(Step):
    """Add the seconds since the previous row with the same value, as `COLUMN_since_last`. A first row gets none."""

    time: str | None = None
    """The time column. Required if there are several."""

    by_level = True
    row_by_row: ClassVar[bool] = False

    _competition: Competition | None = PrivateAttr(None)
    _instants_name: str | None = PrivateAttr(None)

    def attach_competition(self, competition: Competition) -> list[str]:
        self._competition = competition
        return []

    def bind(self, available: dict[str, Column]) -> Self:
        name = resolve_time_column(self.time, available)
        bound = super().bind(available).model_copy(update={"time": name})
        # Written times in different zones are not comparable, so gaps are measured between instants.
        if self._competition and "time zone" in self._competition.schema.revisions.get(name, []):
            table = self._competition.table
            if table.columns[name].key == available[name].key:
                bound._instants_name = table.get_ordering_name(name)
        return bound

    def copy_for_worker(self, competition: Competition) -> Self:
        step = self.model_copy()
        step._competition = competition
        return step

    def reads_raw(self) -> list[str]:
        return [self._instants_name] if self._instants_name else []

    def reads(self) -> list[str]:
        return [str(self.time)]

    def transform(self, frame: Frame, state: Any) -> Outputs:
        from foldwise.features.kernels import compute_time_since_last

        time_name = raw(self._instants_name) if self._instants_name else str(self.time)
        times, outputs = frame.values(time_name), {}
        # Rows with equal times get the same gap, since their order in the file may correlate with the target.
        order = np.argsort(times, kind="stable")
        for name in self.columns:
            codes, level_count = frame.values(coded(name)), frame.columns[coded(name)].size
            outputs[f"{name}_since_last"] = compute_time_since_last(codes, times, order, level_count)
        return outputs
