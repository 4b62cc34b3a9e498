"""The order in which the models of the learned portfolio start. `auto` and its offline simulation both use it."""

from dataclasses import dataclass

from foldwise.models.learners import LEARNERS

# A model's cost beyond its fits, as a fraction of the time limit. Without it, fast, weak models would dominate.
OVERHEAD_FRACTION = 0.03
# A model that would take this fraction of the remaining time may not fit after another one.
_URGENT_FRACTION = 0.6
# A family's gains are multiplied by this plus its weight in the blend.
_MIN_FAMILY_FACTOR = 1.0
_UNTRIED_FAMILY_WEIGHT = 0.5
_FAMILIES_BY_KIND = {
    **dict.fromkeys(["random_forest", "extra_trees"], "forest"),
    **dict.fromkeys(["gaussian_process", "kernel_svm"], "kernel"),
    "knn": "neighbors",
    **dict.fromkeys(["tabicl", "transformer"], "pretrained"),
}


@dataclass(frozen=True)
class ScheduleItem:
    """A model `name` of the learner `kind`, with its expected `gain` in the blend and its duration in `seconds`."""

    name: str
    kind: str
    gain: float
    seconds: float


def get_family(kind: str) -> str:
    """Return a label for the learners that tend to suit the same tables as the learner `kind`."""
    round_type = LEARNERS[kind].round_type if kind in LEARNERS else None
    return _FAMILIES_BY_KIND.get(kind) or round_type or "linear"


def order_items(
    items: list[ScheduleItem],
    member_weights: list[tuple[str, float]],
    remaining_seconds: float,
    time_limit: float,
    worker_count: int,
    defers_boosters: bool = False,
) -> list[ScheduleItem]:
    """Return `items` by gain per second, except that a long one starts early if it would otherwise be too late.

    Args:
        items: The models that could start now.
        member_weights: The learner and the weight of each member of the current blend.
        remaining_seconds: The time that each worker has left.
        time_limit: The duration of the whole call.
        worker_count: The number of models that run at once.
        defers_boosters: Whether boosters come last, because the reference model has yet to measure their rounds.
    """
    family_weights: dict[str, float] = {}
    for kind, weight in member_weights:
        family_weights[get_family(kind)] = family_weights.get(get_family(kind), 0) + weight

    def compute_priority(item: ScheduleItem) -> float:
        factor = _MIN_FAMILY_FACTOR + max(family_weights.get(get_family(item.kind), _UNTRIED_FAMILY_WEIGHT), 0)
        return factor * item.gain / (item.seconds + OVERHEAD_FRACTION * time_limit)

    ranked = sorted(items, key=compute_priority, reverse=True)
    # The other workers are busy for part of their remaining time.
    capacity, urgent = (1 + 0.7 * (worker_count - 1)) * remaining_seconds, []
    for item in ranked:
        if item.seconds <= capacity:
            capacity -= item.seconds
            if item.seconds >= _URGENT_FRACTION * remaining_seconds:
                urgent.append(item)
    ordered = urgent + [item for item in ranked if item not in urgent]
    return sorted(ordered, key=lambda item: defers_boosters and get_family(item.kind) == "tree")
