"""The learners that forecast each series from its own history and from that of the series that share its keys."""

from functools import partial
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from foldwise.competition.losses import NativeLoss
from foldwise.config import Settings
from foldwise.features.views import View
from foldwise.models.forecasting.closures import ClosureForecaster
from foldwise.models.forecasting.history import Forecaster, History, Timeline
from foldwise.models.forecasting.low_rank import LowRankForecaster
from foldwise.models.forecasting.multiplicative import MultiplicativeForecaster
from foldwise.models.forecasting.naive import NaiveForecaster, SeasonalMedianForecaster, SeasonalNaiveForecaster
from foldwise.models.forecasting.panel_encoder import PanelView
from foldwise.models.forecasting.predictor import ForecastMethod, PanelPredictor, QuantilePredictor
from foldwise.models.forecasting.scales import LinearScale, Statistic, fit_scale
from foldwise.models.forecasting.smoothing import EtsForecaster, ThetaForecaster, count_smoothed_periods
from foldwise.models.forecasting.structural import LevelOptions, StructuralForecaster
from foldwise.models.learner import Examples, Job, Learner, Predictor, Tasks
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame

# By default, a method reads only as many of the latest periods as make this many cells.
MAX_CELL_COUNT = 16_000_000
_MIN_PERIOD_COUNT = 60
# A longer season has too many positions for a method that estimates each of them from one series.
_MAX_SHORT_SEASON = 340
_NANOSECONDS_PER_ROW = 150
_MAX_LAG_FRACTIONS = {"reverting": 0.6, "persistent": 0.25}

LevelMethod = Literal["reverting", "persistent", "ets", "theta"]


