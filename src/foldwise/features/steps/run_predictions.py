"""The predictions of other models and ensembles as columns."""

import copy
from typing import Any, Self

import numpy as np
from pydantic import PrivateAttr

from foldwise.competition.competition import Competition
from foldwise.errors import FoldwiseError
from foldwise.features.dataset import ExternalStep, StepContext
from foldwise.features.new_data import NewData
from foldwise.features.run_references import RunPredictor, RunReadingStep
from foldwise.features.step import OutputNamer, Outputs, create_row_filter
from foldwise.storage.columns import Column, Frame

# The control character avoids a clash with the recipe's columns. Fitted models store these names.
OFFSET_COLUMN_PREFIX = "\1offset"


class Predictions(RunReadingStep, ExternalStep):
    """Add the predictions of other models or ensembles, as `NAME_pred`, one column per class or target.

    For each fold they are fitted again on its training rows only, which are predicted by inner folds.
    """

    link: bool = True
    """Give probabilities as log odds, and values under `rmsle` as log1p. Otherwise they are unchanged."""
    nested: bool = True
    """If false, training rows get the stored out-of-fold predictions, which saves the inner fits and allows imports.
    Those come from fits to the scored fold, so the score can be optimistic."""

    _competition: Competition = PrivateAttr()

    def attach_competition(self, competition: Competition) -> list[str]:
        if self.columns:
            raise FoldwiseError("columns: the `predictions` step reads no columns. List the models under `runs`.")
        self._competition = competition
        return []

    def bind(self, available: dict[str, Column]) -> Self:
        return self

    def list_external_inputs(self, context: StepContext) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        for run in context.runs:
            columns |= context.datasets.run_fitter.list_columns(run, context.split)
        return columns

    def fit_and_transform(self, frame: Frame, context: StepContext) -> tuple[list[RunPredictor], Outputs]:
        fitter, split = context.datasets.run_fitter, context.split
        predictors = [fitter.fit_run(run, split, self.nested)[0] for run in context.runs]
        return predictors, self._name_outputs([fitter.cross_fit_run(run, split, self.nested) for run in context.runs])

    def transform(self, frame: Frame, state: list[RunPredictor]) -> Outputs:
        return self._name_outputs([predictor.predict(frame, self._competition) for predictor in state])

    def update_state(self, state: list[RunPredictor], new_data: NewData) -> Any:
        if new_data.history is None:
            return state
        state = copy.deepcopy(state)
        for model in (model for predictor in state for model in predictor.iter_models()):
            if hasattr(model, "update_history"):
                model.update_history(new_data)
        return state

    def _name_outputs(self, predictions: list[np.ndarray]) -> Outputs:
        metric, target = self._competition.metric, self._competition.target
        namer, outputs = OutputNamer(target.output_names, target.prediction_dtype), Outputs()
        for name, values in zip(self.runs, predictions, strict=True):
            linked = target.problem_type.apply_link(metric.to_additive_scale(values)) if self.link else values
            outputs |= namer.columns(f"{name}_pred", linked)
        return outputs


class OffsetPredictions(Predictions):
    """The hidden columns behind a model's `offset`. Rows without a prediction are not trained on."""

    def _name_outputs(self, predictions: list[np.ndarray]) -> Outputs:
        [values] = predictions
        outputs = {f"{OFFSET_COLUMN_PREFIX} {index}": column for index, column in enumerate(values.T)}
        return outputs | create_row_filter(~np.isnan(values[:, 0]))
