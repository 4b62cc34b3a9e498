"""Finding the columns that, together with the time, identify a row."""

from itertools import combinations

import numpy as np
import polars as pl

from foldwise.competition.forecast.repeated_rows import are_repeats_isolated
from foldwise.scaffold.split_candidates import Candidate
from foldwise.storage.columns import CHUNK_ROWS

_SAMPLE_ROW_COUNT = 60_000
_MIN_SAMPLE_PERIOD_COUNT = 6
_MAX_CANDIDATE_COUNT = 10
_MAX_KEY_COUNT = 5
# A level of a key recurs in at least this fraction of the periods, on average.
_MIN_LEVEL_DENSITY = 0.02
_COMPLETE_DENSITY = 0.9
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def find_series_keys(times: np.ndarray, candidates: list[Candidate], required_names: list[str]) -> list[str] | None:
    """Return the columns that make the fewest series with one row for each time, or None if no columns do.

    Args:
        times: The time of each of the table's first rows.
        candidates: The columns to choose from. Of two that make the same series, the earlier is chosen.
        required_names: The candidates that are known to be keys.
    """
    rows = _sample_whole_periods(times)
    time_hashes = pl.Series(times[rows]).hash().to_numpy()
    period_count = _count_distinct(time_hashes)
    hashes, densities = {}, {}
    for index, candidate in enumerate(candidates):
        if candidate.is_discrete and candidate.column.role != "time":
            name = candidate.name
            hashes[name] = pl.Series(candidate.read_values(rows)).hash(index + 1).to_numpy() * _HASH_MULTIPLIER
            cell_count = _count_distinct(hashes[name] + time_hashes)
            # A column with one value in each period, such as a holiday flag, separates no rows.
            if cell_count > period_count and name not in required_names:
                densities[name] = cell_count / (_count_distinct(hashes[name]) * period_count)
    densest_names = sorted(densities, key=lambda name: -densities[name])[:_MAX_CANDIDATE_COUNT]
    names = [name for name in densities if name in densest_names and densities[name] >= _MIN_LEVEL_DENSITY]
    series_counts: dict[tuple[str, ...], int] = {}
    for size in range(min(len(names), _MAX_KEY_COUNT) + 1):
        for keys in combinations(names, size):
            if any(set(found_keys) <= set(keys) for found_keys in series_counts):
                continue
            series_hashes = sum((hashes[name] for name in (*required_names, *keys)), np.zeros_like(time_hashes))
            is_repeated = ~pl.Series(series_hashes + time_hashes).is_first_distinct().to_numpy()
            if are_repeats_isolated(series_hashes[is_repeated], len(rows), period_count):
                series_counts[keys] = _count_distinct(series_hashes)
        if series_counts and len(rows) >= _COMPLETE_DENSITY * min(series_counts.values()) * period_count:
            break
    if not series_counts:
        return None
    keys = (*required_names, *min(series_counts, key=series_counts.__getitem__))
    return [candidate.name for candidate in candidates if candidate.name in keys]


def _sample_whole_periods(times: np.ndarray) -> np.ndarray:
    """Return all rows of some evenly spaced distinct `times`."""
    levels = np.unique(times[:: 1 + len(times) // CHUNK_ROWS])
    count = min(max(len(levels) * _SAMPLE_ROW_COUNT // len(times), _MIN_SAMPLE_PERIOD_COUNT), len(levels))
    sampled_levels = levels[np.linspace(0, len(levels) - 1, count).astype(np.intp)]
    return pl.Series(times).is_in(pl.Series(sampled_levels).implode()).arg_true().to_numpy().astype(np.int32)


def _count_distinct(hashes: np.ndarray) -> int:
    return pl.Series(hashes).n_unique()
