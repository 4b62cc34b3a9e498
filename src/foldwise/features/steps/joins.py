"""Joining side tables."""

import itertools
import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import PrivateAttr, model_validator

from foldwise.competition.competition import Competition
from foldwise.competition.relations.loader import TableLoader
from foldwise.competition.relations.spec import TableKind, TableSpec, inherit_read_settings
from foldwise.config import ADDED_AFTER_RELEASE, NameList, SettingError
from foldwise.errors import FoldwiseError
from foldwise.features import key_join
from foldwise.features.aggregation.cutoffs import compute_staleness_key
from foldwise.features.column_selection import require_column, select_columns
from foldwise.features.step import FileResolver, FittedStep, Outputs
from foldwise.features.steps.groups import Statistic
from foldwise.features.steps.table_join import TableJoin
from foldwise.readers.files import get_table_stem
from foldwise.readers.spec import ReadSpec
from foldwise.storage.column_chunks import ColumnChunk
from foldwise.storage.columns import Column, Frame
from foldwise.storage.keys import compute_key
from foldwise.utils.lazy_imports import pl

if TYPE_CHECKING:
    from foldwise.competition.relations.table import RelatedTable
    from foldwise.competition.side_tables import SideTable

logger = logging.getLogger(__name__)

_CUTOFF_REVISION = "\0cut-off"


