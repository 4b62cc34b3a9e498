"""`auto` on simulated competitions with side tables, against LightGBM on one level of aggregates.

Each has planted signals, so the best possible score is known. ROWS sets the number of main rows, and TIME the seconds
of each `auto` call.
"""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import print_table
from foldwise import Workspace
from foldwise.config import Settings
from foldwise.config.toml_files import format_toml

ROW_COUNT = int(os.environ.get("ROWS", 16_000))
AUTO_SECONDS = float(os.environ.get("TIME", 60))
_DAY = np.timedelta64(1, "D")
_START = np.datetime64("2024-01-01")


@dataclass(frozen=True)
class Simulation:
    """A competition.

    Attributes:
        main: The main rows. The last quarter are the test rows.
        log_odds: The true log odds of each main row.
        side_tables: The side tables by name.
        settings: The keys of competition.toml that describe the relations and the validation.
        child_rows: The rows of the first child that count for each main row, with that row's `id`.
    """

    main: pl.DataFrame
    log_odds: np.ndarray
    side_tables: dict[str, pl.DataFrame]
    settings: Settings
    child_rows: pl.DataFrame


def run_benchmark(work_directory: Path) -> None:
    from sklearn.metrics import roc_auc_score

    logging.disable(logging.INFO)
    rows: list[list[object]] = []
    for name, simulate in SIMULATORS.items():
        simulation, root = simulate(np.random.default_rng(0), ROW_COUNT), work_directory / name
        y_true, train_count = write_workspace(root, simulation), ROW_COUNT * 3 // 4
        score = Workspace(root).auto(AUTO_SECONDS).set_index("name")["score"]["auto"]
        predictions = [
            pl.read_csv(root / "submissions/auto.csv")["y"],
            _predict_from_flat_aggregates(simulation, y_true[:train_count]),
            simulation.log_odds[train_count:],
        ]
        scores = [score, *(roc_auc_score(y_true[train_count:], values) for values in predictions)]
        rows.append([name, *(f"{value:.4f}" for value in scores)])
    print_table(["AUC", "`auto`, board", "`auto`, test", "flat aggregates, test", "best possible, test"], rows)


def write_workspace(root: Path, simulation: Simulation) -> np.ndarray:
    """Write `simulation` as a workspace at `root`, and return the labels of all its main rows."""
    directory, main = root / "competition", simulation.main
    directory.mkdir(parents=True)
    y_true = (np.random.default_rng(1).logistic(size=len(main)) < simulation.log_odds).astype(int)
    train_count = len(main) * 3 // 4
    tables = {"train": main.with_columns(y=y_true)[:train_count], "test": main[train_count:]}
    for name, table in (tables | simulation.side_tables).items():
        table.write_csv(directory / f"{name}.csv")
    settings = {"train": "train.csv", "test": "test.csv", "id": "id", "target": "y", "metric": "auc"}
    (directory / "competition.toml").write_text(format_toml(settings | simulation.settings))
    return y_true


def simulate_transactions(rng: np.random.Generator, row_count: int) -> Simulation:
    """Simulate dated offers to customers, whose earlier purchases of products matter."""
    customer_count, purchase_count = row_count // 3, 12 * row_count
    signup_dates = _START - rng.integers(900, size=customer_count) * _DAY
    customers = pl.DataFrame({"customer": np.arange(customer_count), "signup": signup_dates})
    departments = rng.choice(list("abcdefgh"), 500)
    products = pl.DataFrame({"product": np.arange(500), "department": departments, "margin": rng.random(500).round(2)})
    purchases = {
        "customer": _sample_skewed_ids(rng, customer_count, purchase_count),
        "day": _START + rng.integers(540, size=purchase_count) * _DAY,
        "product": _sample_skewed_ids(rng, 500, purchase_count),
        "amount": rng.lognormal(3, 1, purchase_count).round(2),
        "channel": rng.choice(["shop", "web", "phone"], purchase_count, p=[0.6, 0.3, 0.1]),
    }
    dates = np.sort(_START + rng.integers(180, 540, size=row_count) * _DAY)
    main = pl.DataFrame({"customer": rng.integers(customer_count, size=row_count), "date": dates}).with_row_index("id")
    earlier = main.join(pl.DataFrame(purchases), "customer").filter(pl.col("day") < pl.col("date"))
    age = (pl.col("date") - pl.col("day")).dt.total_days()
    signals = {
        "recency": -age.min().log(),
        "recent_department": ((age < 75) & (pl.col("department") == "c")).sum().sqrt(),
        "web_amount": pl.col("amount").filter(pl.col("channel") == "web").log().mean(),
        "last_margin": pl.col("margin").sort_by("day").tail(4).mean(),
    }
    log_odds = _sum_signals(main, earlier.join(products, "product"), signals)
    log_odds += (dates - signup_dates[main["customer"]] < 500 * _DAY) - 0.3
    tables = {
        "customers": {"path": "customers.csv", "on": "customer"},
        "purchases": {"path": "purchases.csv", "on": "customer"},
        "products": {"path": "products.csv", "on": "product", "parent": "purchases"},
    }
    settings = {"validation": {"scheme": "time", "column": "date"}, "tables": tables}
    side_tables = {"customers": customers, "purchases": pl.DataFrame(purchases), "products": products}
    return Simulation(main, log_odds, side_tables, settings, earlier.with_columns(day=age).drop("customer", "date"))


