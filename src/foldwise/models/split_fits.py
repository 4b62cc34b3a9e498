"""Fitting a model on one split, so that no label outside the split's training rows affects it.

A stored run's fold models do not qualify, since other folds choose their rounds and calibrators.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.split import Split
from foldwise.execution.executor import Executor
from foldwise.features.dataset import DatasetBuilder
from foldwise.models.calibration import Calibrator
from foldwise.models.composite_models import average_predictions
from foldwise.models.fit_inputs import create_resource_request, format_fit_name, get_per_column, get_seeds
from foldwise.models.fit_task import SplitData
from foldwise.models.fitted_model import FittedModel
from foldwise.models.fold_loop import FitEnvironment, FoldLoop, TrialOptions
from foldwise.models.group_predictions import predict_with_group_models
from foldwise.models.nested_splits import create_subsplit
from foldwise.models.resource_estimates import DataShape
from foldwise.models.spec import Model
from foldwise.models.split_data import SplitDataLoader
from foldwise.storage.columns import Column, Frame, RowIndices, mask_to_indices, to_numpy_index
from foldwise.storage.pickles import load_objects
from foldwise.storage.temporary_files import create_temporary_directory


@dataclass(frozen=True)
class ModelPredictor:
    """The fits of a model on one split. It is pickled.

    Attributes:
        column_keys: The key of each feature column, by name.
        per_column_key: The key of the category codes of the model's `per` column, if it has one.
        fits: For each seed, a model of all rows, followed by a (code, model) pair for each `per` group.
        calibrator: Calibrates the mean of the seeds.
        rounds: The number of rounds of each head, if early stopping chose them.
    """

    column_keys: dict[str, str]
    per_column_key: str | None
    fits: list[list]
    calibrator: Calibrator | None
    rounds: list[int] | None

    def predict(self, frame: Frame, competition: Competition) -> np.ndarray:
        features = Frame({name: frame.columns[key] for name, key in self.column_keys.items()}, frame.rows)
        group_codes = frame.values(self.per_column_key) if self.per_column_key else None
        predictions = [predict_with_group_models(fit, features, group_codes) for fit in self.fits]
        metric = competition.metric
        values = average_predictions(predictions, metric.uses_log_scale, metric.averages_by_median)
        return self.calibrate_predictions(values).astype(competition.target.prediction_dtype)

    def calibrate_predictions(self, predictions: np.ndarray) -> np.ndarray:
        """Return the learner's `predictions` after the calibrator, if there is one."""
        return self.calibrator.calibrate_predictions(predictions) if self.calibrator else predictions

    def iter_models(self) -> Iterator[FittedModel]:
        for global_model, *group_models in self.fits:
            yield from (global_model, *(model for _, model in group_models))


def list_model_columns(model: Model, dataset_builder: DatasetBuilder, split: Split) -> dict[str, Column]:
    """Return the columns from `dataset_builder` that `model` reads in `split`, by key."""
    columns = [*_get_features(model, dataset_builder, split).values(), get_per_column(model, dataset_builder, split)]
    return {column.key: column for column in columns if column}


def get_outside_rows(competition: Competition, split: Split) -> RowIndices:
    """Return the rows of `competition` that the steps of `split` compute, other than its training rows."""
    is_outside = np.zeros(competition.table.row_count, bool)
    is_outside[to_numpy_index(competition.folds.get_visible_rows(split))] = True
    is_outside[to_numpy_index(split.train_rows)] = False
    return mask_to_indices(is_outside)


class ModelSplitFitter:
    """Fits `model` on `split` and on parts of its training rows, with `dataset_builder` and `executor`."""

    def __init__(self, model: Model, split: Split, dataset_builder: DatasetBuilder, executor: Executor) -> None:
        self._model, self._split, self._dataset_builder, self._executor = model, split, dataset_builder, executor
        self._competition, self._label = dataset_builder.competition, f"model {model.name}, {split.name}"
        self._loader = SplitDataLoader(model, dataset_builder)
        self._plan = replace(self._loader.plan, options=self._loader.plan.options.model_copy(update={"refit": None}))
        train_frame = dataset_builder.get_dataset(model.recipe, split).get_frame(split.train_rows)
        shape = DataShape.from_frame(train_frame, self._competition)
        self._resources = create_resource_request(model.learner_factory, shape)

    def fit_split(self) -> tuple[ModelPredictor, np.ndarray]:
        """Return the fit on all the split's training rows, and its predictions for `get_outside_rows`."""
        model, split, builder = self._model, self._split, self._dataset_builder
        loop = FoldLoop(self._competition, self._plan, [], split, is_isolated=True, has_own_inner_splits=True)
        self._loader.prepare_splits(loop.splits)

        def load_split_data(loaded_split: Split) -> SplitData:
            if loaded_split is not split:
                return self._loader.load_split_data(loaded_split, range(0))
            data = self._loader.load_split_data(split, get_outside_rows(self._competition, split))
            return replace(data, valid=data.valid.take_rows(range(0)))

        with create_temporary_directory() as directory:
            environment = FitEnvironment(load_split_data, self._executor, self._resources, directory, self._label)
            result = loop.fit_splits(environment)
            names = [format_fit_name(split, seed) for seed in get_seeds(self._plan.options, split)]
            fits = [load_objects(directory / f"{name}.model") for name in names]
        column_keys = {name: column.key for name, column in _get_features(model, builder, split).items()}
        per_column = get_per_column(model, builder, split)
        calibrator, rounds = result.calibrators.get(split), result.rounds.get(split)
        predictor = ModelPredictor(column_keys, per_column.key if per_column else None, fits, calibrator, rounds)
        return predictor, result.fits[split].test_predictions

    def predict_blocks(self, predictor: ModelPredictor) -> Iterator[tuple[RowIndices, np.ndarray]]:
        """Yield blocks of the training rows, each with the predictions of a fit that excludes it.

        The fits have the rounds and the calibrator of `predictor`. The first block of time has no earlier rows, so it
        is left out.
        """
        folds, split = self._competition.folds, self._split
        blocks = [
            create_subsplit(folds, split, f"block{index}", train_rows, block_rows)
            for index, (train_rows, block_rows) in enumerate(folds.iter_cross_fit_splits(split.train_rows))
            if len(train_rows)
        ]
        # A residual model has nothing to train on in the first block that its own source can predict.
        datasets = self._dataset_builder.build_datasets(self._model.recipe, blocks)
        pairs = zip(blocks, datasets, strict=True)
        blocks = [block for block, dataset in pairs if len(dataset.filter_training_rows(block.train_rows))]
        self._loader.prepare_splits(blocks)
        loop = FoldLoop(self._competition, self._plan, blocks, trial_options=TrialOptions())
        load_split_data = partial(self._loader.load_split_data, test_rows=range(0))
        with create_temporary_directory() as directory:
            environment = FitEnvironment(load_split_data, self._executor, self._resources, directory, self._label)
            predictions = loop.predict_uncalibrated(environment, predictor.rounds)
        for block, values in zip(blocks, predictions, strict=True):
            yield block.valid_rows, predictor.calibrate_predictions(values)


def _get_features(model: Model, dataset_builder: DatasetBuilder, split: Split) -> dict[str, Column]:
    columns, query = dataset_builder.get_dataset(model.recipe, split).columns, dataset_builder.competition.spec.query
    return {name: column for name, column in columns.items() if name != query}
