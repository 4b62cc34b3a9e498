"""Writing the long training and test files of a competition whose training file is wide."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.competition.forecast.frequencies import infer_frequency, to_seconds
from foldwise.config.settings import Settings, merge_settings
from foldwise.errors import FoldwiseError
from foldwise.readers.files import list_table_files
from foldwise.readers.table_file import TableFile, cast_to_strings
from foldwise.scaffold.table_catalog import TableCatalog, list_setting_names
from foldwise.scaffold.wide.wide_table import WideTable, parse_period_names

_DATED_ID_PATTERN = r"^(.*)_(\d{4}-\d\d-\d\d)$"


@dataclass(frozen=True)
class ConvertedFiles:
    """The result of a conversion.

    Attributes:
        files: The path of each of "train", "test" and "sample", except for a sample with a column for each period.
        overrides: The user's settings, completed with those that the conversion decided.
        source_paths: The files that were converted, or that are other stages of the same data.
        description: A line for `init`'s summary.
        sample_path: The sample submission, if it has a column for each period.
    """

    files: dict[str, Path]
    overrides: Settings
    source_paths: list[Path] = field(default_factory=list)
    description: str = ""
    sample_path: Path | None = None


def convert_wide_files(data_path: Path, output_directory: Path, overrides: Settings) -> ConvertedFiles | None:
    """Write the long files to `output_directory` if `data_path` has a wide table whose future is asked for.

    `overrides` are the user's settings. A wide table needs a sample with a column for each period, a table whose ids
    end in a date, or `forecast.horizon`.
    """
    if overrides.get("forecast") is False or {"test", "labels"} & set(overrides):
        return None
    catalog = TableCatalog(overrides)
    files = list(filter(None, map(catalog.open_file, list_table_files(data_path))))
    tables = [table for file in files if not _is_sample(file) and (table := WideTable.recognize(file))]
    chosen_tables = [table for table in tables if table.file.path.name == overrides.get("train", table.file.path.name)]
    # Periods that a test file has too are features.
    if not chosen_tables or any("test" in table.file.path.name.lower() for table in tables):
        return None
    table = max(chosen_tables, key=lambda table: len(table.times))
    if sum(other.file.column_names == table.file.column_names for other in tables) > 1 and not table.has_dates:
        return None
    if set(list_setting_names(overrides, "target")) & set(table.file.column_names):
        return None
    other_files = [file for file in files if all(file is not other.file for other in tables)]
    result = _Converter(table, other_files, output_directory, overrides).convert_files()
    return result and replace(result, source_paths=[*result.source_paths, *(table.file.path for table in tables)])


class _Converter:
    def __init__(
        self, table: WideTable, other_files: list[TableFile], output_directory: Path, overrides: Settings
    ) -> None:
        self._table, self._files, self._overrides = table, other_files, overrides
        self._paths = {role: output_directory / f"long_{role}.parquet" for role in ("train", "test")}
        samples = [file for file in other_files if file.path.name == overrides.get("sample")]
        self._samples = samples or list(filter(_is_sample, other_files))

    def convert_files(self) -> ConvertedFiles | None:
        for sample in self._samples:
            first_name, *names = sample.column_names
            is_wide = len(names) > 1 and len(parse_period_names(names)) == len(names)
            if not is_wide or set(names) & set(self._table.file.column_names):
                continue
            key_name = self._table.file.find_column(first_name) or self._table.key_names[0]
            sample_ids = sample.read_string_columns([first_name]).to_series()
            # The sample of an ordinary table has the ids of other rows.
            if cast_to_strings(self._table.file.sample_batch[key_name]).is_in(sample_ids.implode()).any():
                return self._convert_for_wide_sample(sample, sample_ids, key_name)
        if self._table.has_dates and (result := self._convert_for_dated_ids()):
            return result
        forecast = self._overrides.get("forecast")
        if not (isinstance(forecast, dict) and "horizon" in forecast):
            return None
        self._write_train("value")
        return self._create_result(
            {"train": self._paths["train"]}, "value", {"forecast": {"static": self._table.key_names[1:]}}
        )

    @property
    def _time_name(self) -> str:
        return "date" if self._table.has_dates else "period"

    def _convert_for_wide_sample(self, sample: TableFile, sample_ids: pl.Series, key_name: str) -> ConvertedFiles:
        horizon = len(sample.column_names) - 1
        future_times = self._use_calendar_dates(horizon)
        sample_times = parse_period_names(sample.column_names[1:])
        if self._table.has_dates and sample_times.dtype == pl.Date:
            future_times = sample_times
        keys, ends = self._write_train("value")
        is_requested = keys[key_name].is_in(sample_ids.implode()).to_numpy()
        series, steps = np.divmod(np.arange(np.count_nonzero(is_requested) * horizon), horizon)
        series, times = np.flatnonzero(is_requested)[series], future_times.gather(steps)
        # Where most rows end in blanks, the series are aligned at their starts, and each continues from its own end.
        if not self._table.has_dates and np.median(ends) < len(self._table.times) - 1:
            times = self._table.times.gather(ends[series]) + pl.Series(steps + 1)
        keys[series].with_columns(times.alias(self._time_name)).write_parquet(self._paths["test"])
        result = self._create_result(self._paths, "value", {"id": [key_name, self._time_name]}, key_name)
        description = result.description
        if unknown_count := len(sample_ids) - np.count_nonzero(is_requested):
            description += f". It lacks {unknown_count:,} of the sample's ids, whose rows keep the sample's values"
        return replace(result, description=description, sample_path=sample.path)

    def _use_calendar_dates(self, horizon: int) -> pl.Series:
        """Give numbered periods their dates, if a table has them, and return the times of the next `horizon`."""
        table = self._table
        for file in [] if table.has_dates else self._files:
            columns = {
                name: cast_to_strings(cells) for name, cells in file.sample_batch.items() if not cells.type.num_fields
            }
            label_name = next((name for name in columns if table.period_names[0] in columns[name]), None)
            date_name = next((name for name in columns if columns[name].str.contains(r"^\d{4}-\d\d-\d\d").all()), None)
            if label_name and date_name:
                labels, cells = file.read_string_columns([label_name, date_name])
                dates = dict(zip(labels, cells.str.head(10).str.to_date("%F", strict=False), strict=True))
                if all(map(dates.get, table.period_names)):
                    table = self._table = replace(table, times=pl.Series([dates[name] for name in table.period_names]))
                    break
        if not table.has_dates:
            return pl.int_range(1, horizon + 1, eager=True) + table.times[-1]
        times = to_seconds(table.times.to_numpy())
        future_times = infer_frequency(times, has_dates=True).add_periods(times[-1], np.arange(1, horizon + 1))
        return pl.Series(future_times.astype("M8[s]").astype("M8[D]"))

    def _convert_for_dated_ids(self) -> ConvertedFiles | None:
        """Convert for a sample, or a table that maps ids to the sample's, whose first column is like `page_DATE`."""
        key_name = self._table.key_names[0]
        for file in self._files:
            first_cells = cast_to_strings(file.sample_batch[file.column_names[0]])
            dates = first_cells.str.extract(_DATED_ID_PATTERN, 2).str.to_date("%F", strict=False)
            if dates.is_empty() or dates.has_nulls() or not (dates > self._table.times[-1]).all():
                continue
            rows = file.read_string_columns(file.column_names)
            sample = next((sample for sample in self._samples if sample.count_rows() == len(rows)), None)
            if not sample:
                continue
            target_name, joined_ids = sample.column_names[-1], rows.to_series()
            keys = self._write_train(target_name)[0]
            rows = rows.drop(target_name, strict=False).with_columns(
                joined_ids.str.extract(_DATED_ID_PATTERN, 1).alias(key_name),
                joined_ids.str.extract(_DATED_ID_PATTERN, 2).str.to_date("%F", strict=False).alias(self._time_name),
            )
            rows.join(keys, key_name, "left", maintain_order="left").write_parquet(self._paths["test"])
            result = self._create_result(self._paths | {"sample": sample.path}, target_name, {})
            stage_paths = [other.path for other in self._files if other.column_names == file.column_names]
            return replace(result, source_paths=stage_paths)
        return None

    def _write_train(self, default_target_name: str) -> tuple[pl.DataFrame, np.ndarray]:
        self._paths["train"].parent.mkdir(parents=True, exist_ok=True)
        target_name = self._overrides.get("target", default_target_name)
        if taken_names := {self._time_name, target_name} & set(self._table.key_names):
            raise FoldwiseError(f"{self._table.file.path.name} has a column {taken_names.pop()!r}. Rename it.")
        return self._table.write_long_table(self._paths["train"], self._time_name, target_name)

    def _create_result(
        self, files: dict[str, Path], target_name: str, settings: Settings, key_name: str | None = None
    ) -> ConvertedFiles:
        table, key_name = self._table, key_name or self._table.key_names[0]
        forecast = {"time": self._time_name, "series": [key_name]}
        settings = merge_settings(
            {"target": target_name, "forecast": forecast, "columns": {key_name: "category"}}, settings
        )
        overrides = {key: value for key, value in self._overrides.items() if key not in ("train", "sample")}
        description = f"{table.file.path.name}, which has {len(table.times):,} period columns, to {files['train'].name}"
        return ConvertedFiles(files, merge_settings(settings, overrides), description=description)


def _is_sample(file: TableFile) -> bool:
    return any(word in file.path.name.lower() for word in ("sample", "submission"))
