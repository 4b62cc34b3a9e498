"""The lags and windows of a step that sets none, from the frequency and the horizon."""

import math

from foldwise.competition.forecast.panel import PanelLayout


class DefaultLengths:
    """Lengths, in periods, that suit the forecast of `layout`, or a model that looks `horizon` periods ahead.

    Attributes:
        season: The main cycle, or 1.
        year: A year, rounded to whole weeks, if it is longer than one period.
        cycle: `season` if it is shorter than a year, and otherwise 1. A window of whole cycles has no seasonal bias.
    """

    def __init__(self, layout: PanelLayout, horizon: int | None = None) -> None:
        calendar = layout.calendar
        self._gap, self._horizon, self._seasons = layout.gap, horizon or layout.max_horizon, calendar.seasons
        self.season, year = calendar.season, calendar.count_year_periods(1)
        self.year = year if year and year > 1 else None
        self.cycle = 1 if self.season == self.year else self.season

    @property
    def lags(self) -> list[int]:
        """The nearest lags that some row knows, the seasonal ones, and a seasonal one that every row knows."""
        lags = {self._gap + 1, self._gap + 2, *self._seasons, 2 * self.season, self._round_up(self._horizon)}
        return sorted(lag for lag in lags if lag > self._gap)

    @property
    def windows(self) -> list[int]:
        """Windows from one cycle to a year. Long ones are left out at high frequencies, where they would be slow."""
        if self.cycle > 1:
            windows = {self.cycle, 2 * self.cycle, 4 * self.cycle, 13 * self.cycle, *self._seasons}
        else:
            windows = {max(self.season // divisor, 2) for divisor in (12, 4, 2, 1)} if self.year else {3, 6, 12, 24}
        return sorted(window for window in windows if window <= max(1_000, self.cycle))

    @property
    def halflives(self) -> list[int]:
        return [max(self.cycle // 2, 1), 2 * self.cycle if self.cycle > 1 else 4]

    @property
    def seasonal_counts(self) -> list[int]:
        return [4, 12] if self.cycle > 1 else [2, 4]

    @property
    def long_season(self) -> int:
        """The longest cycle, or 1."""
        return max(self._seasons, default=1)

    @property
    def radii(self) -> list[int]:
        """The radii of the windows around the same period of the longest cycle."""
        if 1 < self.cycle < self.long_season:
            return [self.cycle // 2, 2 * self.cycle]
        return [1, 3] if self.long_season >= 24 else [1]

    @property
    def level_window(self) -> int:
        """The window of a series' recent level. It is a whole year if the horizon spans much of one."""
        window = max(4 * self.cycle, self._round_up(self._horizon))
        return self.year if self.year and window > self.year / 5 else window

    def _round_up(self, period_count: int) -> int:
        return math.ceil(period_count / self.cycle) * self.cycle
