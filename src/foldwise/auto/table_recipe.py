"""Generating `features/auto_tables.toml`, which adds the features of the side tables to the raw columns."""

import itertools
import logging
from collections.abc import Iterator

from foldwise.auto.group_features import GroupFeatureGenerator
from foldwise.auto.table_proposals import Proposal, ProposalGenerator, has_many_rows
from foldwise.auto.table_sample import Candidate
from foldwise.auto.table_selection import TableFeatureSelector
from foldwise.competition.competition import Competition
from foldwise.competition.relations.loader import TableLoader
from foldwise.competition.relations.table import RelatedTable
from foldwise.config import Settings
from foldwise.errors import FoldwiseError, raise_if_fatal
from foldwise.features.dataset import DatasetBuilder
from foldwise.features.recipe import RecipeLoader
from foldwise.storage.columns import Column, Frame

logger = logging.getLogger(__name__)

_MAX_GROUPED_ROWS = 1_000_000
_MAX_TIME_DIFFERENCES = 12
# Texts are tokenized, and target encodings fitted many times, so a table may have this many rows for each second.
_MAX_ENCODED_ROWS_PER_SECOND = 25_000


class TableRecipeGenerator:
    """Generates the steps for the side tables of `competition`. The arguments are `profile_tables`'s.

    Attributes:
        lookup_names: The tables that are joined, as opposed to aggregated.
    """

    def __init__(self, competition: Competition, datasets: DatasetBuilder, time_limit: float) -> None:
        self._competition, self._datasets, self._time_limit = competition, datasets, time_limit
        loader = TableLoader(competition)
        self._tables = {name: loader.load_table(name) for name in loader.names}
        self._generators = {
            name: ProposalGenerator(table) for name, table in self._tables.items() if has_many_rows(table)
        }
        self.lookup_names = [
            name for name in self._tables if name not in self._generators and self._tables[name].features
        ]
        roots = [table for table in self._tables.values() if table.parent is None]
        self._relation_keys = list(dict.fromkeys(root.parent_on[0] for root in roots if len(root.parent_on) == 1))

    def generate_steps(self, dropped_columns: list[str]) -> list[Settings]:
        """Join every lookup, screen the aggregations, and return the steps. A later step drops `dropped_columns`."""
        proposals = [item for generator in self._generators.values() for item in generator.generate_proposals()]
        selector = TableFeatureSelector(self._competition, self._tables, proposals, self._time_limit)
        steps = self._select_valid_steps([{"use": "join", "table": name} for name in self.lookup_names])
        # Every test row may have a new key, and yet similar things may have close numbers in their keys.
        categories = [name for name, column in self._competition.table.features.items() if column.role == "category"]
        ids = [name for name in categories if self._competition.spec.id_columns == [name]]
        if keys := [key for key in self._relation_keys if key in dropped_columns and key in set(categories) - set(ids)]:
            steps.append({"use": "string_parts", "columns": keys})
        columns = self._build_columns(steps)
        joined = {name: column for name, column in columns.items() if name not in self._competition.table.features}
        if drifted_names := selector.sample.list_drifted_columns(joined):
            steps.append({"use": "drop", "columns": drifted_names})
        features = selector.select_features(columns) if proposals else []
        steps += _build_aggregation_steps(proposals, features)
        steps += [step for generator in self._list_encodable_tables() for step in generator.build_text_steps()]
        joined = {name: column for name, column in joined.items() if name not in drifted_names}
        steps += self._generate_time_difference_steps(joined, features)
        steps += self._generate_group_steps(features)
        # No two rows share an id, and a number in it would be the row order.
        return steps + ([{"use": "drop", "columns": ids}] if ids and steps else [])

    @property
    def has_free_text(self) -> bool:
        """Whether any side table has a text column."""
        return any(table.frame.names("text") for table in self._tables.values())

    def build_encoding_steps(self) -> list[Settings]:
        """Return the steps that target-encode the categories of the aggregated tables."""
        return [step for generator in self._list_encodable_tables() for step in generator.build_encoding_steps()]

    def _list_encodable_tables(self) -> list[ProposalGenerator]:
        """Return the generators of the tables that are small enough to encode. A forecast's models use no encoding."""
        if self._competition.forecast:
            return []
        max_row_count = _MAX_ENCODED_ROWS_PER_SECOND * self._time_limit
        row_counts = {name: max(member.row_count for member in self._tables[name].path) for name in self._generators}
        return [generator for name, generator in self._generators.items() if row_counts[name] <= max_row_count]

    def _select_valid_steps(self, steps: list[Settings]) -> list[Settings]:
        """Return those of the independent `steps` that run, so that one unusable table does not stop the others."""
        valid_steps = []
        for step in steps:
            try:
                self._build_columns([step])
            except FoldwiseError as error:
                raise_if_fatal(error)
                logger.warning(f"Joining the table {step['table']!r} failed, and is skipped: {error}")
            else:
                valid_steps.append(step)
        return valid_steps

    def _build_columns(self, steps: list[Settings]) -> dict[str, Column]:
        recipe = RecipeLoader(self._competition, {"auto": {"step": steps}}).get_recipe("auto")
        folds = self._competition.folds
        return self._datasets.get_dataset(recipe, folds.refit_split or folds.splits[-1]).columns

    def _generate_time_difference_steps(
        self, joined: dict[str, Column], features: list[Candidate]
    ) -> Iterator[Settings]:
        """Yield the time from each side time, such as a registration, to the row's own time."""
        main_times = self._competition.table.labeled_frame.select(self._competition.table.features).names("time")
        side_times = [name for name, column in joined.items() if column.role == "time"]
        side_times += [feature.name for feature in features if feature.role == "time"]
        pairs = itertools.product(main_times[:1], side_times) if main_times else itertools.combinations(side_times, 2)
        if selected := [list(pair) for pair in itertools.islice(pairs, _MAX_TIME_DIFFERENCES)]:
            yield {"use": "arithmetic", "operations": ["-"], "pairs": selected}

    def _generate_group_steps(self, features: list[Candidate]) -> Iterator[Settings]:
        table = self._competition.table
        # A group includes later rows, whose values may reveal an earlier row's target.
        if self._competition.folds.is_temporal or table.row_count > _MAX_GROUPED_ROWS:
            return
        features = [item for item in features if not _depends_on_row_time(self._tables[item.proposal.table_name])]
        numbers = [item.name for item in features if item.role == "number"]
        categories = [item.name for item in features if item.role == "category"]
        frame = Frame(table.features, range(table.row_count))
        frame = frame.select(name for name in frame.columns if name != self._competition.spec.query)
        yield from GroupFeatureGenerator(frame, self._relation_keys).generate_steps(numbers, categories)


def _depends_on_row_time(table: RelatedTable) -> bool:
    return any(member.cutoff and member.cutoff.column_names for member in table.path)


def _build_aggregation_steps(proposals: list[Proposal], features: list[Candidate]) -> list[Settings]:
    """Return each of `proposals` that has outputs among `features`, restricted to those."""
    names: dict[Proposal, list[str]] = {proposal: [] for proposal in proposals}
    for feature in features:
        names[feature.proposal].append(feature.name)
    return [proposal.settings | {"keep": sorted(kept)} for proposal, kept in names.items() if kept]
