"""Validation schemes. Defining a `Splitter` subclass with a `name` here makes it a value of `validation.scheme`."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import ClassVar, Protocol

import numpy as np

from foldwise.competition import fold_assignment, row_groups
from foldwise.competition.duplicates import Duplicates, find_copy_ids
from foldwise.competition.fold_assignment import NO_FOLD
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.table import CompetitionTable
from foldwise.competition.target import Target
from foldwise.competition.time_axis import TimeAxis, compute_series_ends, compute_series_ids
from foldwise.competition.validation_spec import ValidationSpec, parse_duration
from foldwise.config import SettingError
from foldwise.config.user_code import UserCode, is_user_code
from foldwise.errors import FoldwiseError, suggest_name
from foldwise.storage.columns import Column, Frame, RowIndices, to_numpy_index
from foldwise.storage.keys import compute_key
from foldwise.storage.store import Store

SPLITTERS: dict[str, type["Splitter"]] = {}

_INNER_FOLD_COUNT = 5
_INNER_VALID_FRACTION = 0.2
_TIME_BLOCK_COUNT = 10


class RowIdentitySettings(Protocol):
    """The competition's settings that tell which rows belong together."""

    @property
    def query(self) -> str | None: ...

    @property
    def single_id_column(self) -> str | None: ...


class SplitterInput(Protocol):
    """The data to split. Its properties are loaded on first use, so constructing a splitter reads nothing."""

    @property
    def store(self) -> Store: ...

    @property
    def spec(self) -> RowIdentitySettings: ...

    @property
    def table_key(self) -> str: ...

    @property
    def table(self) -> CompetitionTable: ...

    @property
    def target(self) -> Target: ...

    def load_predefined_folds(self) -> np.ndarray: ...


