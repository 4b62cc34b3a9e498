"""Detecting a table of ratings, and the side tables that describe its users and items."""

import re
from pathlib import Path

import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.side_tables import read_side_table
from foldwise.config import Settings
from foldwise.errors import FoldwiseError
from foldwise.readers.column_types import tokenize_column_name
from foldwise.readers.files import get_table_stem
from foldwise.readers.table_file import TableFile, cast_to_strings

SIDE_FEATURES_RECIPE = "side"

_USER_PATTERN = re.compile("user|userid|uid|customer|reviewer|member|rater|reader|listener|player")
_ITEM_PATTERN = re.compile("item|itemid|iid|movie|movieid|film|product|book|isbn|song|track|business|anime|game|asin")
_USER_OR_ITEM_PATTERN = re.compile(f"{_USER_PATTERN.pattern}|{_ITEM_PATTERN.pattern}")
_ID_KEYWORDS = {"id", "code", "key", "name", "index", "idx"}
_DEFAULT_COLUMN_NAMES = ["user", "item", "rating", "timestamp"]
_MAX_UNNAMED_COLUMNS = 3
_MAX_RATING_VALUES = 21
_MIN_UNIX_TIME = 6e8


def infer_rating_column_names(file: TableFile) -> list[str] | None:
    """Return column names if `file` has no header and holds user, item, rating and an optional Unix time."""
    if file.has_header or len(file.column_names) not in (3, 4):
        return None
    user, item, rating, *times = (cast_to_strings(cells) for cells in file.sample_batch.values())
    if times and not (times[0].cast(pl.Float64, strict=False).fill_null(0) > _MIN_UNIX_TIME).all():
        return None
    is_rating_data = _is_rating_scale(rating) and _is_user_item_key(user, item)
    return _DEFAULT_COLUMN_NAMES[: len(file.column_names)] if is_rating_data else None


def select_user_item_candidates(names: list[str]) -> list[str]:
    """Return those of a table's features `names` that could be its user or its item."""
    if len(names) <= _MAX_UNNAMED_COLUMNS:
        return names
    return [name for name in names if _is_entity_name(name, _USER_OR_ITEM_PATTERN)]


def detect_user_item_columns(columns: dict[str, pl.Series], target: pl.Series, feature_count: int) -> dict[str, str]:
    """Return the roles of the user and item among `columns`, by name, or {} if there is no such pair.

    They are found by name or, if `feature_count` is small and `target` is a rating scale, by order.
    """
    id_names = [name for name, values in columns.items() if _has_repeated_ids(values)]
    user = next((name for name in id_names if _is_entity_name(name, _USER_PATTERN)), None)
    item = next((name for name in id_names if _is_entity_name(name, _ITEM_PATTERN)), None)
    if not (user and item) and feature_count <= _MAX_UNNAMED_COLUMNS and _is_rating_scale(target):
        remaining = iter([name for name in id_names if name not in (user, item) and _can_be_identifier(name)])
        user = user or next(remaining, None)
        item = item or next(remaining, None)
    return {user: "user", item: "item"} if user and item and _is_user_item_key(columns[user], columns[item]) else {}


def build_side_features_recipe(competition: Competition, tables: dict[Path, str]) -> Settings | None:
    """Return a recipe that joins each table with one row per user or item, or None if there is no such table.

    Args:
        competition: The competition whose user and item columns are the join keys.
        tables: The candidate files, each with its path as the recipe should give it.
    """
    features, read_spec = competition.table.features, competition.spec.read.auxiliary_file_spec
    entity_names = [name for name, column in features.items() if column.side]
    steps: list[Settings] = []
    for path, path_setting in tables.items():
        try:
            file = TableFile(path, read_spec)
            key = next(name for name in entity_names if name in file.column_names)
            side_table = read_side_table(file, {key: features[key]}, competition.schema, read_spec)
        except (StopIteration, FoldwiseError):
            continue
        table, roles = pl.DataFrame(side_table.columns), side_table.roles
        # Tags such as "Comedy|Drama" become one column each. Titles and other free text are omitted.
        tag_names = [column.name for column in table if _is_tag_list(column)]
        other_names = [name for name, role in roles.items() if role != "text" and name not in (key, *tag_names)]
        has_match = table[key].is_in(features[key].labels().implode()).any()
        if has_match and table[key].is_unique().all() and (tag_names or other_names):
            steps.append({"use": "join", "file": path_setting, "on": key, "columns": [*tag_names, *other_names]})
            if joined_names := [f"{get_table_stem(path)}_{name}" for name in tag_names]:
                steps.append({"use": "tfidf", "columns": joined_names, "tf": "binary", "idf": False})
    return {"step": steps} if steps else None


def _is_tag_list(values: pl.Series) -> bool:
    return values.dtype == pl.String and values.str.contains(r"\|").sum() > len(values) / 10


def _is_entity_name(name: str, pattern: re.Pattern[str]) -> bool:
    """Match every word but the id keywords, so that `customer_id` is a user and `customer_age` is not."""
    words = set(tokenize_column_name(name)) - _ID_KEYWORDS
    return bool(words) and all(map(pattern.fullmatch, words))


def _can_be_identifier(name: str) -> bool:
    """Require an id keyword or an uninformative name, since a column such as `age` also repeats integers."""
    words = tokenize_column_name(name)
    return len(name) <= 2 or words in ([], ["column"]) or words[-1] in _ID_KEYWORDS


def _is_rating_scale(values: pl.Series) -> bool:
    numbers = values.filter(values != "").cast(pl.Float64, strict=False)
    return not numbers.null_count() and 2 < numbers.n_unique() <= _MAX_RATING_VALUES


def _has_repeated_ids(values: pl.Series) -> bool:
    return 10 <= values.n_unique() <= len(values) / 1.3 and not values.str.contains(r"^-?\d+\.\d*[1-9]$").any()


def _is_user_item_key(user: pl.Series, item: pl.Series) -> bool:
    pair_count = pl.DataFrame({"user": user, "item": item}).n_unique()
    return _has_repeated_ids(user) and _has_repeated_ids(item) and pair_count >= 0.9 * len(user)
