"""Replaying `auto` on recorded runs: which models finish on two cores within the time limit.

The replay has no variants, and a model that does not fit is skipped rather than shortened.
"""

from dataclasses import dataclass

from benchmarks.portfolio.recordings import REFERENCE_NAME, TIME_LIMIT_SECONDS, RecordedTable
from foldwise.auto.planner_base import SAFETY_FACTOR, compute_hand_set_priority
from foldwise.auto.racing import MIN_FIRST_FOLD_WEIGHT
from foldwise.auto.schedule import ScheduleItem, order_items
from foldwise.ensembles.cross_fit_plans import MAX_SMALL_TABLE_ROWS

_WORKER_COUNT = 2
_FOLD_COUNT = 5
# The start-up and the final blend.
_FIXED_SECONDS = 5


@dataclass(frozen=True)
class Policy:
    """How models are ordered: by the learned schedule or the hand-set priority, and with which of its features."""

    is_learned: bool = True
    adapts_order: bool = True
    races_models: bool = True


def simulate_auto(
    table: RecordedTable, gains: dict[str, float], policy: Policy, time_limit: float = TIME_LIMIT_SECONDS
) -> list[str]:
    """Return the models that finish on `table` within `time_limit`, of those with `gains`, under `policy`."""
    names = [name for name in gains if name in table.runs and name != REFERENCE_NAME]
    items = [
        ScheduleItem(name, table.runs[name].settings["kind"], gains[name], table.get_seconds(name)) for name in names
    ]
    # One worker runs the reference model and the feature search.
    idle_times = [_FIXED_SECONDS + table.search_seconds] + [_FIXED_SECONDS] * (_WORKER_COUNT - 1)
    end_times = {REFERENCE_NAME: 0.0}
    while True:
        now = min(idle_times)
        remaining_seconds = SAFETY_FACTOR * (time_limit - now)
        if not (items := [item for item in items if item.seconds <= remaining_seconds]):
            return list(end_times)
        finished_names = [name for name, end_time in end_times.items() if end_time <= now]
        if policy.is_learned:
            weights = table.fit_weights(finished_names) if policy.adapts_order else {}
            member_weights = [(table.runs[name].settings["kind"], weight) for name, weight in weights.items()]
            defers_boosters = now < _FIXED_SECONDS + table.get_seconds(REFERENCE_NAME)
            item = order_items(items, member_weights, remaining_seconds, time_limit, _WORKER_COUNT, defers_boosters)[0]
        else:
            item = max(items, key=lambda item: compute_hand_set_priority(item.gain, item.seconds, time_limit))
        items.remove(item)
        worker_index = idle_times.index(now)
        if policy.races_models and _is_dropped(table, item.name, finished_names):
            run = table.runs[item.name]
            idle_times[worker_index] += item.seconds - run.fit_seconds * (1 - 1 / _FOLD_COUNT)
        else:
            end_times[item.name] = idle_times[worker_index] = now + item.seconds


def _is_dropped(table: RecordedTable, name: str, rival_names: list[str]) -> bool:
    if table.row_count <= MAX_SMALL_TABLE_ROWS:
        return False
    return table.fit_weights([name, *rival_names], is_first_fold_only=True)[name] < MIN_FIRST_FOLD_WEIGHT
