"""Learners that wrap an estimator with scikit-learn's interface: built in, named by import path, or user-defined."""

import copy
import importlib
import inspect
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from foldwise.competition.problem_types import SingleTask
from foldwise.config import Settings
from foldwise.config.user_code import UserCode
from foldwise.errors import FoldwiseError, suggest_name
from foldwise.features.views import MatrixView, View
from foldwise.models.learner import ALL_TASKS, CLASSIFICATION, Examples, Job, Learner, Predictor, Tasks
from foldwise.models.learners import estimator_inspection as inspection
from foldwise.models.learners.estimator_context import CheckpointFactory, find_context_limits
from foldwise.models.learners.estimator_eval_set import fit_with_eval_set, get_default_eval_share
from foldwise.models.learners.estimator_inputs import create_estimator_view, declare_categories
from foldwise.models.learners.estimator_options import RELEASED_OPTIONS, EstimatorOptions
from foldwise.models.learners.in_context import ContextLimits, InContextPredictor
from foldwise.models.learners.library_settings import format_problems
from foldwise.pretrained.weights import Weights
from foldwise.storage.columns import Frame


@dataclass(frozen=True)
class FittedEstimator:
    """Adapts a fitted estimator's output to the `Predictor` protocol."""

    estimator: Any
    task: SingleTask
    returns_decision_scores: bool
    target_mean: float
    target_std: float

    def predict(self, x: Any) -> np.ndarray:
        if self.task == "regression":
            return self.target_mean + self.target_std * np.asarray(self.estimator.predict(x), np.float64)
        if self.returns_decision_scores:
            scores = self.estimator.decision_function(x)
            # If only two classes of a multiclass target occur in training, there is one score for both.
            return np.column_stack([-scores, scores]) if self.task == "multiclass" and scores.ndim == 1 else scores
        probabilities = np.asarray(self.estimator.predict_proba(x))
        return probabilities[:, 1] if self.task == "binary" and probabilities.ndim == 2 else probabilities

    def create_named_model(self, names: list[str]) -> Any:
        """Return a copy of the estimator. If scikit-learn fitted it to a matrix, its features are called `names`."""
        estimator = copy.deepcopy(self.estimator)
        first_step = estimator.steps[0][1] if hasattr(estimator, "steps") else estimator
        attributes = getattr(first_step, "__dict__", {})
        if attributes.get("n_features_in_") == len(names) and "feature_names_in_" not in attributes:
            first_step.feature_names_in_ = np.array(names, object)
        return estimator

    def compute_native_importances(self) -> np.ndarray | None:
        """Return the estimator's `feature_importances_`, if it has them."""
        return getattr(self.estimator, "feature_importances_", None)


class SklearnLearner(Learner):
    """A learner that fits the estimator from `estimator`."""

    libraries = ("sklearn.base",)
    # Whether a regression's settings assume a target with mean 0 and variance 1.
    scales_target: ClassVar[bool] = False

    def estimator(self, fit_context: Job, train: Examples) -> Any:
        """Return an unfitted estimator for the task and seed in `fit_context`, which will be fitted to `train`."""
        raise NotImplementedError

    def view(self, frame: Frame) -> View:
        return MatrixView(takes_sparse=True)

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        estimator = self.estimator(fit_context, train)
        should_standardize = self.scales_target and fit_context.is_regression
        mean, std = (train.y.mean(), train.y.std()) if should_standardize else (0.0, 1.0)
        y = (train.y - mean) / std if should_standardize else train.y
        self.fit_estimator(estimator, replace(train, y=y), fit_context)
        if not (fit_context.is_regression or self.gives_margins or hasattr(estimator, "predict_proba")):
            raise _create_output_error(estimator)
        return FittedEstimator(estimator, fit_context.task, self.gives_margins, mean, std)

    def fit_estimator(self, estimator: Any, train: Examples, fit_context: Job) -> None:
        """Fit `estimator`, which `self.estimator` returned for `fit_context`, to `train`."""
        estimator.fit(train.x, train.y, **inspection.build_weight_arguments(estimator, train.weights))


@dataclass(frozen=True)
class _InstanceFactory:
    """Creates unfitted copies of an estimator that the user's file has constructed."""

    instance: Any

    def __call__(self, **params: Any) -> Any:
        from sklearn.base import clone

        estimator = clone(self.instance, safe=False)
        return estimator.set_params(**params) if params else estimator

    def list_unset_seeds(self) -> list[str]:
        """Return the name of each `random_state` that is None, in the estimator and in those that it contains."""
        params = self.instance.get_params() if hasattr(self.instance, "get_params") else {}
        return [name for name, value in params.items() if name.split("__")[-1] == "random_state" and value is None]


