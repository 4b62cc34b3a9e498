"""Whether the features identify an entity, which shows what a model can learn about one that it is not told."""

from dataclasses import dataclass

import numpy as np

from foldwise.scaffold.split_evidence import SplitEvidence, compute_intraclass_correlation
from foldwise.storage.columns import CODED_ROLES, Column

_MAX_EXAMINED_FEATURES = 100
_MAX_FEATURES = 20
_MIN_FEATURE_CORRELATION = 0.3
_MAX_REFERENCE_ROW_COUNT = 20_000
_QUERY_ROW_COUNT = 200


@dataclass(frozen=True)
class Fingerprints:
    """The result of nearest-neighbour searches on the features that vary most between entities.

    Attributes:
        feature_count: The number of those features.
        match_rate: The fraction of train rows whose nearest row is of the same entity.
        unseen_share: An estimate of the fraction of test rows whose entity is not in train.
    """

    feature_count: int
    match_rate: float
    unseen_share: float


def measure_fingerprints(
    evidence: SplitEvidence, name: str, rows: np.ndarray, codes: np.ndarray
) -> Fingerprints | None:
    """Return how well the features other than `name` identify the entities `codes` of `rows`, or None if none does."""
    rows, codes = rows[:_MAX_REFERENCE_ROW_COUNT], np.unique(codes[:_MAX_REFERENCE_ROW_COUNT], return_inverse=True)[1]
    rng = np.random.default_rng(0)
    all_rows = np.concatenate([rows, rng.permutation(evidence.test_rows)[:_QUERY_ROW_COUNT]])
    columns = [column for feature, column in evidence.table.features.items() if feature != name]
    vectors = [
        _embed_column(column, all_rows, rng) for column in columns[:: 1 + len(columns) // _MAX_EXAMINED_FEATURES]
    ]
    correlations = np.array([compute_intraclass_correlation(codes, vector[: len(rows), None]) for vector in vectors])
    chosen = [
        index for index in np.argsort(-correlations)[:_MAX_FEATURES] if correlations[index] >= _MIN_FEATURE_CORRELATION
    ]
    if not chosen:
        return None
    # Dividing by the spread within entities gives the features that are constant there the most weight.
    points = np.column_stack([vectors[index] / np.sqrt(1.001 - correlations[index]) for index in chosen])
    queries = rng.permutation(np.flatnonzero(np.bincount(codes)[codes] > 1))[:_QUERY_ROW_COUNT]
    distances = _compute_squared_distances(points[queries], points[: len(rows)])
    distances[np.arange(len(queries)), queries] = np.inf
    is_same = codes[queries, None] == codes
    own, other = (
        distances.min(axis=1, where=is_same, initial=np.inf),
        distances.min(axis=1, where=~is_same, initial=np.inf),
    )
    unseen_share = 0.0
    if evidence.has_test:
        test = _compute_squared_distances(points[len(rows) :], points[: len(rows)]).min(axis=1)
        # Test distances are a mixture of those to any row and those to another entity's row.
        threshold = np.quantile(np.minimum(own, other), 0.8) + 1e-6
        seen_rate, unseen_rate = np.mean(np.minimum(own, other) > threshold), np.mean(other > threshold)
        unseen_share = float((np.mean(test > threshold) - seen_rate) / max(unseen_rate - seen_rate, 0.1))
    return Fingerprints(len(chosen), float(np.mean(own + 1e-6 < other)), unseen_share)


def _embed_column(column: Column, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the values of `rows` as standardized ranks. Categories are ranked in a random order."""
    levels, codes = np.unique(column.read(rows), return_inverse=True)
    ranks = (rng.permutation(len(levels))[codes] if column.role in CODED_ROLES else codes).astype(np.float64)
    return (ranks - ranks.mean()) / (ranks.std() or 1)


def _compute_squared_distances(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.square(queries).sum(axis=1)[:, None] + np.square(points).sum(axis=1) - 2 * queries @ points.T
