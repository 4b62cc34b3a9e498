"""A simulated competition of each type, in the files that Kaggle would publish.

Each function writes `train.csv`, `test.csv` and a sample submission to `directory`, for `row_count` training rows and a
quarter as many test rows. It returns the settings that a user would pass to `init`.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.text_pairs import simulate_pairs
from benchmarks.wide import simulate_table
from foldwise.competition.forecast.simulate import PanelSimulator

Settings = dict[str, object]

_CLASS_NAMES = ["ash", "beech", "cedar", "elm", "fir"]
_ITEMS_PER_QUERY = 20
_WIDE_ROW_COUNT = 400


def _simulate_rows(row_count: int) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the training and test rows, with an id, ten numbers and a category, and a noisy function of them."""
    rng, total_count = np.random.default_rng(0), row_count + row_count // 4
    numbers, levels = rng.normal(size=(10, total_count)).round(4), rng.integers(0, 8, total_count)
    columns = {f"n{index}": column for index, column in enumerate(numbers)}
    table = pl.DataFrame({"id": np.arange(total_count), **columns, "shop": "shop-" + pl.Series(levels).cast(str)})
    return table, numbers[0] + numbers[1] * numbers[2] + 0.2 * levels + rng.normal(-0.7, 1, total_count)


def _write_files(directory: Path, train: pl.DataFrame, test: pl.DataFrame, sample: pl.DataFrame) -> None:
    directory.mkdir(parents=True)
    for name, table in {"train": train, "test": test, "sample_submission": sample}.items():
        table.write_csv(directory / f"{name}.csv")


