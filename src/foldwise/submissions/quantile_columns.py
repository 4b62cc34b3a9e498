"""Finding the columns of a file that are named after quantiles."""

import re
from collections.abc import Sequence

from foldwise.competition.label_meaning import split_words

_POSITION_WORDS = (
    {"lower", "low", "lo", "min", "lb"},
    {"median", "mid", "middle"},
    {"upper", "high", "hi", "max", "ub"},
)
_NUMBER_PATTERN = re.compile(r"(\d*\.\d+|0_\d+|\d+)\D*$")


def parse_quantile_names(names: Sequence[str]) -> list[float] | None:
    """Return the quantile that each of `names` ends in, such as 0.05 for `y_0.05`, `q05` or `5%`, or None."""
    numbers = []
    for name in names:
        match = _NUMBER_PATTERN.search(name)
        if not match and "median" not in name.lower():
            return None
        numbers.append(float(match[1].replace("_", ".")) if match else None)
    scale = 100 if any(number and number >= 1 for number in numbers) else 1
    quantiles = [0.5 if number is None else round(number / scale, 10) for number in numbers]
    return quantiles if len(set(quantiles)) == len(names) and all(0 < value < 1 for value in quantiles) else None


def find_quantile_columns(header: Sequence[str], quantiles: Sequence[float]) -> dict[str, int]:
    """Map each name in `header` to its index in `quantiles`, by its number or by words such as lower and upper.

    The result is empty unless every name has a quantile of its own.
    """
    named_quantiles = parse_quantile_names(header)
    if named_quantiles and set(named_quantiles) <= set(quantiles):
        return {name: list(quantiles).index(value) for name, value in zip(header, named_quantiles, strict=True)}
    positions = {
        name: position
        for name in header
        for position, words in enumerate(_POSITION_WORDS)
        if words.intersection(split_words(name))
    }
    if len(set(positions.values())) == len(header) == len(quantiles):
        return {name: index for index, name in enumerate(sorted(positions, key=positions.__getitem__))}
    return {}
