"""The time of each text pair step on simulated pairs of questions. ROWS sets their number, by default Quora's."""

import os
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.measure import delete_outputs, print_table
from foldwise.config.toml_files import format_toml
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Catalog
from foldwise.features.recipe import RecipeLoader
from foldwise.storage.atomic import write_text

ROW_COUNT = int(os.environ.get("ROWS", 400_000))
WARM_UP_ROW_COUNT, VOCABULARY_SIZE, GROUP_SIZE = 1_000, 100_000, 50
STEPS = {
    "`text_similarity`, words": {"use": "text_similarity"},
    "`text_similarity`, characters": {"use": "text_similarity", "unit": "character"},
    "`edit_similarity`": {"use": "edit_similarity"},
    "`pair_tfidf`": {"use": "pair_tfidf"},
    "`pair_graph`": {"use": "pair_graph"},
    f"`group_similarity`, groups of {GROUP_SIZE}": {"use": "group_similarity", "columns": "second", "by": "group"},
    "`group_similarity`, one group": {"use": "group_similarity", "columns": "second", "by": "constant"},
}


def run_benchmark(work_directory: Path) -> None:
    _measure_steps(work_directory / "warm-up", WARM_UP_ROW_COUNT)
    durations = _measure_steps(work_directory / "timed", ROW_COUNT)
    print_table(["step", "CPU time"], [[label, f"{seconds:.1f} s"] for label, seconds in durations.items()])


def simulate_pairs(row_count: int) -> pl.DataFrame:
    """Return `row_count` pairs of 5 to 17 words, with Zipf's frequencies. A duplicate keeps more of the first's."""
    rng, alphabet = np.random.default_rng(0), np.array(list("abcdefghijklmnoprstuvy"))
    letters = pl.Series(alphabet[rng.integers(len(alphabet), size=(VOCABULARY_SIZE, 8))].view("U8")[:, 0])
    vocabulary = letters.str.head(pl.Series(rng.integers(2, 8, VOCABULARY_SIZE)))
    rows = np.arange(row_count).repeat(rng.integers(5, 18, row_count))
    weights, labels = 1 / np.arange(2.7, VOCABULARY_SIZE + 2.7), rng.integers(0, 2, row_count)
    first, second = rng.choice(VOCABULARY_SIZE, (2, len(rows)), p=weights / weights.sum())
    second = np.where(rng.random(len(rows)) < 0.4 + 0.2 * labels[rows], first, second)
    words = pl.DataFrame({"row": rows, "first": vocabulary.gather(first), "second": vocabulary.gather(second)})
    table = words.group_by("row", maintain_order=True).agg(pl.all().str.join(" "))
    return table.select("first", "second", group=pl.col("row") // GROUP_SIZE, constant=0, y=pl.Series(labels))


def _measure_steps(workspace: Path, row_count: int) -> dict[str, float]:
    roles = {"first": "text", "second": "text", "group": "category", "constant": "category"}
    settings = {"train": "t.parquet", "target": "y", "metric": "logloss", "columns": roles}
    write_text(workspace / "competition/competition.toml", format_toml(settings))
    simulate_pairs(row_count).write_parquet(workspace / "competition/t.parquet")
    builder, durations = Builder(Catalog(workspace)), {}
    split = builder.competition.folds.splits[0]
    for label, step in STEPS.items():
        recipe = RecipeLoader(builder.competition, {"pairs": {"step": [step]}}).get_recipe("pairs")
        start_time = time.process_time()
        builder.datasets.get_dataset(recipe, split)
        durations[label] = time.process_time() - start_time
        delete_outputs(workspace, ".cache/steps")
    return durations
