"""Greedy forward selection of a regime's portfolio from recorded runs, by the blend's gain per second."""

import functools
import math

import numpy as np

from benchmarks.portfolio.recordings import REFERENCE_NAME, TIME_LIMIT_SECONDS, RecordedTable
from foldwise.auto.learned_portfolio import REGIME_ROW_COUNTS
from foldwise.auto.schedule import OVERHEAD_FRACTION

# Few tables lie in one regime, so the others count too: less, the further their size is, and for another task.
_LOG_ROW_COUNT_BANDWIDTH = 1.4
_OTHER_TASK_WEIGHT = 0.4
# A model that was recorded on few tables of the regime has its gain shrunk, as if by this weight of tables with none.
_PRIOR_WEIGHT = 0.5
_REGRET_SCALE = 0.3
_MIN_GAIN = 0.002


def compute_table_weight(table: RecordedTable, regime: str) -> float:
    """Return how much `table` counts in the selection for `regime`, from 0 to 1."""
    size, task = regime.split("_")
    row_count = np.clip(table.row_count, min(REGIME_ROW_COUNTS.values()), max(REGIME_ROW_COUNTS.values()))
    distance = math.log(row_count / REGIME_ROW_COUNTS[size]) / _LOG_ROW_COUNT_BANDWIDTH
    return math.exp(-(distance**2) / 2) * (1 if table.is_regression == (task == "regression") else _OTHER_TASK_WEIGHT)


def select_portfolio(tables: list[RecordedTable], regime: str, names: list[str]) -> dict[str, float]:
    """Return those of the candidates `names` that are useful in `regime`, in order of selection, with their gains.

    A gain is the mean fall in the blend's loss on `tables`, in units of each table's spread of losses.
    """
    weights = {table: weight for table in tables if (weight := compute_table_weight(table, regime)) > 0.02}
    members = {table: frozenset([REFERENCE_NAME]) for table in weights}

    def evaluate_candidate(name: str) -> tuple[float, float]:
        """Return the gain per second, summed over the tables that have the run, and its mean gain on those."""
        total_gain, total_rate, total_weight = 0.0, 0.0, 0.0
        for table, weight in weights.items():
            if name in table.runs:
                fall = _compute_regret(table, members[table]) - _compute_regret(table, members[table] | {name})
                total_gain += weight * fall
                total_rate += weight * fall / (table.get_seconds(name) + OVERHEAD_FRACTION * TIME_LIMIT_SECONDS)
                total_weight += weight
        gain = total_gain / (total_weight + _PRIOR_WEIGHT)
        return (total_rate if gain >= _MIN_GAIN else 0), gain

    gains, remaining_names = {}, [name for name in names if name != REFERENCE_NAME]
    while remaining_names:
        (rate, gain), best_name = max((evaluate_candidate(name), name) for name in remaining_names)
        if not rate:
            break
        gains[best_name] = float(f"{gain:.2g}")
        remaining_names.remove(best_name)
        members = {table: member_names | ({best_name} & table.runs.keys()) for table, member_names in members.items()}
    return gains


def _compute_regret(table: RecordedTable, names: frozenset[str]) -> float:
    """Return how far the blend of `names` is behind that of all runs. It is logarithmic, so no table dominates."""
    excess = _compute_loss(table, names) - _compute_loss(table, frozenset(table.runs))
    return math.log1p(excess / (_REGRET_SCALE * _compute_spread(table)))


@functools.cache
def _compute_loss(table: RecordedTable, names: frozenset[str]) -> float:
    return table.compute_loss(sorted(names))


@functools.cache
def _compute_spread(table: RecordedTable) -> float:
    """Return how far the loss of a good single model, at the first quartile, is above that of the blend of all."""
    single_losses = [_compute_loss(table, frozenset([name])) for name in table.runs]
    return float(np.quantile(single_losses, 0.25)) - _compute_loss(table, frozenset(table.runs))