class PanelLearner(Learner):
    """A forecasting method. A subclass implements `create_forecaster`, or else `create_method`.

    Attributes:
        uses_covariates: Whether it reads the columns that vary within a series.
        has_native_quantiles: Whether its forecaster reads `Cells.quantile`. Otherwise quantiles come from a backtest.
        max_growth: A forecast is at most this multiple of its series' largest magnitude.
        nanoseconds_per_cell: The duration of `create_forecaster`, for each cell of the history.
        bytes_per_cell: Its peak memory.
    """

    needs_panel = True
    libraries: ClassVar[tuple[str, ...]] = ("scipy",)
    uses_covariates: ClassVar[bool] = False
    has_native_quantiles: ClassVar[bool] = False
    max_growth: ClassVar[float] = np.inf
    nanoseconds_per_cell: ClassVar[float] = 10
    bytes_per_cell: ClassVar[float] = 30

    history: int | None = Field(None, ge=1)
    """The number of latest periods to read. By default all that the method can use, up to 16 million cells."""

    @property
    def tasks(self) -> Tasks:
        return ("regression",)

    @property
    def native_losses(self) -> tuple[NativeLoss, ...]:
        return ("quantile",)

    @property
    def is_shift_equivariant(self) -> bool:
        return False

    @property
    def is_scale_equivariant(self) -> bool:
        return False

    def view(self, frame: Frame) -> View:
        return PanelView()

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        assert fit_context.forecast
        method = self.create_method(fit_context)
        if fit_context.quantile is None:
            return PanelPredictor(method, train, fit_context.forecast, has_quantiles=False)
        shared_results = train.x.shared_results
        if "predictor" not in shared_results:
            shared_results["predictor"] = PanelPredictor(method, train, fit_context.forecast, has_quantiles=True)
        return QuantilePredictor(shared_results["predictor"], fit_context.quantile)

    def create_method(self, fit_context: Job) -> ForecastMethod:
        """Return what the predictor for `fit_context` keeps of this learner."""
        return self

    def count_history_periods(self, timeline: Timeline, series_count: int) -> int:
        """Return the number of latest periods to read, for `series_count` series on `timeline`."""
        limit = max(MAX_CELL_COUNT // series_count, _MIN_PERIOD_COUNT)
        return self.history or min(self.count_useful_periods(timeline) or limit, limit)

    def count_useful_periods(self, timeline: Timeline) -> int | None:
        """Return the most periods of `timeline` that affect the forecasts, or None if there is no limit."""
        return None

    def create_forecaster(self, history: History, statistic: Statistic) -> Forecaster:
        """Return the method fitted to `history`. Its forecasts should estimate `statistic`."""
        raise NotImplementedError

    def estimate_memory(self, shape: DataShape) -> float:
        return 45 * shape.train_row_count + self.bytes_per_cell * min(shape.train_row_count, MAX_CELL_COUNT)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        covariate_count = min(shape.column_count - 2, 24) if self.uses_covariates else 0
        fit_nanoseconds = (self.nanoseconds_per_cell + 50 * max(covariate_count, 0)) * min(
            shape.train_row_count, MAX_CELL_COUNT
        )
        # Quantiles need a backtest.
        fit_count = 1 if shape.class_count == 1 else 2
        return RuntimeEstimate.from_nanoseconds(
            fit_count * fit_nanoseconds + _NANOSECONDS_PER_ROW * shape.total_row_count
        )


class SeasonalLearner(PanelLearner):
    """A method with one season."""

    season: int | None = Field(None, ge=1)
    """The number of periods in a cycle, or 1 for none. By default it follows from the frequency and the history."""

    def get_longest_season(self, timeline: Timeline) -> int:
        """Return `season`, or else the longest short season of `timeline`."""
        return self.season or max((season for season in timeline.seasons if season <= _MAX_SHORT_SEASON), default=1)

    def select_season(self, history: History, min_cycle_count: float) -> int:
        """Return `season`, or else the longest short season of which `history` has `min_cycle_count` cycles."""
        return self.season or history.select_season(min_cycle_count, _MAX_SHORT_SEASON)


class ScaledLearner(PanelLearner):
    """A method whose components add up on some scale."""

    scale: Literal["auto", "log", "linear"] = "auto"
    """With "log", components multiply, and with "linear" they add. "auto" is "log" unless over 2% of the values are
    negative."""

    libraries = ("scipy", "numba", "dateutil")
    # On a log scale, the steep start of a short series would grow without limit.
    max_growth = 10

    def fit_scale(self, history: History, statistic: Statistic) -> LinearScale:
        """Return `scale` for the values of `history`, under a metric that rewards `statistic`."""
        return fit_scale(history.values, self.scale, statistic)


class Naive(PanelLearner):
    """Repeats each series' last value."""

    def count_useful_periods(self, timeline: Timeline) -> int:
        return 1

    def create_forecaster(self, history: History, statistic: Statistic) -> Forecaster:
        return NaiveForecaster(history)


class Drift(PanelLearner):
    """Extends the line through each series' first and last values."""

    def create_forecaster(self, history: History, statistic: Statistic) -> Forecaster:
        return NaiveForecaster(history, has_drift=True)


class SeasonalNaive(SeasonalLearner):
    """Repeats each series' last cycle. A hole takes the value of an earlier cycle, or else the last value."""

    def count_useful_periods(self, timeline: Timeline) -> int:
        return 8 * self.get_longest_season(timeline)

    def create_forecaster(self, history: History, statistic: Statistic) -> Forecaster:
        return SeasonalNaiveForecaster(history, self.select_season(history, 0.9))


class SeasonalMedian(SeasonalLearner):
    """The median of each series near the same position of earlier cycles, or the mean under a squared error."""

    cycles: int = Field(12, ge=1)
    """The number of latest cycles to use."""
    radius: int | None = Field(None, ge=0)
    """The number of periods to include on each side of the position. By default 0, or one week if the
    season is a year and there are three of them."""

    search_space: ClassVar[Settings] = {"params.cycles": {"low": 2, "high": 40, "log": True}}
    nanoseconds_per_cell = 40

    def count_useful_periods(self, timeline: Timeline) -> int:
        return self.cycles * (self.get_longest_season(timeline) + 1)

    def create_forecaster(self, history: History, statistic: Statistic) -> Forecaster:
        season, timeline = self.select_season(history, 0.9), history.timeline
        is_year = season == timeline.yearly_season
        has_many_years = is_year and history.period_count >= 3 * season
        radius = (season // 52 if has_many_years else 0) if self.radius is None else self.radius
        length = timeline.periods_per_year if is_year and season > 12 else season
        return SeasonalMedianForecaster(history, length, self.cycles, radius, statistic)


class Ets(SeasonalLearner, ScaledLearner):
    """Exponential smoothing with a season, averaged over models with and without a damped trend."""

    trend: bool = True
    """Whether to include the models with a trend."""

    search_space: ClassVar[Settings] = {"params.trend": [True, False], "params.scale": ["auto", "linear"]}
    nanoseconds_per_cell = 400

    def count_useful_periods(self, timeline: Timeline) -> int:
        return count_smoothed_periods(self.get_longest_season(timeline))

    def create_forecaster(self, history: History, statistic: Statistic) -> Forecaster:
        scale, season = self.fit_scale(history, statistic), self.select_season(history, 1.5)
        return EtsForecaster(history, scale, season, statistic, self.trend)


class Theta(SeasonalLearner, ScaledLearner):
    """The Theta method: exponential smoothing of the seasonally adjusted series, plus half its linear trend."""

    search_space: ClassVar[Settings] = {"params.scale": ["auto", "linear"]}
    nanoseconds_per_cell = 150

    def count_useful_periods(self, timeline: Timeline) -> int:
        return count_smoothed_periods(self.get_longest_season(timeline))

    def create_forecaster(self, history: History, statistic: Statistic) -> Forecaster:
        scale, season = self.fit_scale(history, statistic), self.select_season(history, 1.5)
        return ThetaForecaster(history, scale, season, statistic)


class Multiplicative(ScaledLearner):
    """A product of calendar effects, effects of the known columns, and a level, each pooled over shared keys.

    It finds the cycles of the day, week, month and year, fixed and movable holidays, and level shifts. Each effect is
    shrunk by cross-validation over blocks of time. It forecasts 0 where a known column marks periods that were
    always 0, such as closed days.
    """

    level: list[LevelMethod] = Field(["reverting", "persistent"], min_length=1)
    """The methods whose mean forecasts the level. "reverting" and "persistent" are structural models with a part for
    each key. The first lets slow swings revert to the mean. "ets" and "theta" fit each series on its own."""
    trend: bool = True
    """Whether the level may have a trend. "theta" always has one."""
    half_life: float = Field(4.0, gt=0)
    """The age at which a value counts half for the effects, in years, or in cycles if the time has no dates."""

    search_space: ClassVar[Settings] = {
        "params.trend": [True, False],
        "params.half_life": {"low": 0.25, "high": 16.0, "log": True},
    }
    uses_covariates = True
    nanoseconds_per_cell = 550
    bytes_per_cell = 90

    def create_forecaster(self, history: History, statistic: Statistic) -> Forecaster:
        def create_open_forecaster(open_history: History) -> Forecaster:
            level_methods = [partial(self._create_level_forecaster, method) for method in self.level]
            scale = self.fit_scale(open_history, statistic)
            return MultiplicativeForecaster(open_history, scale, statistic, [*level_methods], self.half_life)

        return ClosureForecaster(history, create_open_forecaster)

    def _create_level_forecaster(self, method: LevelMethod, history: History) -> Forecaster:
        if method in _MAX_LAG_FRACTIONS:
            return StructuralForecaster(history, LevelOptions(self.trend, max_lag_fraction=_MAX_LAG_FRACTIONS[method]))
        identity = LinearScale(np.zeros(len(history.values)), np.ones(len(history.values)))
        if method == "theta":
            return ThetaForecaster(history, identity, 1, "mean")
        return EtsForecaster(history, identity, 1, "mean", self.trend)


class LowRank(SeasonalLearner, ScaledLearner):
    """The same period of earlier years, denoised by an SVD of the series that share a key, times the recent growth.

    Easter and the end of the year are aligned by date. Under a year of history, it uses the longest season it has.
    """

    rank: int = Field(8, ge=1)
    """The most singular vectors to keep for each group of series."""
    cycles: int = Field(3, ge=1)
    """The most cycles to average. Older ones count less."""

    search_space: ClassVar[Settings] = {
        "params.rank": {"low": 1, "high": 24, "log": True},
        "params.cycles": {"low": 1, "high": 8},
    }
    nanoseconds_per_cell = 400
    bytes_per_cell = 70

    def count_useful_periods(self, timeline: Timeline) -> int:
        return max((self.cycles + 1) * (self.season or max(timeline.seasons, default=1)) + 1, _MIN_PERIOD_COUNT)

    def create_forecaster(self, history: History, statistic: Statistic) -> Forecaster:
        season = self.season or history.select_season(0.95)
        return LowRankForecaster(history, self.fit_scale(history, statistic), season, self.cycles, self.rank)
