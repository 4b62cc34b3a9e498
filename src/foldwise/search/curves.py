"""`foldwise curve`: a model's score against the fraction of rows that it trains on, or against one setting."""

from pathlib import Path
from typing import Any

import numpy as np

from foldwise.competition.evaluation import OutOfFoldPredictions, compute_fold_scores, replace_nan_with_none
from foldwise.competition.split import Split
from foldwise.config.settings import nest_setting
from foldwise.engine.builder import Builder
from foldwise.engine.catalog import Row
from foldwise.errors import FoldwiseError
from foldwise.execution.local_executor import LocalExecutor
from foldwise.models.cross_validation import compute_trial_scores
from foldwise.models.fit_inputs import create_fit_plan, create_seeded_plan, estimate_resources, select_training_data
from foldwise.models.fitted_model import FittedModel
from foldwise.models.fold_loop import TrialOptions
from foldwise.models.spec import Model, merge_model_settings
from foldwise.storage.atomic import write_atomically
from foldwise.storage.keys import compute_key
from foldwise.storage.store import read_record, write_record
from foldwise.utils.progress import track_progress
from foldwise.utils.threads import map_in_threads

TRAIN_SHARE_SETTING = "train_share"
_DEFAULT_TRAIN_FRACTIONS = [0.1, 0.2, 0.4, 0.6, 0.8, 1.0]


class ValidationCurve:
    """Scores a model at each value of one setting, unless the scores are stored.

    Args:
        builder: The workspace.
        name: The model's name.
        setting: A dotted key of the model's file.
        values: The values to try. Only `train_share` has a default.

    Attributes:
        score_records: Each value with the mean and standard deviation of its scores over all folds and repeats.
    """

    def __init__(
        self, builder: Builder, name: str, setting: str = TRAIN_SHARE_SETTING, values: list[Any] | None = None
    ) -> None:
        if not values and setting != TRAIN_SHARE_SETTING:
            raise FoldwiseError(f"Name the values of {setting} to try, as in --values 5,10,20.")
        self._builder, self._competition = builder, builder.competition
        self._model_name, self._setting = name, setting
        self._values = values or _DEFAULT_TRAIN_FRACTIONS
        base_settings = builder.catalog.models.read_settings(name)
        variants = [merge_model_settings(base_settings, nest_setting(setting, value)) for value in self._values]
        models = [builder.catalog.models.create_model(name, settings) for settings in variants]

        def write_curve(directory: Path) -> None:
            scores = [replace_nan_with_none(fold_scores) for fold_scores in self._compute_fold_scores(models)]
            record = {"name": name, "metric": self._competition.metric.name, "setting": setting, "values": self._values}
            write_record(directory / "curve.json", record | {"scores": scores})

        key = compute_key([model.key for model in models])
        directory = self._competition.store.get_or_create_result("curves", key, write_curve)
        scores = np.array(read_record(directory / "curve.json")["scores"], float)
        self.score_records: list[Row] = [
            {setting: value, "score": float(np.nanmean(fold_scores)), "std": float(np.nanstd(fold_scores))}
            for value, fold_scores in zip(self._values, scores, strict=True)
        ]

    def save_plot(self, path: Path | None = None) -> Path:
        """Plot the curve to `path`, by default `curves/NAME.SETTING.png`, and return the path."""
        from foldwise.utils.error_bar_plot import ErrorBarPlot

        setting = self._setting
        path = path or self._competition.store.root / f"curves/{self._model_name}.{setting.removeprefix('params.')}.png"
        means, deviations = ([record[name] for record in self.score_records] for name in ("score", "std"))
        y_title = f"{self._competition.metric.name}, with the folds' standard deviation"
        plot = ErrorBarPlot(self._model_name, setting, y_title, self._values, means, deviations)
        with write_atomically(path) as temporary_path:
            plot.save(temporary_path, path.suffix or ".png")
        return path

    def _compute_fold_scores(self, models: list[Model]) -> list[list[float]]:
        builder, first_model = self._builder, models[0]
        is_nested = self._setting == f"params.{first_model.learner_factory.create_learner().nested}"
        spec = first_model.spec
        is_plain_fit = not (spec.per or spec.recursive or spec.extra or spec.pseudo_labels or spec.postprocess)
        if is_nested and is_plain_fit and spec.seeds == 1:
            return [compute_fold_scores(self._competition, oof) for oof in self._predict_from_single_fit(first_model)]
        return [
            compute_trial_scores(model, self._competition, builder.datasets, builder.executor, TrialOptions())
            for model in track_progress(models, "curve")
        ]

    def _predict_from_single_fit(self, model: Model) -> list[OutOfFoldPredictions]:
        """Fit each split once and predict for every value, as a learner can for its `nested` parameter."""
        competition, datasets, splits = self._competition, self._builder.datasets, self._competition.folds.splits
        plan = create_fit_plan(competition, model.learner_factory.create_learner, model.spec.fit_options)

        def predict_split(split: Split) -> list[np.ndarray]:
            dataset = datasets.get_dataset(model.recipe, split)
            plan.validate_learner(model.learner_factory.create_learner(), dataset.get_frame(range(0)))
            seeded_plan = create_seeded_plan(plan, model.spec.seed, split, competition.folds.fold_count)
            fitted_model = FittedModel(seeded_plan, select_training_data(competition, dataset, split, plan.options))
            return fitted_model.predict_nested_values(dataset.get_frame(split.valid_rows), self._values)

        oofs = [OutOfFoldPredictions.create_empty(competition) for _ in self._values]
        resources = estimate_resources(model, competition, datasets)
        thread_count = LocalExecutor(competition.store.root).get_slot_count(resources)
        for split, predictions in zip(splits, map_in_threads(predict_split, splits, thread_count), strict=True):
            for oof, values in zip(oofs, predictions, strict=True):
                oof[split.repeat, split.valid_rows] = values
        return oofs
