"""Inferring which training columns a sample submission's ids consist of, when there is no test file to compare with."""

from dataclasses import dataclass
from functools import cache

import polars as pl

from foldwise.config import Settings
from foldwise.readers.table_file import TableFile, cast_to_strings
from foldwise.scaffold.id_format_inference import SEPARATORS

_MAX_TOKEN_COUNT = 12
_MAX_COLUMN_COUNT = 30
_DATE_PATTERN = r"^(\d{4}[-/]\d\d?([-/]\d\d?)?|\d\d?[-/.]\d\d?[-/.]\d{4})([ T]\d\d?:[\d:]+)?$"
_MIN_KNOWN_FRACTION = 0.5


@dataclass(frozen=True)
class _Match:
    """A template for some of an id's tokens, the columns in it, and how well their values agree with train's."""

    parts: tuple[str, ...]
    columns: tuple[str, ...]
    score: float


def infer_sample_id_settings(sample_file: TableFile, train_file: TableFile) -> Settings:
    """Return `id` and, if the ids are joined, `submission`, or nothing unless they consist of several train columns."""
    key_columns = list(filter(None, map(train_file.find_column, sample_file.column_names[:-1])))
    if len(key_columns) > 1:
        # Several targets are also columns of both files, but the sample's are placeholders.
        keys = sample_file.read_string_columns([str(sample_file.find_column(name)) for name in key_columns])
        key_columns = [name for name, values in zip(key_columns, keys, strict=True) if values.n_unique() > 1]
        is_minimal = len(key_columns) > 1 and not keys.to_series().is_unique().all()
        return {"id": key_columns} if is_minimal else {}
    candidates = [name for name in train_file.column_names if not sample_file.find_column(name)]
    if key_columns or not 2 <= len(candidates) <= _MAX_COLUMN_COUNT:
        return {}
    ids = sample_file.read_string_columns(sample_file.column_names[:1]).to_series()
    separators = [separator for separator in SEPARATORS if _has_constant_token_count(ids, separator)]
    train_values = _read_distinct_values(train_file, candidates) if separators else {}
    for separator in separators:
        match = _match_tokens(ids, separator, train_values)
        if match and len(match.columns) > 1:
            return {"id": list(match.columns), "submission": {"id_format": separator.join(match.parts)}}
    return {}


def _has_constant_token_count(ids: pl.Series, separator: str) -> bool:
    counts = ids.str.count_matches(separator, literal=True).unique()
    return len(counts) == 1 and 0 < counts[0] < _MAX_TOKEN_COUNT


def _read_distinct_values(file: TableFile, names: list[str]) -> dict[str, pl.Series]:
    parts: dict[str, list[pl.Series]] = {name: [] for name in names}
    for batch in file.iter_batches(names):
        for name, cells in batch.items():
            parts[name].append(cast_to_strings(cells).unique())
    return {name: pl.concat(values).unique().replace("", None).drop_nulls() for name, values in parts.items() if values}


def _match_tokens(ids: pl.Series, separator: str, train_values: dict[str, pl.Series]) -> _Match | None:
    """Return the best way to divide the tokens of `ids` among distinct columns and constant text."""
    tokens = ids.str.split(separator)
    token_count = len(tokens[0])

    @cache
    def match_span(start: int, end: int) -> list[_Match]:
        values = tokens.list.slice(start, end - start).list.join(separator).unique()
        scores = {name: _score_values(values, known_values) for name, known_values in train_values.items()}
        matches = [_Match((f"{{{name}}}",), (name,), score) for name, score in scores.items() if score]
        if len(values) == 1 and end == start + 1:
            matches.append(_Match((values[0].replace("{", "{{").replace("}", "}}"),), (), 0))
        return matches

    @cache
    def match_from(start: int, used_columns: frozenset[str]) -> _Match | None:
        if start == token_count:
            return _Match((), (), 0)
        matches = []
        for end in range(start + 1, token_count + 1):
            unused_matches = [match for match in match_span(start, end) if used_columns.isdisjoint(match.columns)]
            for head in sorted(unused_matches, key=lambda match: -match.score)[:3]:
                if tail := match_from(end, used_columns.union(head.columns)):
                    matches.append(
                        _Match(head.parts + tail.parts, head.columns + tail.columns, head.score + tail.score)
                    )
        return max(matches, key=lambda match: match.score, default=None)

    return match_from(0, frozenset())


def _score_values(values: pl.Series, known_values: pl.Series) -> float:
    """Return how likely `values` are of the column that has `known_values`, from 0 to 1. Test times are new values."""
    if known_values.is_empty():
        return 0
    if values.str.contains(_DATE_PATTERN).all() and known_values.str.contains(_DATE_PATTERN).all():
        return 1
    known_count = int(values.is_in(known_values.implode()).sum())
    if known_count >= _MIN_KNOWN_FRACTION * len(values):
        return known_count / (len(values) + len(known_values) - known_count)
    periods, known_periods = (series.cast(pl.Int64, strict=False).sort() for series in (values, known_values))
    return 0.5 if not (periods.has_nulls() or known_periods.has_nulls()) and periods[0] == known_periods[-1] + 1 else 0