def simulate_loans(rng: np.random.Generator, row_count: int) -> Simulation:
    """Simulate applicants with a one-to-one table, earlier loans with many noise columns, and those loans' payments."""
    loan_count, payment_count = 3 * row_count, 24 * row_count
    main = pl.DataFrame({"income": rng.normal(size=row_count).round(3)}).with_row_index("id")
    scores = pl.DataFrame(rng.normal(size=(row_count, 5)).round(3)).with_row_index("id").sample(fraction=0.7, seed=0)
    loans = pl.DataFrame(rng.normal(size=(loan_count, 25)).round(3)).with_row_index("loan")
    statuses = rng.choice(["closed", "active", "refused"], loan_count, p=[0.6, 0.3, 0.1])
    loans = loans.with_columns(id=rng.integers(row_count, size=loan_count, dtype=np.uint32), status=statuses)
    due = rng.lognormal(5, 1, payment_count).round()
    payments = pl.DataFrame({"loan": rng.integers(loan_count, size=payment_count, dtype=np.uint32), "due": due})
    shortfalls = (rng.random(payment_count) < 0.02) * rng.integers(60, size=payment_count)
    payments = payments.with_columns(paid=due - shortfalls, days=-rng.integers(1, 2_000, size=payment_count))
    signals = {
        "refusals": (pl.col("status") == "refused").mean(),
        "active_debt": pl.col("column_2").filter(pl.col("status") == "active").sum(),
        "largest": pl.col("column_20").max(),
    }
    log_odds = _sum_signals(main, loans, signals) + 0.5 * main["income"].to_numpy()
    log_odds += _sum_signals(main, payments.join(loans, "loan"), {"shortfall": (pl.col("due") - pl.col("paid")).max()})
    log_odds += _sum_signals(main, scores, {"score": pl.col("column_1").first()})
    tables = {
        "scores": {"path": "scores.csv", "on": "id"},
        "loans": {"path": "loans.csv", "on": "id"},
        "payments": {"path": "payments.csv", "on": "loan", "parent": "loans", "time": "days", "cutoff": 0},
    }
    side_tables = {"scores": scores, "loans": loans, "payments": payments}
    return Simulation(main, log_odds - 2, side_tables, {"tables": tables}, loans.drop("loan"))


def simulate_sessions(rng: np.random.Generator, row_count: int) -> Simulation:
    """Simulate sessions that have nothing but their clicks on many pages, each of which has a small effect."""
    click_count, page_count = 10 * row_count, 3_000
    main, sessions = pl.DataFrame({"id": np.arange(row_count)}), rng.integers(row_count, size=click_count)
    seconds = 600 * sessions + rng.exponential(rng.lognormal(4, 0.5, row_count)[sessions]).astype(int)
    pages = _sample_skewed_ids(rng, page_count, click_count)
    actions = rng.choice(["view", "search", "cart"], click_count, p=[0.7, 0.2, 0.1])
    times = _START.astype("datetime64[ms]") + seconds * np.timedelta64(1, "s")
    clicks = pl.DataFrame({"id": sessions, "time": times, "page": pages, "action": actions})
    signals = {
        "pages": pl.col("effect").sum(),
        "last_action": pl.col("action").sort_by("time").last() == "cart",
        "duration": (pl.col("time").max() - pl.col("time").min()).dt.total_seconds().log1p(),
    }
    log_odds = 1.4 * _sum_signals(main, clicks.with_columns(effect=rng.normal(size=page_count)[pages]), signals)
    settings = {"tables": {"clicks": {"path": "clicks.csv", "on": "id"}}}
    return Simulation(main, log_odds, {"clicks": clicks}, settings, clicks.with_columns(time=seconds))


SIMULATORS: dict[str, Callable[[np.random.Generator, int], Simulation]] = {
    "transactions": simulate_transactions,
    "loans": simulate_loans,
    "sessions": simulate_sessions,
}


def _sample_skewed_ids(rng: np.random.Generator, id_count: int, size: int) -> np.ndarray:
    weights = rng.lognormal(0, 1.2, id_count)
    return rng.choice(id_count, size, p=weights / weights.sum())


def _sum_signals(main: pl.DataFrame, rows: pl.DataFrame, signals: dict[str, pl.Expr]) -> np.ndarray:
    """Return the sum of the standardized aggregations `signals` of `rows`, for each row of `main`."""
    joined = main.select("id").join(rows.group_by("id").agg(**signals), "id", "left", maintain_order="left")
    values = joined.drop("id").cast(pl.Float64).to_numpy()
    return 0.6 * np.nan_to_num((values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0)).sum(axis=1)


def _predict_from_flat_aggregates(simulation: Simulation, y_train: np.ndarray) -> np.ndarray:
    import lightgbm

    rows = simulation.child_rows.to_dummies(pl.selectors.string())
    values = pl.exclude("id")
    statistics = [getattr(values, name)().name.suffix(f"_{name}") for name in ("mean", "sum", "min", "max")]
    table = simulation.main.join(rows.group_by("id").agg(pl.len(), *statistics), "id", "left", maintain_order="left")
    x = table.drop("id").select(pl.all().to_physical().cast(pl.Float64)).to_numpy()
    params = {"objective": "binary", "learning_rate": 0.03, "num_leaves": 15, "feature_fraction": 0.5, "verbose": -1}
    return np.asarray(
        lightgbm.train(params, lightgbm.Dataset(x[: len(y_train)], y_train), 250).predict(x[len(y_train) :])
    )
