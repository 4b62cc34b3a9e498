"""Forecast with mlforecast and LightGBM. Arguments: the data directory, the horizon, and the settings as JSON.

It prints the seconds from the frame to the forecasts, after a warm-up on a few series, and saves the forecasts.
"""

import json
import sys
import time
from pathlib import Path

import polars as pl
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean


def forecast_sales(train: pl.DataFrame, horizon: int, settings: dict) -> pl.DataFrame:
    """Fit one recursive model to `train` with `settings`, and return its forecasts of `horizon` days."""
    regressor = LGBMRegressor(
        n_estimators=settings["rounds"],
        num_leaves=settings["leaves"],
        learning_rate=settings["rate"],
        n_jobs=settings["threads"],
        verbosity=-1,
    )
    model = MLForecast(
        {"sales": regressor},
        freq="1d",
        lags=settings["lags"],
        lag_transforms={1: [RollingMean(window, min_samples=1) for window in settings["windows"]]},
        date_features=["weekday", "day", "month"],
        num_threads=settings["threads"],
    )
    train = train.rename({"sales": "y"})
    # Rows with missing lags are kept, as foldwise keeps them. A float32 matrix is LightGBM's fastest input.
    model.fit(train, "series", "date", "y", static_features=["store", "item"], dropna=False, as_numpy=True)
    return model.predict(horizon)


if __name__ == "__main__":
    directory, horizon, settings = Path(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3])
    series = (pl.col("store") * 100_000 + pl.col("item")).alias("series")
    frame = pl.read_parquet(directory / "train.parquet").with_columns(series, pl.col("sales").cast(pl.Float32))
    frame = frame.sort("series", "date")
    forecast_sales(frame.head(5_000), horizon, settings)
    start_time, start_cpu_time = time.perf_counter(), time.process_time()
    forecasts = forecast_sales(frame, horizon, settings)
    print(
        json.dumps({"seconds": time.perf_counter() - start_time, "cpu_seconds": time.process_time() - start_cpu_time})
    )
    test = pl.read_parquet(directory / "test.parquet").with_columns(series)
    test.join(forecasts, ["series", "date"]).sort("id").select("sales").write_parquet(directory / "forecasts.parquet")
