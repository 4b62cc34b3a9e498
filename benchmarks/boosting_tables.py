"""The tables of the benchmark `boosting`: two simulated ones, and three competitions."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from benchmarks.measure import SHARED_DIRECTORY
from foldwise.storage.columns import Column, Frame

# For each competition: its directory, and its training and test files. A file's first column is the id.
COMPETITIONS = {
    "churn": ("arena2/churn", "train.csv", "test.csv"),
    "otto": ("arena/otto", "train.csv", "test.csv"),
    "credit": ("arena/credit", "cs-training.csv", "cs-test.csv"),
}
LEVEL_COUNTS = [2, 3, 5, 8, 12, 30, 80, 200, 1_000, 20_000]


@dataclass(frozen=True)
class Table:
    """The float32 matrix `x`, whose first columns are codes below `level_counts`, and the classes `y`."""

    x: np.ndarray
    y: np.ndarray
    level_counts: list[int]

    @property
    def class_count(self) -> int:
        return int(self.y.max()) + 1

    def take_rows(self, rows: np.ndarray | slice) -> "Table":
        return Table(np.asfortranarray(self.x[rows]), self.y[rows], self.level_counts)

    def create_frame(self) -> Frame:
        """Return `x` as the input of a view."""
        columns = {f"x{index}": Column.from_numbers(values) for index, values in enumerate(self.x.T)}
        for index, level_count in enumerate(self.level_counts):
            columns[f"x{index}"] = Column("category", "", self.x[:, index].astype(np.int32), "int32", level_count)
        return Frame(columns, range(len(self.x)))


def simulate_numbers(row_count: int) -> Table:
    """Return 40 numbers, of which 25 act on the log odds through linear terms, curves and interactions."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((40, row_count), np.float32)
    log_odds = (rng.standard_normal(20) * 0.8 ** np.arange(20)).astype(np.float32) @ x[:20]
    log_odds += x[0] * x[20] + np.sin(2 * x[21]) + 0.5 * (x[22] ** 2 - 1) + (x[23] > 0.5) * x[24]
    return Table(x.T, (rng.logistic(size=row_count) < log_odds).astype(np.int64), [])


def simulate_categories(row_count: int) -> Table:
    """Return 10 categories with Zipf frequencies and 10 numbers. Levels shift the log odds and change some slopes."""
    rng = np.random.default_rng(0)
    numbers = rng.standard_normal((10, row_count), np.float32)
    log_odds = 0.6 * numbers[0] + 0.5 * np.sin(2 * numbers[1]) + 0.4 * numbers[2] * numbers[3] - 1
    codes = []
    for index, level_count in enumerate(LEVEL_COUNTS):
        frequencies = 1 / rng.permutation(np.arange(1, level_count + 1))
        codes.append(rng.choice(level_count, row_count, p=frequencies / frequencies.sum()))
        log_odds += rng.normal(0, 0.4, level_count)[codes[-1]]
        if index % 3 == 2:
            log_odds += rng.normal(0, 0.4, level_count)[codes[-1]] * numbers[4 + index // 3]
    log_odds += rng.normal(0, 0.4, (LEVEL_COUNTS[3], LEVEL_COUNTS[4]))[codes[3], codes[4]]
    numbers[0, rng.random(row_count) < 0.1] = np.nan
    x = np.vstack([np.array(codes, np.float32) + 1, numbers]).T
    y = (rng.logistic(size=row_count) < log_odds).astype(np.int64)
    return Table(x, y, [count + 1 for count in LEVEL_COUNTS])


def read_competition(name: str) -> tuple[Table, Table]:
    """Return the training rows and the test rows of the competition `name`, with its strings as categories."""
    directory_name, *file_names = COMPETITIONS[name]
    directory = SHARED_DIRECTORY / directory_name
    train, test = (
        pl.read_csv(directory / "data" / file_name, null_values=["NA", ""], infer_schema_length=None)
        for file_name in file_names
    )
    target = next(name for name in train.columns if name not in test.columns or test[name].is_null().all())
    answers = pl.read_csv(directory / "answers.csv")
    labels = pl.DataFrame({answers.columns[0]: test[:, 0]}).join(answers, answers.columns[0], maintain_order="left")
    test_y = labels[:, 1].to_numpy() if labels.width == 2 else labels[:, 1:].to_numpy().argmax(axis=1)
    y = np.concatenate([train[target].rank("dense").to_numpy().astype(np.int64) - 1, test_y])
    names = [name for name in train.columns[1:] if name != target]
    features = pl.concat([train[names], test[names]], how="vertical_relaxed")
    categories = features.select(pl.col(pl.String).rank("dense"))
    x = pl.DataFrame([*categories, *features.drop(categories.columns)]).cast(pl.Float32).to_numpy()
    table = Table(x, y, [int(codes.max()) + 1 for codes in categories])
    return table.take_rows(slice(len(train))), table.take_rows(slice(len(train), None))
