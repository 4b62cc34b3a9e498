"""What the names of files and columns suggest about keys."""

import re
from enum import IntEnum

from foldwise.readers.column_types import tokenize_column_name

_KEY_WORDS = {"id", "key", "code", "nbr", "no", "num", "number", "uid", "uuid", "sk", "pk", "fk", "idx", "index"}
_GENERIC_NAMES = {"id", "key", "index", "idx", "row", "rowid", "no", "unnamed0", "column1", ""}


class NameEvidence(IntEnum):
    """How strongly the names of two columns suggest that they hold the same key."""

    NONE = 0
    GENERIC = 1
    RELATED = 2
    SAME = 3


def compare_names(name: str, table_name: str, parent_name: str, parent_table_name: str) -> NameEvidence:
    """Compare the column `name` of the table `table_name` with the column `parent_name` of `parent_table_name`."""
    if normalize_name(name) == normalize_name(parent_name):
        return NameEvidence.GENERIC if normalize_name(name) in _GENERIC_NAMES else NameEvidence.SAME
    words, parent_words = list_entity_words(name), list_entity_words(parent_name)
    if words and words == parent_words and re.findall(r"\d+", name) == re.findall(r"\d+", parent_name):
        return NameEvidence.RELATED
    # A column that is only called `id` is named by its table: `users.id` is `sessions.user_id`.
    if not words and is_key_name(name):
        words = list_entity_words(table_name)[:1]
        return NameEvidence.RELATED if words and parent_words[-1:] == words else NameEvidence.NONE
    if not parent_words and is_key_name(parent_name):
        is_related = bool(words) and set(words) <= set(list_entity_words(parent_table_name))
        return NameEvidence.RELATED if is_related else NameEvidence.NONE
    # A key may have a qualifier: `home_team_id` is `team_id`.
    has_qualifier = bool(words) and parent_words[-len(words) :] == words
    is_named_key = is_key_name(name) and (is_key_name(parent_name) or words == list_entity_words(table_name))
    return NameEvidence.RELATED if has_qualifier and is_named_key else NameEvidence.NONE


def is_key_name(name: str) -> bool:
    """Return whether `name` has a word such as "id" or "code"."""
    return not _KEY_WORDS.isdisjoint(tokenize_column_name(name))


def list_entity_words(name: str) -> list[str]:
    """Return the words of `name` in the singular, without those such as "id" and "code"."""
    words = (word for word in tokenize_column_name(name) if word not in _KEY_WORDS)
    return [re.sub(r"(?<=\w\w[^s])s$", "", re.sub(r"ies$", "ys", word)).replace("ie", "y") for word in words]


def normalize_name(name: str) -> str:
    """Return `name` in lowercase, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.casefold())


def create_table_name(stem: str, used_names: set[str]) -> str:
    """Return a valid table name for the file name `stem` that is not among `used_names`."""
    base = re.sub(r"[^\w-]+", "_", stem).strip("_-") or "table"
    return next(
        name for name in (base, *(f"{base}_{n}" for n in range(2, len(used_names) + 3))) if name not in used_names
    )
