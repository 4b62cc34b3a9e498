"""scikit-learn estimators whose `fit` runs `auto`."""

import shutil
import tempfile
import weakref
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d, validate_data

from foldwise.config import Settings
from foldwise.errors import FoldwiseError
from foldwise.notebook.frames import convert_to_polars
from foldwise.prediction.bundle import layout
from foldwise.prediction.bundle.exporter import write_model
from foldwise.prediction.bundle.runtime import Bundle
from foldwise.prediction.predictor import BatchPredictor
from foldwise.prediction.sources import open_frame
from foldwise.workspace import Workspace

# The checks of `sklearn.utils.estimator_checks` that these estimators fail, with the reasons.
EXPECTED_FAILED_CHECKS = {
    "check_sample_weight_equivalence_on_dense_data": "Repeating a row changes the folds, and weighting it does not.",
    "check_fit_idempotent": "Elapsed time decides which models finish, so two fits may blend different ones.",
}
_BLEND_NAME = "auto"
_ID, _TARGET, _WEIGHT, _GROUP = "foldwise_id", "foldwise_target", "foldwise_weight", "foldwise_group"


class _StoredBlend:
    """The bundle of `predictor` as bytes, so that it outlives its workspace and can be pickled."""

    def __init__(self, predictor: BatchPredictor) -> None:
        with tempfile.TemporaryDirectory() as directory:
            write_model(predictor, _BLEND_NAME, Path(directory) / layout.MODEL_DIRECTORY)
            paths = filter(Path.is_file, Path(directory).rglob("*"))
            self._files = {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}

    def __getstate__(self) -> dict[str, Any]:
        return {"_files": self._files}

    @cached_property
    def predictor(self) -> BatchPredictor:
        """The blend, loaded from a temporary directory that is deleted with this object."""
        directory = Path(tempfile.mkdtemp(prefix="foldwise-"))
        weakref.finalize(self, shutil.rmtree, directory, ignore_errors=True)
        for relative_path, content in self._files.items():
            (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            (directory / relative_path).write_bytes(content)
        return Bundle(directory).predictor


class _AutoEstimator(BaseEstimator):
    """Runs `auto`, and keeps its blend in memory, so that it can be pickled.

    Args:
        time: The time limit of `auto` in seconds.
        metric: A built-in metric. The default is `logloss` for a classifier and `rmse` for a regressor.
        validation: A scikit-learn splitter, or the settings under `[validation]`. By default, five shuffled folds.
        workspace: A new directory in which to keep the workspace. By default it is deleted after `fit`.
        pretrained: Whether `auto` may use pretrained models, as for `Workspace.auto`. A pickle contains their weights.

    Attributes:
        board_: The leaderboard of the models and blends that were fitted.
        cv_score_: The out-of-fold score of the blend that predicts.
    """

    def __init__(
        self,
        time: float = 60,
        metric: str | None = None,
        validation: Any = None,
        workspace: Any = None,
        pretrained: bool | None = None,
    ) -> None:
        self.time = time
        self.metric = metric
        self.validation = validation
        self.workspace = workspace
        self.pretrained = pretrained

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:  # noqa: N803
        """Fit models and blend them within the time limit.

        Args:
            X: A pandas or polars frame, which may have categories, texts and times, or an array of numbers.
            y: The target of each row.
            sample_weight: The training weight of each row.
            groups: An id for each row. Rows that share one stay in one fold.
        """
        table = self._convert_features(X, is_fitting=True)
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_consistent_length(table, y, sample_weight, groups)
        settings: Settings = {"id": _ID, "target": _TARGET, "validation": self._build_validation(groups is not None)}
        if not hasattr(X, "columns"):
            settings["columns"] = dict.fromkeys(table.columns, "number")
        table[_ID], table[_TARGET] = np.arange(len(table)), self._encode_targets(y, settings)
        if sample_weight is not None:
            table[_WEIGHT], settings["weight"] = _validate_weights(sample_weight), _WEIGHT
        if groups is not None:
            table[_GROUP], settings["exclude"] = column_or_1d(groups), [_GROUP]
        try:
            self._run_auto(table, settings)
        except FoldwiseError as error:
            raise ValueError(f"Fitting n_samples={len(table)} failed: {error}") from error
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        # The models that finish within the time limit depend on the machine's speed.
        tags.non_deterministic = True
        return tags

    def _encode_targets(self, y: np.ndarray, settings: Settings) -> np.ndarray:
        """Return `y` as the target column, and add the metric and the classes to the competition's `settings`."""
        raise NotImplementedError

    def _build_validation(self, has_groups: bool) -> Settings:
        # As everywhere in scikit-learn, rows are independent unless the user says otherwise.
        default_scheme = "group" if has_groups else ("stratified" if is_classifier(self) else "kfold")
        validation = self.validation if isinstance(self.validation, dict) else {"scheme": self.validation}
        validation = validation | {"scheme": validation.get("scheme") or default_scheme}
        return validation | {"column": _GROUP} if has_groups else validation

    def _run_auto(self, table: pd.DataFrame, settings: Settings) -> None:
        with tempfile.TemporaryDirectory() as directory:
            workspace = Workspace.init(self.workspace or Path(directory) / "workspace", table, **settings)
            self.board_ = workspace.auto(self.time, self.pretrained)
            builder = workspace.create_runner().builder
            self._blend = _StoredBlend(BatchPredictor(builder, [_BLEND_NAME]))
            self.cv_score_ = builder.require_run(_BLEND_NAME).score

    def _convert_features(self, x: Any, is_fitting: bool) -> pd.DataFrame:
        if hasattr(x, "columns"):
            validate_data(self, x, reset=is_fitting, skip_check_array=True)
            table = (x if isinstance(x, pd.DataFrame) else x.to_pandas()).reset_index(drop=True)
        else:
            table = pd.DataFrame(validate_data(self, x, reset=is_fitting, ensure_all_finite="allow-nan"), dtype=float)
        default_names = [f"x{index}" for index in range(self.n_features_in_)]
        return table.set_axis(list(getattr(self, "feature_names_in_", default_names)), axis=1)

    def _predict_outputs(self, x: Any) -> np.ndarray:
        """Return the blend's probabilities or values for `x`, with shape (rows, outputs)."""
        check_is_fitted(self, "cv_score_")
        table, predictor = convert_to_polars(self._convert_features(x, is_fitting=False)), self._blend.predictor
        batches = predictor.predict_batches(open_frame(table, predictor.competition))
        return np.concatenate([values for _, outputs in batches for values in outputs.values()], dtype=np.float64)


class AutoClassifier(ClassifierMixin, _AutoEstimator):
    """A classifier that runs `auto`. Its parameters are `time`, `metric`, `validation` and `workspace`."""

    def predict_proba(self, X: Any) -> np.ndarray:  # noqa: N803
        """Return the probability of each of `classes_` for each row of `X`."""
        outputs = self._predict_outputs(X)
        if not self._blend.predictor.competition.target.problem_type.predicts_probabilities:
            raise ValueError(f"Under metric={self.metric!r}, the models predict a position among the ordered classes.")
        return np.hstack([1 - outputs, outputs]) if outputs.shape[1] == 1 else outputs / outputs.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:  # noqa: N803
        """Return the class of each row of `X`. Under a metric of labels, such as `f1`, thresholds are fitted to it."""
        check_is_fitted(self, "cv_score_")
        predictor = self._blend.predictor
        if not predictor.competition.metric.scores_labels:
            return self.classes_[self.predict_proba(X).argmax(axis=1)]
        (decision_rule,) = predictor.decision_rules.values()
        return self.classes_[decision_rule.predict_labels(self._predict_outputs(X)).ravel().astype(np.int64)]

    def _encode_targets(self, y: np.ndarray, settings: Settings) -> np.ndarray:
        check_classification_targets(y)
        self.classes_, class_indices = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has one class, {self.classes_[0]!r}, but a classifier needs at least two.")
        settings |= {"metric": self.metric or "logloss", "classes": list(range(len(self.classes_)))}
        return class_indices


class AutoRegressor(RegressorMixin, _AutoEstimator):
    """A regressor that runs `auto`. Its parameters are `time`, `metric`, `validation` and `workspace`."""

    def predict(self, X: Any) -> np.ndarray:  # noqa: N803
        """Return the prediction for each row of `X`."""
        return self._predict_outputs(X)[:, 0]

    def _encode_targets(self, y: np.ndarray, settings: Settings) -> np.ndarray:
        settings["metric"] = self.metric or "rmse"
        return y.astype(np.float64)


def _validate_weights(sample_weight: Any) -> np.ndarray:
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.ndim > 1 or weights.min() < 0:
        raise ValueError(f"sample_weight should have one nonnegative number for each row, not shape={weights.shape}.")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row. Give some rows a positive weight.")
    return weights
