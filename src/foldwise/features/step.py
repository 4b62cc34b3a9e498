"""The base classes of feature steps. A step's base class determines which rows and which labels it receives.

To write a step, subclass one of these. Its pydantic fields are the keys of its `[[step]]` table.

- `Step`: no fitting.
- `FittedStep`: fitted without labels.
- `SupervisedStep`: fitted on the labels of a fold's training rows.
- `HistoryStep`: computed from earlier labels, under time validation.
- `ForecastStep`, in `features/forecast/step.py`: computed from what each row's origin knew, under [forecast].

The hooks are called in this order: `with_files`; then, for each split, `bind`, `reads` and
`reads_as_codes`; and, unless the output is cached, `fit`, `transform` (or `look_back`) and `removes`. To predict new
rows, `transform` is called again with the stored state. `foldwise.testing.check_step` tests a step.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, TypeVar

import numpy as np

from foldwise.competition.target_scaling import has_large_offset
from foldwise.config import Config, NameList
from foldwise.errors import FoldwiseError, format_names
from foldwise.features.column_selection import select_columns
from foldwise.features.levels import compute_joint_keys
from foldwise.storage.column_chunks import ColumnChunk
from foldwise.storage.columns import Column, Frame, Role
from foldwise.storage.store import Store
from foldwise.utils.threads import map_on_cores

if TYPE_CHECKING:
    from foldwise.competition.competition import Competition
    from foldwise.features.new_data import NewData

T = TypeVar("T")

Outputs = dict[str, Any]
"""The columns that a step adds or replaces, by name. `Step.transform` lists the accepted types."""
FileResolver = Callable[[str], Path]
"""Maps a path or glob, relative to competition.toml, to the first matching file."""

DENSE_ROLES: tuple[Role, ...] = ("number", "category", "time", "text")
NUMERIC_ROLES: tuple[Role, ...] = ("number", "time")
MATRIX_WIDTH_FACTOR = 64
"""The `width` per column of a step that processes its columns as one matrix. It keeps a chunk in the CPU cache."""


class Step(Config):
    """A step that needs no fitting and never receives the target."""

    columns: NameList = []
    """The input columns, as names, globs or roles. A leading `!` excludes columns."""

    revision: ClassVar[int] = 1
    """Part of a built-in step's key. Increment it when the same settings give a different result."""
    default_columns: ClassVar[list[str]] = []
    """The roles selected when `columns` is not set. If this is empty, `columns` is required."""
    roles: ClassVar[tuple[Role, ...]] = DENSE_ROLES
    """The roles that `columns` may have."""
    by_level: ClassVar[bool] = False
    """Whether `columns` are read as category codes, under the names `coded(name)`, instead of as stored."""
    reads_query: ClassVar[bool] = False
    """Whether `reads_as_codes` may name the competition's `query`, which it then receives as it is in the files."""
    transforms_new_rows_alone: ClassVar[bool] = False
    """Without `row_by_row`, whether `transform` receives new rows without the training rows before them."""

    @property
    def row_by_row(self) -> bool:
        """Whether each row's output is independent of other rows, so that `transform` may receive chunks.

        If False, `transform` receives all visible rows in one call: train and test, or under time validation the rows
        up to the end of the fold. New rows are appended to the training rows.
        """
        return True

    @property
    def runs_user_code(self) -> bool:
        """Whether the user wrote what `transform` runs, so that its outputs are validated. Do not override this."""
        return not type(self).__module__.startswith("foldwise.")

    @property
    def width(self) -> int:
        """The approximate number of columns held in memory, if far more than are read. It limits the chunk size."""
        return 0

    def with_files(self, find: FileResolver) -> Self:
        """Resolve the data files that the settings name. For a user's step, this is called before `bind`.

        Args:
            find: Returns the file for a path or glob, and adds the file's content to the step's key.

        Returns:
            The step to use, normally `self`.
        """
        return self

    def resolve_resources(self, store: Store) -> None:
        """Find the external resources of a built-in step, in the versions that the workspace `store` uses."""

    def check_device(self) -> None:
        """Raise if the requested GPU is unavailable. This is called before fitting, and not to predict new rows."""

    def get_resource_versions(self, store: Store) -> dict[str, str]:
        """Return the version of each external resource of a built-in step that is present, such as a downloaded model.

        A version that differs from the first one seen is added to the step's key. `store` hashes files.
        """
        return {}

    def attach_competition(self, competition: "Competition") -> list[str]:
        """Receive `competition` after `with_files`, and return further parts of the key. For built-in steps only."""
        return []

    def copy_for_worker(self, competition: "Competition") -> Self | None:
        """Return this bound step as a cluster's worker runs it, or None to run it on the user's machine.

        `competition` replaces the attached one, and has no files.
        """
        return self

    def bind(self, available: dict[str, Column]) -> Self:
        """Resolve and validate the settings against the recipe's columns. No values are read.

        Args:
            available: The columns that the preceding steps produce, by name. Each has a `role`.

        Returns:
            A copy whose `columns` are exact names. The remaining hooks are called on this copy.
        """
        if self.columns:
            names = select_columns(self.columns, available)
        elif self.default_columns:
            names = [name for name, column in available.items() if column.role in self.default_columns]
        else:
            raise FoldwiseError("columns: this key is required.")
        self.require_roles(names, available, self.roles)
        return self.model_copy(update={"columns": names})

    def reads(self) -> list[str]:
        """Return the names of the columns to receive as stored. Only the columns that it reads key a step's output."""
        return [] if self.by_level else self.columns

    def reads_as_codes(self) -> list[str]:
        """Return the names of the columns to receive as categories, each under the name `coded(name)`.

        Each distinct value of a number or time column becomes a level. Code 0 means missing.
        """
        return self.columns if self.by_level else []

    def reads_raw(self) -> list[str]:
        """Return the names of parsed columns to receive as `raw(name)`, whatever earlier steps did to them."""
        return []

    def transform(self, frame: Frame, state: Any) -> Outputs:
        """Compute the output columns.

        Args:
            frame: Some rows (see `row_by_row`) of the columns named by `reads` and `reads_as_codes`.
                `frame.values(name)` returns a numpy array or a CSR matrix, and `frame.series(name)` a polars series.
            state: The result of `fit`, or None for a step without `fit`.

        Returns:
            The columns to add or replace, by name, each with `len(frame)` rows and the same names in every call. A
            numpy array becomes a number column and a scipy matrix a sparse block. A polars series becomes a number,
            time or category column, according to its dtype. `CategoryCodes` and `CategoryHashes` become categories.
        """
        return {}

    def update_state(self, state: Any, new_data: "NewData") -> Any:
        """Incorporate data that arrived after training, before new rows are transformed. Nothing is refitted.

        Args:
            state: The stored state. It may be shared, so it must not be modified.
            new_data: Newer history of a forecast, and new rows of side tables.

        Returns:
            The state to pass to `transform`.
        """
        return state

    def removes(self, available: list[str], state: Any) -> list[str]:
        """Select the columns to drop. An output of `transform` is kept even if its name is listed.

        Args:
            available: The names of all columns before this step.
            state: The result of `fit`, or None for a step without `fit`.

        Returns:
            The names to drop.
        """
        return []

    def _map_columns(self, function: Callable[[str], T], frame: Frame) -> dict[str, T]:
        """Return `function(name)` by each name in `columns`, computed on every core if `frame` has many rows."""
        return dict(zip(self.columns, map_on_cores(function, self.columns, len(frame)), strict=True))

    def _collect_outputs(self, function: Callable[[str], Outputs], frame: Frame) -> Outputs:
        """Return the union of the outputs that `function` gives for each of `columns`, on the rows of `frame`."""
        by_column = self._map_columns(function, frame)
        return {name: values for outputs in by_column.values() for name, values in outputs.items()}

    @staticmethod
    def require_roles(names: list[str], available: dict[str, Column], roles: tuple[Role, ...]) -> None:
        """Raise unless each of `names` has one of `roles` in `available`."""
        if invalid_names := [name for name in names if available[name].role not in roles]:
            actual = f"{invalid_names[0]!r} has role={available[invalid_names[0]].role!r}"
            raise FoldwiseError(f"the step requires {' or '.join(roles)} columns, but {actual}.")


