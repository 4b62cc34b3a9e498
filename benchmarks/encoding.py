"""Cross-fitted target encoding of 1M simulated rows and 50 columns, against scikit-learn's TargetEncoder."""

from pathlib import Path

import numpy as np
import polars as pl
from sklearn.preprocessing import TargetEncoder

from benchmarks.measure import delete_outputs, measure_median_durations, print_table
from foldwise.config.toml_files import format_toml
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.features.recipe import RecipeLoader
from foldwise.storage.atomic import write_text

TRAIN_ROW_COUNT, VALID_ROW_COUNT, COLUMN_COUNT = 1_000_000, 250_000, 50


def run_benchmark(work_directory: Path) -> None:
    rng, row_count = np.random.default_rng(0), TRAIN_ROW_COUNT + VALID_ROW_COUNT
    level_counts = np.geomspace(10, 100_000, COLUMN_COUNT).astype(int)
    table = pl.DataFrame({f"c{count}": (count * rng.random(row_count) ** 2).astype(np.int32) for count in level_counts})
    labels = rng.integers(0, 2, row_count)
    settings = {
        "train": "t.parquet",
        "target": "y",
        "metric": "auc",
        "columns": dict.fromkeys(table.columns, "category"),
        "validation": {"scheme": "holdout"},
    }
    write_text(work_directory / "competition/competition.toml", format_toml(settings))
    table.with_columns(y=labels).write_parquet(work_directory / "competition/t.parquet")
    codes = table.to_numpy()

    def run_foldwise() -> None:
        builder = Builder(Catalog(work_directory))
        recipes = RecipeLoader(builder.competition, {"encoded": {"step": [{"use": "target_encode"}]}})
        builder.datasets.get_dataset(recipes.get_recipe("encoded"), builder.competition.folds.splits[0])

    def run_sklearn() -> None:
        encoder = TargetEncoder(smooth=10.0, target_type="binary")
        encoder.fit_transform(codes[:TRAIN_ROW_COUNT], labels[:TRAIN_ROW_COUNT])
        encoder.transform(codes[TRAIN_ROW_COUNT:])

    functions = {"foldwise": run_foldwise, "scikit-learn": run_sklearn}
    durations = measure_median_durations(functions, setup=lambda: delete_outputs(work_directory, ".cache/steps"))
    speedup = durations["scikit-learn"] / durations["foldwise"]
    print_table([*durations, "ratio"], [[*(f"{duration:.2f} s" for duration in durations.values()), f"{speedup:.1f}x"]])
