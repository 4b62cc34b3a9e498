"""The statistics that the aggregation step offers: their names, inputs and output roles."""

import re
from dataclasses import dataclass
from typing import Literal

from foldwise.errors import suggest_name
from foldwise.storage.columns import Role

_NUMBER: tuple[Role, ...] = ("number",)
_ORDERED: tuple[Role, ...] = ("number", "time")
_CATEGORY: tuple[Role, ...] = ("category",)
_ANY: tuple[Role, ...] = ("number", "time", "category")


@dataclass(frozen=True)
class Statistic:
    """How a statistic is computed.

    Attributes:
        method: The computation, which is the name of a `compute_` method of `RangeSummary` or of `Selection`.
        roles: The roles of the columns that it applies to. If this is empty, it is a statistic of the rows.
        output: "input" for the role and precision of the column, "spread" for a difference between its values, or
            else the output's role.
        source: What it summarizes instead of a column's values: the rows' times, or an encoding of its levels.
        probability: The probability of a quantile.
    """

    method: str
    roles: tuple[Role, ...] = ()
    output: Literal["input", "spread", "number", "category", "text"] = "number"
    source: Literal["time", "target", "frequency"] | None = None
    probability: float | None = None

    def is_numeric(self, role: Role | None) -> bool:
        """Return whether the result for a column of `role` is a number."""
        return self.output in ("number", "spread") or (self.output == "input" and role == "number")


_STATISTICS = {
    "count": Statistic("count"),
    "share": Statistic("share"),
    "since_first": Statistic("since_first", source="time"),
    "since_last": Statistic("since_last", source="time"),
    "mean_gap": Statistic("mean_gap", output="spread", source="time"),
    "sum": Statistic("sum", _NUMBER, "input"),
    "mean": Statistic("mean", _ORDERED, "input"),
    "min": Statistic("min", _ORDERED, "input"),
    "max": Statistic("max", _ORDERED, "input"),
    "std": Statistic("std", _ORDERED, "spread"),
    "range": Statistic("range", _ORDERED, "spread"),
    "skew": Statistic("skew", _NUMBER),
    "median": Statistic("quantile", _ORDERED, "input", probability=0.5),
    "trend": Statistic("trend", _NUMBER, "input"),
    "first": Statistic("first", _ANY, "input"),
    "last": Statistic("last", _ANY, "input"),
    "mode": Statistic("mode", _ANY, "input"),
    "distinct": Statistic("distinct", (*_ANY, "text")),
    "missing": Statistic("missing", (*_ANY, "text")),
    "set": Statistic("set", _CATEGORY, "category"),
    "text": Statistic("text", ("category", "text"), "text"),
}
for _method in ("mean", "min", "max", "sum"):
    _STATISTICS[f"frequency_{_method}"] = Statistic(_method, _CATEGORY, source="frequency")
    _STATISTICS[f"target_{_method}"] = Statistic(_method, _CATEGORY, source="target")


def get_statistic(name: str) -> Statistic:
    """Return the statistic `name`, or raise ValueError."""
    if name in _STATISTICS:
        return _STATISTICS[name]
    if re.fullmatch(r"q\d\d?", name):
        return Statistic("quantile", _ORDERED, "input", probability=int(name[1:]) / 100)
    raise ValueError(f"{name!r} is not a statistic. {suggest_name(name, [*_STATISTICS, 'q10', 'q90'])}")


def validate_statistic(name: str) -> str:
    """Return `name` if it is a statistic."""
    get_statistic(name)
    return name


def validate_rollup(name: str) -> str:
    """Return `name` if it is a statistic of numbers."""
    if "number" not in get_statistic(name).roles:
        raise ValueError(f"a rollup must be a statistic of numbers, such as 'mean' or 'max', not {name!r}.")
    return name