class FittedStep(Step):
    """A step that is fitted without labels. Every step takes `columns`, and these steps also take `fit_on`."""

    fit_on: Literal["all", "train"] = "all"
    """Fit on train and test together, or on each fold's training rows only."""

    def fit(self, frame: Frame) -> Any:
        """Compute the step's state, without labels.

        Args:
            frame: The input columns, on the rows that `fit_on` selects. Under time validation, `all` excludes the rows
                after the fold. `frame.chunks()` iterates over a large frame in bounded memory.

        Returns:
            Any picklable object. It is stored and passed to `transform` and `removes`. Keep no state on `self`.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class OutputNamer:
    """Names the outputs of a step that adds one column per target or class. It is small enough to keep in a state."""

    output_names: list[str]
    dtype: type = np.float32

    def columns(self, stem: str, values: np.ndarray) -> Outputs:
        """Return `values`, with shape (rows, outputs), as `dtype` columns named `STEM_OUTPUT`, or `stem` if single."""
        return dict(zip(self.list_names(stem), values.T.astype(self.dtype), strict=True))

    def list_names(self, stem: str) -> list[str]:
        """Return the names that `columns` gives the outputs for `stem`."""
        return [stem] if len(self.output_names) == 1 else [f"{stem}_{output}" for output in self.output_names]


@dataclass(frozen=True)
class Labels:
    """The target of the rows that a step is fitted on.

    Attributes:
        values: float64, with shape (rows, outputs). A binary target is one column of 0 and 1, and a multiclass or
            multilabel target has one such column per class. Regression targets are log1p-transformed under `rmsle`.
        names: The name of each column of `values`.
        task: The kind of target, such as "binary" or "regression".
    """

    values: np.ndarray
    names: list[str]
    task: str

    def naming(self) -> OutputNamer:
        """Return the namer for output columns that correspond to the columns of `values`."""
        return OutputNamer(self.names, np.float64 if has_large_offset(self.values) else np.float32)


class SupervisedStep(Step):
    """A step that is fitted on the labels of a fold's training rows, and on no other labels."""

    cross_fitted: ClassVar[bool] = True
    """Whether each training row is transformed by a fit that excludes it. Other rows use the fit on all of them."""

    def fit(self, frame: Frame, labels: Labels) -> Any:
        """Compute the step's state. With `cross_fitted`, this is also called once for each inner fold.

        Args:
            frame: The input columns, on training rows that pass the recipe's row filters. Under time validation it is
                empty for the first inner fold.
            labels: The target of the same rows.

        Returns:
            Any picklable object. It is stored and passed to `transform` and `removes`. Keep no state on `self`.
        """
        raise NotImplementedError


