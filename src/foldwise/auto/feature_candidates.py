"""Candidate feature sets, and the generation of those that follow from a dataset's profile alone."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from foldwise.auto import recipes
from foldwise.auto.profile import BASE_RECIPE, DatasetProfile
from foldwise.auto.recipes import HIGH_CARDINALITY_THRESHOLD, MAX_ENCODED_COLUMNS, RecipeCandidate
from foldwise.config import Settings

ColumnTuple = tuple[str, ...]

_MAX_COUNTED_COLUMNS = 40
_TOPIC_COUNT = 24


@dataclass(frozen=True)
class FeatureCandidate:
    """A set of features that the feature search may add to the tree models' recipe.

    Attributes:
        name: The name of its recipe.
        description: What the summary calls it.
        recipe: Its recipe, with the sizes of the columns that it adds.
        is_significant: Whether it is expected to help, by the reference model's residuals or by the problem type.
    """

    name: str
    description: str
    recipe: RecipeCandidate
    is_significant: bool = False


class FeatureCandidateGenerator:
    """Creates candidates for the dataset that `profile` describes, whose predictions have `output_count` columns."""

    def __init__(self, profile: DatasetProfile, output_count: int) -> None:
        self._profile, self._output_count = profile, output_count

    def generate_from_profile(self) -> Iterator[FeatureCandidate]:
        """Yield the candidates that apply to the dataset's column types and cardinalities."""
        profile, cardinalities = self._profile, self._profile.numeric_cardinalities
        if profile.has_queries and (steps := recipes.build_within_query_steps(profile)):
            description, count = "z-scores within each query", len(steps[0]["columns"])
            yield replace(self.create_candidate("within_query", description, steps, count), is_significant=True)
        if profile.tables and (steps := profile.tables.encoding_steps):
            count = self._output_count * sum(len(step["columns"]) * len(step["stats"]) for step in steps)
            description = "target encodings of side tables' categories"
            yield self.create_candidate("table_encodings", description, steps, count, count)
        cross_columns = recipes.select_cross_columns(profile)
        pairs = list(itertools.combinations(cross_columns, 2))[: MAX_ENCODED_COLUMNS // 4 // self._output_count]
        level_counts = [profile.category_cardinalities[name] for name in cross_columns]
        if pairs and sum(count > HIGH_CARDINALITY_THRESHOLD for count in level_counts) >= 2:
            yield self.create_cross_candidate("pairs", "count and target encodings of category pairs", pairs)
        max_cardinality = 0.4 * min(profile.row_count, 20_000)
        discrete_columns = [name for name, count in cardinalities.items() if 50 < count < max_cardinality]
        if columns := [*profile.time_columns, *discrete_columns][:_MAX_COUNTED_COLUMNS]:
            steps = [{"use": "count", "columns": columns}]
            yield self.create_candidate("counts", "count encodings of numbers and times", steps, len(columns))
        if profile.mean_text_bytes:
            steps = [
                {"use": "tfidf", "ngrams": 1 if profile.has_only_token_sets else 2, "min_rows": 3, "max_words": 20_000}
            ]
            steps += [{"use": "svd", "components": _TOPIC_COUNT}, {"use": "select", "columns": ["svd_*"]}]
            recipe = RecipeCandidate(profile.source_settings | {"step": steps}, _TOPIC_COUNT)
            yield FeatureCandidate("auto_topics", "SVD components of TF-IDF n-grams", recipe)
        if len(cardinalities) >= 20 and not profile.is_text_only:
            steps = [{"use": "row_stats", "stats": ["mean", "std", "max", "zeros", "missing"]}]
            yield self.create_candidate("row_stats", "row-wise statistics", steps, 5)

    def create_cross_candidate(self, name: str, description: str, crosses: Iterable[ColumnTuple]) -> FeatureCandidate:
        """Return the count and target encodings of `crosses`. `name` and `description` are as in `create_candidate`."""
        sets = [list(cross) for cross in crosses]
        steps = [{"use": "cross", "sets": sets}, *recipes.build_encoding_steps(["&".join(cross) for cross in sets])]
        encoded_count = len(sets) * self._output_count
        return self.create_candidate(name, description, steps, len(sets) + encoded_count, encoded_count)

    def create_candidate(
        self, name: str, description: str, steps: list[Settings], column_count: int, encoded_count: int = 0
    ) -> FeatureCandidate:
        """Return a candidate that extends the base recipe.

        Args:
            name: The name of its recipe, without the prefix "auto_".
            description: What the summary calls it.
            steps: The steps that add its columns.
            column_count: The number of numeric columns that they add.
            encoded_count: How many of those are target encodings, which are computed for each fold.
        """
        # Its columns are joined with the tree models' recipe, and must not restore the categories that it replaces.
        if replaced_columns := recipes.select_high_cardinality_columns(self._profile, self._output_count):
            steps = [*steps, {"use": "drop", "columns": replaced_columns}]
        recipe = RecipeCandidate({"base": BASE_RECIPE, "step": steps}, column_count, encoded=encoded_count)
        return FeatureCandidate(f"auto_{name}", description, recipe)
