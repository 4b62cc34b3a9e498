"""`foldwise auto` against AutoGluon on simulated tables of 100 classes with 7 training rows each, under log loss.

The tables resemble that of Kaggle's Leaf Classification. DRAWS sets their number, TIME the seconds of `auto`, and
PRESETS those of AutoGluon, which gets 120 seconds. With an empty PRESETS, only `auto` runs.
"""

import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax

from benchmarks.arena import ARENA, run_auto
from benchmarks.measure import get_peer_python, print_table, run_command

DRAW_COUNT = int(os.environ.get("DRAWS", 3))
TIME_LIMIT_SECONDS = os.environ.get("TIME", "60")
PRESETS = os.environ.get("PRESETS", "medium_quality best_quality best_quality_v150").split()
PEER_SECONDS = 120
CLASS_COUNT, TRAIN_ROWS_PER_CLASS, TEST_ROWS_PER_CLASS = 100, 7, 10
_COLUMNS_PER_BLOCK = 64
_CLASSES_PER_FAMILY = 4
_FACTOR_COUNT = 12


def run_benchmark(work_directory: Path) -> None:
    rows = []
    for draw in range(DRAW_COUNT):
        # The parent directory's name selects the scorer.
        competition = write_competition(work_directory / "arena" / f"leaves-{draw}", draw)
        board_row, test_score = run_auto(competition, work_directory / "workspace", TIME_LIMIT_SECONDS)
        rows.append([board_row["score"], test_score, *(_run_autogluon(competition, preset) for preset in PRESETS)])
    labeled_rows = zip([*range(DRAW_COUNT), "mean"], [*rows, np.mean(rows, axis=0)], strict=True)
    header = ["draw", "out-of-fold", "test", *(f"AutoGluon {preset}" for preset in PRESETS)]
    print_table(header, [[label, *(f"{score:.4f}" for score in scores)] for label, scores in labeled_rows])


def simulate_leaves(class_count: int, rows_per_class: int, seed: int) -> pd.DataFrame:
    """Return `rows_per_class` rows for each of `class_count` classes, in the column `species`, drawn from `seed`.

    The 192 features are two sparse histograms and a smooth outline that grows with the leaf's size. Classes come in
    similar families, and differ in their spread, so they are neither Gaussian nor of equal covariance.
    """
    rng = np.random.default_rng(seed)
    labels = np.tile(np.arange(class_count), rows_per_class)
    spreads = np.exp(rng.normal(0, 0.2, class_count))[labels, None]

    def draw_factors(count: int) -> np.ndarray:
        family_means = rng.normal(size=(class_count, count))[np.arange(class_count) // _CLASSES_PER_FAMILY]
        class_means = 0.8 * family_means + 0.6 * rng.normal(size=(class_count, count))
        return class_means[labels] + 0.5 * spreads * rng.standard_t(8, (len(labels), count))

    def draw_histograms(total_count: int) -> np.ndarray:
        loadings = rng.normal(size=(_FACTOR_COUNT, _COLUMNS_PER_BLOCK)) * 0.8 ** np.arange(_FACTOR_COUNT)[:, None]
        logits = 0.6 * draw_factors(_FACTOR_COUNT) @ loadings + rng.normal(0, 0.7, _COLUMNS_PER_BLOCK)
        logits += 0.15 * rng.normal(size=(class_count, _COLUMNS_PER_BLOCK))[labels] + rng.normal(0, 0.3, logits.shape)
        return rng.multinomial(total_count, softmax(logits, axis=1)) / total_count

    frequencies = np.arange(_FACTOR_COUNT)[:, None] / 2
    angles = np.linspace(0, 2 * np.pi, _COLUMNS_PER_BLOCK, endpoint=False)
    log_radii = 0.3 * draw_factors(_FACTOR_COUNT) @ (np.cos(frequencies * angles) / (1 + frequencies) ** 1.5)
    outlines = 7e-4 * np.exp(log_radii + rng.normal(0, 0.02, log_radii.shape))
    blocks = {"margin": draw_histograms(512), "shape": outlines, "texture": draw_histograms(1_024)}
    table = pd.concat([pd.DataFrame(values).add_prefix(name) for name, values in blocks.items()], axis=1).round(7)
    return table.assign(species=[f"species_{label:03}" for label in labels])


def write_competition(output_directory: Path, seed: int) -> Path:
    """Write the table of `seed` into `output_directory`, in the layout of the arena, and return that directory."""
    table = simulate_leaves(CLASS_COUNT, TRAIN_ROWS_PER_CLASS + TEST_ROWS_PER_CLASS, seed)
    table.insert(0, "id", np.random.default_rng(seed).permutation(len(table)))
    train_row_count = CLASS_COUNT * TRAIN_ROWS_PER_CLASS
    train, test = table[:train_row_count].sort_values("id"), table[train_row_count:].sort_values("id")
    answers = pd.get_dummies(test.set_index("id")["species"], dtype=int)
    (output_directory / "data").mkdir(parents=True)
    train.to_csv(output_directory / "data/train.csv", index=False)
    test.drop(columns="species").to_csv(output_directory / "data/test.csv", index=False)
    (0 * answers + 1 / CLASS_COUNT).to_csv(output_directory / "data/sample_submission.csv")
    answers.to_csv(output_directory / "answers.csv")
    files = {"train": "train.csv", "test": "test.csv", "sample": "sample_submission.csv"}
    (output_directory / "about.json").write_text(json.dumps(files | {"targets": ["species"], "metric": "logloss"}))
    return output_directory


def _run_autogluon(competition: Path, preset: str) -> float:
    stdout = run_command(get_peer_python(), ARENA / "run_autogluon.py", competition, preset, PEER_SECONDS)
    return json.loads(stdout.splitlines()[-1])["score"]
