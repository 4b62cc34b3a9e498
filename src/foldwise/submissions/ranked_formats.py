"""Submission formats that give the order of each query's rows instead of their scores."""

from functools import cached_property

import numpy as np
import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.id_alignment import align_ids, find_id_indices
from foldwise.competition.id_spelling import normalize_ids
from foldwise.errors import FoldwiseError
from foldwise.readers.table_file import cast_to_strings
from foldwise.submissions.formats import SubmissionFormat
from foldwise.submissions.prediction_columns import PredictionColumns
from foldwise.submissions.row_key import read_test_columns
from foldwise.submissions.sample import SampleSubmission

_SCORE_COLUMN = "score"
_LIST_SEPARATORS = ",;|"


class RankedFormat(SubmissionFormat):
    """A layout that ranks the rows of each query. A higher score ranks first, and a tie keeps the input order.

    Attributes:
        lists_every_row: Whether a submission must rank all the rows of each query.
    """

    needs_all_rows = True
    lists_every_row = True

    def __init__(self, competition: Competition, sample: SampleSubmission) -> None:
        self._query = str(competition.spec.query)
        super().__init__(competition, sample)

    @property
    def input_columns(self) -> list[str]:
        return list(dict.fromkeys([*super().input_columns, self._query]))

    def convert_to_scores(self, table: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        """Return the ids of the rows that the submission `table` ranks, and scores that put them in its order."""
        raise NotImplementedError

    def validate_rows(self) -> None:
        if self.lists_every_row:
            super().validate_rows()
        else:
            self._fill_sample({_SCORE_COLUMN: pl.zeros(len(self.competition.table.test_frame), eager=True)})

    def drop_sample_rows(self) -> None:
        # The sample shows how many rows each query gets.
        pass

    def _match_columns(self) -> PredictionColumns:
        return PredictionColumns(self.competition, {_SCORE_COLUMN: 0})

    def _get_queries(self, inputs: pl.DataFrame) -> pl.Series:
        if self._query not in inputs.columns:
            raise FoldwiseError(f"The rows lack the column {self._query!r}, within which they are ranked.")
        return inputs[self._query]

    def _read_sample_queries(self) -> pl.Series:
        return read_test_columns(self.competition, [self._query]).to_series().gather(self._test_row_indices)


class RankedRowsFormat(RankedFormat):
    """A row of ids for each test row. Within a query, the order of the rows is the prediction."""

    description = "the rows of each query, best first"
    has_row_per_input = False

    def build_inference_table(
        self, prediction_columns: dict[str, pl.Series], inputs: pl.DataFrame, row_indices: np.ndarray
    ) -> pl.DataFrame:
        order = _sort_within_queries(self._get_queries(inputs), prediction_columns[_SCORE_COLUMN])
        return self._complete_table(self.sample.key.build_columns(inputs, row_indices))[order]

    def convert_to_scores(self, table: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        return table.select(self.sample.key.column_names), -pl.int_range(len(table), eager=True)

    def _fill_sample(self, prediction_columns: dict[str, pl.Series]) -> pl.DataFrame:
        scores = prediction_columns[_SCORE_COLUMN].gather(self._test_row_indices)
        return self.sample.table[_sort_within_queries(self._read_sample_queries(), scores)]


class TopRankedRowsFormat(RankedRowsFormat):
    """A row of ids for each of a query's best rows, best first, with or without its rank.

    A query has as many rows as in the sample.
    """

    description = "the top rows of each query, best first"
    lists_every_row = False

    def build_inference_table(
        self, prediction_columns: dict[str, pl.Series], inputs: pl.DataFrame, row_indices: np.ndarray
    ) -> pl.DataFrame:
        table = super().build_inference_table(prediction_columns, inputs, row_indices)
        row_limit = self.sample.table[self._query_column].unique_counts().max()
        return self._fill_ranks(table.filter(pl.int_range(pl.len()).over(self._query_column) < row_limit))

    def has_only_ids_and_ranks(self) -> bool:
        """Return whether the sample's columns other than its ids, if any, number each query's rows from 1."""
        return self._fill_ranks(self.sample.table).equals(self.sample.table)

    def _fill_ranks(self, table: pl.DataFrame) -> pl.DataFrame:
        ranks = pl.int_range(1, pl.len() + 1).over(self._query_column).cast(pl.String)
        return table.with_columns(ranks.alias(name) for name in self.sample.value_columns)

    @cached_property
    def _query_column(self) -> str:
        """The sample's column that holds the query."""
        for name, input_name in self.copied_columns.items():
            if input_name.casefold() == self._query.casefold():
                return name
        raise FoldwiseError(f"{self.sample.name} lacks some test rows, and has no column for query={self._query!r}.")

    def _fill_sample(self, prediction_columns: dict[str, pl.Series]) -> pl.DataFrame:
        inputs = read_test_columns(self.competition, self.input_columns)
        ranked = super().build_inference_table(prediction_columns, inputs, np.arange(len(inputs)))
        sample_queries, queries = self.sample.table[self._query_column], ranked[self._query_column]
        first_rows = queries.is_first_distinct().arg_true().to_numpy()
        ids = sample_queries.unique(maintain_order=True), queries.gather(first_rows)
        starts = first_rows[align_ids(*ids, self.sample.name, self._test_name)]
        # A sample may pad a query that has too few rows.
        sizes = queries.unique_counts().to_numpy()[np.searchsorted(first_rows, starts)]
        counts = np.minimum(sample_queries.unique_counts().to_numpy(), sizes).astype(np.int64)
        ranks = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)
        return self._fill_ranks(ranked[np.repeat(starts, counts) + ranks])


class RankColumnFormat(RankedFormat):
    """A row for each test row, with its rank within its query, from 1."""

    description = "the rank of each row within its query"

    def build_inference_table(
        self, prediction_columns: dict[str, pl.Series], inputs: pl.DataFrame, row_indices: np.ndarray
    ) -> pl.DataFrame:
        ranks = self._compute_ranks(self._get_queries(inputs), prediction_columns[_SCORE_COLUMN])
        return self._complete_table(self.sample.key.build_columns(inputs, row_indices) | {ranks.name: ranks})

    def convert_to_scores(self, table: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        ranks = table[self.sample.value_columns[0]].cast(pl.Float64, strict=False)
        return table.select(self.sample.key.column_names), -ranks

    def has_sample_ranks(self) -> bool:
        """Return whether the sample's values number the rows of each query from 1."""
        ranks = self.sample.table[self.sample.value_columns[0]].cast(pl.Int64, strict=False)
        if ranks.has_nulls() or ranks.min() != 1 or ranks.max() == 1:
            return False
        return ranks.equals(self._compute_ranks(self._read_sample_queries(), -ranks))

    def _fill_sample(self, prediction_columns: dict[str, pl.Series]) -> pl.DataFrame:
        scores = prediction_columns[_SCORE_COLUMN].gather(self._test_row_indices)
        return self.sample.table.with_columns(self._compute_ranks(self._read_sample_queries(), scores))

    def _compute_ranks(self, queries: pl.Series, scores: pl.Series) -> pl.Series:
        rank = pl.col("score").rank("ordinal", descending=True).over("query").cast(pl.Int64)
        ranks = pl.DataFrame({"query": queries, "score": scores}).select(rank).to_series()
        return ranks.alias(self.sample.value_columns[0])


class RankedListFormat(RankedFormat):
    """A row for each query, whose second column lists its items, best first."""

    description = "a ranked list for each query"
    lists_every_row = False
    has_row_per_input = False

    @property
    def input_columns(self) -> list[str]:
        return [self._query, self._item_column]

    @property
    def copied_columns(self) -> dict[str, str]:
        return {self.sample.table.columns[0]: self._query}

    def drop_sample_rows(self) -> None:
        # This caches the properties that are read from the sample and the test file.
        self.validate_rows()

    def build_inference_table(
        self, prediction_columns: dict[str, pl.Series], inputs: pl.DataFrame, row_indices: np.ndarray
    ) -> pl.DataFrame:
        if self._item_column not in inputs.columns:
            raise FoldwiseError(f"The rows lack the column {self._item_column!r}, whose values are listed.")
        query_name, list_name = self.sample.table.columns
        table = pl.DataFrame({"query": self._get_queries(inputs), "item": inputs[self._item_column]})
        table = table[_sort_within_queries(table["query"], prediction_columns[_SCORE_COLUMN])]
        items = pl.col("item").head(self._list_length or len(table)).str.join(self._separator)
        lists = table.group_by("query", maintain_order=True).agg(items)
        return pl.DataFrame({query_name: lists["query"], list_name: lists["item"]})

    def convert_to_scores(self, table: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
        lists = pl.DataFrame({self._query: table.to_series(), self._item_column: self._split_lists(table.to_series(1))})
        ids = lists.explode(self._item_column).drop_nulls().unique(maintain_order=True)
        return ids, -pl.int_range(len(ids), eager=True)

    def find_test_rows(self, table: pl.DataFrame, source: str) -> np.ndarray:
        """Return the test row of each query and item in `table`, or for a query alone, its first test row."""
        test_ids = read_test_columns(self.competition, self.input_columns[: table.width])
        first_rows = test_ids.select(pl.struct(pl.all()).is_first_distinct()).to_series().arg_true().to_numpy()
        return first_rows[find_id_indices(table, test_ids[first_rows], source, self._test_name)]

    def _split_lists(self, cells: pl.Series) -> pl.Series:
        """Return the items in each of `cells`."""
        return cells.str.extract_all(rf"[^\s{self._separator.strip()}]+")

    @cached_property
    def _separator(self) -> str:
        cells = self.sample.table.to_series(1)
        return next((text for text in _LIST_SEPARATORS if cells.str.contains(text, literal=True).any()), " ")

    @cached_property
    def _sample_lists(self) -> pl.Series:
        return self._split_lists(self.sample.table.to_series(1))

    @cached_property
    def _list_length(self) -> int | None:
        """The length to which lists are cut, or None if the sample lists every row of a query."""
        lengths = self._sample_lists.list.len().to_numpy()
        if lengths.sum() == len(self.competition.table.test_frame):
            return None
        metric = self.competition.metric
        return int(lengths.max()) if lengths.max() > 1 else metric.top_k if "@" in metric.name else None

    @cached_property
    def _item_column(self) -> str:
        """The test column that the sample's lists are named after or drawn from, or else the id."""
        file, list_name = self.competition.open_files("test")[0], self.sample.table.columns[1]
        if name := file.find_column(list_name):
            return name
        id_names = [name for name in self.competition.spec.id_columns if name != self._query]
        previews = pl.DataFrame(
            {
                name: normalize_ids(cast_to_strings(cells))
                for name, cells in file.sample_batch.items()
                if not cells.type.num_fields
            }
        )
        # The first query's rows are complete in the preview.
        queries = previews[str(file.find_column(self._query))]
        rows = previews.filter(queries == queries[0])
        is_first_query = normalize_ids(self.sample.table.to_series()) == queries[0]
        items = set(normalize_ids(self._sample_lists.filter(is_first_query).explode().drop_nulls()))
        names = [column.name for column in rows if len(items) > 1 and items <= set(column)]
        for candidates in ([name for name in names if name in id_names], names, id_names):
            if len(candidates) == 1:
                return candidates[0]
        remedy = f"Set `id` to {self._query!r} and the column of the items."
        raise FoldwiseError(f"Cannot tell which test column {list_name!r} of {self.sample.name} lists. {remedy}")

    def _fill_sample(self, prediction_columns: dict[str, pl.Series]) -> pl.DataFrame:
        inputs = read_test_columns(self.competition, self.input_columns)
        lists, sample = self.build_inference_table(prediction_columns, inputs, np.arange(len(inputs))), self.sample
        order = align_ids(sample.table.to_series(), lists.to_series(), sample.name, self._test_name)
        return sample.table.with_columns(lists.to_series(1).gather(order))


def _sort_within_queries(queries: pl.Series, scores: pl.Series) -> np.ndarray:
    """Return the row order that groups `queries` by first appearance, each by descending `scores`."""
    numbered = queries.to_frame("query").with_row_index("row")
    first_rows = numbered.select(pl.col("row").min().over("query")).to_series().to_numpy()
    return np.lexsort((-scores.to_numpy(), first_rows))
