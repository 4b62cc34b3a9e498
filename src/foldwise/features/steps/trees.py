"""Supervised steps that are based on a small LightGBM model."""

from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from pydantic import Field, PrivateAttr

from foldwise.competition.target_scaling import TargetScaler
from foldwise.config import ADDED_AFTER_RELEASE
from foldwise.features.step import Labels, Outputs, SupervisedStep
from foldwise.features.views.table import TableView
from foldwise.storage.column_chunks import CategoryCodes
from foldwise.storage.columns import Frame, sample_evenly, to_numpy_index
from foldwise.utils.lazy_imports import pl
from foldwise.utils.threads import map_on_cores

if TYPE_CHECKING:
    from foldwise.competition.competition import Competition

_DETERMINISTIC_PARAMS = {"force_col_wise": True, "deterministic": True, "num_threads": 1, "verbosity": -1}
_MIN_TARGET_STD = 1e-4
_MIN_COMMON_ROW_COUNT = 20


class _TreeBasedStep(SupervisedStep):
    trees: int = Field(30, ge=1)
    """The number of trees for each target or class."""
    leaves: int = Field(31, ge=2, le=4_096)
    """The maximum number of leaves in a tree."""
    max_rows: int = Field(200_000, ge=100)
    """The trees are fitted on at most this many training rows, evenly spaced."""

    default_columns = ["number", "category", "time"]
    roles = ("number", "category", "time")
    # Leaf indices and feature rankings from different fits are not comparable.
    cross_fitted = False

    def fit(self, frame: Frame, labels: Labels) -> Any:
        """Return the fitted view, and one booster for each output."""
        view, table, y_true = self._prepare_table(frame, labels)
        return view, self._train_boosters(table, y_true, labels.task, slice(None))

    def _prepare_table(self, frame: Frame, labels: Labels) -> tuple[TableView, Any, np.ndarray]:
        """Return a view fitted to a sample of `frame`, with that sample's table and labels."""
        sample_rows = sample_evenly(len(frame), self.max_rows)
        # Splits on rare levels would overfit.
        view = TableView(min_rows=20)
        view.fit(frame.take(sample_rows))
        return view, view.apply(frame.take(sample_rows)), labels.values[to_numpy_index(sample_rows)]

    def _train_boosters(self, table: Any, y_true: np.ndarray, task: str, rows: np.ndarray | slice) -> list[Any]:
        import lightgbm

        objective = "l2" if task == "regression" else "binary"
        params = {"objective": objective, "num_leaves": self.leaves, "learning_rate": 0.2, "feature_fraction": 0.7}
        matrix, columns = table.matrix[rows], y_true[rows].T.copy()
        targets = [TargetScaler.fit(y, True, True, _MIN_TARGET_STD).transform_targets(y) for y in columns]

        def train_booster(y: np.ndarray) -> Any:
            dataset = lightgbm.Dataset(matrix, y, categorical_feature=table.categorical)
            return lightgbm.train(params | _DETERMINISTIC_PARAMS, dataset, self.trees)

        return list(map_on_cores(train_booster, targets, matrix.size))


class LeafIndices(_TreeBasedStep):
    """Add each row's leaf index in each tree of a LightGBM model, as the categories `leaf_N` (He et al., 2014)."""

    cross_fit: Annotated[bool | None, ADDED_AFTER_RELEASE] = None
    """Fit a model on each half of the rows, and take a row's leaves from the model that did not see it. By default
    true, unless the workspace has a run that release 0.1.0 made with this step."""

    _uses_halves: bool = PrivateAttr(True)

    def attach_competition(self, competition: "Competition") -> list[str]:
        self._uses_halves = not _has_released_run(competition) if self.cross_fit is None else self.cross_fit
        return ["cross-fitted"] if self._uses_halves else []

    def fit(self, frame: Frame, labels: Labels) -> Any:
        """Return the fitted view, and the boosters for all rows or for each half."""
        view, table, y_true = self._prepare_table(frame, labels)
        hashes = _hash_matrix_rows(table.matrix)
        halves = _select_halves(hashes)
        # Where rows are so similar, a row's label hardly affects its leaves, and a half would lack whole cells.
        has_common_rows = len(np.unique(hashes)) * _MIN_COMMON_ROW_COUNT < len(hashes)
        if not self._uses_halves or has_common_rows or np.bincount(halves, minlength=2).min() < 2:
            return view, self._train_boosters(table, y_true, labels.task, slice(None))
        return view, *(self._train_boosters(table, y_true, labels.task, halves != half) for half in range(2))

    def transform(self, frame: Frame, state: Any) -> Outputs:
        view, *models = state
        matrix = view.apply(frame).matrix
        halves = _select_halves(_hash_matrix_rows(matrix)) % len(models)
        labels = pl.Series([None, *map(str, range(len(models) * self.leaves))])
        # Boosting stops early when no split remains, but every fold must have the same columns.
        leaves = np.zeros((len(models[0]), self.trees, len(frame)), np.uint16)
        for half in np.unique(halves).tolist():
            rows = np.flatnonzero(halves == half)
            for index, booster in enumerate(models[half]):
                booster_leaves = booster.predict(matrix[rows], pred_leaf=True, num_threads=1).reshape(len(rows), -1).T
                leaves[index][: len(booster_leaves), rows] = booster_leaves + half * self.leaves
        leaves_by_tree = leaves.reshape(-1, len(frame))
        return {f"leaf_{number}": CategoryCodes(codes + 1, labels) for number, codes in enumerate(leaves_by_tree, 1)}


def _has_released_run(competition: "Competition") -> bool:
    """Return whether release 0.1.0 stored a run with `leaf_indices`. Its score is valid, so it stays current."""
    records = (path.read_bytes() for path in competition.store.get_result_directory("results", "").glob("*/run.json"))
    return any(b'"use": "leaf_indices"' in record and b'"fit_revision"' not in record for record in records)


def _hash_matrix_rows(matrix: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each row of `matrix`, so that a row's half is the same in any batch."""
    from foldwise.storage.vocabulary import combine_keys, compute_number_keys

    hashes = np.zeros(len(matrix), np.uint64)
    for column in matrix.T:
        combine_keys(hashes, compute_number_keys(column))
    return hashes


def _select_halves(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(63)).astype(np.intp)


class SelectBest(_TreeBasedStep):
    """Keep the columns with the highest LightGBM gain importance. Each fold selects from its own training rows."""

    keep: int = Field(ge=1)
    """The number of `columns` to keep."""

    def fit(self, frame: Frame, labels: Labels) -> list[str]:
        view, boosters = super().fit(frame, labels)
        gains = sum(booster.feature_importance("gain") for booster in boosters)
        return [view.names[index] for index in np.argsort(-gains, kind="stable")[self.keep :]]

    def removes(self, available: list[str], state: Any) -> list[str]:
        return state