def write_joined_id(directory: Path, row_count: int) -> Settings:
    table, signal = _simulate_rows(row_count)
    ids = np.random.default_rng(1).permutation(len(table))
    table = table.drop("id").with_columns(region=ids % 50, unit=ids // 50)
    test = table[row_count:]
    sample = test.select(Id=pl.format("{}_{}", "region", "unit"), y=0.0)
    _write_files(directory, table.with_columns(y=signal.round(4))[:row_count], test, sample)
    return {"metric": "mae"}


def write_labels_file(directory: Path, row_count: int) -> Settings:
    table, signal = _simulate_rows(row_count)
    labels = table.select("id", y=(signal > 0).astype(int))[:row_count]
    _write_files(directory, table[:row_count], table[row_count:], table[row_count:].select("id", y=0.5))
    labels.sample(fraction=1, shuffle=True, seed=0).write_csv(directory / "train_labels.csv")
    return {"metric": "auc"}


def write_long_submission(directory: Path, row_count: int) -> Settings:
    table, signal = _simulate_rows(row_count)
    labels = pl.Series(_CLASS_NAMES).gather(np.clip(signal.round() + 2, 0, 4).astype(int))
    pairs = table[row_count:].select("id").join(pl.DataFrame({"species": _CLASS_NAMES}), how="cross")
    sample = pairs.select(row_id=pl.format("{}_{}", "id", "species"), probability=0.2)
    _write_files(directory, table.with_columns(species=labels)[:row_count], table[row_count:], sample)
    return {"metric": "logloss"}


def write_multilabel(directory: Path, row_count: int) -> Settings:
    table, signal = _simulate_rows(row_count)
    labels = {name: (signal + table[f"n{index}"] > 1).cast(int) for index, name in enumerate(_CLASS_NAMES)}
    sample = table[row_count:].select("id", **dict.fromkeys(labels, 0.5))
    _write_files(directory, table.with_columns(**labels)[:row_count], table[row_count:], sample)
    return {"metric": "auc"}


def write_ordinal(directory: Path, row_count: int) -> Settings:
    table, signal = _simulate_rows(row_count)
    train = table.with_columns(grade=np.clip(signal.round() + 3, 1, 6).astype(int))[:row_count]
    _write_files(directory, train, table[row_count:], table[row_count:].select("id", grade=3))
    return {"metric": "qwk"}


def write_quantiles(directory: Path, row_count: int) -> Settings:
    table, signal = _simulate_rows(row_count)
    sample = table[row_count:].select("id", q05=0.0, q50=0.0, q95=0.0)
    _write_files(directory, table.with_columns(y=signal.round(4))[:row_count], table[row_count:], sample)
    return {"metric": "pinball"}


def write_survival(directory: Path, row_count: int) -> Settings:
    table, signal = _simulate_rows(row_count)
    times, limits = np.exp(-signal / 2), np.random.default_rng(1).exponential(3, len(table))
    train = table.with_columns(time=np.minimum(times, limits).round(4) + 0.01, event=(times < limits).astype(int))
    _write_files(directory, train[:row_count], table[row_count:], table[row_count:].select("id", risk=0.0))
    return {"metric": "concordance"}


def write_ranking(directory: Path, row_count: int) -> Settings:
    table, signal = _simulate_rows(row_count)
    ids = {"query_id": pl.col("id") // _ITEMS_PER_QUERY, "item_id": pl.format("item{}", "id")}
    table = table.with_columns(**ids).drop("id")
    train = table.with_columns(relevance=np.clip(signal.round(), 0, 3).astype(int))[:row_count]
    sample = table[row_count:].group_by("query_id", maintain_order=True).agg(pl.col("item_id").str.join(" "))
    _write_files(directory, train, table[row_count:], sample)
    return {"metric": "ndcg@10"}


def write_forecast(directory: Path, row_count: int) -> Settings:
    PanelSimulator(2, max(row_count // 1_000, 1), period_count=500, has_covariates=True).write_files(directory)
    (directory / "answers.csv").unlink()
    return {"metric": "rmse"}


def write_side_tables(directory: Path, row_count: int) -> Settings:
    """Write customers, five times as many dated orders, and a lookup of products."""
    (table, signal), rng = _simulate_rows(row_count), np.random.default_rng(1)
    first_day, order_count = np.datetime64("2024-01-01"), 5 * len(table)
    table = table.rename({"id": "customer_id"}).with_columns(date=first_day + rng.integers(60, 260, len(table)))
    train = table.with_columns(y=(signal > 0).astype(int))[:row_count]
    _write_files(directory, train, table[row_count:], table[row_count:].select("customer_id", y=0.5))
    orders = {
        "customer_id": rng.integers(len(table), size=order_count),
        "product_id": rng.integers(1_000, 1_500, order_count),
        "ordered": first_day + rng.integers(0, 200, order_count),
        "amount": rng.gamma(2, 20, order_count).round(2),
    }
    pl.DataFrame(orders).write_csv(directory / "orders.csv")
    products = {"product_id": np.arange(1_000, 1_500), "aisle": rng.choice(_CLASS_NAMES, 500)}
    pl.DataFrame(products).write_csv(directory / "products.csv")
    return {"metric": "auc"}


def write_text_pairs(directory: Path, row_count: int) -> Settings:
    table = simulate_pairs(row_count + row_count // 4).select("first", "second", "y").with_row_index("id")
    _write_files(directory, table[:row_count], table[row_count:].drop("y"), table[row_count:].select("id", y=0.5))
    return {"metric": "logloss"}


def write_wide_table(directory: Path, row_count: int) -> Settings:
    """Write a fixed number of rows instead, with a column for every ten of `row_count`."""
    table = simulate_table(_WIDE_ROW_COUNT * 5 // 4, row_count // 10, "sparse")[0].with_row_index("id")
    test = table[_WIDE_ROW_COUNT:]
    _write_files(directory, table[:_WIDE_ROW_COUNT], test.drop("y"), test.select("id", y=0.5))
    return {"metric": "auc"}


WRITERS: dict[str, Callable[[Path, int], Settings]] = {
    "joined_id": write_joined_id,
    "labels_file": write_labels_file,
    "long_submission": write_long_submission,
    "multilabel": write_multilabel,
    "ordinal": write_ordinal,
    "quantiles": write_quantiles,
    "survival": write_survival,
    "ranking": write_ranking,
    "forecast": write_forecast,
    "side_tables": write_side_tables,
    "text_pairs": write_text_pairs,
    "wide_table": write_wide_table,
}
