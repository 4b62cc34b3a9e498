"""The settings under [forecast] in competition.toml."""

from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from foldwise.competition.forecast.frequencies import parse_frequency
from foldwise.config import Config, NameList

FORECAST_SCHEME = "forecast"


class ForecastSpec(Config):
    """Declares that the rows are series over time, and that the test rows are their future."""

    time: NameList = Field(min_length=1)
    """The time column, or its parts from the coarsest, such as `["year", "week"]`."""
    format: str | None = None
    """The strftime format of `time`, or "%s" for seconds since 1970."""
    series: NameList = []
    """The columns that identify a series. Without them there is one series."""
    frequency: str | float | None = None
    """The length of a period: `hour`, `day`, `business_day`, `week`, `month`, `quarter`, `year`, a duration such as
    "15m", or the step of a numeric time. By default it is inferred from the times."""
    horizon: int | None = Field(None, ge=1)
    """The number of periods to forecast. By default, as many as the test rows span."""
    gap: int | None = Field(None, ge=0)
    """The number of periods between the last known one and the first to forecast. By default, the test rows'."""
    season: int | None = Field(None, ge=1)
    """The number of periods in the main seasonal cycle. By default 7 for days, 52 for weeks, 12 for months and so
    on, or 1 for none."""
    origin: Literal["shared", "series"] | None = None
    """Whether all series are forecast from one period, or each from its own end. By default `series` only if some
    test rows are no later than the last training row."""
    absent: Literal["missing", "zero"] = "missing"
    """What a period without a training row means, once its series has started."""
    static: NameList = []
    """Columns that are constant within a series. They are features even without a test file."""
    known: NameList = []
    """Columns that are known in advance. They are features even without a test file."""
    past: NameList = []
    """Columns that are known only up to the origin, and so can only be lagged. This includes every column that the
    test file lacks, and without a test file every column that is not `static` or `known`."""

    @field_validator("frequency")
    @classmethod
    def _validate_frequency(cls, frequency: str | float | None) -> str | float | None:
        if frequency is not None:
            parse_frequency(frequency)
        return frequency

    @model_validator(mode="after")
    def _validate_columns(self) -> Self:
        names = [name for names in self.names_by_setting.values() for name in names]
        if repeated_names := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"{repeated_names[0]!r} is listed twice among time, series, static, known and past.")
        if self.format and len(self.time) > 1:
            raise ValueError(f"format={self.format!r} needs one time column, not {len(self.time)}.")
        return self

    @property
    def key_columns(self) -> list[str]:
        """The columns that identify a row: `series` and `time`."""
        return [*self.series, *self.time]

    @property
    def names_by_setting(self) -> dict[str, list[str]]:
        """The columns that each setting names."""
        return {"time": self.time, "series": self.series, "static": self.static, "known": self.known, "past": self.past}
