"""The settings under [validation] in competition.toml."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from foldwise.config import ADDED_AFTER_RELEASE, Config, NameList, Settings
from foldwise.utils.time_units import SECONDS_PER_DAY

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": SECONDS_PER_DAY, "w": 7 * SECONDS_PER_DAY}


def parse_duration(duration: str | float) -> float:
    """Return a `duration` such as "36h" in seconds. A number is returned unchanged, being in its column's unit."""
    if not isinstance(duration, str):
        length = duration
    elif match := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", duration):
        length = float(match[1]) * _UNIT_SECONDS[match[2]]
    else:
        raise ValueError(f"{duration!r} is not a duration. Write a number and one of s, m, h, d or w, such as '1d'.")
    if length <= 0:
        raise ValueError(f"a duration must be positive, not {duration!r}.")
    return length


def _validate_duration(duration: str | float) -> str | float:
    parse_duration(duration)
    return duration


def _validate_pattern(pattern: str) -> str:
    try:
        group_count = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}.") from None
    if not group_count:
        raise ValueError(f"{pattern!r} needs a group in parentheses, as in '^([^_]+)_'.")
    return pattern


Duration = Annotated[str | float, AfterValidator(_validate_duration)]
Pattern = Annotated[str, AfterValidator(_validate_pattern)]


class ValidationSpec(Config):
    """How the training rows are split into folds."""

    scheme: str | None = None
    """`kfold`, `stratified`, `group`, `time`, `holdout`, `every_nth`, `file`, or a scikit-learn splitter as an import
    path or `file.py:name`. By default `group` if there is a `query`, `stratified` for one class column, and `kfold`
    otherwise."""
    params: Annotated[Settings, ADDED_AFTER_RELEASE] = {}
    """The arguments of a scikit-learn splitter."""
    folds: int | None = Field(None, ge=1, le=100)
    """The number of folds: by default 5, or 2 under `time`."""
    repeats: int = Field(1, ge=1, le=100)
    """The number of times to repeat the validation with a new shuffle, for the schemes that shuffle."""
    seed: int = Field(0, ge=0)
    """The random seed of the shuffles."""
    column: str | None = None
    """The column that gives each row's group, time, or (under `file`) fold."""
    format: str | None = None
    """The strftime format of `column`, or "%s" for seconds since 1970."""
    window: Duration | None = None
    """Under `time`, the length of a fold, such as "7d". Under `group`, bins a time column into groups this long."""
    pattern: Annotated[Pattern | None, ADDED_AFTER_RELEASE] = None
    """A regular expression whose first group is the part of `column` to use, such as "^([^_]+)_" for `0001_01`."""
    subperiods: Annotated[NameList, ADDED_AFTER_RELEASE] = []
    """Columns that subdivide the time `column`, coarsest first, such as the month and the day of a year. `window`
    then counts the last of them."""
    series: Annotated[NameList, ADDED_AFTER_RELEASE] = []
    """Under `time`, the columns that identify a series, if each series has its own last windows."""
    reverse: Annotated[bool, ADDED_AFTER_RELEASE] = False
    """Under `time`, hold out the earliest windows and train on later rows, for test rows that precede train."""
    unseen_share: Annotated[float, ADDED_AFTER_RELEASE] = Field(1.0, gt=0, le=1)
    """Under `group`, the fraction of groups that are held out whole. The rows of the others are split one by one."""
    share: float = Field(0.2, gt=0, lt=1)
    """Under `holdout`, the fraction of rows to hold out."""
    n: int = Field(10, ge=2)
    """Under `every_nth`, one row in `n` is held out."""
    path: str | None = None
    """Under `file`, a table with the id and a `fold` number for each row."""

    @property
    def is_external(self) -> bool:
        """Whether `scheme` names a splitter with scikit-learn's interface."""
        return "." in (self.scheme or "")
