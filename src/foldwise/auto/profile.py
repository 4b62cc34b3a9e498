"""Profiling a table for `auto`, from its column types and statistics. No decision depends on a column's name."""

import logging
from dataclasses import dataclass, field

import numpy as np

from foldwise.auto.table_profile import TABLES_RECIPE, TablesProfile, profile_tables
from foldwise.auto.text_pair_steps import build_pair_steps
from foldwise.auto.text_pairs import TextGroup, select_text_pairs
from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.features.dataset import DatasetBuilder
from foldwise.features.numeric_limits import iter_finite_groups, select_finite_values
from foldwise.features.recipe import RecipeLoader, RecipeSpec
from foldwise.features.steps.strings import DELIMITERS
from foldwise.features.text.word_overlap import OVERLAP_SAMPLE_ROW_COUNT, UNSEGMENTED_SCRIPT_PATTERN
from foldwise.scaffold.leak_detection import detect_drift
from foldwise.scaffold.ratings import SIDE_FEATURES_RECIPE
from foldwise.scaffold.repeated_texts import build_text_category_steps, is_held_out
from foldwise.storage.columns import Frame
from foldwise.utils.time_units import SECONDS_PER_DAY

logger = logging.getLogger(__name__)

BASE_RECIPE = "auto_base"

_SAMPLE_ROW_COUNT = 20_000
# A column that separates test from train this well may improve the fold scores, but not the test predictions.
_DROP_DRIFT_AUC = 0.98
_SHORT_TEXT_BYTES = 60
_MIN_LIST_LENGTH, _MAX_ITEM_WORDS = 3, 3
_TEXT_STATS_BYTE_SECONDS, _TEXT_STATS_TIME_FRACTION = 1.5e-7, 0.08


@dataclass(frozen=True)
class TokenCounts:
    """The mean number of distinct tokens `per_row`, and the `vocabulary_size`."""

    per_row: float
    vocabulary_size: float


@dataclass(frozen=True)
class DatasetProfile:
    """Statistics of the columns that the base recipe produces.

    Attributes:
        base_recipe: The generated settings of the base recipe.
        row_count: The number of labelled rows.
        numeric_cardinalities: The number of distinct values of each numeric column, in a sample of the rows.
        skew_correction_steps: Steps that transform the right-skewed numeric columns.
        category_cardinalities: The number of levels of each category column.
        time_columns: The names of the time columns.
        mean_text_bytes: The mean length of each raw text column.
        dropped_columns: The raw columns that the base recipe drops because of drift between train and test.
        is_text_only: Whether every raw column is text, and no comparison of two of them predicts the target.
        ratings_recipe: The recipe for the rating learners, if the table holds ratings.
        gpu_libraries: The libraries that can train on an available GPU.
        has_queries: Whether the rows are ranked within queries.
        has_only_token_sets: Whether there are text columns, all of which hold sets of tokens with no word order.
        tables: The features of the side tables, if the base recipe builds on them.
        text_pairs: The pairs of texts to compare, most related first. One member of a pair may be a category.
        text_groups: The groups within which texts are compared.
        has_predictive_pair: Whether the word overlap or the length ratio of a pair correlates with the target.
        token_counts: The size of the text, if all of it is lists in the main table.
    """

    base_recipe: Settings
    row_count: int
    numeric_cardinalities: dict[str, int]
    skew_correction_steps: list[Settings]
    category_cardinalities: dict[str, int]
    time_columns: list[str]
    mean_text_bytes: dict[str, float]
    dropped_columns: list[str]
    is_text_only: bool
    ratings_recipe: Settings | None = None
    gpu_libraries: tuple[str, ...] = ()
    has_queries: bool = False
    has_only_token_sets: bool = False
    tables: TablesProfile | None = None
    text_pairs: list[tuple[str, str]] = field(default_factory=list)
    text_groups: list[TextGroup] = field(default_factory=list)
    has_predictive_pair: bool = False
    token_counts: TokenCounts | None = None

    @property
    def source_settings(self) -> Settings:
        """The `base` of a recipe that needs the text columns, which the base recipe drops."""
        return {"base": TABLES_RECIPE} if self.tables else {}

    @property
    def column_count(self) -> int:
        return len(self.numeric_cardinalities) + len(self.category_cardinalities) + len(self.time_columns)


