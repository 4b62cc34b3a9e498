"""Ordering period labels, such as "2020-03", "Mar 2020", "2020Q1" and "week 12", which are not read as times."""

import re
from collections.abc import Iterable

import numpy as np

_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: index for index, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, None)}
_UNITS = {"q": "quarter", "h": "half", "w": "week", "wk": "week", "week": "week"}
_PERIODS_PER_YEAR = {"half": 2, "quarter": 4, "month": 12, "week": 53}
_UNIT_WORDS = {"d", "day", "m", "month", "t", "time", "period", "quarter", "y", "year", "fy", *_UNITS}
_TOKEN_PATTERN = re.compile(r"\d+|[^\W\d_]+")
_YEAR_PATTERN = re.compile(r"(1[6-9]|2[01])\d\d")


def parse_periods(labels: Iterable[str | None]) -> np.ndarray:
    """Return a number for each of `labels` that counts its finest unit, or NaN if the label is not a period."""
    return np.array([_parse_period(label) if label else np.nan for label in labels], np.float64)


def split_period(label: str) -> tuple[int | None, dict[str, int]]:
    """Return the year of `label`, if it has one, and its other parts by unit. Neither is set unless it is a period."""
    tokens = _TOKEN_PATTERN.findall(label.lower())
    words = [token for token in tokens if not token.isdecimal()]
    numbers = [token for token in tokens if token.isdecimal()]
    months = [_MONTH_NUMBERS[word] for word in words if word in _MONTH_NUMBERS]
    if len(months) > 1 or any(word not in _MONTH_NUMBERS and word not in _UNIT_WORDS for word in words):
        return None, {}
    if len(months) + len(numbers) == 1:
        return None, {"number": months[0] if months else int(numbers[0])}
    years = [number for number in numbers[:1] + numbers[-1:] if _YEAR_PATTERN.fullmatch(number)]
    # A year has two digits only directly after a month's name, as in "Mar-20".
    if not years and months and len(numbers) == 1 and re.fullmatch(r"[^\W\d_]+[-/']\d\d", label):
        return int(numbers[0]) + (1900 if int(numbers[0]) >= 69 else 2000), {"month": months[0]}
    if not years:
        return None, {}
    starts_with_year = numbers[0] == years[0]
    numbers.remove(years[0])
    year, parts = int(years[0]), [*months, *map(int, numbers)]
    unit = _UNITS.get(words[0], "month") if words else "month"
    if len(parts) == 1 and 1 <= parts[0] <= _PERIODS_PER_YEAR[unit]:
        return year, {unit: parts[0]}
    if len(parts) == 2 and (months or starts_with_year) and 1 <= parts[0] <= 12 and 1 <= parts[1] <= 31:
        return year, {"month": parts[0], "day": parts[1]}
    return None, {}


def _parse_period(label: str) -> float:
    year, parts = split_period(label)
    if year is None:
        return parts.get("number", np.nan)
    if "day" in parts:
        return int(np.datetime64(f"{year}-{parts['month']:02}-01").astype(np.int64)) + parts["day"] - 1
    [(unit, number)] = parts.items()
    return year * _PERIODS_PER_YEAR[unit] + number
