"""Small simulated competitions that contain the edge cases of real data."""

from pathlib import Path

import numpy as np
import polars as pl

from foldwise.config import Settings
from foldwise.config.toml_files import format_toml
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.storage.atomic import write_text

TRAIN_ROW_COUNT, ROW_COUNT = 600, 720
SPECIAL_NAME_NUMERIC_COLUMN, SPECIAL_NAME_CATEGORICAL_COLUMN = 'größe [m], "net"', "色: a|b {0}"
TARGETS = {"binary": "won", "multiclass": "grade", "multilabel": ["won", "large"], "regression": "value"}
"""The `target` setting for each problem type."""
TARGET_COLUMNS = ["won", "grade", "large", "value"]


def create_edge_case_table() -> pl.DataFrame:
    """Return the training rows followed by the test rows, with a target for every problem type.

    The table has missing, extreme and infinite numbers, empty, constant and duplicate columns, special characters in
    names and levels, levels that occur only in test, and a class with one row.
    """
    rng = np.random.default_rng(0)
    sizes, color_codes = rng.normal(size=ROW_COUNT), rng.integers(0, 4, ROW_COUNT)
    signal = 2 * sizes + 1.5 * (color_codes - 1.5) + rng.normal(0, 0.5, ROW_COUNT)
    grades = np.array(["low", "mid", "top"], object)[np.digitize(signal, [-1, 1])]
    grades[TRAIN_ROW_COUNT - 5] = "lone"
    shops = rng.integers(0, 60, ROW_COUNT)
    shops[TRAIN_ROW_COUNT::2] += 100
    noise = rng.normal(size=ROW_COUNT)
    noise[[3, 9, 470, TRAIN_ROW_COUNT + 3, TRAIN_ROW_COUNT + 9]] = np.inf, 1e39, -1e300, -np.inf, 1.7e308
    colors = pl.Series(["r: 1", "g|2", "b 3", "'k'"]).gather(color_codes)
    words = ["plain", "fine", "good", "grand"]
    columns = {
        "id": [f"r{row}" for row in range(ROW_COUNT)],
        "when": np.datetime64("2024-01-01", "us") + np.arange(ROW_COUNT) * np.timedelta64(1, "h"),
        SPECIAL_NAME_NUMERIC_COLUMN: pl.Series(sizes).scatter(np.arange(0, ROW_COUNT, 25), None),
        SPECIAL_NAME_CATEGORICAL_COLUMN: colors.scatter(np.arange(1, ROW_COUNT, 40), None),
        "shop": [f"s{number}" for number in shops],
        "noise": noise,
        "flag_a": (color_codes == 0).astype(int),
        "flag_b": (color_codes == 1).astype(int),
        "twin": noise,
        "constant": 7,
        "empty": pl.Series([None] * ROW_COUNT, dtype=pl.Float64),
        "note": [f"a {words[code]} thing number {row}" for row, code in enumerate(color_codes)],
        "won": np.where(signal > 0, "yes", "no"),
        "grade": grades.astype(str),
        "large": np.where(sizes > 0.5, "yes", "no"),
        "value": 1_000 + 50 * signal,
    }
    return pl.DataFrame(columns)


def create_edge_case_ratings() -> pl.DataFrame:
    """Return ratings with a missing user, repeated pairs, and users and items that occur only in test."""
    rng = np.random.default_rng(0)
    users, items = rng.integers(0, 20, (2, ROW_COUNT))
    users[TRAIN_ROW_COUNT::9] += 20
    items[TRAIN_ROW_COUNT::7] += 20
    signal = rng.normal(size=40)[users] + rng.normal(size=40)[items] + rng.normal(0, 0.4, ROW_COUNT)
    table = create_edge_case_table().select("id", "when", "noise", *TARGET_COLUMNS[:-1])
    return table.with_columns(user=pl.Series(users).scatter(5, None), item=items, value=1_000 + 50 * signal)


def _create_side_table() -> pl.DataFrame:
    """Return several rows for most shops of `create_edge_case_table`, within its times, with missing values."""
    rng, row_count = np.random.default_rng(1), 300
    columns = {
        "shop": [f"s{number}" for number in rng.choice([*range(50), *range(100, 120)], row_count)],
        "seen": np.datetime64("2024-01-01", "us") + rng.integers(ROW_COUNT, size=row_count) * np.timedelta64(1, "h"),
        "amount": pl.Series(rng.normal(20, 5, row_count)).scatter(np.arange(0, row_count, 11), None),
        "kind": pl.Series(rng.choice(["web", "store", "phone"], row_count)).scatter(np.arange(1, row_count, 13), None),
    }
    return pl.DataFrame(columns)


def write_workspace(root: Path, table: pl.DataFrame, problem_type: str, validation: Settings) -> Builder:
    """Write a competition and return its builder.

    Args:
        root: The workspace directory.
        table: The result of `create_edge_case_table` or `create_edge_case_ratings`.
        problem_type: A key of `TARGETS`.
        validation: The `[validation]` table.
    """
    (root / "competition").mkdir(parents=True, exist_ok=True)
    table[:TRAIN_ROW_COUNT].write_csv(root / "competition/train.csv")
    table[TRAIN_ROW_COUNT:].drop(TARGET_COLUMNS).write_csv(root / "competition/test.csv")
    settings: Settings = {"train": "train.csv", "test": "test.csv", "id": "id", "target": TARGETS[problem_type]}
    settings["metric"] = "rmse" if problem_type == "regression" else "logloss"
    settings["exclude"] = [name for name in TARGET_COLUMNS if name not in TARGETS[problem_type]]
    settings["columns"] = {role: role for role in ("user", "item") if role in table}
    if "shop" in table:
        _create_side_table().write_csv(root / "competition/visits.csv")
        settings["tables"] = {"visits": {"path": "visits.csv", "on": "shop"}}
    write_text(root / "competition/competition.toml", format_toml(settings | {"validation": validation}))
    return Builder(Catalog(root))