def profile_dataset(competition: Competition, datasets: DatasetBuilder, time_limit: float = 60) -> DatasetProfile:
    """Generate the base recipe for `competition`, build it with `datasets`, and profile a sample of its rows.

    `time_limit` is the duration of the whole call. It limits the features of side tables and of text pairs.
    """
    table, split = competition.table, competition.folds.splits[-1]
    # No learner reads the query, and its held-out values are all new, so it is not worth encoding.
    query = competition.spec.query
    dropped, tables, columns = _select_drifted_columns(competition), None, table.features
    if _can_use_side_tables(competition):
        tables, columns = profile_tables(competition, datasets, dropped, time_limit)
    raw = Frame(columns, range(table.labeled_row_count)).spread(_SAMPLE_ROW_COUNT)
    raw = raw.select(name for name in raw.columns if name != query)
    text_bytes = {name: float(raw.series(name).str.len_bytes().sum()) / len(raw) for name in raw.names("text")}
    # Aggregates are used as they are: the calendar parts of a latest time, for example, are rarely of use.
    plain_names = [name for name in raw.columns if name in table.features or (tables and name in tables.joined_names)]
    dropped, level_lists = [name for name in dropped if name in columns], tables.token_set_names if tables else []
    labeled = Frame(columns, range(table.labeled_row_count))
    dropped_names = set(dropped)
    paired = labeled.select(name for name in columns if name not in dropped_names and name not in level_lists)
    text_pairs = select_text_pairs(competition, paired)
    plain = raw.select(name for name in plain_names if name not in dropped_names)
    # Each held-out value of the validation's group column is new, so its parts would be noise.
    unsplit_names = [
        name for name in text_bytes if text_bytes[name] >= _SHORT_TEXT_BYTES or is_held_out(competition, name)
    ]
    steps = _build_base_steps(plain, dropped, unsplit_names)
    if text_bytes:
        steps += _build_text_stats_steps(text_bytes, level_lists, time_limit / table.row_count)
        steps += build_text_category_steps(competition)
        steps += build_pair_steps(competition, paired, text_pairs, time_limit)
        steps.append({"use": "drop", "columns": list(text_bytes)})
    base_recipe = ({"base": TABLES_RECIPE} if tables else {}) | {"step": steps}

    # The file from an earlier call takes precedence, since the user may have edited it.
    recipes = RecipeLoader(competition)
    if not recipes.directory.get_file_path(BASE_RECIPE).exists():
        recipes = RecipeLoader(competition, {BASE_RECIPE: base_recipe})
    dataset = datasets.get_dataset(recipes.get_recipe(BASE_RECIPE), split)
    frame = dataset.get_frame(split.train_rows).spread(_SAMPLE_ROW_COUNT)
    frame = frame.select(name for name in frame.columns if name != query)
    numeric_cardinalities, skew_correction_steps = _profile_numbers(frame)
    is_regression = not competition.target.problem_type.predicts_probabilities
    has_ratings = table.has_ratings and is_regression and competition.metric.problem_name in (None, "ranking")
    token_set_names = {*competition.spec.read.token_sets, *level_lists}
    list_names = [name for name in text_bytes if name in table.features and _is_list_column(competition, raw, name)]
    has_only_lists = 0 < len(list_names) == len(text_bytes)
    return DatasetProfile(
        base_recipe=base_recipe,
        row_count=table.labeled_row_count,
        numeric_cardinalities=numeric_cardinalities,
        skew_correction_steps=skew_correction_steps,
        category_cardinalities={name: frame.columns[name].size for name in frame.names("category")},
        time_columns=frame.names("time"),
        mean_text_bytes=text_bytes,
        dropped_columns=dropped,
        is_text_only=len(text_bytes) == len(raw.columns) and not text_pairs.is_predictive,
        ratings_recipe=_build_ratings_recipe(table.labeled_frame.select(table.features), recipes)
        if has_ratings
        else None,
        has_queries=bool(query),
        has_only_token_sets=bool(text_bytes) and set(text_bytes) <= token_set_names,
        tables=tables,
        text_pairs=text_pairs.pairs,
        text_groups=text_pairs.groups,
        has_predictive_pair=text_pairs.is_predictive,
        token_counts=_measure_tokens(raw, list(text_bytes), table.row_count) if has_only_lists else None,
    )


