"""Per-row information other than features and labels, for metrics, learners, blends and intervals."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from foldwise.storage.columns import Column, RowIndices, take_rows, to_numpy_index


@dataclass(frozen=True)
class RowMetadata:
    """The metadata of some rows. Each property has one value per row, or is None if the competition has no such data.

    Values are read on access, so that consumers which ignore them pay nothing.

    Attributes:
        columns: The full-length source columns, by property name.
        row_indices: The rows of `columns` that this object describes.
        named_columns: The full-length columns that a custom metric requests, by their names in the training file.
    """

    columns: dict[str, Column] = field(default_factory=dict)
    row_indices: RowIndices = range(0)
    named_columns: dict[str, Column] = field(default_factory=dict)

    @classmethod
    def from_arrays(
        cls, named_columns: Mapping[str, np.ndarray] | None = None, **arrays: np.ndarray | None
    ) -> "RowMetadata":
        """Return metadata that holds `arrays`, by property name, and `named_columns`. All have the same length."""
        columns = {name: Column.from_numbers(values) for name, values in arrays.items() if values is not None}
        named = {name: Column.from_numbers(values) for name, values in (named_columns or {}).items()}
        row_count = max((len(column.data) for column in [*columns.values(), *named.values()]), default=0)
        return cls(columns, range(row_count), named)

    @property
    def weights(self) -> np.ndarray | None:
        """The training weights, from the competition's `weight` column."""
        return self._read_column("weights")

    @property
    def score_weights(self) -> np.ndarray | None:
        """The weight of each row in the metric, from the competition's `score_weight`."""
        return self._read_column("score_weights")

    @property
    def training_weights(self) -> np.ndarray | None:
        """`weights`, or else `score_weights`. A scaled metric also divides them by each series' scale."""
        weights = self.weights if "weights" in self.columns else self.score_weights
        factors = self._read_column("scale_factors")
        if factors is None or not factors.any():
            return weights
        # A series without a scale may have one at a later origin, so it is trained on with a typical weight.
        factors = np.where(factors > 0, factors, np.median(factors[factors > 0]))
        return np.asarray(factors / factors.mean() * (1 if weights is None else weights))

    @property
    def groups(self) -> np.ndarray | None:
        """An integer id for each row's group, under `group` validation."""
        return self._read_column("groups")

    @property
    def times(self) -> np.ndarray | None:
        """The values of the validation's time column, under `time` validation."""
        return self._read_column("times")

    @property
    def queries(self) -> np.ndarray | None:
        """An integer id for each row's query. The rows of a query need not be adjacent."""
        return self._read_column("queries")

    @property
    def events(self) -> np.ndarray | None:
        """Whether each row's time was observed, as opposed to censored."""
        return self._read_column("events")

    @property
    def series(self) -> np.ndarray | None:
        """In a forecast, each row's series, as numbered by `Forecast.layout.index`."""
        return self._read_column("series")

    @property
    def periods(self) -> np.ndarray | None:
        """In a forecast, each row's integer period."""
        return self._read_column("periods")

    @property
    def horizons(self) -> np.ndarray | None:
        """In a forecast, the number of periods from the origin of the fold that scores each row, or 0 if none does."""
        return self._read_column("horizons")

    @property
    def scales(self) -> np.ndarray | None:
        """For a scaled metric, the naive error of each row's series before its origin, with shape (rows, targets)."""
        return self._read_column("scales")

    def get_column(self, name: str) -> np.ndarray | None:
        """Return the values of the training file's column `name`, or None if it is not in `named_columns`."""
        column = self.named_columns.get(name)
        return column.read(to_numpy_index(self.row_indices)) if column else None

    def take_rows(self, positions: RowIndices) -> "RowMetadata":
        """Return the metadata of the rows at `positions` within this object."""
        if not self.columns and not self.named_columns:
            return self
        return RowMetadata(self.columns, take_rows(self.row_indices, positions), self.named_columns)

    def separate_repeats(self) -> "RowMetadata":
        """Return the same metadata, except that a query gets a new id in each of several concatenated repeats."""
        queries = self.queries
        if queries is None or isinstance(self.row_indices, range) or np.bincount(self.row_indices).max() < 2:
            return self
        # Each repeat lists its rows in ascending order.
        repeats = np.concatenate([[0], np.cumsum(np.diff(self.row_indices) <= 0)])
        arrays = {name: self._read_column(name) for name in self.columns}
        arrays["queries"] = queries + repeats * (int(queries.max()) + 1)
        named_columns = {name: column.read(self.row_indices) for name, column in self.named_columns.items()}
        return RowMetadata.from_arrays(named_columns, **arrays)

    def _read_column(self, name: str) -> np.ndarray | None:
        return self.columns[name].read(to_numpy_index(self.row_indices)) if name in self.columns else None


NO_METADATA = RowMetadata()