class Join(FittedStep):
    """Left-join a side table, as `TABLE_COLUMN`. `columns` selects from that table, and defaults to all its columns."""

    table: Annotated[str | None, ADDED_AFTER_RELEASE] = None
    """The name of a table under `[tables]`, any number of lookups away."""
    file: str | None = None
    """Instead of `table`, a path relative to competition.toml."""
    on: NameList = []
    """With `file`, the key columns, present in both tables."""
    stats: list[Statistic | Literal["count", "distinct"]] = []
    """Aggregations for a key that has several rows, named `TABLE_COLUMN_STAT` and `TABLE_count`. Without them, a table
    with a `time` gives its latest values."""
    read: Annotated[ReadSpec | None, ADDED_AFTER_RELEASE] = None
    """With `file`, keys of `[read]`. `encoding`, `missing` and `time_format` default to the competition's."""
    time: Annotated[str | bool, ADDED_AFTER_RELEASE] = True
    """If both tables have a time, only rows earlier than the main row count. This names the time column of `file`, or
    is false for rows that are known in advance."""

    _path: Path = PrivateAttr()
    _needs_cutoff: bool = PrivateAttr(False)
    _competition: Competition = PrivateAttr()

    @model_validator(mode="after")
    def _validate_source(self) -> Self:
        if (self.table is None) == (self.file is None):
            raise SettingError("table", "set either this or `file`.")
        if self.file is not None and not self.on:
            raise SettingError("on", "this key is required.")
        file_settings = {"on": self.on, "read": self.read, "time": isinstance(self.time, str)}
        if self.table is not None and (keys := [key for key in file_settings if file_settings[key]]):
            raise SettingError(keys[0], f"set this under [tables.{self.table}] in competition.toml.")
        return self

    def with_files(self, find: FileResolver) -> Self:
        if self.file is not None:
            self._path = find(self.file)
        return self

    def attach_competition(self, competition: Competition) -> list[str]:
        """Return the key of `table`, or a key part if format 1 read or aggregated `file` differently."""
        self._competition = competition
        if self.table is not None:
            return [compute_key(TableLoader(competition).compute_key(self.table), compute_staleness_key(competition))]
        settings = [self.on, self._read_spec.dump_key_settings(), competition.compute_file_key(self._path)]
        time_settings = [bool(self.stats), self.time, compute_staleness_key(competition)]
        key = compute_key("joined file", competition.schema_key, settings, time_settings)
        directory = competition.store.get_or_create_cache_entry("schemas", key, self._write_revisions)
        revisions = json.loads((directory / "revisions.json").read_bytes())
        self._needs_cutoff = _CUTOFF_REVISION in revisions
        return [compute_key(revisions)] if revisions else []

    def bind(self, available: dict[str, Column]) -> Any:
        """Return a `TableJoin`, unless this joins a file on the recipe's columns and no cut-off withholds a row."""
        competition, stats = self._competition, list(map(str, self.stats))
        if self.table is not None:
            table = TableLoader(competition).load_table(self.table)
            return TableJoin.from_table(competition, table, self.columns, stats, bool(self.time))
        hidden_names = {*competition.spec.id_columns, *competition.spec.exclude}.difference(available)
        key_columns = {name: require_column(name, available) for name in self.on if name not in hidden_names}
        self.require_roles(list(key_columns), key_columns, ("number", "category", "time"))
        if not self._needs_cutoff and len(key_columns) == len(self.on):
            return self
        table = self._build_table(key_columns)
        return TableJoin.from_table(competition, table, self.columns, stats, recipe_names=list(key_columns))

    def copy_for_worker(self, competition: Competition) -> None:
        """Return None, since `fit` parses the file."""

    def reads(self) -> list[str]:
        return self.on

    def fit(self, frame: Frame) -> tuple[Any, ...]:
        """Return the side table with its keys first, its text columns, and its key matchers."""
        from foldwise.storage.level_matcher import LevelMatcher

        key_columns = frame.select(self.on).columns
        side_table = self._read_side_table(key_columns)
        for name, (spelling, level) in side_table.respelled_keys.items():
            logger.info(f"{self._path.name} spells {name!r} otherwise than train: reading {spelling!r} as {level!r}.")
        roles = side_table.roles
        available = {name: Column(role, "", None) for name, role in roles.items() if name not in self.on}
        names = select_columns(self.columns, available) if self.columns else list(available)
        keys = dict(zip(self._key_names, (side_table.columns[name] for name in self.on), strict=True))
        table = pl.DataFrame(keys | {self._add_prefix(name): side_table.columns[name] for name in names})
        value_roles = {name: roles[name] for name in names}
        if self.stats:
            table = table.group_by(self._key_names).agg(self._build_aggregations(value_roles))
        else:
            key_join.require_unique_keys(table.select(self._key_names), self._path.name)
        key_join.require_joined_values(table, self._path.name, key_columns, self._competition.table)
        text_names = {self._add_prefix(name) for name in names if roles[name] == "text" and not self.stats}
        matchers = {
            name: (frame.columns[name].size, LevelMatcher(table[key_name].drop_nulls().unique().sort()))
            for name, key_name in zip(self.on, self._key_names, strict=True)
            if roles[name] == "category"
        }
        return table, text_names, matchers

    def transform(self, frame: Frame, state: Any) -> Outputs:
        # A state in format 1 has no matchers.
        table, text_names = state[:2]
        matchers = state[2] if len(state) > 2 else {}
        keys = {name: frame.series(name) for name in self.on}
        for name, (stored_size, matcher) in matchers.items():
            # The side table may have a key that only new rows have, in another spelling.
            if len(indices := (frame.values(name) >= stored_size).nonzero()[0]):
                keys[name] = keys[name].scatter(indices, matcher.respell_labels(keys[name].gather(indices)))
        joined = key_join.join_rows(list(keys.values()), table, "left").drop(self._key_names)
        # Counts are the only unsigned columns, and an unmatched key has a count of zero.
        joined = joined.with_columns(pl.selectors.unsigned_integer().fill_null(0))
        return joined.to_dict() | {name: ColumnChunk.from_text(joined[name]) for name in text_names}

    @property
    def _key_names(self) -> list[str]:
        return key_join.create_key_names(len(self.on))

    @property
    def _read_spec(self) -> ReadSpec:
        return inherit_read_settings(self._competition.spec.read, self.read)

    def _read_side_table(self, key_columns: dict[str, Column]) -> "SideTable":
        from foldwise.competition.side_tables import read_side_table
        from foldwise.readers.table_file import TableFile

        spec = self._read_spec
        return read_side_table(TableFile(self._path, spec), key_columns, self._competition.schema, spec)

    def _build_table(self, key_columns: dict[str, Column]) -> "RelatedTable":
        """Return `file` as a child or lookup of the main table. `key_columns` replace the raw columns as keys."""
        from foldwise.competition.relations.builder import TableBuilder

        kind: TableKind | None = "child" if self.stats else None
        spec = TableSpec(path=[str(self._path)], on=self.on, kind=kind, time=self.time, read=self.read)
        builder = TableBuilder(self._competition, get_table_stem(self._path), spec, None, main_keys=key_columns)
        key_parts = [column.key for column in key_columns.values()]
        table = builder.build_table(compute_key(self.dump_key_settings(), key_parts), [self._path], [])
        if not self.stats and not isinstance(self.time, str):
            table.require_unique_keys(self._path.name, "Set `stats` to aggregate, or `time` for the latest row.")
        return table

    def _has_later_rows(self, side_table: "SideTable") -> bool:
        """Return whether a cut-off withholds any row, so that the result differs from that of a plain join."""
        from foldwise.competition.relations.later_rows import has_withheld_rows

        competition, roles = self._competition, side_table.roles
        axis_names = list(competition.folds.time_axis.columns) if competition.folds.is_temporal else []
        time_names = [name for name in roles if name not in self.on and (roles[name] == "time" or name in axis_names)]
        if isinstance(self.time, str) or not (self.time and time_names):
            return isinstance(self.time, str)
        if not all(map(competition.open_files("train")[0].find_column, self.on)):
            # An earlier step computes the key, so its matches are not known yet.
            return bool(self.stats and (axis_names or competition.table.labeled_frame.names("time")))
        try:
            table = self._build_table({})
        except FoldwiseError:
            # `bind` reports the error.
            return True
        columns = {name: competition.get_raw_column(name) for name in table.main_columns}
        return has_withheld_rows(table, Frame(columns, range(competition.table.row_count)))

    def _write_revisions(self, output_directory: Path) -> None:
        from foldwise.competition.side_tables import find_columns_changed_by_settings

        features, schema = self._competition.table.features, self._competition.schema
        key_columns = {name: features[name] for name in self.on if name in features}
        try:
            side_table = self._read_side_table(key_columns)
            revisions: dict[str, Any] = dict(side_table.revisions)
            if self._read_spec.model_dump(exclude_defaults=True):
                changed_names = find_columns_changed_by_settings(side_table, self._path, key_columns, schema)
                revisions |= dict.fromkeys(changed_names, "read settings")
            if self._has_later_rows(side_table):
                revisions[_CUTOFF_REVISION] = compute_staleness_key(self._competition)
        except FoldwiseError:
            # `fit` reports the error, so that it fails only the models that use this step.
            revisions = {}
        (output_directory / "revisions.json").write_text(json.dumps(revisions), "utf-8")

    def _build_aggregations(self, roles: Mapping[str, str]) -> list["pl.Expr"]:
        aggregations = [pl.len().alias(self._add_prefix("count"))] if "count" in self.stats else []
        for (name, role), stat in itertools.product(roles.items(), self.stats):
            if stat == "distinct" or (stat != "count" and role == "number"):
                expression = getattr(pl.col(self._add_prefix(name)), "n_unique" if stat == "distinct" else stat)()
                aggregations.append(expression.alias(self._add_prefix(f"{name}_{stat}")))
        return aggregations

    def _add_prefix(self, name: str) -> str:
        return f"{get_table_stem(self._path)}_{name}"