def _can_use_side_tables(competition: Competition) -> bool:
    """Return whether there are side tables, and no base recipe from an earlier call that does not build on them."""
    recipes = RecipeLoader(competition)
    if not competition.spec.tables or not recipes.directory.get_file_path(BASE_RECIPE).exists():
        return bool(competition.spec.tables)
    bases = RecipeSpec.parse_settings(recipes.read_settings(BASE_RECIPE), BASE_RECIPE).base
    if TABLES_RECIPE not in bases:
        logger.warning(
            f"{recipes.directory.get_relative_path(BASE_RECIPE)} has base={bases!r}, so `auto` adds no features of "
            f'[tables]. To add them, set base = "{TABLES_RECIPE}" in that file.'
        )
    return TABLES_RECIPE in bases


def _select_drifted_columns(competition: Competition) -> list[str]:
    """Return the columns to drop for drift: never a time, user, item or query, and none if every column drifts."""
    columns = competition.table.features
    drifted = {} if competition.folds.is_temporal else detect_drift(competition, _DROP_DRIFT_AUC)
    droppable = [name for name in drifted if columns[name].role != "time" and not columns[name].side]
    droppable = [name for name in droppable if name != competition.spec.query]
    return droppable if len(drifted) < len(columns) else []


def _build_base_steps(raw: Frame, dropped_columns: list[str], unsplit_texts: list[str]) -> list[Settings]:
    """Return the steps that drop `dropped_columns`, and split the times and strings of `raw` but `unsplit_texts`."""
    steps: list[Settings] = [{"use": "drop", "columns": dropped_columns}] if dropped_columns else []
    for name in raw.names("time"):
        if parts := _select_time_parts(select_finite_values(raw.values(name))):
            steps.append({"use": "time_parts", "columns": [name], "parts": parts})
    short_texts = [name for name in raw.names("text") if name not in unsplit_texts]
    if structured := [name for name in raw.names("category") + short_texts if _is_structured(raw, name)]:
        steps.append({"use": "string_parts", "columns": structured})
    return steps


def _build_text_stats_steps(mean_bytes: dict[str, float], level_lists: list[str], row_seconds: float) -> list[Settings]:
    """Return the steps that describe the texts with the lengths `mean_bytes`, given `row_seconds` of the time limit.

    `level_lists` are the texts whose statistics would mean nothing.
    """
    names = [name for name in mean_bytes if name not in level_lists]
    step: Settings = {"use": "text_stats"} | ({"columns": names} if level_lists else {})
    if _TEXT_STATS_BYTE_SECONDS * sum(mean_bytes[name] for name in names) > _TEXT_STATS_TIME_FRACTION * row_seconds:
        step["stats"] = ["characters", "sentences"]
    return [step] if names else []


def _is_list_column(competition: Competition, raw: Frame, name: str) -> bool:
    """Return whether the text `name` in `raw` is a declared list, or short items between commas or other delimiters."""
    texts = raw.spread(OVERLAP_SAMPLE_ROW_COUNT).series(name).drop_nulls()
    item_count, word_count = (int(texts.str.count_matches(pattern).sum()) for pattern in (r"[^,;|]+", r"\w+"))
    has_short_items = _MIN_LIST_LENGTH * len(texts) < item_count and word_count <= _MAX_ITEM_WORDS * item_count
    # In a script without spaces, a whole clause would count as one word.
    is_delimited = has_short_items and not texts.str.contains(UNSEGMENTED_SCRIPT_PATTERN).any()
    return is_delimited or name in competition.spec.read.token_sets


def _measure_tokens(raw: Frame, names: list[str], row_count: int) -> TokenCounts:
    """Estimate the size of the token sets `names` in `row_count` rows, from the sample `raw`."""
    from foldwise.features.text.ngrams import NgramExtractor

    extractor = NgramExtractor(False, True, False, (1, 1, 1))
    counts = np.concatenate([extractor.count_document_frequencies(raw.series(name))[1] for name in names])
    # By Heaps' law, a vocabulary grows about as the square root of the text.
    return TokenCounts(float(counts.sum()) / len(raw), len(counts) * (row_count / len(raw)) ** 0.5)


