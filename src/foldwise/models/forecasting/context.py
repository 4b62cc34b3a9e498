"""What a learner with a panel view knows about the competition."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from foldwise.competition.metrics.regression import Mape
from foldwise.models.forecasting.scales import Statistic

if TYPE_CHECKING:
    from foldwise.competition.competition import Competition
    from foldwise.competition.forecast.history import HistoryReader
    from foldwise.competition.forecast.panel import PanelLayout


@dataclass(frozen=True)
class ForecastContext:
    """The value of `Job.forecast`. It holds no target values, so a fit sees only those of its training rows.

    Attributes:
        layout: The series and the calendar. Its origins are the test's.
        statistic: The point forecast that suits the metric.
        target_readers: For each target, the reader of newer history.
        column_readers: The same for each raw column that is known in advance, by the column's key.
        ignores_zeros: Whether the metric scores no zero target, so that a fit gets no row of zeros.
    """

    layout: "PanelLayout"
    statistic: Statistic
    target_readers: "list[HistoryReader]"
    column_readers: "dict[str, HistoryReader]"
    ignores_zeros: bool = False

    @classmethod
    def from_competition(cls, competition: "Competition") -> "ForecastContext":
        """Return the context of `competition`, which must have a forecast."""
        forecast, metric = competition.forecast, competition.metric
        assert forecast
        statistic: Statistic = "log_mean" if metric.uses_log_scale else "mean"
        if metric.loss == "mae" or metric.target_encoder:
            statistic = "median"
        features = competition.table.features
        return cls(
            forecast.layout,
            statistic,
            [forecast.create_history_reader(name) for name in competition.target.names],
            {column.key: forecast.create_history_reader(name) for name, column in features.items()},
            isinstance(metric, Mape),
        )
