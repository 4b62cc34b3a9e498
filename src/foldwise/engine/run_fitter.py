"""Fitting the runs that another model reads, once for each of that model's splits. The results are cached."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.split import Split
from foldwise.engine.run_resolver import EnsembleDefinition
from foldwise.ensembles.split_fits import EnsemblePredictor, FittedBlend, get_passthrough_columns, select_predicted_rows
from foldwise.errors import FoldwiseError
from foldwise.execution.executor import Executor
from foldwise.features.dataset import DatasetBuilder
from foldwise.features.run_references import RunPredictor, RunReference
from foldwise.models.runs import Run
from foldwise.models.spec import Model
from foldwise.models.split_fits import ModelPredictor, ModelSplitFitter, get_outside_rows, list_model_columns
from foldwise.storage.columns import Column, Frame, to_index_array, to_numpy_index
from foldwise.storage.keys import compute_key
from foldwise.storage.pickles import dump_object, load_object

_PREDICTOR_FILE_NAME = "predictor.pickle"
_PREDICTIONS_FILE_NAME = "predictions.npy"


@dataclass(frozen=True)
class StoredPredictor:
    """The run `name`, which has predictions but no fitted model."""

    name: str

    def predict(self, frame: Frame, competition: Competition) -> np.ndarray:
        raise FoldwiseError(f"{self.name} is an import or an earlier run, so it cannot predict new rows.")

    def iter_models(self) -> Iterator[Any]:
        return iter(())


class CachedRunFitter:
    """The `RunFitter` of a builder.

    Args:
        datasets: Builds the features of the runs.
        get_executor: Returns the executor of the fits.
        get_run: Returns the stored run of a name, fitting it if there is none.
    """

    def __init__(
        self, datasets: DatasetBuilder, get_executor: Callable[[], Executor], get_run: Callable[[str], Run]
    ) -> None:
        self._datasets, self._competition = datasets, datasets.competition
        self._get_executor, self._get_run = get_executor, get_run

    def list_columns(self, run: RunReference, split: Split) -> dict[str, Column]:
        _import_libraries(run)
        if isinstance(run.definition, Model):
            return list_model_columns(run.definition, self._datasets, split)
        columns: dict[str, Column] = {}
        if run.definition:
            passthrough = get_passthrough_columns(run.definition.ensemble.method, self._competition)
            columns = {column.key: column for column in passthrough.values()}
            for member in run.definition.members:
                columns |= self.list_columns(member, split)
        return columns

    def fit_run(self, run: RunReference, split: Split, is_nested: bool = True) -> tuple[RunPredictor, np.ndarray]:
        if run.definition is None:
            if is_nested:
                raise FoldwiseError(
                    f"{run.name} is an import or an earlier run, so it cannot be fitted again without the scored fold. "
                    "Only a `predictions` step with nested = false accepts it, and its score can then be optimistic."
                )
            return StoredPredictor(run.name), self._read_stored_predictions(run, split)

        def write_entry(directory: Path) -> None:
            predictor, outside_predictions = self._fit_definition(run.definition, split, is_nested)
            values = self._create_empty_predictions()
            values[to_numpy_index(get_outside_rows(self._competition, split))] = outside_predictions
            np.save(directory / _PREDICTIONS_FILE_NAME, values)
            with (directory / _PREDICTOR_FILE_NAME).open("wb") as file:
                dump_object(predictor, file)

        _import_libraries(run)
        # A model's fit does not depend on `is_nested`.
        directory = self._get_entry("fit", run, split, is_nested or isinstance(run.definition, Model), write_entry)
        return load_object(directory / _PREDICTOR_FILE_NAME), np.load(directory / _PREDICTIONS_FILE_NAME)

    def cross_fit_run(self, run: RunReference, split: Split, is_nested: bool = True) -> np.ndarray:
        def write_entry(directory: Path) -> None:
            predictor, values = self.fit_run(run, split, is_nested)
            if not is_nested:
                rows = to_index_array(split.train_rows)
                values[rows] = self._read_stored_predictions(run, split)[rows]
            elif isinstance(predictor, ModelPredictor):
                fitter = ModelSplitFitter(run.definition, split, self._datasets, self._get_executor())
                for block_rows, predictions in fitter.predict_blocks(predictor):
                    values[to_numpy_index(block_rows)] = predictions
            else:
                self._cross_fit_ensemble(run.definition, split, values)
            np.save(directory / _PREDICTIONS_FILE_NAME, values)

        return np.load(self._get_entry("cross fit", run, split, is_nested, write_entry) / _PREDICTIONS_FILE_NAME)

    def _get_entry(
        self, kind: str, run: RunReference, split: Split, is_nested: bool, write_entry: Callable[[Path], None]
    ) -> Path:
        key = compute_key(kind, run.key, self._competition.folds.compute_train_key(split), is_nested)
        return self._competition.store.get_or_create_cache_entry("steps", key, write_entry)

    def _fit_definition(
        self, definition: Model | EnsembleDefinition, split: Split, is_nested: bool
    ) -> tuple[RunPredictor, np.ndarray]:
        competition, executor = self._competition, self._get_executor()
        if isinstance(definition, Model):
            return ModelSplitFitter(definition, split, self._datasets, executor).fit_split()
        method = definition.ensemble.method
        members = [self.fit_run(member, split, is_nested)[0] for member in definition.members]
        values = np.stack([self.cross_fit_run(member, split, is_nested) for member in definition.members])
        blend = FittedBlend.fit_rows(method, values, split.train_rows, competition, executor)
        passthrough_keys = {name: column.key for name, column in get_passthrough_columns(method, competition).items()}
        outside_rows = get_outside_rows(competition, split)
        predictions, rows = self._create_empty_predictions(), select_predicted_rows(values, outside_rows)
        predictions[rows] = blend.combine_rows(values[:, rows], rows, competition)
        return EnsemblePredictor(blend, members, passthrough_keys), predictions[to_numpy_index(outside_rows)]

    def _cross_fit_ensemble(self, definition: EnsembleDefinition, split: Split, predictions: np.ndarray) -> None:
        """Set the training rows of `predictions`, each block from a blend that was fitted to the others."""
        competition, method = self._competition, definition.ensemble.method
        values = np.stack([self.cross_fit_run(member, split) for member in definition.members])
        for train_rows, block_rows in competition.folds.iter_cross_fit_splits(split.train_rows):
            blend = FittedBlend.fit_rows(method, values, train_rows, competition, self._get_executor())
            rows = select_predicted_rows(values, block_rows)
            predictions[rows] = blend.combine_rows(values[:, rows], rows, competition)

    def _read_stored_predictions(self, run: RunReference, split: Split) -> np.ndarray:
        competition, stored_run = self._competition, self._get_run(run.name)
        oof, values = stored_run.read_oof(competition, unprocessed=True), self._create_empty_predictions()
        values[to_numpy_index(oof.row_indices[split.repeat])] = oof.values[split.repeat]
        values[competition.table.labeled_row_count :] = stored_run.read_test_predictions(unprocessed=True)
        return values

    def _create_empty_predictions(self) -> np.ndarray:
        target = self._competition.target
        return np.full((self._competition.table.row_count, len(target.output_names)), np.nan, target.prediction_dtype)


def _import_libraries(run: RunReference) -> None:
    """Import the libraries and the user's code that the pickled predictor of `run` refers to."""
    if isinstance(run.definition, Model):
        run.definition.learner_factory.create_learner().prepare()
    elif run.definition:
        run.definition.ensemble.method.import_libraries()
        for member in run.definition.members:
            _import_libraries(member)
