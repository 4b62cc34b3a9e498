"""Resolving the settings of an aggregation against a competition's tables."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from foldwise.competition.competition import Competition
from foldwise.competition.relations.loader import TableLoader
from foldwise.competition.validation_spec import parse_duration
from foldwise.errors import FoldwiseError, format_names
from foldwise.features.aggregation.cutoffs import compute_staleness_key
from foldwise.features.aggregation.features import Feature, name_features, select_features
from foldwise.features.aggregation.settings import AggregationSettings

if TYPE_CHECKING:
    from foldwise.features.aggregation.paths import TablePath


@dataclass(frozen=True)
class AggregationPlan:
    """What a bound step computes. It needs no workspace.

    Attributes:
        path: The side rows.
        features: The outputs by name. Unless `keep` names them, pivots have no level yet.
        target_outputs: The names of the classes or targets, or None for a single one.
    """

    path: "TablePath"
    features: dict[str, Feature]
    target_outputs: list[str | None]

    def list_encoded_columns(self, source: str) -> list[str]:
        """Return the columns that a feature with this `Statistic.source` reads."""
        features = self.features.values()
        return list(dict.fromkeys(str(feature.column) for feature in features if feature.statistic.source == source))


@dataclass(frozen=True)
class AggregationPlanner:
    """Keys an aggregation without parsing any table, and plans it once for all splits."""

    settings: AggregationSettings
    competition: Competition
    loader: TableLoader

    def list_key_parts(self) -> list[object]:
        """Return what the outputs depend on, besides the settings and the main table."""
        return [*map(self.loader.compute_key, self._table_names), compute_staleness_key(self.competition)]

    @cached_property
    def plan(self) -> AggregationPlan:
        settings, path = self.settings, self._create_path()
        self._validate_times(path)
        path.columns.validate_formulas()
        if settings.has_source("time") or any(window.length for window in settings.list_windows()):
            path = path.align_periods(self.competition)
        for name in settings.by:
            path.columns.get_role(name)
        roles = {name: path.columns.get_role(name) for name in path.columns.select_names(settings.columns)}
        if not settings.columns:
            default_roles = ["number", "category", *(["text"] if "text" in settings.stats else [])]
            roles = {name: role for name, role in roles.items() if role in default_roles}
        output_names = self.competition.target.output_names if settings.has_source("target") else []
        target_outputs: list[str | None] = [*output_names] if len(output_names) > 1 else [None]
        parent = path.indexes[-1].table.parent
        if settings.rollup and not parent:
            raise FoldwiseError(f"rollup: {settings.table!r} is joined to the main table, so it has only one level.")
        templates = settings.iter_templates(roles, target_outputs)
        features = name_features(templates, settings.prefix, parent.name if parent else "")
        if not features:
            columns = format_names(f"{name} ({role})" for name, role in roles.items()) or "none"
            raise FoldwiseError(f"stats={settings.stats} apply to none of the selected columns: {columns}.")
        return AggregationPlan(
            path, select_features(features, settings.keep) if settings.keep else features, target_outputs
        )

    @property
    def _table_names(self) -> list[str]:
        """The aggregated table, and those whose columns the settings may name, parents first."""
        settings = self.settings
        text = " ".join([*settings.columns, *settings.by, *settings.add.values(), settings.where or ""])
        named = set(re.findall(r"([\w-]+)\.", text))
        return [settings.table, *(name for name in self.loader.names if name in named and name != settings.table)]

    def _create_path(self) -> "TablePath":
        from foldwise.features.aggregation.paths import TablePath
        from foldwise.features.aggregation.side_columns import FILTER_NAME

        settings = self.settings
        table, *named_tables = map(self.loader.load_table, self._table_names)
        others = {other.name: other for named in named_tables for other in named.path}
        off_path = [other for name, other in others.items() if name not in {step.name for step in table.path}]
        formulas = settings.add | ({FILTER_NAME: settings.where} if settings.where else {})
        path = TablePath.from_tables([table, *off_path], formulas).mirror_test_staleness(self.competition)
        return replace(
            path,
            uses_cutoffs=settings.cutoff,
            gap=parse_duration(settings.gap) if settings.gap else 0.0,
            is_weighted=settings.weighted,
        )

    def _validate_times(self, path: "TablePath") -> None:
        settings = self.settings
        index = (path.split_last_hop()[1] if settings.rollup else path).time_index
        windows = [span for span in settings.windows if span != "all"]
        durations: dict[str, list[str | float]] = {"windows": windows, "gap": [settings.gap] if settings.gap else []}
        remedy = f"Set `time` under [tables.{settings.table}]."
        if index is None and settings.has_source("time"):
            raise FoldwiseError(f"stats={settings.stats} need a time, but {settings.table!r} has none. {remedy}")
        index = index or path.time_index
        for key, spans in durations.items():
            for span in spans:
                if index is None:
                    raise FoldwiseError(f"{key}: {span!r} needs a time, but {settings.table!r} has none. {remedy}")
                if isinstance(span, str) != index.has_dates:
                    form = (
                        "dates, so write a duration such as '30d'" if index.has_dates else "numbers, so write a number"
                    )
                    raise FoldwiseError(f"{key}: {span!r} does not suit {index.table.time!r}, which has {form}.")
        if settings.gap and not (settings.cutoff and index and index.table.cutoff):
            raise FoldwiseError(f"gap={settings.gap!r} needs a cut-off, but {settings.table!r} has none.")
