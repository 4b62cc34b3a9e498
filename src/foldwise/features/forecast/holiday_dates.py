"""Tables of holidays, from the `holidays` library or from a file. Each has the columns `DAY` and `NAME`."""

import functools
import re

from foldwise.competition.expressions import parse_sql_expression, translate_polars_errors
from foldwise.errors import FoldwiseError, format_names, suggest_name
from foldwise.features.column_selection import require_column
from foldwise.storage.columns import Column
from foldwise.utils.lazy_imports import pl

# The number of days since 1970, and the name of the holiday.
DAY, NAME = "\0day", "\0name"


@functools.lru_cache(256)
def list_country_holidays(country: str, subdivision: str | None, years: range) -> "pl.DataFrame":
    """Return the public holidays in `years` of `country`, a name or ISO code in any case, and of its `subdivision`."""
    import holidays

    names = {name.lower(): name for name in dir(holidays) if name[0].isupper()}
    library_name = names.get(re.sub(r"[\W_]", "", country).lower(), "")
    try:
        # Without a language, the names would follow the machine's locale.
        dates = holidays.country_holidays(library_name, subdivision, years, language="en_US")
    except (NotImplementedError, TypeError) as error:
        if library_name and subdivision:
            raise FoldwiseError(f"subdivision={subdivision!r}: {error}.") from None
        raise FoldwiseError(
            f"the holidays library has no country {country!r}. {suggest_name(country, names.values())}"
        ) from None
    table = pl.DataFrame({DAY: list(dates), NAME: list(dates.values())}, {DAY: pl.Date, NAME: pl.String})
    return table.with_columns(table[DAY].cast(pl.Int64))


def select_holidays(
    table: "pl.DataFrame", date: str | None, name: str | None, where: str | None, key_names: list[str]
) -> "pl.DataFrame":
    """Return the holidays in the side `table`, with its columns `key_names`.

    Args:
        table: The rows of the file.
        date: The column of dates. By default, the only one.
        name: The column that names each holiday, if any.
        where: An SQL condition that the holidays meet, if not all rows are holidays.
        key_names: The columns that restrict a holiday to some series.
    """
    date_names = [column for column, dtype in table.schema.items() if dtype == pl.Datetime]
    if date is None and len(date_names) == 1:
        date = date_names[0]
    if date not in date_names:
        raise FoldwiseError(f"date: name the file's column of dates. Candidates: {format_names(date_names) or 'none'}.")
    if name:
        require_column(name, dict.fromkeys(table.columns, Column("category", "", None)))
    if where:
        with translate_polars_errors("where"):
            table = table.filter(parse_sql_expression(where, "where"))
    names = table[name].cast(pl.String) if name else pl.repeat("holiday", len(table), eager=True)
    days = table[date].dt.date().cast(pl.Int64)
    selected = pl.DataFrame({DAY: days, NAME: names} | {key: table[key] for key in key_names})
    selected = selected.filter(days.is_not_null() & names.is_not_null())
    if selected.is_empty():
        raise FoldwiseError(f"the file has no row with a date and a name, under where={where!r}.")
    return selected
