"""The types in which learners estimate their time and memory, and the formulas that several learners share.

Times are for one core of the machine described in docs/benchmarks.md. `auto` corrects them as models finish.
"""

from dataclasses import dataclass
from pathlib import Path

from foldwise.competition.competition import Competition
from foldwise.competition.windows import BinnedDistribution, has_spikes
from foldwise.features.views.matrix import MAX_DENSE_LEVELS
from foldwise.storage.columns import Frame

_BYTES_PER_NONZERO = 8
_CHUNK_BYTES = 40e6
_TEXT_SAMPLE_ROW_COUNT = 1_000


@dataclass(frozen=True)
class RuntimeEstimate:
    """A duration of `fixed_seconds`, plus `seconds_per_round` for each round."""

    fixed_seconds: float
    seconds_per_round: float = 0.0

    @classmethod
    def from_nanoseconds(cls, fixed: float, per_round: float = 0.0) -> "RuntimeEstimate":
        """Return the estimate for `fixed` nanoseconds, plus `per_round` nanoseconds for each round."""
        return cls(1e-9 * fixed, 1e-9 * per_round)


@dataclass(frozen=True)
class ResourceEstimate:
    """The peak memory and the duration of one fit to one target. `runtime` is None if it is unknown."""

    memory_bytes: float
    runtime: RuntimeEstimate | None


@dataclass(frozen=True)
class DataShape:
    """The size of the data in one fit.

    Attributes:
        train_row_count: The number of training rows.
        prediction_row_count: The number of rows to predict.
        class_count: The number of outputs for each target: its classes, quantiles or bins, and otherwise 1.
        is_regression: Whether the outputs are values, as opposed to probabilities.
        numeric_column_count: The number of numeric and time columns.
        categorical_column_count: The number of categorical columns.
        level_count: The total number of levels in the categorical columns.
        nonzeros_per_row: The mean number of nonzero values per row in the sparse blocks.
        sparse_column_count: The total width of the sparse blocks.
        text_length: The mean number of characters per row in the raw text columns.
        series_count: The number of series of a forecast.
        horizon: The most periods from a forecast's origin to a predicted row.
    """

    train_row_count: float
    prediction_row_count: float
    class_count: int
    is_regression: bool
    numeric_column_count: float
    categorical_column_count: float
    level_count: float
    nonzeros_per_row: float
    sparse_column_count: float
    text_length: float = 0.0
    series_count: int = 1
    horizon: int = 1

    @classmethod
    def from_frame(cls, train: Frame, competition: Competition) -> "DataShape":
        """Return the shape of a fit on `train` that predicts all other rows of `competition`."""
        target, forecast, columns = competition.target, competition.forecast, train.columns
        blocks = [columns[name] for name in train.names("sparse")]
        sparse_bytes = sum(block.data.stat().st_size for block in blocks if isinstance(block.data, Path))
        return cls(
            train_row_count=len(train),
            prediction_row_count=competition.table.row_count - len(train),
            class_count=count_outputs_per_target(competition),
            is_regression=not target.problem_type.predicts_probabilities,
            numeric_column_count=len(train.names("number", "time")),
            categorical_column_count=len(train.names("category")),
            level_count=sum(columns[name].size for name in train.names("category")),
            nonzeros_per_row=sparse_bytes / _BYTES_PER_NONZERO / competition.table.row_count,
            sparse_column_count=sum(block.size for block in blocks),
            text_length=_estimate_text_length(train),
            series_count=len(forecast.layout.index) if forecast else 1,
            horizon=forecast.layout.max_horizon if forecast else 1,
        )

    @property
    def total_row_count(self) -> float:
        return self.train_row_count + self.prediction_row_count

    @property
    def column_count(self) -> float:
        return self.numeric_column_count + self.categorical_column_count

    @property
    def dense_width(self) -> float:
        """The number of columns after one-hot encoding."""
        return self.numeric_column_count + min(self.level_count, MAX_DENSE_LEVELS * self.categorical_column_count)

    @property
    def values_per_row(self) -> float:
        return self.column_count + self.nonzeros_per_row

    def estimate_matrix_memory(self, width: float) -> float:
        """Return the bytes needed to hold the training rows in memory, with `width` dense columns."""
        return self.train_row_count * (12 * width + 40 * self.nonzeros_per_row + 32 * self.class_count)

    def estimate_streaming_memory(self, vectors_per_level: float = 8) -> float:
        """Return the bytes needed to stream the rows in chunks, with `vectors_per_level` vectors of four weights."""
        return _CHUNK_BYTES + 30 * self.train_row_count + 16 * min(self.level_count, 2**22) * vectors_per_level

    def estimate_linear_runtime(self, ns_per_value: float, ns_per_column: float = 0.0) -> RuntimeEstimate:
        """Return the duration of a fit that is linear in the size of the data and in the number of classes.

        Args:
            ns_per_value: Nanoseconds for each stored value of the training rows.
            ns_per_column: Nanoseconds for each categorical level and each sparse column.
        """
        value_ns = ns_per_value * self.train_row_count * (self.values_per_row + 4)
        column_ns = ns_per_column * (self.level_count + self.sparse_column_count)
        encoding_ns = 8 * self.total_row_count * self.values_per_row
        return RuntimeEstimate.from_nanoseconds(self.class_count * (value_ns + column_ns) + encoding_ns)


def count_outputs_per_target(competition: Competition) -> int:
    """Return the most columns that a learner predicts for one target of `competition`."""
    target = competition.target
    if competition.metric.rule_type == "densest_window" and len(target.names) == 1:
        y_true = target.values[target.labeled_mask, 0]
        if has_spikes(y_true):
            return BinnedDistribution(y_true).bin_count
    return len(target.output_names) // len(target.names)


def _estimate_text_length(frame: Frame) -> float:
    sample = frame.spread(_TEXT_SAMPLE_ROW_COUNT)
    character_count = sum(int(sample.series(name).str.len_chars().sum()) for name in frame.names("text"))
    return character_count / max(len(sample), 1)
