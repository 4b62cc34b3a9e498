"""Listing and naming the outputs of an aggregation."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from foldwise.errors import FoldwiseError, suggest_name
from foldwise.features.aggregation.statistics import Statistic, get_statistic


@dataclass(frozen=True)
class Window:
    """The rows within `length` before the cut-off, or the latest `row_count` rows. By default, the whole history."""

    name: str = ""
    length: float | None = None
    row_count: int | None = None


@dataclass(frozen=True)
class Feature:
    """One output column.

    Attributes:
        stat: The name of the statistic.
        column: The summarized column, or None for a statistic of the rows.
        target_output: For a target encoding of several classes or targets, the name of one.
        window: The rows to summarize.
        rollup: The statistic that combines the results for the rows of the table's parent, if any.
        by: The column to pivot by, if any.
        level: The label in `by` of the rows to summarize.
    """

    stat: str
    column: str | None = None
    target_output: str | None = None
    window: Window = Window()
    rollup: str | None = None
    by: str | None = None
    level: str = ""

    @property
    def statistic(self) -> Statistic:
        return get_statistic(self.stat)

    def format_name(self, prefix: str, parent_name: str) -> str:
        """Return the column's name, which starts with `prefix`. `parent_name` names the table of a rollup."""
        parts = [prefix, self.column, self.stat, self.target_output, self.window.name]
        if self.rollup:
            parts.append(f"{self.rollup}_per_{parent_name}")
        if self.by:
            parts.append(f"for_{self.by}={self.level}")
        return "_".join(filter(None, parts))


def name_features(features: Iterable[Feature], prefix: str, parent_name: str) -> dict[str, Feature]:
    """Return `features` by the names that `Feature.format_name` gives them."""
    named: dict[str, Feature] = {}
    for feature in features:
        name = feature.format_name(prefix, parent_name)
        if named.setdefault(name, feature) != feature:
            raise FoldwiseError(
                f"two outputs have the name {name!r}. Put their columns in steps with different `name`s."
            )
    return named


def expand_levels(templates: Mapping[str, Feature], levels: Mapping[str, list[str]]) -> dict[str, Feature]:
    """Return a feature for each of `templates` and each of the `levels` of its `by`. A template has no level yet."""
    return {
        name + level: replace(template, level=level)
        for name, template in templates.items()
        for level in (levels[template.by] if template.by else [""])
    }


def select_features(templates: Mapping[str, Feature], names: list[str]) -> dict[str, Feature]:
    """Return the features `names`, each of which is one of `templates` followed by its level, if it has a `by`."""
    features = {}
    for name in names:
        stops = [index + 1 for index, character in enumerate(name) if character == "="]
        stop = next((stop for stop in stops if name[:stop] in templates), len(name))
        if name[:stop] not in templates:
            raise FoldwiseError(f"keep: the other settings give no output {name!r}. {suggest_name(name, templates)}")
        features[name] = replace(templates[name[:stop]], level=name[stop:])
    return features
