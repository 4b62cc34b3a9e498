"""Reading the full-length columns behind `RowMetadata`: weights, score weights, queries, events and named columns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from foldwise.competition.expressions import parse_sql_expression, translate_polars_errors
from foldwise.competition.metrics import CustomMetric, Metric
from foldwise.competition.metrics.scaled import ScaledErrorMetric
from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.row_metadata import RowMetadata
from foldwise.competition.spec import CompetitionSpec
from foldwise.competition.table import CompetitionTable
from foldwise.errors import FoldwiseError, format_names
from foldwise.storage.columns import Column
from foldwise.utils.lazy_imports import pl

if TYPE_CHECKING:
    from foldwise.readers.table_file import TableFile

_BOOLEAN_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


@dataclass(frozen=True)
class MetadataReader:
    """Reads the metadata of a competition's train and extra rows.

    Attributes:
        spec: The competition's settings.
        table: The parsed table.
        labeled_mask: Whether each row has a target. Other rows' metadata is not validated.
        open_files: Returns the files of "train" or "extra", for columns that the table lacks.
    """

    spec: CompetitionSpec
    table: CompetitionTable
    labeled_mask: np.ndarray
    open_files: "Callable[[str], list[TableFile]]"

    def read_metadata(self, metric: Metric, splitter_columns: dict[str, Column]) -> RowMetadata:
        """Return the metadata of all labelled rows, with `splitter_columns` and the columns that `metric` names."""
        spec, arrays = self.spec, {}
        if spec.weight:
            weights = self.table.labeled_frame.values(spec.weight).astype(np.float64)
            arrays["weights"] = self._validate_weights(weights, f"The weight {spec.weight!r}")
        if spec.score_weight:
            arrays["score_weights"] = self._read_score_weights(spec.score_weight)
        if isinstance(metric, ScaledErrorMetric):
            arrays["scale_factors"] = metric.compute_scale_factors(splitter_columns["scales"].data)
        if spec.query:
            queries = self._require_series(spec.query, "query")
            self._reject_rows(queries.is_null().to_numpy(), f"The query {spec.query!r} is missing")
            arrays["queries"] = queries.rank("dense").fill_null(0).to_numpy().astype(np.int32)
        if spec.event:
            arrays["events"] = self._read_events(spec.event)
        named_columns = {}
        if isinstance(metric, CustomMetric):
            for name, is_required in metric.list_column_parameters().items():
                series = self._require_series(name, "metric.use") if is_required else self._find_series(name)
                if series is not None:
                    named_columns[name] = Column.from_numbers(series.to_numpy())
        columns = splitter_columns | {name: Column.from_numbers(values) for name, values in arrays.items()}
        return RowMetadata(columns, range(self.table.labeled_row_count), named_columns)

    def _read_score_weights(self, source: str) -> np.ndarray:
        series = self._find_series(source)
        if series is None:
            error_context = f"{COMPETITION_FILE}: score_weight"
            expression = parse_sql_expression(source, error_context)
            with translate_polars_errors(error_context):
                inputs = {name: self._require_series(name, "score_weight") for name in expression.meta.root_names()}
                if not inputs:
                    raise FoldwiseError(f"{error_context}: {source!r} names no column.")
                series = evaluate_row_expression(expression, pl.DataFrame(inputs))
        weights = self._validate_weights(convert_to_numbers(series), f"The score_weight {source!r}")
        train_rows = slice(self.table.train_row_count)
        if not weights[train_rows][self.labeled_mask[train_rows]].any():
            raise FoldwiseError(f"The score_weight {source!r} is 0 in every row, so no row can be scored.")
        return weights

    def _read_events(self, name: str) -> np.ndarray:
        series = self._require_series(name, "event")
        events = convert_to_numbers(series)
        values = format_names(map(str, series.unique(maintain_order=True).head(5)))
        self._reject_rows(~np.isin(events, (0, 1)), f"The event {name!r}, with the values {values}, is neither 0 nor 1")
        if not (events == 1).any():
            raise FoldwiseError(f"The event {name!r} is 0 in every row. It must be 1 where the time was observed.")
        return events == 1

    def _validate_weights(self, weights: np.ndarray, subject: str) -> np.ndarray:
        extra_weights = weights[self.table.train_row_count :]
        extra_weights[np.isnan(extra_weights)] = 1
        self._reject_rows(~(np.isfinite(weights) & (weights >= 0)), f"{subject} is missing or negative")
        return weights

    def _reject_rows(self, is_invalid: np.ndarray, problem: str) -> None:
        if (is_invalid := is_invalid & self.labeled_mask).any():
            raise FoldwiseError(f"{problem} in data row {is_invalid.argmax() + 1:,}.")

    def _require_series(self, name: str, setting: str) -> "pl.Series":
        if (series := self._find_series(name)) is None:
            problem = self.open_files("train")[0].describe_missing_column(name)
            raise FoldwiseError(f"{COMPETITION_FILE}: {setting}: {problem}")
        return series

    def _find_series(self, name: str) -> "pl.Series | None":
        if name in self.table.columns:
            return self.table.labeled_frame.series(name)
        # The table lacks the id, excluded columns, and those that only train has.
        files = self.open_files("train") + self.open_files("extra")
        if not files[0].find_column(name):
            return None
        parts = []
        for file in files:
            column = file.find_column(name)
            cells = file.read_string_columns([column or file.column_names[0]]).to_series()
            parts.append(cells if column else cells.clear(len(cells)))
        cells = pl.concat(parts).alias(name)
        if len(cells) < self.table.labeled_row_count:
            problem = f"{name!r} is not read into the table, so the rows that forecast.absent adds have no value of it."
            raise FoldwiseError(f"{COMPETITION_FILE}: {problem} Give it a role under [columns].")
        return parse_metadata_cells(cells, files[0].decimal_separator)


def parse_metadata_cells(cells: "pl.Series", decimal_separator: str) -> "pl.Series":
    """Return the strings `cells` as numbers with `decimal_separator` if all are numbers or empty, else as strings."""
    from foldwise.readers.cell_parser import try_parse_numbers

    cells = cells.replace("", None)
    numbers = try_parse_numbers(cells, decimal_separator).fill_nan(None)
    return numbers.alias(cells.name) if numbers.null_count() == cells.null_count() else cells


def evaluate_row_expression(expression: "pl.Expr", inputs: "pl.DataFrame") -> "pl.Series":
    """Return the value of `expression` for each row of `inputs`, whose columns of true and false count as booleans."""
    boolean_columns = [
        column.str.to_lowercase() == "true"
        for column in inputs
        if column.dtype == pl.String and column.str.to_lowercase().is_in(["true", "false"]).all()
    ]
    return inputs.with_columns(boolean_columns).with_columns(expression.alias("\0"))["\0"]


def convert_to_numbers(series: "pl.Series") -> np.ndarray:
    """Return `series` as floats, with 1 for true or yes, 0 for false or no, and NaN for any other word."""
    numbers = series.cast(pl.Float64, strict=False)
    if series.dtype == pl.String:
        words = series.str.to_lowercase().replace_strict(_BOOLEAN_WORDS, default=None, return_dtype=pl.Float64)
        numbers = numbers.fill_null(words)
    return numbers.to_numpy(writable=True)
