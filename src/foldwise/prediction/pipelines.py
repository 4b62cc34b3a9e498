"""Inference pipelines: a finished model or ensemble, which predicts new rows exactly as it predicted test rows."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.metrics import Metric
from foldwise.features.inference import InferenceBatch
from foldwise.features.new_data import NewData
from foldwise.models.calibration import Calibrator
from foldwise.models.composite_models import average_predictions
from foldwise.models.group_predictions import predict_with_group_models
from foldwise.storage.columns import Column, Frame
from foldwise.storage.pickles import load_objects
from foldwise.utils.system_resources import get_cpu_count
from foldwise.utils.threads import map_in_threads

if TYPE_CHECKING:
    from foldwise.ensembles.method import EnsembleMethod
    from foldwise.models.postprocessing import FittedPostprocessor

# For fewer rows, starting threads takes longer than it saves.
_MIN_ROWS_FOR_THREADS = 2_000


class Pipeline:
    """A fitted model or ensemble. Once its models are loaded, it can be pickled into a bundle.

    Attributes:
        columns: The stored columns that must be recomputed for new rows.
        requires_all_rows: Whether a row's prediction may depend on the others, so that all must be in one batch.
    """

    columns: list[Column]
    requires_all_rows = False

    def predict(self, batch: InferenceBatch) -> np.ndarray:
        """Return the probabilities or values for `batch`, with shape (rows, outputs)."""
        raise NotImplementedError

    def load_models(self) -> list[Any]:
        """Return every fitted model, loading those that are not loaded yet."""
        raise NotImplementedError

    def apply_new_data(self, new_data: NewData) -> None:
        """Pass the newer history in `new_data`, if any, to the fitted models that forecast from history."""
        if new_data.history is not None:
            for model in self.load_models():
                if hasattr(model, "update_history"):
                    model.update_history(new_data)


@dataclass
class SplitPipeline:
    """The fits of a model on one split.

    Attributes:
        feature_columns: The stored columns that the fits read.
        per_column: The category codes of the model's `per` column, if it has one.
        fit_paths: The file of each seed's fit.
        calibrator: Calibrates the mean of the seeds.
    """

    feature_columns: dict[str, Column]
    per_column: Column | None
    fit_paths: list[Path]
    calibrator: Calibrator | None

    @cached_property
    def fits(self) -> list[list]:
        """For each seed, a model of all rows, followed by a (code, model) pair for each `per` group."""
        return [load_objects(path) for path in self.fit_paths]

    def predict(self, frame: Frame, group_codes: np.ndarray | None, metric: Metric) -> np.ndarray:
        """Return the calibrated mean over seeds, on the scale of `metric`, for `frame` and its `per` `group_codes`."""
        for head in getattr(self.fits[0][0], "heads", [])[:1]:
            if hasattr(head.predictor, "validate_new_rows"):
                head.predictor.validate_new_rows(frame)
        seed_predictions = [predict_with_group_models(fit, frame, group_codes) for fit in self.fits]
        values = average_predictions(seed_predictions, metric.uses_log_scale, metric.averages_by_median)
        return self.calibrator.calibrate_predictions(values) if self.calibrator else values


class ModelPipeline(Pipeline):
    """The mean of `splits`, on the scale of the metric of `competition`. They run in parallel if `is_thread_safe`."""

    def __init__(self, competition: Competition, splits: list[SplitPipeline], is_thread_safe: bool) -> None:
        self._competition, self._splits, self._is_thread_safe = competition, splits, is_thread_safe
        self.columns = [column for split in splits for column in split.feature_columns.values()]
        self.columns += [split.per_column for split in splits if split.per_column]

    def predict(self, batch: InferenceBatch) -> np.ndarray:
        metric, splits = self._competition.metric, self._splits
        # Models and frames are loaded first, so that the threads only read shared state.
        models = self.load_models()
        frames = [batch.build_frame(split.feature_columns) for split in splits]
        group_codes = [
            batch.build_frame({"per": split.per_column}).values("per") if split.per_column else None for split in splits
        ]

        def predict_split(index: int) -> np.ndarray:
            return splits[index].predict(frames[index], group_codes[index], metric)

        # No fit is shared between threads: a LightGBM booster keeps the range of rounds of the call in progress.
        thread_count = get_cpu_count() if batch.row_count >= _MIN_ROWS_FOR_THREADS else 1
        have_own_threads = [model.set_thread_count(thread_count) for model in models]
        concurrency = thread_count if self._is_thread_safe and not any(have_own_threads) else 1
        predictions = list(map_in_threads(predict_split, list(range(len(splits))), concurrency))
        averaged = average_predictions(predictions, metric.uses_log_scale, metric.averages_by_median)
        return averaged.astype(self._competition.target.prediction_dtype)

    def load_models(self) -> list[Any]:
        models = []
        for split in self._splits:
            for global_model, *group_models in split.fits:
                models += [global_model, *(model for _, model in group_models)]
        return models


class PostprocessedPipeline(Pipeline):
    """`pipeline` followed by `postprocessor`, which reads raw columns of `competition`."""

    def __init__(self, competition: Competition, pipeline: Pipeline, postprocessor: "FittedPostprocessor") -> None:
        self._competition, self._pipeline, self._postprocessor = competition, pipeline, postprocessor
        features = competition.table.features
        self._raw_columns = {name: features[name] for names in postprocessor.column_names for name in names}
        self.columns = [*pipeline.columns, *self._raw_columns.values()]
        self.requires_all_rows = postprocessor.runs_user_code

    def predict(self, batch: InferenceBatch) -> np.ndarray:
        frame = batch.build_frame(self._raw_columns)
        return self._postprocessor.transform(self._pipeline.predict(batch), frame, self._competition.target)

    def load_models(self) -> list[Any]:
        return self._pipeline.load_models()


class EnsemblePipeline(Pipeline):
    """The combination of other pipelines.

    Args:
        competition: The metric and the target.
        method: The ensemble's settings.
        state: The fitted state of `method`.
        members: Each member's pipeline, or None if it does not affect the result.
        passthrough_columns: The raw columns that `method` reads.
    """

    def __init__(
        self,
        competition: Competition,
        method: "EnsembleMethod",
        state: Any,
        members: list[Pipeline | None],
        passthrough_columns: dict[str, Column],
    ) -> None:
        self._competition, self._method, self._state = competition, method, state
        self._members, self._passthrough_columns = members, passthrough_columns
        self.columns = list(passthrough_columns.values())
        self.columns += [column for member in members if member for column in member.columns]

    def load_models(self) -> list[Any]:
        models = [model for member in self._members if member for model in member.load_models()]
        return [*models, self._state] if self._method.reads_forecast_keys else models

    def predict(self, batch: InferenceBatch) -> np.ndarray:
        # The ensembles package imports the training code, which a single model's bundle does not need.
        from foldwise.ensembles.member_predictions import MemberPredictions

        metric, target = self._competition.metric, self._competition.target
        # An unused member is not evaluated. 0.5 is finite on every scale that a method converts to.
        placeholder: np.ndarray = np.full((batch.row_count, len(target.output_names)), 0.5, target.prediction_dtype)
        values = np.stack([member.predict(batch) if member else placeholder for member in self._members])
        raw_columns = batch.build_frame(self._passthrough_columns).columns
        member_predictions = MemberPredictions(metric.to_additive_scale(values), range(batch.row_count), raw_columns)
        combined = self._method.combine_predictions(self._state, member_predictions, self._competition)
        return metric.from_additive_scale(combined).astype(target.prediction_dtype)
