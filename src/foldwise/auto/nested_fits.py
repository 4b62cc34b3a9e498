"""Deciding whether there is time for the nested fits that give the blend of a small table an unbiased score."""

from foldwise.competition.competition import Competition
from foldwise.models.imported import IMPORTED_KIND
from foldwise.models.nested_splits import can_nest_folds
from foldwise.models.runs import Run

# A model's nested fits are twice as many as its own, on three quarters of the rows and without early stopping.
NESTED_COST_RATIO = 1.5
# On more rows, a score within each fold is only slightly pessimistic.
_MAX_ROW_COUNT = 2_500
# Nested fits do not improve the submission, and more models do, so they start only if time is plentiful.
_MAX_TIME_FRACTION = 0.25


class NestedFitTracker:
    """Tracks which models of `competition` have nested predictions, which `worker_count` workers compute.

    Attributes:
        is_active: Whether nested fits have started and none has failed. Every further model then needs them too.
        durations: The seconds that each model's own fits took in this call, by name.
    """

    def __init__(self, competition: Competition, worker_count: int) -> None:
        self._is_possible, self._worker_count = can_nest_folds(competition, _MAX_ROW_COUNT), worker_count
        self.is_active = False
        self.durations: dict[str, float] = {}
        self._finished_names: set[str] = set()

    def list_pending_models(self, runs: dict[str, Run], remaining_seconds: float) -> list[str]:
        """Return those of `runs` that need nested fits, slowest first, or none if `remaining_seconds` are too few."""
        if not self._is_possible or any(run.record["kind"] == IMPORTED_KIND for run in runs.values()):
            return []
        names = [name for name in runs if name not in self._finished_names]
        durations = {name: self.durations.get(name, runs[name].record["seconds"]) for name in names}
        total_seconds = NESTED_COST_RATIO * sum(durations.values()) / self._worker_count
        self.is_active |= total_seconds <= _MAX_TIME_FRACTION * remaining_seconds
        return sorted(names, key=lambda name: -durations[name]) if self.is_active else []

    def record_result(self, name: str, is_nested: bool) -> None:
        """Record whether the nested fits of the model `name` succeeded. One failure makes all others useless."""
        if is_nested:
            self._finished_names.add(name)
        else:
            self._is_possible = self.is_active = False

    def is_complete(self, runs: dict[str, Run]) -> bool:
        """Return whether all of `runs` have nested predictions."""
        return self._finished_names >= runs.keys()
