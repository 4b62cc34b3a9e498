"""Screening many possible features by their association with the reference model's residuals, without fitting."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from foldwise.auto.feature_candidates import ColumnTuple, FeatureCandidate, FeatureCandidateGenerator
from foldwise.auto.profile import DatasetProfile
from foldwise.auto.residuals import compute_residuals
from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.features.association import compute_group_residual_z_score, discretize_values
from foldwise.features.dataset import Dataset
from foldwise.features.steps.formulas import OPERATIONS
from foldwise.models.runs import Run
from foldwise.storage.columns import sample_evenly, to_numpy_index

_SAMPLE_CELL_COUNT = 150_000
_MAX_COLUMNS = 24
_MAX_SELECTED = 12
_BIN_COUNT = 16
_OPERATORS = ("/", "-", "*")


class ResidualScreener:
    """Tests whether the mean residual differs between the values or bins of each possible feature.

    Args:
        competition: The target and metric.
        profile: The cardinalities of the columns.
        dataset: The dataset of the base recipe, whose columns are combined.
        run: The reference model's run, which gives the residuals and the columns' importances.
        time_limit: In seconds. Each kind of feature gets up to a third, and starts with the most important columns.
    """

    def __init__(
        self, competition: Competition, profile: DatasetProfile, dataset: Dataset, run: Run, time_limit: float
    ) -> None:
        target, metric, oof = competition.target, competition.metric, run.read_oof(competition)
        self._cardinalities, self._output_count = profile.numeric_cardinalities, len(target.output_names)
        self._time_limit_per_kind = time_limit / 3
        self._generator = FeatureCandidateGenerator(profile, self._output_count)
        positions = sample_evenly(len(oof.row_indices[0]), _SAMPLE_CELL_COUNT // min(self._output_count, 5))
        frame = dataset.get_frame(oof.row_indices[0]).take(positions)
        y_true, y_pred = target.values[to_numpy_index(frame.rows)], oof.values[0][to_numpy_index(positions)]
        residuals = compute_residuals(metric, y_true, y_pred, competition.get_row_metadata(frame.rows))
        self._residuals = np.asfortranarray(residuals[:, np.argsort(-residuals.var(axis=0))[:10]])

        def compute_importance(name: str) -> float:
            gains = run.record["importances"].items()
            return sum(gain for column, gain in gains if column == name or column.startswith(f"{name}_te"))

        names = [name for name in frame.names("number", "category") if name != competition.spec.query]
        names.sort(key=compute_importance, reverse=True)
        self._frame = frame.select(names[: 2 * _MAX_COLUMNS]).in_memory()

    def find_candidates(self) -> list[FeatureCandidate]:
        """Return one candidate for each kind of feature that has significant members."""
        screens = (self._screen_encodings, self._screen_arithmetic, self._screen_crosses)
        return [replace(candidate, is_significant=True) for screen in screens for candidate in screen()]

    def _screen_encodings(self) -> Iterator[FeatureCandidate]:
        columns = [(name,) for name in self._frame.names("number") if self._cardinalities.get(name, 0) > 8]
        if selected := self._select_significant(columns, self._compute_value_codes):
            steps: list[Settings] = [{"use": "target_encode", "columns": [name for (name,) in selected]}]
            count = len(selected) * self._output_count
            yield self._generator.create_candidate("values", "target encodings of numeric columns", steps, count, count)

    def _screen_arithmetic(self) -> Iterator[FeatureCandidate]:
        def compute_groups(left: str, right: str, operator: str) -> np.ndarray:
            with np.errstate(all="ignore"):
                values = OPERATIONS[operator](self._frame.values(left), self._frame.values(right))
            return discretize_values(np.where(np.isfinite(values), values, np.nan), _BIN_COUNT)

        formulas = [(*pair, operator) for pair in _list_pairs(self._frame.names("number")) for operator in _OPERATORS]
        if selected := self._select_significant(formulas, compute_groups):
            steps: list[Settings] = []
            for operator in _OPERATORS:
                if pairs := [list(formula[:2]) for formula in selected if formula[2] == operator]:
                    steps.append({"use": "arithmetic", "operations": [operator], "pairs": pairs})
            yield self._generator.create_candidate("ratios", "ratios, differences and products", steps, len(selected))

    def _screen_crosses(self) -> Iterator[FeatureCandidate]:
        names = [name for name in self._frame.columns if self._cardinalities.get(name, 0) <= 100]
        codes = {name: self._compute_value_codes(name) for name in names[:_MAX_COLUMNS]}

        def compute_groups(left: str, right: str) -> np.ndarray:
            joint = codes[left] * (codes[right].max() + 1) + codes[right]
            return joint if joint.max() < 4 * len(joint) else np.unique(joint, return_inverse=True)[1]

        if crosses := self._select_significant(_list_pairs(names), compute_groups)[: max(1, 40 // self._output_count)]:
            yield self._generator.create_cross_candidate("interactions", "encodings of selected crosses", crosses)

    def _compute_value_codes(self, name: str) -> np.ndarray:
        return np.unique(self._frame.values(name), return_inverse=True)[1]

    def _select_significant(
        self, features: Iterable[ColumnTuple], compute_groups: Callable[..., np.ndarray]
    ) -> list[ColumnTuple]:
        """Return the significant `features`, best first. `compute_groups(*feature)` gives each row's group code."""
        deadline = time.time() + self._time_limit_per_kind
        z_scores = {}
        for feature in itertools.takewhile(lambda _: time.time() < deadline, features):
            z_scores[feature] = compute_group_residual_z_score(compute_groups(*feature), self._residuals)
        # This corrects for multiple comparisons: the maximum of n standard normal variables is about sqrt(2 ln n).
        threshold = np.sqrt(2 * np.log(len(z_scores) + 1)) + 0.7
        significant = [feature for feature, z_score in z_scores.items() if z_score > threshold]
        return sorted(significant, key=lambda feature: -z_scores[feature])[:_MAX_SELECTED]


def _list_pairs(names: list[str]) -> list[ColumnTuple]:
    """Return the pairs of the first `_MAX_COLUMNS` of `names`, ordered by the position of their later member."""
    return [(first, second) for index, second in enumerate(names[:_MAX_COLUMNS]) for first in names[:index]]
