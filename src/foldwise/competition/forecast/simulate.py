"""Simulated sales of items in stores, for tests and benchmarks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from foldwise.competition.forecast.frequencies import parse_frequency, to_seconds
from foldwise.config import Settings
from foldwise.utils.time_units import SECONDS_PER_DAY

# The month and day of each holiday, and the logarithm of its factor.
_HOLIDAYS = {(1, 1): -0.7, (7, 4): 0.4, (12, 24): 0.6, (12, 25): -1.0}
_PROMOTION_RATE = 0.08


@dataclass(frozen=True)
class PanelSimulator:
    """Sales are Poisson counts around a product of store, item, trend, season, holiday and promotion factors.

    Attributes:
        store_count: The number of stores.
        item_count: The number of items, each of which is a series in each store.
        period_count: The number of training periods.
        horizon: The number of test periods.
        gap: The number of periods between the two, which are in neither file.
        frequency: A value of `forecast.frequency` that has a unit.
        start_date: The first period.
        mean_sales: The typical level. Below 1 most counts are zero.
        yearly_growth: The typical growth of the logarithm in a year.
        level_volatility: The standard deviation, over a year, of a random walk in each series' logarithm.
        late_start_fraction: The fraction of series that start within the training periods.
        hole_fraction: The fraction of training rows that are left out.
        has_covariates: Whether to add `family` (static), `promotion` (known in advance) and `customers` (past only).
        seed: The random seed.
    """

    store_count: int = 3
    item_count: int = 4
    period_count: int = 200
    horizon: int = 14
    gap: int = 0
    frequency: str = "day"
    start_date: str = "2019-01-01"
    mean_sales: float = 30.0
    yearly_growth: float = 0.1
    level_volatility: float = 0.1
    late_start_fraction: float = 0.0
    hole_fraction: float = 0.0
    has_covariates: bool = False
    seed: int = 0

    def simulate(self) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
        """Return the training rows, the test rows, and the test rows' `id` and `sales`. Rows are ordered by date."""
        rng, series_count = np.random.default_rng(self.seed), self.store_count * self.item_count
        frequency, test_start = parse_frequency(self.frequency), self.period_count + self.gap
        start_time = float(to_seconds(np.array(self.start_date, "M8[s]")))
        times = frequency.add_periods(start_time, np.arange(test_start + self.horizon))
        stores, items = np.divmod(np.arange(series_count, dtype=np.int32), self.item_count)
        rates = self._simulate_log_rates(rng, times, stores, items)
        is_promoted = rng.random(rates.shape, np.float32) < _PROMOTION_RATE * self.has_covariates
        rates[is_promoted] += 0.5
        np.exp(rates, out=rates)
        dates = pl.Series("date", (times * 1000).astype("M8[ms]"))
        table = pl.DataFrame(
            {
                "date": (dates if (times % SECONDS_PER_DAY).any() else dates.dt.date())
                .repeat_by(series_count)
                .explode(),
                "store": np.tile(stores + 1, len(times)),
                "item": np.tile(items + 1, len(times)),
                "sales": rng.poisson(rates).astype(np.int32).ravel(),
            }
        )
        if self.has_covariates:
            table = table.with_columns(
                family=pl.format("family_{}", pl.col("item") % 3),
                promotion=is_promoted.ravel().astype(np.int8),
                customers=table["sales"] // 2 + rng.poisson(2, table.height),
            )
        starts = rng.integers(self.period_count, size=series_count) * (
            rng.random(series_count) < self.late_start_fraction
        )
        is_kept = np.arange(self.period_count)[:, None] >= starts
        is_kept &= rng.random(is_kept.shape, np.float32) >= self.hole_fraction
        train = table.head(is_kept.size).filter(is_kept.ravel())
        test = table.slice(test_start * series_count).with_row_index("id")
        return train, test.drop("sales", "customers", strict=False), test.select("id", "sales")

    def write_files(self, output_directory: Path, suffix: str = "csv") -> Settings:
        """Write train, test, sample_submission and answers as "csv" or "parquet", and return competition settings."""
        train, test, answers = self.simulate()
        tables = {"train": train, "test": test, "sample_submission": answers.with_columns(sales=0), "answers": answers}
        paths = {name: output_directory / f"{name}.{suffix}" for name in tables}
        output_directory.mkdir(parents=True, exist_ok=True)
        for name, table in tables.items():
            if suffix == "csv":
                table.write_csv(paths[name], datetime_format="%Y-%m-%d %H:%M:%S")
            else:
                table.write_parquet(paths[name])
        files = {"train": str(paths["train"]), "test": str(paths["test"]), "sample": str(paths["sample_submission"])}
        forecast = {"time": "date", "series": ["store", "item"]}
        return {**files, "id": "id", "target": "sales", "metric": "rmse", "forecast": forecast}

    def _simulate_log_rates(
        self, rng: np.random.Generator, times: np.ndarray, stores: np.ndarray, items: np.ndarray
    ) -> np.ndarray:
        """Return the logarithm of the expected sales, with shape (periods, series)."""
        years = ((times - times[0]) / (365.25 * SECONDS_PER_DAY))[:, None]
        rates = rng.standard_normal((len(times), len(stores)), np.float32)
        rates *= self.level_volatility * np.sqrt(years[1, 0])
        np.cumsum(rates, axis=0, out=rates)
        rates += np.log(self.mean_sales) + rng.normal(0, 0.6, self.item_count)[items]
        store_effects = rng.normal(0, 0.3, self.store_count) + years * rng.normal(
            self.yearly_growth, 0.03, self.store_count
        )
        item_effects = 0.25 * np.sin(2 * np.pi * (years + rng.normal(0, 0.1, self.item_count)))
        period_length = times[1] - times[0]
        if period_length < 7 * SECONDS_PER_DAY:
            dates = pl.Series((times * 1000).astype("M8[ms]")).dt
            holidays = [_HOLIDAYS.get(date, 0.0) for date in zip(dates.month(), dates.day(), strict=True)]
            store_effects += np.array(holidays)[:, None]
            store_effects += rng.normal(0, 0.2, 7)[dates.weekday().to_numpy() - 1, None]
            store_effects += 0.4 * np.sin(2 * np.pi * times / SECONDS_PER_DAY)[:, None]
        rates += store_effects.astype(np.float32)[:, stores]
        rates += item_effects.astype(np.float32)[:, items]
        return rates