def _build_ratings_recipe(raw: Frame, recipes: RecipeLoader) -> Settings:
    steps: list[Settings] = [{"use": "drop", "columns": raw.names("text")}] if raw.names("text") else []
    user_column = next(name for name, column in raw.columns.items() if column.side == "user")
    if time_columns := raw.names("time"):
        # A user's ratings on one day share a bias, which a (user, date) field captures.
        date_column = f"{time_columns[0]}_date"
        steps.append({"use": "time_parts", "columns": time_columns[:1], "parts": ["date"]})
        steps += [{"use": "cross", "sets": [[user_column, date_column]]}, {"use": "drop", "columns": [date_column]}]
    has_side_features = recipes.directory.get_file_path(SIDE_FEATURES_RECIPE).exists()
    return {"base": SIDE_FEATURES_RECIPE if has_side_features else "raw", "step": steps}


def _select_time_parts(timestamps: np.ndarray) -> list[str]:
    """Return the calendar parts that vary in `timestamps`, and whose period they cover."""
    day_count = np.ptp(timestamps) / SECONDS_PER_DAY
    is_usable_by_part = {
        "year": day_count > 365,
        "month": day_count > 365,
        "day_of_year": day_count > 365,
        "day_of_month": day_count > 180,
        "day_of_week": day_count > 7,
        "hour_of_day": day_count > 1 and np.ptp(timestamps // 3600 % 24) > 0,
        "minute_of_hour": np.ptp(timestamps // 60 % 60) > 0,
    }
    return [part for part, is_usable in is_usable_by_part.items() if is_usable]


def _is_structured(raw: Frame, name: str) -> bool:
    """Return whether many values of the column `name` have delimited parts, or are codes such as "C85"."""
    values = raw.series(name).drop_nulls().unique()
    if len(values) < 4:
        return False
    delimited_count = values.str.contains(rf"\w[\s{DELIMITERS}]+\w").sum()
    code_count = values.str.contains(r"^\p{L}{1,3}\d+$").sum()
    return delimited_count >= 0.2 * len(values) or (len(values) > 12 and code_count >= 0.6 * len(values))


def _profile_numbers(frame: Frame) -> tuple[dict[str, int], list[Settings]]:
    """Return the cardinality of each number column of `frame`, and the steps that correct the right-skewed ones."""
    cardinalities, methods = dict.fromkeys(frame.names("number"), 0), {}
    for block_names in frame.split_names(list(cardinalities)):
        for indices, values in iter_finite_groups(frame.read_block(block_names)):
            names, ordered = [block_names[index] for index in indices], np.sort(values, axis=1)
            counts = 1 + np.count_nonzero(ordered[:, 1:] > ordered[:, :-1], axis=1)
            cardinalities.update(zip(names, counts.tolist(), strict=True))
            skewed = np.flatnonzero((ordered[:, 0] >= 0) & (ordered[:, -1] > 2))
            skewed = skewed[_compute_skewness(values[skewed]) > 1]
            # Of the square root and the logarithm, the more symmetric is used.
            log_skews, sqrt_skews = (abs(_compute_skewness(scale(values[skewed]))) for scale in (np.log1p, np.sqrt))
            for index, prefers_log in zip(skewed, log_skews < sqrt_skews, strict=True):
                methods[names[index]] = "log" if prefers_log else "sqrt"
    columns = {method: [name for name in cardinalities if methods.get(name) == method] for method in ("sqrt", "log")}
    steps = [{"use": "scale", "method": method, "columns": names} for method, names in columns.items() if names]
    return cardinalities, steps


def _compute_skewness(matrix: np.ndarray) -> np.ndarray:
    """Return the skewness of each row of `matrix`."""
    stds = matrix.std(axis=1, keepdims=True)
    z_scores = (matrix - matrix.mean(axis=1, keepdims=True)) / np.where(stds > 0, stds, 1)
    return (np.square(z_scores) * z_scores).mean(axis=1)
