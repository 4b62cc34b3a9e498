"""A workspace's competition. Keys are computed from the files' bytes and the stored schema."""

import json
import logging
import shutil
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from foldwise.competition.expressions import parse_sql_expression, translate_polars_errors
from foldwise.competition.external_folds import ExternalFolds
from foldwise.competition.folds import Folds
from foldwise.competition.forecast.folds import ForecastFolds
from foldwise.competition.forecast.forecast import Forecast
from foldwise.competition.forecast.scales import compute_row_scales
from foldwise.competition.forecast.spec import FORECAST_SCHEME
from foldwise.competition.label_key import load_revised_classes
from foldwise.competition.metadata_columns import MetadataReader
from foldwise.competition.metrics import Metric, MetricContext, resolve_metric
from foldwise.competition.metrics.base import ScaleType
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.raw_columns import RawColumns
from foldwise.competition.row_metadata import RowMetadata
from foldwise.competition.spec import CompetitionSpec
from foldwise.competition.splitters import ExternalSplitter, compute_dependency_keys, get_splitter_class
from foldwise.competition.table import CompetitionTable
from foldwise.competition.target import Target
from foldwise.competition.target_parser import read_class_labels, read_target
from foldwise.config import Settings
from foldwise.config.toml_files import BACKSLASH_HINT, read_toml
from foldwise.errors import FoldwiseError, suggest_name
from foldwise.readers.files import find_data_files, find_physical_file, get_table_stem
from foldwise.readers.schema import Schema
from foldwise.storage.columns import Column, Frame, RowIndices, load_columns, take_rows
from foldwise.storage.keys import compute_key
from foldwise.storage.store import Store
from foldwise.utils.lazy_imports import pl

if TYPE_CHECKING:
    from foldwise.readers.table_file import TableFile

logger = logging.getLogger(__name__)

# Increment this when the same files and settings would be read or split differently.
_REVISION = 3
_TABLE_SETTINGS = {"id", "target", "exclude", "weight", "derive", "read", "columns", "query", "event", "score_weight"}
_FORECAST_TABLE_SETTINGS = {"time", "format", "series", "absent", "static", "known", "past"}
# Increment this when the same files would give another schema. Only a table whose values differ gets a new key.
_SCHEMA_REVISION = 2
# The revisions that change the order or the grouping of rows. A time's instant is independent of its written hour.
_FOLD_REVISIONS = {"century", "decimal separator", "role"}


