"""Testing thousands of binned columns against the target, with the family-wise error rate controlled.

The tests use the labels of every fold. They bias no score materially, because among all the columns that are
independent of the target, the probability that even one passes is at most `FAMILY_WISE_ERROR_RATE`.
"""

import heapq
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from foldwise.features.association import discretize_values
from foldwise.features.levels import count_levels, rank_levels
from foldwise.storage.columns import CODED_ROLES, Frame

FAMILY_WISE_ERROR_RATE = 0.05

_BIN_COUNT = 16
# Code 0 is a missing number, or a level that is not among the most frequent.
_CODE_COUNT = _BIN_COUNT + 1


def _build_contrasts() -> np.ndarray:
    """Return the functions of a code to test, one in each row: every indicator, a line and a parabola."""
    codes = np.arange(_CODE_COUNT, dtype=np.float64)
    return np.vstack([np.eye(_CODE_COUNT), codes, np.square(codes - _CODE_COUNT / 2)])


_CONTRASTS = _build_contrasts()


def compute_screening_codes(frame: Frame, name: str) -> np.ndarray:
    """Return the column `name` of `frame` as uint8 codes: quantile bins, or the most frequent levels."""
    if frame.columns[name].role in CODED_ROLES:
        return rank_levels(count_levels(frame, name), 1, _BIN_COUNT)[frame.values(name)].astype(np.uint8)
    return discretize_values(frame.values(name), _BIN_COUNT).astype(np.uint8)


@dataclass(frozen=True)
class ScreeningResult:
    """The columns that are associated with the target.

    Attributes:
        z_scores: The z-score of each column that is significant on its own, by name.
        selected_names: The columns that are significant given the known columns and those selected before them.
    """

    z_scores: dict[str, float]
    selected_names: list[str]


class StepwiseScreener:
    """Forward stagewise selection by score tests with a Bonferroni correction.

    Args:
        residuals: The residuals of a constant prediction, with shape (rows, outputs).
        clusterings: Each assigns an id to every row. Rows with the same id may have correlated residuals, so they count
            as less evidence than independent rows (Liang and Zeger, 1986).
    """

    def __init__(self, residuals: np.ndarray, clusterings: list[np.ndarray]) -> None:
        self._initial_residuals = np.ascontiguousarray(residuals.T, np.float64)
        self._clusterings = [np.unique(ids, return_inverse=True)[1] for ids in clusterings]

    def screen_columns(
        self, tiers: list[dict[str, np.ndarray]], known_columns: dict[str, np.ndarray], max_selected: int
    ) -> ScreeningResult:
        """Test candidate columns, which are results of `compute_screening_codes` by name.

        Args:
            tiers: The candidates. One of a later tier is selected only for what those of earlier tiers leave.
            known_columns: The codes of the columns that models get in any case, by name.
            max_selected: The maximum length of `ScreeningResult.selected_names`.
        """
        residuals = self._initial_residuals.copy()
        candidates = {name: codes for tier in tiers for name, codes in tier.items()}
        test_count = max(len(candidates), 1) * len(_CONTRASTS) * len(residuals)
        # The tests are two-sided, and each candidate is tested both alone and given other columns.
        threshold = -NormalDist().inv_cdf(FAMILY_WISE_ERROR_RATE / 4 / test_count)
        z_scores = {name: self._compute_z_score(codes, residuals, threshold) for name, codes in candidates.items()}
        selected_names: list[str] = []
        remaining: dict[str, np.ndarray] = {}
        for tier in tiers:
            self._select_greedily(known_columns, residuals, threshold, len(known_columns))
            # An earlier tier's columns are tested again, since a stronger effect may have hidden theirs.
            remaining = {name: codes for name, codes in (remaining | tier).items() if name not in selected_names}
            selected_names += self._select_greedily(remaining, residuals, threshold, max_selected - len(selected_names))
        return ScreeningResult({name: score for name, score in z_scores.items() if score > threshold}, selected_names)

    def _select_greedily(
        self, candidates: dict[str, np.ndarray], residuals: np.ndarray, threshold: float, max_count: int
    ) -> list[str]:
        """Select by lazy greedy search (Minoux, 1978), and subtract each selected column's effect from `residuals`."""
        z_scores = {name: self._compute_z_score(codes, residuals, threshold) for name, codes in candidates.items()}
        heap = sorted((-z_score, name) for name, z_score in z_scores.items() if z_score > threshold)
        selected_names: list[str] = []
        while heap and len(selected_names) < max_count:
            _, name = heapq.heappop(heap)
            z_score = self._compute_z_score(candidates[name], residuals, threshold)
            if z_score <= threshold:
                continue
            if heap and z_score < -heap[0][0]:
                heapq.heappush(heap, (-z_score, name))
            else:
                selected_names.append(name)
                _subtract_bin_means(candidates[name], residuals)
        return selected_names

    def _compute_z_score(self, codes: np.ndarray, residuals: np.ndarray, threshold: float) -> float:
        """Return the z-score of the best contrast of `codes`. One below `threshold` is only an upper bound."""
        codes = codes.astype(np.intp)
        counts = np.bincount(codes, minlength=_CODE_COUNT)
        contrasts = _CONTRASTS - (_CONTRASTS @ counts / len(codes))[:, None]
        sums = np.column_stack([np.bincount(codes, column, _CODE_COUNT) for column in residuals])
        scores = np.abs(contrasts @ sums)
        variances = np.outer(np.square(contrasts) @ counts, [column @ column / len(codes) for column in residuals])
        z_scores = scores / np.sqrt(np.where(variances > 0, variances, np.inf))
        best = np.unravel_index(z_scores.argmax(), z_scores.shape)
        if z_scores[best] <= threshold:
            return float(z_scores[best])
        # The pooled variance is too small for a rare bin with an outlier, and the sandwich variance for one without.
        terms = contrasts[best[0]][codes] * residuals[best[1]]
        terms -= terms.mean()
        cluster_sums = [terms, *(np.bincount(ids, terms) for ids in self._clusterings)]
        return float(scores[best] / np.sqrt(max(variances[best], *(values @ values for values in cluster_sums))))


def _subtract_bin_means(codes: np.ndarray, residuals: np.ndarray) -> None:
    counts = np.maximum(np.bincount(codes), 1)
    for column in residuals:
        column -= (np.bincount(codes, column) / counts)[codes]
