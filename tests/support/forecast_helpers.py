"""Forecasting competitions from small frames."""

import polars as pl

from foldwise.competition.competition import Competition
from foldwise.competition.spec import CompetitionSpec
from foldwise.readers.spec import ReadSpec
from foldwise.readers.table_file import TableFile
from foldwise.storage.store import Store


def create_forecast_competition(root, train, test, forecast=None, is_quick=False, **settings):
    """Write the polars frames `train` and `test`, which may be None, and return their competition."""
    (root / "competition").mkdir(parents=True, exist_ok=True)
    for name, frame in {"train": train, "test": test}.items():
        if frame is not None:
            frame.write_csv(root / f"competition/{name}.csv")
            settings[name] = f"{name}.csv"
    series = [name for name in ("store", "item") if name in train.columns]
    settings = {"target": "sales", "metric": "mae", **settings}
    settings["forecast"] = {"time": "date", "series": series} | (forecast or {})
    return Competition(Store(root), spec=CompetitionSpec.parse_settings(settings, "test"), is_quick=is_quick)


def open_frame(path, frame: pl.DataFrame):
    frame.write_csv(path)
    return TableFile(path, ReadSpec.model_validate({}))
