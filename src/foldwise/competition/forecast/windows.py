"""Choosing the origins of rolling-origin validation (Tashman, 2000)."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from foldwise.competition.forecast.calendar import Calendar

# A seasonal window may move back by this fraction of the season, to fit before the next window.
_SEASON_TOLERANCE = 0.02
# Beyond this many weeks, the day of the week on which a window starts hardly changes its mix of days.
_MAX_ALIGNED_CYCLE_COUNT = 4
_SUFFICIENT_YEAR_COUNT = 3
_MIN_SUFFICIENT_PERIOD_COUNT = 36


@dataclass(frozen=True)
class Window:
    """A fold of some series: its origin is `offset` periods before their end, and it scores `horizon` after `gap`."""

    offset: int
    gap: int
    horizon: int

    def overlaps(self, other: "Window") -> bool:
        earlier, later = sorted([self, other], key=lambda window: -window.offset)
        return earlier.offset - earlier.gap - earlier.horizon < later.offset


@dataclass(frozen=True)
class WindowPlanner:
    """Plans the folds of series that have `history` periods, and are forecast `horizon` periods ahead after `gap`."""

    calendar: Calendar
    history: int
    gap: int
    horizon: int

    def plan_windows(self, max_count: int) -> list[Window]:
        """Return from 1 to `max_count` disjoint windows, oldest first, which leave enough history to train on.

        The test's season one year earlier comes first, then the latest window, then earlier seasons and windows.
        """
        seasonal_offsets, recent_offsets = self._iter_seasonal_offsets(), self._iter_recent_offsets()
        offsets = [next(seasonal_offsets, None), next(recent_offsets), next(seasonal_offsets, None), *recent_offsets]
        windows = self._select_windows(offsets, max_count)
        if len(windows) == 1:
            # The seasonal window may block two recent ones, which cover its season and give a second origin.
            windows = max(windows, self._select_windows(self._iter_recent_offsets(), max_count), key=len)
        return windows or [self.plan_last_window()]

    def plan_exact_windows(self, count: int) -> list[Window]:
        """Return `count` windows, oldest first. They are shortened if the history requires it."""
        windows = self.plan_windows(count)
        if len(windows) == count:
            return windows
        length = max(min(self._span, 2 * self.history // 3 // count), 1)
        return [self._shorten_window(length * (count - index), length) for index in range(count)]

    def plan_last_window(self) -> Window:
        """Return the latest window. If it would leave less than a third of the history, it takes half instead."""
        length = self._span if self.history - self._span >= self.history / 3 else max(self.history // 2, 1)
        return self._shorten_window(length, length)

    @property
    def _span(self) -> int:
        return self.gap + self.horizon

    @property
    def _min_history(self) -> int:
        """The history that makes a fold rank models as the refit would: half of it all, or else several years."""
        seasons = [season for season in self.calendar.seasons if season <= self.history - self._span]
        # Years differ in length, so that two of four years may be slightly less than half.
        half = math.ceil(self.history * 0.49)
        years = max(self.calendar.count_year_periods(_SUFFICIENT_YEAR_COUNT) or half, _MIN_SUFFICIENT_PERIOD_COUNT)
        return max([min(half, max(years, self._span)), *seasons])

    def _select_windows(self, offsets: Iterable[int | None], max_count: int) -> list[Window]:
        """Return windows at up to `max_count` of the first usable `offsets`, oldest first."""
        windows: list[Window] = []
        for offset in filter(None, offsets):
            window = Window(offset, self.gap, self.horizon)
            if self.history - offset >= self._min_history and not any(map(window.overlaps, windows)):
                windows.append(window)
            if len(windows) == max_count:
                break
        return sorted(windows, key=lambda window: -window.offset)

    def _shorten_window(self, offset: int, length: int) -> Window:
        gap = self.gap * length // self._span
        return Window(offset, gap, length - gap)

    def _iter_seasonal_offsets(self) -> Iterator[int]:
        calendar, min_offset = self.calendar, self._span
        season = calendar.count_year_periods(1) or calendar.season
        for count in range(1, self.history // season + 1 if season > 1 else 0):
            offset = calendar.count_year_periods(count) or count * season
            if offset + _SEASON_TOLERANCE * season >= min_offset:
                yield max(offset, min_offset)
                min_offset = max(offset, min_offset) + self._span

    def _iter_recent_offsets(self) -> Iterator[int]:
        cycle = min(self.calendar.frequency.cycles, default=1)
        is_aligned = self._span < _MAX_ALIGNED_CYCLE_COUNT * cycle
        step = math.ceil(self._span / cycle) * cycle if is_aligned else self._span
        yield step
        yield from range(2 * step, min(self.history, 200 * step), step)
