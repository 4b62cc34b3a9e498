"""A small simulated forecast that contains the edge cases of real panels."""

from pathlib import Path

import polars as pl

from foldwise.competition.forecast.simulate import PanelSimulator
from foldwise.config.toml_files import format_toml
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.storage.atomic import write_text


def write_edge_case_panel(root: Path) -> Builder:
    """Write a workspace under `root`, and return its builder.

    The panel has holes, and series that are constant, all zero, intermittent, partly negative, one period long,
    long finished, new in the last fold, and new in test.
    """
    simulator = PanelSimulator(4, 4, period_count=90, horizon=7, hole_fraction=0.1, has_covariates=True)
    settings = simulator.write_files(root / "competition")
    series, sales = 4 * (pl.col("store") - 1) + pl.col("item"), pl.col("sales")
    age = (pl.col("date").max() - pl.col("date")).dt.total_days()
    first_edits = (
        pl.when(series == 1).then(30).when(series == 2).then(0).when(series == 3).then(sales * (sales % 5 == 0))
    )
    edited_sales = first_edits.when((series == 4) & (age % 9 == 0)).then(-sales).otherwise(sales)
    is_absent = (series == 5) & (age != 10) | (series == 6) & (age < 70) | (series == 11) & (age > 3) | (series == 16)
    train = pl.read_csv(settings["train"], try_parse_dates=True)
    train.with_columns(sales=edited_sales).filter(~is_absent).write_csv(settings["train"])
    write_text(root / "competition/competition.toml", format_toml(settings))
    return Builder(Catalog(root))
