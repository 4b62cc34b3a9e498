"""A simulated competition with related tables, and slow reference implementations of their aggregates."""

import numpy as np
import pandas as pd
from scipy import stats

START = pd.Timestamp("2024-01-01")
DAY = pd.Timedelta(days=1)
TABLES = {
    "orders": {"path": "orders.csv", "on": "customer"},
    "items": {"path": "items.csv", "on": "order", "parent": "orders", "weight": "quantity"},
    "products": {"path": "products.csv", "on": "product", "parent": "items"},
    "customers": {"path": "customers.csv", "on": "customer"},
    "alerts": {"path": "alerts.csv", "on": "region", "parent": "customers"},
}


def simulate_tables(seed=0):
    """Return the main table and the side tables. Main rows share keys, times tie, and any value may be missing."""
    rng = np.random.default_rng(seed)

    def draw(choices, count, missing_share=0.08):
        return pd.Series(rng.choice(choices, count)).mask(rng.random(count) < missing_share)

    def draw_times(count):
        return START + draw(np.arange(0, 60, 0.5), count) * DAY

    def name_levels(prefix, count):
        return [f"{prefix}{number}" for number in range(count)]

    main = {"id": range(60), "customer": draw(name_levels("c", 12), 60), "date": draw_times(60)}
    orders = {"order": name_levels("o", 150), "customer": draw(name_levels("c", 10), 150), "placed": draw_times(150)}
    orders |= {"amount": draw(np.arange(-5, 15) / 4, 150), "status": draw(["paid", "open", "a b=c"], 150)}
    items = {"order": draw(name_levels("o", 160), 300), "shipped": draw_times(300), "quantity": draw([1, 2, 3], 300)}
    items |= {"product": draw(name_levels("p", 9), 300), "price": draw(np.arange(40) / 2, 300)}
    products = {"product": name_levels("p", 7), "mass": draw(np.arange(9.0), 7), "aisle": draw(["x", "y"], 7, 0)}
    customers = {"customer": name_levels("c", 11), "region": draw(name_levels("r", 4), 11)}
    alerts = {"region": draw(name_levels("r", 3), 40), "raised": draw_times(40), "level": draw(np.arange(5.0), 40)}
    tables = {"main": main | {"y": rng.integers(0, 2, 60)}, "orders": orders, "items": items, "products": products}
    tables |= {"customers": customers, "alerts": alerts}
    return {name: pd.DataFrame(columns) for name, columns in tables.items()}


def write_tables(project, tables, specs=None, test_row_count=15, **settings):
    """Write `tables` as a competition whose side tables have the settings `specs`."""
    specs = specs or TABLES
    for name in specs:
        project.write_file(f"competition/{name}.csv", tables[name])
    return project.write_competition(tables["main"], test_row_count, tables=specs, **settings)


def join_path(tables, name):
    """Return the rows of the table `name` with their `customer`, `time` and `weight`, oldest first."""

    def join(left, right, key):
        return left.dropna(subset=key).merge(right, on=key)

    if name == "alerts":
        rows, time_names = join(tables["customers"], tables["alerts"], "region"), ["raised"]
    elif name == "orders":
        rows, time_names = tables["orders"], ["placed"]
    else:
        rows, time_names = join(tables["orders"], tables["items"], "order"), ["placed", "shipped"]
        rows = rows.merge(tables["products"], "inner" if name == "products" else "left", "product")
    weights = rows["quantity"].fillna(1).astype(int) if "quantity" in rows else 1
    rows = rows.assign(time=rows[time_names].max(axis=1, skipna=False), weight=weights)
    return rows.sort_values("time", kind="stable")


def select_history(rows, main_row, window=None):
    """Return those of `rows` that count for `main_row`, within `window`: a number of days, or `("last", count)`."""
    rows = rows[(rows["customer"] == main_row.customer) & (rows["time"] < main_row.date)]
    if isinstance(window, tuple):
        return rows.tail(window[1])
    return rows[rows["time"] >= main_row.date - window * DAY] if window else rows


def compute_statistic(stat, values, weights, times):
    """Return `stat` of the present `values` at `times`, each repeated as often as its entry of `weights`."""
    values, times = np.repeat(values, weights), np.repeat(times, weights)
    if stat in ("count", "sum", "distinct"):
        return {"count": len, "sum": sum, "distinct": lambda values: len(set(values))}[stat](values)
    if len(values) < {"std": 2, "skew": 3}.get(stat, 1):
        return np.nan
    if stat == "trend":
        return np.polyfit(times - times[0], values, 1)[0] if np.ptp(times) else np.nan
    if stat == "skew":
        return stats.skew(values, bias=False) if np.ptp(values) else 0
    if stat == "mode":
        levels, counts = np.unique(values, return_counts=True)
        return levels[counts.argmax()]
    if stat in ("first", "last"):
        return values[0 if stat == "first" else -1]
    if stat[0] == "q":
        return np.quantile(values, int(stat[1:]) / 100)
    return np.std(values, ddof=1) if stat == "std" else getattr(np, "ptp" if stat == "range" else stat)(values)


def summarize_rows(rows, column, stat):
    """Return `stat` of `column` in `rows`, a result of `select_history`."""
    is_present, weights = rows[column].notna().to_numpy(), rows["weight"].to_numpy()
    if stat == "missing":
        return weights[~is_present].sum()
    days = (rows["time"].to_numpy() - START.to_numpy()) / np.timedelta64(1, "D")
    return compute_statistic(stat, rows[column].to_numpy()[is_present], weights[is_present], days[is_present])
