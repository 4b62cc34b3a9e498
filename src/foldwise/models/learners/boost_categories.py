"""How `boost` orders a category's levels by their targets, so that a range of codes makes a good split."""

from dataclasses import dataclass

import numpy as np

from foldwise.competition.row_metadata import RowMetadata
from foldwise.features.levels import map_codes
from foldwise.features.views.binned import MIN_LARGE_LEVEL_FREQUENCY

_LEVEL_PRIOR_ROW_COUNT = 10
# The variance of the levels' effects, relative to that of the noise in a level's mean, at which it keeps its code.
_MIN_SIGNAL_TO_NOISE_RATIO = 4
_PART_COUNT = 10
_MAX_COMPONENT_COUNT = 3
_MAX_THRESHOLD_SAMPLE_SIZE = 20_000


@dataclass(frozen=True)
class LevelStatistic:
    """An added numeric column: the bin of each level's mean target, in the wide category `category_index`.

    `codes` has an entry for each of the category's frequency ranks, and `bin_count` is their exclusive upper bound.
    """

    category_index: int
    codes: np.ndarray
    bin_count: int


def rank_levels_by_target(codes: np.ndarray, level_count: int, centered_targets: np.ndarray) -> np.ndarray:
    """Return each level's rank along the first principal component of the levels' smoothed target means."""
    totals, counts = _sum_by_level(codes, level_count, centered_targets)
    means = (totals / (counts + _LEVEL_PRIOR_ROW_COUNT)) @ _compute_components(totals, counts)[0]
    return np.argsort(np.argsort(means, kind="stable")).astype(np.uint8)


def merge_noisy_levels(
    codes: np.ndarray, level_count: int, wide_levels: np.ndarray, centered_targets: np.ndarray
) -> np.ndarray:
    """Return a recoding of `codes` that maps each small level whose mean target is mostly noise to 0.

    Ranked by its own training rows, such a level would let the trees fit that noise. The variances within and between
    the `wide_levels` are the estimates of a one-way analysis of variance with random effects.
    """
    totals, counts = _sum_by_level(wide_levels, int(wide_levels.max()) + 1, centered_targets)
    row_count, group_count = len(codes), np.count_nonzero(counts)
    between_sum = np.sum(totals**2 / np.maximum(counts, 1))
    noise_variance = (np.sum(centered_targets**2) - between_sum) / max(row_count - group_count, 1)
    effective_row_count = max(row_count - np.sum(counts**2) / row_count, 1)
    effect_variance = (between_sum - (group_count - 1) * noise_variance) / effective_row_count
    frequencies = np.bincount(codes, minlength=level_count)
    is_precise = frequencies * effect_variance >= _MIN_SIGNAL_TO_NOISE_RATIO * noise_variance
    is_kept = is_precise | (frequencies >= MIN_LARGE_LEVEL_FREQUENCY)
    return np.where(is_kept, np.arange(level_count), 0).astype(np.uint8)


def assign_parts(metadata: RowMetadata, row_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a part for each row, so that one part differs from the others as validation rows do from training rows."""
    if (groups := metadata.groups) is not None:
        group_indices = np.unique(groups, return_inverse=True)[1]
        return rng.integers(_PART_COUNT, size=group_indices.max() + 1)[group_indices]
    if (times := metadata.times) is not None:
        return np.searchsorted(np.nanquantile(times, np.arange(1, _PART_COUNT) / _PART_COUNT), times)
    return rng.integers(_PART_COUNT, size=row_count)


def fit_level_statistics(
    category_index: int, levels: np.ndarray, centered_targets: np.ndarray, parts: np.ndarray, bin_count: int
) -> list[tuple[LevelStatistic, np.ndarray]]:
    """Return a statistic of `levels` for each leading component of the targets, with the training rows' codes.

    A training row's code comes from the other `parts`, so the trees cannot read its own label. It has at most
    `bin_count` bins. Level 0, which stands for rare levels, is treated as any other.
    """
    from foldwise.features.views.bin_kernels import compute_thresholds, fill_bin_codes

    level_count, statistics = int(levels.max()) + 1, []
    cells = levels * np.int64(_PART_COUNT) + parts
    totals, counts = _sum_by_level(cells, level_count * _PART_COUNT, centered_targets)
    totals, counts = totals.reshape(level_count, _PART_COUNT, -1), counts.reshape(level_count, _PART_COUNT)
    level_counts = counts.sum(axis=1, keepdims=True)
    component_count = min(max(centered_targets.shape[1] - 1, 1), _MAX_COMPONENT_COUNT)
    for component in _compute_components(totals.sum(axis=1), level_counts)[:component_count]:
        part_totals = totals @ component
        level_totals = part_totals.sum(axis=1, keepdims=True)
        cell_means = ((level_totals - part_totals) / (level_counts - counts + _LEVEL_PRIOR_ROW_COUNT)).ravel()
        sample = cell_means[cells[:: len(cells) // _MAX_THRESHOLD_SAMPLE_SIZE + 1]]
        thresholds = compute_thresholds(np.sort(sample), bin_count)
        cell_codes, level_codes = np.empty(len(cell_means), np.uint8), np.empty(level_count, np.uint8)
        fill_bin_codes(cell_means, thresholds, cell_codes)
        fill_bin_codes((level_totals / (level_counts + _LEVEL_PRIOR_ROW_COUNT)).ravel(), thresholds, level_codes)
        statistic = LevelStatistic(category_index, level_codes, len(thresholds) + 2)
        statistics.append((statistic, map_codes(cell_codes, cells)))
    return statistics


def _sum_by_level(codes: np.ndarray, level_count: int, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums of `targets` with shape (levels, outputs), and the row counts with shape (levels, 1)."""
    from foldwise.features.kernels import add_sums

    sums = np.zeros((level_count, targets.shape[1] + 1))
    add_sums(sums, codes, targets)
    return sums[:, :-1], sums[:, -1:]


def _compute_components(totals: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the principal directions of the levels' mean targets, as rows, each with its largest entry positive."""
    scaled_means = totals / np.sqrt(counts + _LEVEL_PRIOR_ROW_COUNT)
    components = np.linalg.eigh(scaled_means.T @ scaled_means).eigenvectors.T[::-1]
    return components * np.sign(np.take_along_axis(components, np.abs(components).argmax(axis=1)[:, None], axis=1))