class Estimator(SklearnLearner):
    """Wraps `factory(**arguments)`, which has `fit` and one of `predict_proba`, `decision_function` and `predict`."""

    factory: Any
    arguments: Settings
    options: EstimatorOptions = Field(default_factory=lambda: EstimatorOptions.model_validate({}))

    needs_own_process: ClassVar[bool] = True

    @property
    def tasks(self) -> Tasks:
        if self.gives_margins:
            return ("binary",)
        estimator = self.factory(**self.arguments)
        tags = inspection.get_sklearn_tags(estimator)
        is_classifier = tags and tags.estimator_type == "classifier"
        if hasattr(estimator, "predict_proba"):
            return CLASSIFICATION if is_classifier or not hasattr(estimator, "predict") else ALL_TASKS
        # A meta-estimator, such as `StackingClassifier`, may have the method only once it is fitted.
        if is_classifier and not hasattr(type(estimator), "predict_proba"):
            raise _create_output_error(estimator)
        return CLASSIFICATION if is_classifier else ("regression",)

    @property
    def supports_weights(self) -> bool:
        return inspection.find_weight_argument(self.factory(**self.arguments)) is not None

    @property
    def is_shift_equivariant(self) -> bool:
        return not inspection.depends_on_target_origin(self.factory(**self.arguments))

    @property
    def is_scale_equivariant(self) -> bool:
        return not inspection.depends_on_target_unit(self.factory(**self.arguments))

    @property
    def gives_margins(self) -> bool:
        estimator = self.factory(**self.arguments)
        return hasattr(estimator, "decision_function") and not hasattr(estimator, "predict_proba")

    @property
    def uses_gpu(self) -> bool:
        if self.options.device:
            return self.options.device == "gpu"
        return inspection.declares_gpu(self.factory(**self.arguments))

    def prepare(self) -> None:
        super().prepare()
        parameters = inspect.signature(self.factory).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return
        if unknown_keys := [key for key in self.arguments if key not in parameters]:
            problems = {key: f"unknown key. {suggest_name(key, parameters)}" for key in unknown_keys}
            raise FoldwiseError(format_problems(problems))

    def view(self, frame: Frame) -> View:
        return create_estimator_view(self.factory(**self.arguments), frame, self.options.input)

    def estimator(self, fit_context: Job, train: Examples) -> Any:
        return self.factory(**self._build_arguments(fit_context.seed))

    def fit_estimator(self, estimator: Any, train: Examples, fit_context: Job) -> None:
        declare_categories(estimator, train.x)
        eval_share = get_default_eval_share(estimator) if self.options.eval_share is None else self.options.eval_share
        try:
            if eval_share:
                fit_with_eval_set(estimator, train, eval_share, fit_context)
            else:
                super().fit_estimator(estimator, train, fit_context)
        except (AttributeError, IndexError) as error:
            if self.options.input is None and isinstance(train.x, np.ndarray):
                # The error keeps its traceback, from which the user's line is reported.
                error.args = (f'{error}. The input was a matrix. For a frame, set input = "table" under [estimator].',)
            raise

    def _build_arguments(self, seed: int) -> Settings:
        """Return `arguments`, with `seed` for each `random_state` that they leave unset."""
        if isinstance(self.factory, _InstanceFactory):
            seed_names = self.factory.list_unset_seeds()
        else:
            seed_names = [name for name in inspect.signature(self.factory).parameters if name == "random_state"]
        return dict.fromkeys(seed_names, seed) | self.arguments


class InContextEstimator(Estimator):
    """An estimator whose fit stores only its context, within `limits`. `weights` is its checkpoint, if one is set."""

    limits: ContextLimits
    weights: Weights | None = None

    supports_weights: ClassVar[bool] = False

    def prepare(self) -> None:
        super().prepare()
        if self.options.eval_share:
            raise FoldwiseError("estimator.eval_share does not apply to an in-context estimator. Remove it.")
        if self.gives_margins:
            raise FoldwiseError("kind: an in-context classifier must have `predict_proba`.")
        if self.weights and "model_path" in self.arguments:
            raise FoldwiseError("params.model_path and estimator.checkpoint both name the weights. Remove one.")

    def view(self, frame: Frame) -> View:
        view = super().view(frame)
        return MatrixView(takes_sparse=False) if view.takes_sparse else view

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        factory = partial(self.factory, **self._build_arguments(fit_context.seed))
        create_estimator = CheckpointFactory(factory, self.weights) if self.weights else factory
        return InContextPredictor(create_estimator, train, fit_context, self.limits)


def _create_learner(
    factory: Any, params: Settings, options: EstimatorOptions | None, weights: Weights | None
) -> Learner:
    options = options or EstimatorOptions()
    if limits := find_context_limits(factory, params, options):
        return InContextEstimator(factory=factory, arguments=params, options=options, limits=limits, weights=weights)
    return Estimator(factory=factory, arguments=params, options=options)


def _create_output_error(estimator: Any) -> FoldwiseError:
    return FoldwiseError(f"{type(estimator).__name__} has neither `predict_proba` nor `decision_function`.")


def import_estimator(
    import_path: str, params: Settings, options: EstimatorOptions | None = None, weights: Weights | None = None
) -> Learner:
    """Return a learner for the estimator class at the dotted `import_path`, to be constructed with `params`.

    `options` are the model file's `[estimator]`, if it has one, and `weights` is their `checkpoint`.
    """
    module_name, _, name = import_path.rpartition(".")
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise FoldwiseError(f"kind: {import_path!r} cannot be imported: {error}.") from None
    if not hasattr(module, name):
        raise FoldwiseError(f"kind: {module_name} has no {name!r}. {suggest_name(name, dir(module))}")
    return _create_learner(getattr(module, name), params, options, weights)


def load_user_learner(
    code: UserCode,
    params: Settings,
    source: str,
    options: EstimatorOptions | None = None,
    weights: Weights | None = None,
) -> Learner:
    """Return the `Learner` subclass or estimator in `code`, with the `params` and `options` of the file `source`.

    `weights` is the `checkpoint` of `options`, if they have one.
    """
    factory = code.load()
    if hasattr(factory, "fit") and not isinstance(factory, type):
        factory = _InstanceFactory(factory)
    if not (isinstance(factory, type) and issubclass(factory, Learner)):
        return _create_learner(factory, params, options, weights)
    if options and options is not RELEASED_OPTIONS:
        raise FoldwiseError(f"estimator: {code.name} is a Learner, which chooses its own input. Remove this table.")
    return factory.parse_settings(params, source, "params")
