"""Evaluating candidate feature crosses by fitting a model with them on rows held in memory."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.losses import encode_one_hot
from foldwise.competition.split import Split, SplitId
from foldwise.execution.executor import Deadline, Executor
from foldwise.features.dataset import DatasetBuilder
from foldwise.features.levels import compute_joint_keys
from foldwise.models.fit_inputs import create_fit_plan, estimate_resources
from foldwise.models.fit_task import SplitData
from foldwise.models.fold_loop import FitEnvironment, FoldLoop, TrialOptions
from foldwise.models.labeled_frame import LabeledFrame
from foldwise.models.spec import Model
from foldwise.storage.columns import Column, Frame, RowIndices, get_code_dtype, mask_to_indices, to_index_array
from foldwise.storage.temporary_files import create_temporary_directory
from foldwise.utils.activations import compute_logit
from foldwise.utils.threads import map_in_threads

MAX_TRAIN_ROW_COUNT = 5_000_000

_BACKFITTING_ITERATIONS = 12
_SHRINKAGE = 5

Cross = tuple[str, ...]


class CrossEvaluator:
    """Fits a model with extra crosses and compares its held-out predictions.

    Under `time` and `holdout` validation it uses an inner split, so the rows that the leaderboard scores stay unseen.

    Args:
        model: The model to fit.
        competition: The target, metric and validation scheme.
        datasets: Builds the model's recipe.
        executor: Runs the fits.
        deadline: The `time.time()` at which fits are abandoned.

    Attributes:
        selection_mask: The half of the held-out rows that selects candidates. The other half only confirms them.
    """

    def __init__(
        self, model: Model, competition: Competition, datasets: DatasetBuilder, executor: Executor, deadline: Deadline
    ) -> None:
        self._competition, self._executor, self._deadline = competition, executor, deadline
        options = model.spec.fit_options.model_copy(update={"seeds": 1})
        self._plan = create_fit_plan(competition, model.learner_factory.create_learner, options)
        learner = model.learner_factory.create_learner()
        learner.prepare()
        folds = competition.folds
        splits = folds.splits[: folds.fold_count] if folds.is_cross_validated else [folds.get_split(SplitId("inner"))]
        self._splits: list[Split] = []
        # By fold: the training rows, then the held-out rows.
        self._frames: list[Frame] = []
        for split, dataset in zip(splits, datasets.build_datasets(model.recipe, splits), strict=True):
            self._plan.validate_learner(learner, dataset.get_frame(range(0)))
            train_rows = dataset.filter_training_rows(split.train_rows)
            if folds.is_temporal:
                train_rows = train_rows[-MAX_TRAIN_ROW_COUNT:]
            else:
                train_rows = dataset.get_frame(train_rows).spread(MAX_TRAIN_ROW_COUNT).rows
            self._splits.append(replace(split, kind="fold", train_rows=train_rows))
            rows = np.concatenate([to_index_array(train_rows), to_index_array(split.valid_rows)])
            self._frames.append(dataset.get_frame(rows).in_memory())
        self._resources = estimate_resources(model, competition, datasets)
        valid_rows = np.concatenate([to_index_array(split.valid_rows) for split in splits])
        self._y_true = competition.target.values[valid_rows]
        self._metadata = competition.get_row_metadata(valid_rows)
        self.selection_mask = folds.sample_half_mask(valid_rows)

    @property
    def columns(self) -> dict[str, Column]:
        """The columns that every split has."""
        first, *others = (frame.columns for frame in self._frames)
        return {name: column for name, column in first.items() if all(name in columns for columns in others)}

    def predict(self, candidates: list[list[Cross]]) -> list[np.ndarray]:
        """Return the held-out predictions, on the additive scale, with each of the cross lists `candidates` added."""
        options = TrialOptions(deadline=self._deadline, concurrent_trial_count=len(candidates))
        slot_count = self._executor.get_slot_count(self._resources)
        return list(map_in_threads(partial(self._predict_candidate, options), candidates, slot_count))

    def _predict_candidate(self, options: TrialOptions, crosses: list[Cross]) -> np.ndarray:
        loop = FoldLoop(self._competition, self._plan, self._splits, trial_options=options)
        load_split_data = partial(self._load_split_data, crosses)
        with create_temporary_directory() as directory:
            environment = FitEnvironment(load_split_data, self._executor, self._resources, directory, "candidate")
            result = loop.fit_splits(environment)
        predictions = np.concatenate([result.fits[split].valid_predictions for split in self._splits])
        return self._competition.metric.to_additive_scale(predictions)

    def _load_split_data(self, crosses: list[Cross], split: Split) -> SplitData:
        frame, outer_rows = self._frames[split.fold], self._splits[split.fold].train_rows
        train_positions: RowIndices = range(len(outer_rows))
        valid_positions: RowIndices = range(len(outer_rows), len(frame))
        if split.kind == "inner":
            is_valid = np.isin(to_index_array(outer_rows), to_index_array(split.valid_rows))
            train_positions, valid_positions = mask_to_indices(~is_valid), mask_to_indices(is_valid)
        train = LabeledFrame.from_competition(self._competition, frame.take(train_positions), split.train_rows)
        valid = LabeledFrame.from_competition(self._competition, frame.take(valid_positions), split.valid_rows)
        return _CrossedSplitData(train, valid, frame.take(range(0)), full_frame=frame, crosses=crosses)

    def compute_row_losses(self, predictions: np.ndarray) -> np.ndarray:
        """Return the loss of `predictions` on each held-out row."""
        return self._competition.metric.compute_row_losses(self._y_true, predictions, self._metadata)

    def compute_interaction_gains(self, before: np.ndarray, after: np.ndarray, row_mask: np.ndarray) -> np.ndarray:
        """Return, for each row, the covariance term between the change in predictions and the residuals.

        Main effects are removed from both: a cross also repeats its columns, which helps a learner that underfits
        them, but is not an interaction.

        Args:
            before: The held-out predictions without the cross.
            after: The held-out predictions with it.
            row_mask: The held-out rows to use.
        """
        before, after = before[row_mask], after[row_mask]
        targets = self._competition.metric.to_additive_scale(encode_one_hot(self._y_true[row_mask], before.shape[1]))
        residuals = targets - before.astype(np.float64)
        changes, weights = after - before, np.ones(before.shape)
        if self._competition.target.problem_type.predicts_probabilities:
            changes, weights = compute_logit(after) - compute_logit(before), np.maximum(before * (1.0 - before), 1e-3)
        categorical_names = [name for name, column in self.columns.items() if column.role == "category"]
        codes = [self._get_validation_codes(name)[row_mask] for name in categorical_names]
        gains = []
        for residual, change, weight in zip(residuals.T, changes.T, weights.T, strict=True):
            weighted_residual = weight * _remove_main_effects(residual / weight, weight, codes)
            gains.append(weighted_residual * _remove_main_effects(change, weight, codes))
        return np.sum(gains, axis=0)

    def _get_validation_codes(self, name: str) -> np.ndarray:
        """Return the held-out codes of the column `name`, offset by split, since each split has its own coding."""
        parts, offset = [], 0
        for frame, split in zip(self._frames, self._splits, strict=True):
            parts.append(frame.values(name)[len(split.train_rows) :].astype(np.intp) + offset)
            offset += frame.columns[name].size
        return np.concatenate(parts)


@dataclass(frozen=True, kw_only=True)
class _CrossedSplitData(SplitData):
    """Rows of `full_frame`, to which each fit adds a column for each of `crosses`."""

    full_frame: Frame
    crosses: list[Cross]

    def add_derived_columns(self) -> SplitData:
        columns = dict(self.full_frame.columns)
        for index, cross in enumerate(self.crosses):
            columns[f"\1{index}"] = _build_cross_column(self.full_frame, cross)
        train, valid = (replace(part, frame=Frame(columns, part.frame.rows)) for part in (self.train, self.valid))
        return SplitData(train, valid, test=Frame(columns, range(0)))


def _remove_main_effects(values: np.ndarray, weights: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
    """Return the residuals of `values` after backfitting a weighted additive model of the categorical `columns`."""
    level_weights = [np.bincount(codes, weights) + _SHRINKAGE * weights.mean() for codes in columns]
    for _ in range(_BACKFITTING_ITERATIONS):
        for codes, level_weight in zip(columns, level_weights, strict=True):
            values = values - (np.bincount(codes, weights * values) / level_weight)[codes]
    return values


def _build_cross_column(frame: Frame, cross: Cross) -> Column:
    from foldwise.storage.vocabulary import Vocabulary

    vocabulary = Vocabulary()
    codes, _ = vocabulary.encode_keys(compute_joint_keys(map(frame.values, cross), len(frame)))
    return Column("category", "", codes.astype(get_code_dtype(vocabulary.size), copy=False), size=vocabulary.size)
