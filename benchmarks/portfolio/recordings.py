"""The recorded runs of one table: `DIRECTORY/TABLE/table.npz`, and `recorded/NAME.npz` for each configuration."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score

from foldwise.auto.quadratic_blend import compute_residuals, convert_to_scores, factor_residuals, fit_blend_weights
from foldwise.storage.atomic import write_atomically

TIME_LIMIT_SECONDS = 60
REFERENCE_NAME = "scout"
_CROSS_FIT_BLOCK_COUNT = 5


@dataclass(frozen=True)
class RecordedRun:
    """One configuration on one table. Durations are CPU seconds, scaled from the recorded folds to all of them.

    Attributes:
        settings: Its model file.
        request: What was asked for. Another request under the same name is recorded again.
        fit_seconds: The duration of the fits and of their predictions.
        recipe_seconds: The duration of building its features, which is 0 if they were cached.
        estimated_seconds: What `auto` estimated for both.
        round_count: The mean number of rounds that early stopping chose.
    """

    settings: dict
    request: str
    fit_seconds: float
    recipe_seconds: float
    estimated_seconds: float
    round_count: float


def write_arrays(path: Path, metadata: dict, **arrays: np.ndarray) -> None:
    """Write `metadata` and `arrays` to `path` atomically."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, metadata=json.dumps(metadata), **arrays)


def read_metadata(path: Path) -> dict:
    """Return the metadata that `write_arrays` wrote to `path`."""
    with np.load(path) as arrays:
        return json.loads(arrays["metadata"].item())


def write_run(directory: Path, name: str, run: RecordedRun, predictions: np.ndarray) -> None:
    """Store `run` and its out-of-fold `predictions` as `name`, for the table in `directory`."""
    write_arrays(directory / "recorded" / f"{name}.npz", asdict(run), predictions=predictions.astype(np.float32))


class RecordedTable:
    """The runs in `directory`: all, or those in `names`.

    Attributes:
        y_true: The targets of the recorded folds' rows, on the scale of the loss.
        fold_indices: The fold of each of those rows.
        search_seconds: The CPU seconds of the reference model and the feature search.
        standard_gains: The hand-set gain of each standard model that applies to the table.
    """

    def __init__(self, directory: Path, names: list[str] | None = None) -> None:
        self.name, metadata = directory.name, read_metadata(directory / "table.npz")
        self.row_count, self.column_count = metadata["row_count"], metadata["column_count"]
        self.is_regression, self.uses_auc = metadata["is_regression"], metadata["metric"] == "auc"
        self.search_seconds, self.standard_gains = metadata["search_seconds"], metadata["standard_gains"]
        with np.load(directory / "table.npz") as arrays:
            self.y_true, self.fold_indices = arrays["y_true"], arrays["fold_indices"]
        paths = [path for path in sorted(directory.glob("recorded/[!.]*.npz")) if names is None or path.stem in names]
        self.runs = {path.stem: RecordedRun(**read_metadata(path)) for path in paths}
        self._indices = {name: index for index, name in enumerate(self.runs)}
        predictions = np.array([np.load(path)["predictions"] for path in paths], np.float64)
        self._scores = convert_to_scores(predictions, self.is_regression)

    def get_seconds(self, name: str) -> float:
        """Return the CPU seconds of the run `name`, and of building its recipe whether or not that was cached."""
        features = self.runs[name].settings["features"]
        recipe_seconds = max(run.recipe_seconds for run in self.runs.values() if run.settings["features"] == features)
        return self.runs[name].fit_seconds + recipe_seconds

    def compute_error(self, names: list[str], row_mask: np.ndarray | slice = slice(None)) -> float:
        """Return 1 - AUC, the log loss or the RMSE on the rows in `row_mask`, of the cross-fitted blend of `names`."""
        indices, scores = self._get_indices(names), np.empty(self._scores.shape[1:])
        for is_held_out, factor in self._cross_fit_blocks:
            weights = fit_blend_weights(factor[:, indices])
            scores[is_held_out] = np.tensordot(weights, self._scores[indices][:, is_held_out], 1)
        y_true, scores = self.y_true[row_mask], scores[row_mask]
        if self.is_regression:
            return float(np.sqrt(np.mean((scores - y_true) ** 2)))
        if self.uses_auc:
            return 1 - float(roc_auc_score(y_true[:, 0], scores[:, 1] - scores[:, 0]))
        return -float(np.take_along_axis(log_softmax(scores, axis=1), y_true.astype(int), axis=1).mean())

    def compute_loss(self, names: list[str]) -> float:
        """Return the quadratic loss of the best blend of `names`, on the rows that its weights are fitted to."""
        factor = self._factor[:, self._get_indices(names)]
        return float(np.sum((factor @ fit_blend_weights(factor)) ** 2))

    def fit_weights(self, names: list[str], is_first_fold_only: bool = False) -> dict[str, float]:
        """Return the weights of `names` in their best blend, on all rows or if `is_first_fold_only` on that fold."""
        factor = self._first_fold_factor if is_first_fold_only else self._factor
        return dict(zip(names, fit_blend_weights(factor[:, self._get_indices(names)]).tolist(), strict=True))

    def _get_indices(self, names: list[str]) -> list[int]:
        return [self._indices[name] for name in names]

    @cached_property
    def _residuals(self) -> np.ndarray:
        return compute_residuals(self.y_true, self._scores, self.is_regression)

    @cached_property
    def _factor(self) -> np.ndarray:
        return factor_residuals(self._residuals)

    @cached_property
    def _first_fold_factor(self) -> np.ndarray:
        return factor_residuals(self._residuals[:, self.fold_indices == 0])

    @cached_property
    def _cross_fit_blocks(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each block's rows, and the factor of all other rows."""
        blocks = np.random.default_rng(0).integers(_CROSS_FIT_BLOCK_COUNT, size=len(self.y_true))
        masks = [blocks == block for block in range(_CROSS_FIT_BLOCK_COUNT)]
        return [(mask, factor_residuals(self._residuals[:, ~mask])) for mask in masks]


def load_tables(directory: Path, names: list[str] | None = None) -> list[RecordedTable]:
    """Return the tables under `directory` that have runs, smallest first. `names` selects the runs."""
    directories = {path.parent.parent for path in directory.glob("*/recorded/*.npz") if not names or path.stem in names}
    return sorted((RecordedTable(path, names) for path in directories), key=lambda table: table.row_count)