class HistoryStep(Step):
    """A step that computes features from earlier labels. It requires time validation, and implements `look_back`."""

    def fit(self, frame: Frame, labels: Labels) -> Any:
        """Index the history.

        Args:
            frame: The input columns, on training rows that pass the recipe's row filters, oldest first.
            labels: The target of the same rows.

        Returns:
            Any picklable object. It is stored and passed to `look_back` and `removes`. Keep no state on `self`.
        """
        raise NotImplementedError

    def look_back(self, frame: Frame, state: Any, history_lengths: np.ndarray) -> Outputs:
        """Compute the output columns. This replaces `transform`.

        Args:
            frame: A chunk of the input columns, which may mix training, validation and test rows.
            state: The result of `fit`.
            history_lengths: For each row of `frame`, the number of leading rows of the frame given to `fit` that it may
                use. Using any later row leaks the target.

        Returns:
            The columns to add or replace, as for `Step.transform`.
        """
        raise NotImplementedError


def coded(name: str) -> str:
    """Return the name, in a step's frame, of the categorical form of the column `name` from `reads_as_codes`."""
    return f"\0{name}"


def raw(name: str) -> str:
    """Return the name, in a step's frame, of the column `name` from `reads_raw`."""
    return f"\0raw {name}"


def hash_levels(frame: Frame, names: list[str]) -> np.ndarray:
    """Return a 64-bit hash of each row's combination of levels in `frame`, for `names` from `reads_as_codes`."""
    return compute_joint_keys((frame.values(coded(name)) for name in names), len(frame))


def split_matrix(prefix: str, matrix: np.ndarray) -> Outputs:
    """Return the columns of `matrix` as outputs named `PREFIX_1`, `PREFIX_2` and so on, after `prefix`."""
    return {f"{prefix}_{number}": column for number, column in enumerate(matrix.T, 1)}


def create_row_filter(mask: np.ndarray) -> Outputs:
    """Return an output that excludes rows from training where `mask` is False. They are still predicted and scored."""
    return {"": ColumnChunk("filter", mask.astype(np.uint8))}


def resolve_time_column(name: str | None, available: dict[str, Column]) -> str:
    """Return the one column of `available` that `name` matches or, if `name` is not set, the only time column."""
    time_names = [column_name for column_name, column in available.items() if column.role == "time"]
    names = select_columns([name], available) if name else time_names
    if len(names) != 1:
        raise FoldwiseError(f"time: name exactly one time column. Candidates: {format_names(names) or 'none'}.")
    Step.require_roles(names, available, NUMERIC_ROLES)
    return names[0]