class Splitter:
    """A validation scheme. Only `split` is required: the other methods default to splitting units at random.

    A unit is a query, or else a set of copies of one row, or else a row.

    Attributes:
        spec: The validation settings.
        data: The table and the target.
        name: The value of `validation.scheme`.
        settings: The keys of `[validation]` that apply.
        is_temporal: Whether a fold trains only on the rows of earlier folds, oldest first.
        has_independent_rows: Whether rows are split one by one, as opposed to by group or by time.
    """

    name: ClassVar[str]
    settings: ClassVar[set[str]] = {"folds", "repeats", "seed"}
    is_temporal: ClassVar[bool] = False
    has_independent_rows: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            SPLITTERS[cls.name] = cls

    def __init__(self, spec: ValidationSpec, data: SplitterInput) -> None:
        self.spec = spec
        self.data = data

    @classmethod
    def validate_spec(cls, spec: ValidationSpec) -> None:
        """Raise ValueError if `spec` does not suit this scheme."""
        if inapplicable := sorted(spec.model_fields_set - cls.settings - {"scheme"}):
            raise ValueError(f"{inapplicable[0]!r} does not apply to the scheme {cls.name!r}.")
        if not cls.has_independent_rows and not spec.column:
            raise ValueError(f"the scheme {cls.name!r} needs a 'column'.")
        if spec.folds == 1 and not cls.is_temporal:
            raise ValueError("folds=1 leaves no rows to train on. Use the scheme 'holdout'.")

    def split(self, rng: np.random.Generator) -> np.ndarray:
        """Return each train row's fold for one repeat, or NO_FOLD for a row that is never held out.

        Extra rows follow the train rows, and get NO_FOLD if the result does not cover them.

        Args:
            rng: The only source of randomness to use. It differs between repeats.
        """
        raise NotImplementedError

    def split_inner(self, row_indices: RowIndices, rng: np.random.Generator) -> np.ndarray:
        """Return a mask of the training rows `row_indices` to hold out for early stopping, drawing from `rng`."""
        assign = partial(fold_assignment.assign_holdout, fraction=_INNER_VALID_FRACTION, rng=rng)
        return self.assign_units(row_indices, assign) == 0

    def assign_cross_fit_blocks(self, row_indices: RowIndices, rng: np.random.Generator) -> np.ndarray:
        """Return a block number for each of `row_indices`, for cross-fitting. Random blocks draw from `rng`."""
        return self.partition_rows(row_indices, _INNER_FOLD_COUNT, rng)

    def partition_rows(self, row_indices: RowIndices, part_count: int, rng: np.random.Generator) -> np.ndarray:
        """Assign `row_indices` to `part_count` parts drawn from `rng`, without separating dependent rows."""
        # Stratifying would make one part's labels predictable from the others'.
        if self.unit_ids is None:
            return fold_assignment.assign_shuffled_folds(len(row_indices), part_count, rng)
        assign = partial(fold_assignment.assign_stratified_folds, fold_count=part_count, rng=rng)
        unit_ids = self.unit_ids[to_numpy_index(row_indices)]
        return fold_assignment.assign_by_unit(unit_ids, np.empty((len(unit_ids), 0)), assign)

    def assign_units(self, row_indices: RowIndices, assign: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return a fold for each of `row_indices`. `assign` maps a matrix of the units' strata to their folds."""
        index = to_numpy_index(row_indices)
        if self.unit_ids is None:
            return assign(self.data.target.values[index])
        return fold_assignment.assign_by_unit(self.unit_ids[index], self.data.target.values[index], assign)

    def move_to_query_ends(self, times: np.ndarray, row_indices: RowIndices) -> np.ndarray:
        """Return the `times` of `row_indices`, each replaced by the latest of its query, if there are queries."""
        if self.query_ids is None:
            return times
        return compute_series_ends(self.query_ids[to_numpy_index(row_indices)], times, np.ones(len(times), bool))

    def count_folds(self, row_folds: np.ndarray) -> int:
        """Return the number of folds, given `row_folds`, the results of `split` for all repeats."""
        return self.fold_count if "folds" in self.settings else max(int(row_folds.max()), 0) + 1

    def describe_empty_fold(self) -> str:
        """Return the cause and remedy to report when a fold has no rows."""
        row_count = np.count_nonzero(self.data.target.labeled_mask[: self.data.table.train_row_count])
        if self.data.spec.query:
            return f"{self.data.spec.query!r} needs at least {self.fold_count} queries."
        return f"There are only {row_count:,} labelled rows."

    @property
    def fold_count(self) -> int:
        """The requested number of folds."""
        return self.spec.folds or 5

    @property
    def window_length(self) -> float | None:
        """The length of a fold in the time column's unit, for a temporal scheme."""
        return None

    @property
    def metadata_columns(self) -> dict[str, Column]:
        """The columns that this scheme contributes to `RowMetadata`."""
        return {} if self.group_ids is None else {"groups": Column.from_numbers(self.group_ids)}

    @cached_property
    def query_ids(self) -> np.ndarray | None:
        """The query of each labelled row, if the competition has a `query`."""
        query = self.data.spec.query
        return row_groups.read_group_ids(self.data.table, query) if query else None

    @cached_property
    def group_ids(self) -> np.ndarray | None:
        """The group of each labelled row, if the settings declare groups or queries."""
        return self.query_ids

    @cached_property
    def unit_ids(self) -> np.ndarray | None:
        """The unit of each labelled row, or None if every row is one."""
        return self.copy_ids if self.group_ids is None else self.group_ids

    @property
    def copy_ids(self) -> np.ndarray | None:
        """An id for each labelled row that its copies share, or None if no copies would leak."""
        return None if self.is_temporal else self._duplicates.copy_ids

    @property
    def dependency_keys(self) -> list[str]:
        """The keys of the queries and copies that the folds depend on. It is empty if there are none."""
        digest = None if self.is_temporal else self._duplicates.digest
        return list(filter(None, [self.data.spec.query, digest]))

    @property
    def train_labels(self) -> np.ndarray:
        return self.data.target.values[: self.data.table.train_row_count]

    @property
    def train_rows(self) -> range:
        return range(self.data.table.train_row_count)

    @cached_property
    def time_axis(self) -> TimeAxis:
        """The mapping from rows to times, if `column` is a time."""
        table = self.data.table
        columns = {str(self.spec.column): table.columns[table.get_ordering_name(str(self.spec.column))]}
        columns |= {name: row_groups.get_column(table, name, "validation.subperiods") for name in self.spec.subperiods}
        return TimeAxis(columns, self.spec.pattern, self.spec.reverse)

    @cached_property
    def _duplicates(self) -> Duplicates:
        data = self.data
        group_settings = self.spec.dump_key_settings(include={"column", "window", "pattern", "subperiods"})
        key = compute_key(data.table_key, data.spec.query, group_settings, self.spec.unseen_share)
        return Duplicates(
            data.store, key, lambda: find_copy_ids(data.table, data.target, data.spec.single_id_column, self.group_ids)
        )


class KFoldSplitter(Splitter):
    name = "kfold"

    def split(self, rng: np.random.Generator) -> np.ndarray:
        return self.partition_rows(self.train_rows, self.fold_count, rng)


class StratifiedSplitter(Splitter):
    name = "stratified"

    def split(self, rng: np.random.Generator) -> np.ndarray:
        assign = partial(fold_assignment.assign_stratified_folds, fold_count=self.fold_count, rng=rng)
        return self.assign_units(self.train_rows, assign)


class HoldoutSplitter(Splitter):
    name = "holdout"
    settings = {"share", "repeats", "seed"}

    def split(self, rng: np.random.Generator) -> np.ndarray:
        assign = partial(fold_assignment.assign_holdout, fraction=self.spec.share, rng=rng)
        return self.assign_units(self.train_rows, assign)


class EveryNthSplitter(Splitter):
    name = "every_nth"
    settings = {"n"}

    def split(self, rng: np.random.Generator) -> np.ndarray:
        # Under ranking it is every nth query, in the order of the column's codes or values.
        positions = (
            np.arange(len(self.train_rows)) if self.query_ids is None else self.query_ids[: len(self.train_rows)]
        )
        return np.where(positions % self.spec.n == self.spec.n - 1, 0, NO_FOLD).astype(np.int16)


class PredefinedSplitter(Splitter):
    name = "file"
    settings = {"column", "path"}

    @classmethod
    def validate_spec(cls, spec: ValidationSpec) -> None:
        super().validate_spec(spec)
        if bool(spec.column) == bool(spec.path):
            raise ValueError("the scheme 'file' needs either 'path' or 'column'.")

    def split(self, rng: np.random.Generator) -> np.ndarray:
        source = str(self.spec.path or self.spec.column)
        row_folds = fold_assignment.assign_predefined_folds(self.data.load_predefined_folds(), source)
        if self.query_ids is not None:
            query_ids = self.query_ids[: len(row_folds)]
            _, first_rows, query_indices = np.unique(query_ids, return_index=True, return_inverse=True)
            is_split = row_folds != row_folds[first_rows][query_indices]
            if is_split.any():
                location = f"data row {is_split.argmax() + 1:,} in another fold than the first row of its query"
                raise FoldwiseError(f"{source} puts {location}. Give each {self.data.spec.query!r} one fold.")
        return row_folds


class GroupSplitter(Splitter):
    name = "group"
    settings = Splitter.settings | {"column", "format", "window", "pattern", "subperiods", "unseen_share"}
    has_independent_rows = False

    def split(self, rng: np.random.Generator) -> np.ndarray:
        return fold_assignment.assign_group_folds(self.group_ids, self.fold_count, rng)

    def split_inner(self, row_indices: RowIndices, rng: np.random.Generator) -> np.ndarray:
        return self.partition_rows(row_indices, _INNER_FOLD_COUNT, rng) == 0

    def partition_rows(self, row_indices: RowIndices, part_count: int, rng: np.random.Generator) -> np.ndarray:
        return fold_assignment.assign_group_folds(self.group_ids[to_numpy_index(row_indices)], part_count, rng)

    def describe_empty_fold(self) -> str:
        return f"{self.spec.column or self.data.spec.query!r} needs at least {self.fold_count} groups."

    @cached_property
    def group_ids(self) -> np.ndarray:
        """The group of each labelled row. Groups that share a query are merged."""
        name = str(self.spec.column or self.data.spec.query)
        window_length = parse_duration(self.spec.window) if self.spec.window else None
        if self.spec.subperiods:
            times = self.time_axis.compute_times(self.data.table.labeled_frame)
            group_ids = np.unique(times // (window_length or 1), return_inverse=True, equal_nan=False)[1]
        else:
            group_ids = row_groups.read_group_ids(self.data.table, name, self.spec.pattern, window_length)
        if self.spec.unseen_share < 1:
            rng = np.random.default_rng(self.spec.seed)
            group_ids = row_groups.dissolve_groups(group_ids, 1 - self.spec.unseen_share, rng)
        return group_ids if self.query_ids is None else row_groups.merge_groups(group_ids, self.query_ids)


class TimeSplitter(Splitter):
    """Each fold is one of the last windows of the training period, and trains on everything before it."""

    name = "time"
    settings = {"folds", "column", "format", "window", "pattern", "subperiods", "series", "reverse"}
    is_temporal = True
    has_independent_rows = False

    def split(self, rng: np.random.Generator) -> np.ndarray:
        times = self._read_labeled_times()
        end_times = self._end_times[: len(times)] if self.spec.series else self._end_time
        row_folds = fold_assignment.assign_time_windows(times, end_times, self.window_length, self.fold_count)
        # A row without a time may be later than any window, so only the refit trains on it.
        row_folds[~np.isfinite(times)] = self.fold_count
        if self.query_ids is not None:
            # A query that crosses a cut-off belongs to its last window.
            query_folds = np.full(len(times), NO_FOLD, np.int16)
            np.maximum.at(query_folds, self.query_ids, row_folds)
            return query_folds[self.query_ids]
        return row_folds

    def split_inner(self, row_indices: RowIndices, rng: np.random.Generator) -> np.ndarray:
        index = to_numpy_index(row_indices)
        times = self._time_column.read(index)
        if self.spec.series:
            times = times - compute_series_ends(self._series_ids[index], times, np.ones(len(times), bool))
        times = self.move_to_query_ends(times, row_indices)
        is_valid = times > times.max() - self.window_length
        if is_valid.mean() > 0.5:
            is_valid = times >= np.quantile(times, 1 - _INNER_VALID_FRACTION, method="higher")
        # With most rows at the earliest time, no cut in time leaves enough to train on and to validate.
        return super().split_inner(row_indices, rng) if is_valid.all() else is_valid

    def assign_cross_fit_blocks(self, row_indices: RowIndices, rng: np.random.Generator) -> np.ndarray:
        times = self.move_to_query_ends(self._time_column.read(to_numpy_index(row_indices)), row_indices)
        return fold_assignment.assign_time_blocks(times, _TIME_BLOCK_COUNT)

    def describe_empty_fold(self) -> str:
        cause = f"The time range of {self.spec.column!r} is too short for folds={self.fold_count}."
        return f"{cause} Shorten validation.window, lower validation.folds, or use another scheme."

    @property
    def fold_count(self) -> int:
        return self.spec.folds or 2

    @cached_property
    def window_length(self) -> float:
        """By default, how far the test rows extend past the training rows, or past those of the median series."""
        if self.spec.window:
            return parse_duration(self.spec.window)
        table = self.data.table
        test_times = self.time_axis.compute_times(table.test_frame)
        if self.spec.series:
            offsets = np.concatenate([self._read_labeled_times(), test_times]) - self._end_times
            is_test = np.arange(table.row_count) >= table.labeled_row_count
            horizon = self._compute_median_series_end(offsets, is_test)
            train_span = self._compute_median_series_end(-offsets, ~is_test)
        else:
            train_span = self._end_time - float(np.nanmin(self._read_labeled_times()))
            horizon = np.nanmax(test_times, initial=-np.inf) - self._end_time
        return float(min(horizon, train_span / (self.fold_count + 2)) if horizon > 0 else train_span / 10)

    @property
    def metadata_columns(self) -> dict[str, Column]:
        return super().metadata_columns | {"times": self._time_column}

    @cached_property
    def _time_column(self) -> Column:
        """The time of every row. A labelled row without one gets the earliest time, so that rows can be sorted."""
        table, labeled_times = self.data.table, self._read_labeled_times()
        is_missing = ~np.isfinite(labeled_times)
        if self.time_axis.is_stored and not is_missing.any():
            return self.time_axis.columns[str(self.spec.column)]
        labeled_times = np.where(is_missing, labeled_times[~is_missing].min(), labeled_times)
        return Column.from_numbers(np.concatenate([labeled_times, self.time_axis.compute_times(table.test_frame)]))

    @cached_property
    def _end_time(self) -> float:
        """The latest time of a labelled train row."""
        times = self._read_labeled_times()
        return float(times.max(initial=-np.inf, where=self._mask_scored_rows(times)))

    @cached_property
    def _end_times(self) -> np.ndarray:
        """For every row, the latest time of a labelled train row in its series, or `_end_time` for a new series."""
        times = self._read_labeled_times()
        padding = (0, self.data.table.row_count - len(times))
        is_scored = np.pad(self._mask_scored_rows(times), padding)
        return np.nan_to_num(
            compute_series_ends(self._series_ids, np.pad(times, padding), is_scored), nan=self._end_time
        )

    @cached_property
    def _series_ids(self) -> np.ndarray:
        table = self.data.table
        columns = {name: row_groups.get_column(table, name, "validation.series") for name in self.spec.series}
        return compute_series_ids(Frame(columns, range(table.row_count)), self.spec.series)

    def _compute_median_series_end(self, values: np.ndarray, is_included: np.ndarray) -> float:
        ends = compute_series_ends(self._series_ids, values, is_included)[is_included & np.isfinite(values)]
        return float(np.median(ends)) if len(ends) else 0.0

    def _mask_scored_rows(self, times: np.ndarray) -> np.ndarray:
        is_scored = self.data.target.labeled_mask & np.isfinite(times)
        is_scored[self.data.table.train_row_count :] = False
        return is_scored

    def _read_labeled_times(self) -> np.ndarray:
        times = self.time_axis.compute_times(self.data.table.labeled_frame)
        if not np.isfinite(times[: self.data.table.train_row_count]).any():
            prefix = f"{COMPETITION_FILE}: validation.column: {self.spec.column!r}"
            raise FoldwiseError(f"{prefix} was not read as a time in any row. Set validation.format.")
        return times


class ExternalSplitter(Splitter):
    """The settings and the code of a splitter with scikit-learn's interface, which `ExternalFolds` runs."""

    @classmethod
    def validate_spec(cls, spec: ValidationSpec) -> None:
        if inapplicable := sorted(spec.model_fields_set - {"scheme", "params", "column", "format", "seed"}):
            raise SettingError(inapplicable[0], f"{spec.scheme} takes its settings from validation.params.")

    @property
    def user_code(self) -> UserCode | None:
        """The splitter's definition, if it is in the user's file."""
        if not is_user_code(scheme := str(self.spec.scheme)):
            return None
        directory = (self.data.store.root / COMPETITION_FILE).parent
        return UserCode.resolve_reference(scheme, directory, f"{COMPETITION_FILE}: validation.scheme", self.spec.params)

    @property
    def dependency_keys(self) -> list[str]:
        code = self.user_code
        return list(filter(None, [self.data.spec.query, code.key if code else None]))


def get_splitter_class(scheme: str) -> type[Splitter]:
    """Return the splitter called `scheme`, or raise SettingError."""
    if "." in scheme:
        return ExternalSplitter
    if scheme not in SPLITTERS:
        raise SettingError("scheme", f"{scheme!r} is not known. {suggest_name(scheme, SPLITTERS)}")
    return SPLITTERS[scheme]


def compute_dependency_keys(spec: ValidationSpec, data: SplitterInput) -> list[str]:
    """Return `Splitter.dependency_keys` for `spec`. Once it is stored, this does not load `data`."""
    return get_splitter_class(spec.scheme or KFoldSplitter.name)(spec, data).dependency_keys


def get_default_scheme(data: SplitterInput) -> str:
    """Return the scheme for `data` in a competition that names none."""
    if data.spec.query:
        return GroupSplitter.name
    target = data.target
    return StratifiedSplitter.name if target.classes and len(target.names) == 1 else KFoldSplitter.name