class Competition:
    """The files, table, target, folds and metric of one workspace.

    Args:
        store: The workspace's store.
        data_directory: A directory that overrides the location of the files. It may lack the test and sample files.
        spec: Settings to use instead of the workspace's `competition.toml`.
        is_quick: Whether to hold out only one fold. This changes `folds_key`, so quick runs never mix with others.
    """

    def __init__(
        self,
        store: Store,
        data_directory: Path | None = None,
        spec: CompetitionSpec | None = None,
        is_quick: bool = False,
    ) -> None:
        self.store = store
        self.is_quick = is_quick
        self.directory = store.root / "competition"
        self.spec = spec or _read_spec(store.root)
        self.metric = resolve_metric(self.spec.metric, self.directory, MetricContext.from_spec(self.spec))
        self._data_directory = data_directory
        self._scale_columns: dict[ScaleType, Column] = {}
        self._compute_content_key = cache(store.compute_content_key)

    @cached_property
    def files(self) -> dict[str, list[Path]]:
        """The paths of each partition, in the table's order."""
        return {
            "train": self._require_setting_files(self.spec.train, "train"),
            "extra": [path for pattern in self.spec.extra for path in self._require_setting_files(pattern, "extra")],
            "test": self._find_optional_files(self.spec.test, "test"),
        }

    @cached_property
    def label_files(self) -> list[Path]:
        return self._require_setting_files(self.spec.labels, "labels") if self.spec.labels else []

    @cached_property
    def sample_file(self) -> Path | None:
        return next(iter(self._find_optional_files(self.spec.sample, "sample")), None)

    @property
    def has_test(self) -> bool:
        return bool(self.files["test"])

    @cached_property
    def schema(self) -> Schema:
        """How every source's cells become values. It is decided by parsing the files once, and is then stored."""
        directory = self.store.get_or_create_cache_entry("schemas", self.schema_key, self._write_schema)
        return Schema.from_record(json.loads((directory / "schema.json").read_bytes()))

    @cached_property
    def schema_key(self) -> str:
        return compute_key(_SCHEMA_REVISION, "schema", self._source_key)

    @cached_property
    def table_key(self) -> str:
        return self._compute_table_key(self.schema)

    @cached_property
    def _source_key(self) -> str:
        """The key of the files and the settings for reading them."""
        spec, validation = self.spec, self.spec.validation
        settings = spec.dump_key_settings(include=_TABLE_SETTINGS)
        column_settings = [validation.column, validation.format, validation.scheme == "file"]
        # A column with a declared role is read anyway, so validating by it needs no new table.
        if not validation.format and validation.scheme != "file" and validation.column in (None, *spec.columns):
            column_settings = []
        file_keys = {
            partition: list(map(self.compute_file_key, paths)) for partition, paths in self._keyed_files.items()
        }
        if spec.submission.id_format and self.files["test"] == [self.sample_file]:
            settings["id_format"] = spec.submission.id_format
        if spec.forecast:
            # Which rows are absent depends on the frequency and the origins.
            included_keys = None if spec.forecast.absent == "zero" else _FORECAST_TABLE_SETTINGS
            settings["forecast"] = spec.forecast.dump_key_settings(include=included_keys)
        return compute_key(_REVISION, file_keys, settings, column_settings, self.metric.has_classes)

    @cached_property
    def folds_key(self) -> str:
        spec, validation = self.spec, self.spec.validation
        paths = self.files["train"] + self.files["extra"] + self.label_files
        if validation.path:
            paths += self._require_setting_files(validation.path, "validation.path")
        # The default window depends on the test rows' times.
        if validation.scheme and get_splitter_class(validation.scheme).is_temporal and not validation.window:
            paths += self.files["test"]
        file_keys = list(map(self.compute_file_key, paths))
        target_settings = [spec.target, spec.derive, self._resolve_key_classes(), self.metric.has_classes]
        column_role = spec.columns.get(validation.column or "")
        fold_settings: list[object] = [validation.dump_key_settings() | {"path": None}, column_role]
        if self.forecast:
            fold_settings.append(self.forecast.key)
        elif dependency_keys := compute_dependency_keys(validation, self):
            fold_settings.append(dependency_keys)
        if self.label_files:
            fold_settings.append(spec.id)
        revisions = self.schema.revisions
        if self.schema.has_recovered_rows or _FOLD_REVISIONS.intersection(revisions.get(str(validation.column), [])):
            fold_settings.append(revisions)
        if self.is_quick:
            fold_settings.append("quick")
        return compute_key(_REVISION, file_keys, spec.read.dump_key_settings(), target_settings, fold_settings)

    @cached_property
    def key(self) -> str:
        return compute_key(self.table_key, self.folds_key, self.metric.key)

    @cached_property
    def metadata(self) -> Settings:
        """What a run records about the competition, so that a later change can be described."""
        files = {
            partition: [{"name": path.name, "hash": self.compute_file_key(path)} for path in paths]
            for partition, paths in self._keyed_files.items()
        }
        omitted_settings = {"train", "test", "sample", "extra", "labels", "kaggle", "format", "tables"}
        settings = self.spec.model_dump(mode="json", exclude=omitted_settings, exclude_defaults=True)
        return {"files": files, "metric": self.metric.key, "settings": settings}

    @property
    def source_files(self) -> dict[Path, Settings | None]:
        """The workspace files that define the competition: its TOML file, and its metric's and splitter's code."""
        codes = filter(None, [self.metric.user_code, ExternalSplitter(self.spec.validation, self).user_code])
        code_files = [path for code in codes for path in code.source_files]
        return dict.fromkeys([self.store.root / COMPETITION_FILE, *code_files])

    @cached_property
    def table_directory(self) -> Path:
        """The cache entry of the parsed table, which is created on first use."""

        def write_entry(output_directory: Path) -> None:
            self._write_table(output_directory)

        return self.store.get_or_create_cache_entry("tables", self.table_key, write_entry)

    @cached_property
    def table(self) -> CompetitionTable:
        manifest = json.loads((self.table_directory / "table.json").read_bytes())
        columns, counts = load_columns(self.table_directory), manifest["rows"]
        for name, role in self.spec.columns.items():
            if role == "user" or role == "item":
                columns[name] = replace(columns[name], side=role)
        for name, column_type in self.schema.types.items():
            if column_type.role == "category":
                columns[name] = replace(columns[name], missing_code=column_type.missing_code)
        features = {name: columns[name] for name in manifest["features"]}
        labeled_row_count = counts["train"] + counts["extra"]
        row_counts = counts["train"], labeled_row_count, sum(counts.values())
        return CompetitionTable(columns, features, *row_counts, manifest.get("past", []))

    @cached_property
    def raw_columns(self) -> RawColumns:
        return RawColumns(self.store, self.table_key, self.table, self.schema, self.spec.read, self.open_files)

    @cached_property
    def target(self) -> Target:
        target = read_target(self.spec, self.metric, self.table, self.sample_file)
        if unlabeled_count := np.count_nonzero(~target.labeled_mask):
            logger.warning(f"Ignoring {unlabeled_count:,} training rows that have no target.")
        return target

    @cached_property
    def forecast(self) -> Forecast | None:
        """The series, periods and origins of the rows, if the competition has a [forecast]."""
        spec = self.spec
        return Forecast(spec.forecast, self, spec.validation.folds, self.is_quick) if spec.forecast else None

    @cached_property
    def folds(self) -> Folds:
        if self.forecast:
            validation = self.spec.validation.model_copy(update={"scheme": FORECAST_SCHEME})
            return ForecastFolds(self.store, self.folds_key, validation, self, self.is_quick)
        folds_class = ExternalFolds if self.spec.validation.is_external else Folds
        return folds_class(self.store, self.folds_key, self.spec.validation, self, self.is_quick)

    def get_raw_column(self, name: str) -> Column:
        """Return the column `name` as it is in the files, even if it is the id or is excluded."""
        return self.raw_columns.get_column(name)

    def require_files(self, pattern: str, error_context: str) -> list[Path]:
        """Return the files that match `pattern`. If none does, raise an error that starts with `error_context`."""
        if paths := find_data_files(pattern, self.directory, self._data_directory):
            return paths
        expected = str(self.directory / pattern)
        if self._data_directory:
            expected = f"named {get_table_stem(Path(pattern))!r} in {self._data_directory}"
        hint = f" {BACKSLASH_HINT}" if "\\" in pattern or not pattern.isprintable() else ""
        raise FoldwiseError(f"{error_context}: there is no file {expected}.{hint}")

    def compute_file_key(self, path: Path) -> str:
        """Return a key for the content of the data file `path`, which may be inside an archive or a workbook."""
        physical_path = find_physical_file(path) or path
        member = path.relative_to(physical_path).as_posix()
        file_column_value = self.spec.read.file_column and get_table_stem(path)
        return compute_key(self._compute_content_key(physical_path), member, file_column_value)

    def get_row_metadata(self, row_indices: RowIndices, metric: Metric | None = None) -> RowMetadata:
        """Return the metadata of the labelled rows `row_indices`, for `metric` if it is not the competition's."""
        metadata = replace(self._labeled_metadata, row_indices=row_indices)
        if metric and metric.scale_type:
            return replace(metadata, columns=metadata.columns | {"scales": self._get_scale_column(metric.scale_type)})
        return metadata

    def load_id_table(self, partition: str) -> "pl.DataFrame":
        """Return the id columns of `partition`, "train" or "test", as strings. Without them, rows count from 0."""
        from foldwise.competition.ids import number_rows, read_id_table

        ids = read_id_table(self.open_files(partition), self.spec.id_columns)
        if ids is None:
            return number_rows(self.table.train_row_count if partition == "train" else len(self.table.test_frame))
        if partition == "train" and self.spec.forecast and self.spec.forecast.absent == "zero":
            added_ids = pl.format("absent-{}", pl.int_range(self.table.train_row_count - len(ids)))
            return pl.concat([ids, pl.select(added_ids.alias(name) for name in ids.columns)])
        return ids

    def load_ids(self, partition: str) -> "pl.Series":
        """Return one string for each row of `load_id_table(partition)`, to show to users."""
        from foldwise.competition.id_alignment import join_id_columns

        return join_id_columns(self.load_id_table(partition))

    def open_files(self, partition: str) -> "list[TableFile]":
        """Return the files of `partition`, opened with the read settings."""
        from foldwise.competition.partition_files import open_partition_files

        return open_partition_files(self.spec, partition, self.files, self.label_files, self.sample_file)

    def filter_rows(self, condition: str, row_indices: RowIndices, error_context: str) -> RowIndices:
        """Return the rows that satisfy a condition.

        Args:
            condition: A SQL predicate.
            row_indices: The rows to filter. Windows and aggregates in `condition` see only these.
            error_context: The prefix of an error message.
        """
        from foldwise.competition.row_filters import find_matching_positions

        expression = parse_sql_expression(condition, error_context)
        with translate_polars_errors(error_context):
            names = list(dict.fromkeys(expression.meta.root_names()))
            for name in names:
                if name not in self.table.columns:
                    hint = f"An excluded one needs a role under [columns]. {suggest_name(name, self.schema.types)}"
                    raise FoldwiseError(f"{error_context}: there is no column {name!r}. {hint}")
            positions = find_matching_positions(Frame(self.table.columns, row_indices).select(names), expression)
        return take_rows(row_indices, positions)

    def load_predefined_folds(self) -> np.ndarray:
        """Return the user's fold number for each train row under the scheme `file`, or NaN where there is none."""
        from foldwise.competition.ids import read_aligned_column
        from foldwise.readers.table_file import TableFile

        validation = self.spec.validation
        if validation.column:
            fold_numbers = self.table.labeled_frame.series(validation.column).head(self.table.train_row_count)
            return fold_numbers.cast(float, strict=False).to_numpy()
        path = self._require_setting_files(str(validation.path), "validation.path")[0]
        file = TableFile(path, self.spec.read.auxiliary_file_spec)
        fold_numbers = read_aligned_column(file, "fold", self.load_id_table("train"), "train")
        return fold_numbers.cast(float, strict=False).to_numpy()

    @cached_property
    def _labeled_metadata(self) -> RowMetadata:
        reader = MetadataReader(self.spec, self.table, self.target.labeled_mask, self.open_files)
        columns = self.folds.splitter.metadata_columns
        if isinstance(self.folds, ForecastFolds):
            columns |= {"horizons": Column.from_numbers(self.folds.compute_horizons())}
        if self.metric.scale_type:
            columns |= {"scales": self._get_scale_column(self.metric.scale_type)}
        return reader.read_metadata(self.metric, columns)

    def _get_scale_column(self, scale_type: ScaleType) -> Column:
        assert self.forecast
        if scale_type not in self._scale_columns:
            scales = compute_row_scales(self.forecast, self.table.labeled_row_count, self.spec.target, scale_type)
            self._scale_columns[scale_type] = Column.from_numbers(scales)
        return self._scale_columns[scale_type]

    def _resolve_key_classes(self) -> list[str | int] | None:
        """Return the classes to hash: those that are set, or that version 0.1.0 read differently."""
        if self.spec.classes or not self.metric.has_classes:
            return self.spec.classes
        sample_key = self.sample_file and self.compute_file_key(self.sample_file)
        revised_classes = load_revised_classes(
            self.store,
            compute_key(self.table_key, self.metric.key, sample_key),
            lambda: read_class_labels(self.spec, self.metric, self.table, self.sample_file),
        )
        return [*revised_classes] or self.spec.classes

    @property
    def _keyed_files(self) -> dict[str, list[Path]]:
        return self.files | {"labels": self.label_files} if self.label_files else self.files

    def _compute_table_key(self, schema: Schema) -> str:
        return compute_key(self._source_key, schema.revisions) if schema.revisions else self._source_key

    def _write_schema(self, output_directory: Path) -> None:
        # The table is parsed here, since its key depends on what parsing finds, and is then moved to its own entry.
        staging_directory = output_directory / "table"
        staging_directory.mkdir()
        schema = self._write_table(staging_directory)
        table_key = self._compute_table_key(schema)
        self.store.get_or_create_cache_entry("tables", table_key, partial(_move_files, staging_directory))
        shutil.rmtree(staging_directory)
        (output_directory / "schema.json").write_text(json.dumps(schema.to_record(omits_defaults=True)), "utf-8")

    def _write_table(self, output_directory: Path) -> Schema:
        from foldwise.competition.table_parser import write_table

        files = {partition: self.open_files(partition) for partition in self.files}
        return write_table(output_directory, self.spec, files, self.metric.has_classes)

    def _require_setting_files(self, pattern: str, setting: str) -> list[Path]:
        return self.require_files(pattern, f"{COMPETITION_FILE}: {setting}")

    def _find_optional_files(self, pattern: str | None, setting: str) -> list[Path]:
        if pattern and self._data_directory:
            return find_data_files(pattern, self.directory, self._data_directory)
        return self._require_setting_files(pattern, setting) if pattern else []


def _move_files(source_directory: Path, output_directory: Path) -> None:
    for path in list(source_directory.iterdir()):
        path.rename(output_directory / path.name)


def _read_spec(root: Path) -> CompetitionSpec:
    if not (root / COMPETITION_FILE).is_file():
        raise FoldwiseError(f"{root} is not a workspace: it has no {COMPETITION_FILE}. Make one with `foldwise init`.")
    return CompetitionSpec.parse_settings(read_toml(root / COMPETITION_FILE, COMPETITION_FILE), COMPETITION_FILE)
