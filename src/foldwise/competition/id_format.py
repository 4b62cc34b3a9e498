"""Ids that are joined from columns by a template, such as `1_1_2012-11-02` by `{Store}_{Dept}_{Date}`."""

from string import Formatter

import polars as pl

from foldwise.errors import FoldwiseError

# The ways in which a joined id may spell a date.
DATE_FORMATS = (
    *("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d"),
    *("%m/%d/%Y", "%d/%m/%Y", "%-m/%-d/%Y", "%-d/%-m/%Y", "%m-%d-%Y", "%d-%m-%Y", "%d.%m.%Y"),
)


def format_ids(id_format: str, parts: pl.DataFrame) -> pl.Series:
    """Return the id of each row of `parts`, which has a string column for each field of `id_format`."""
    expressions = []
    for literal, name, _, _ in Formatter().parse(id_format):
        expressions.append(pl.lit(literal))
        if name:
            expressions.append(pl.lit(parts[name]))
    return pl.select(pl.concat_str(expressions)).to_series()


def split_ids(id_format: str, ids: pl.Series, examples: pl.DataFrame, source: str) -> pl.DataFrame:
    """Return the parts of `ids`, with a string column for each field of `id_format`.

    Args:
        id_format: The template that joined `ids`.
        ids: The joined ids.
        examples: Values of the fields, as strings. They show which fields contain a separator.
        source: The name of the file of `ids`, for error messages.
    """
    tokens = list(Formatter().parse(id_format))
    separators = [literal for literal, _, _, _ in tokens[1:]] + [""]
    pattern, names = "", []
    for (literal, name, _, _), separator in zip(tokens, separators, strict=True):
        pattern += pl.escape_regex(literal)
        if name:
            names.append(name)
            pattern += _build_field_pattern(examples.get_column(name, default=None), [separator, literal])
    parts = ids.str.extract_groups(f"(?s)^{pattern}$").struct.rename_fields(names).struct.unnest()
    if parts.to_series().has_nulls():
        example = ids.filter(parts.to_series().is_null())[0]
        raise FoldwiseError(f"{source} has the id {example!r}, which does not match id_format={id_format!r}.")
    return parts


def find_date_format(cells: pl.Series, dates: pl.Series) -> str | None:
    """Return the one of DATE_FORMATS that spells the distinct `dates` as the distinct `cells`, if any."""
    expected = cells.unique().sort()
    return next((text for text in DATE_FORMATS if dates.dt.strftime(text).unique().sort().equals(expected)), None)


def _build_field_pattern(values: pl.Series | None, adjacent_separators: list[str]) -> str:
    """Return a regular expression that captures one of `values`, even if it contains one of `adjacent_separators`."""
    for separator in filter(None, adjacent_separators):
        counts = [] if values is None else values.str.count_matches(separator, literal=True).unique().to_list()
        if len(counts) > 1:
            return "(.*)"
        if any(counts):
            return f"((?:.*?{pl.escape_regex(separator)}){{{counts[0]}}}.*?)"
    return "(.*?)"
