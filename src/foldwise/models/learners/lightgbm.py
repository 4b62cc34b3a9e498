"""LightGBM."""

import functools
import re
import tomllib
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from importlib import resources
from typing import Any

import numpy as np
from pydantic import Field

from foldwise.competition.problem_types import PROBLEM_TYPES, SingleTask
from foldwise.config import Settings
from foldwise.config.user_code import is_user_code
from foldwise.features.views import Table, TableView, View
from foldwise.features.views.feature_names import format_plain_names
from foldwise.models.learner import Examples, Job, Staged, Watcher
from foldwise.models.learners import boosting, column_params
from foldwise.models.learners import library_objectives as traits
from foldwise.models.learners.class_weights import apply_class_weights
from foldwise.models.learners.library_booster import LibraryBooster
from foldwise.models.learners.library_functions import CustomMetric, convert_to_native_function
from foldwise.models.learners.library_settings import IGNORED, invert_aliases
from foldwise.models.learners.lightgbm_datasets import lease_datasets
from foldwise.models.learners.lightgbm_small_tables import build_small_table_params
from foldwise.models.learners.native_inputs import QueryGroups, create_score_evaluator
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame

_OBJECTIVES = {"squared": "l2", "absolute": "l1", "logistic": "binary", "softmax": "multiclass"}
_METRICS = {"squared": "l2", "absolute": "l1", "logistic": "binary_logloss", "softmax": "multi_logloss"}
_SUPPORTED_OBJECTIVES = {
    **dict.fromkeys(["regression", "regression_l2", "l2", "mean_squared_error", "mse"], traits.SQUARED),
    **dict.fromkeys(["l2_root", "root_mean_squared_error", "rmse"], traits.SQUARED),
    **dict.fromkeys(["regression_l1", "l1", "mean_absolute_error", "mae"], traits.ABSOLUTE),
    "quantile": traits.QUANTILE,
    **dict.fromkeys(["lambdarank", "rank_xendcg", "xendcg", "xe_ndcg", "xe_ndcg_mart", "xendcg_mart"], traits.RANKER),
    **dict.fromkeys(["huber", "fair"], traits.ROBUST),
    **dict.fromkeys(["mape", "mean_absolute_percentage_error"], traits.RELATIVE),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], traits.LOG_LINK),
    "binary": traits.LOGISTIC,
    **dict.fromkeys(["cross_entropy", "xentropy"], traits.CROSS_ENTROPY),
    # Its output is an intensity, not a probability.
    **dict.fromkeys(["cross_entropy_lambda", "xentlambda"], traits.BINARY_SCORE),
    **dict.fromkeys(["multiclass", "softmax"], traits.SOFTMAX),
    **dict.fromkeys(["multiclassova", "multiclass_ova", "ova", "ovr"], traits.ONE_VS_REST),
}
_MAXIMIZED_METRICS = """
auc auc_mu average_precision lambdarank map mean_average_precision ndcg r2 rank_xendcg xe_ndcg xe_ndcg_mart xendcg
xendcg_mart
"""
# Each objective also names its metric.
_MINIMIZED_METRICS = "binary_error binary_logloss error gamma_deviance kldiv kullback_leibler multi_error"
_LOG_LOSS_METRICS = ("binary", "binary_logloss", "logloss", "multi_logloss", "multiclass", "softmax")
# These names switch the built-in metric or objective off.
_NO_NAMES = ("", "custom", "na", "none", "null")
# LightGBM's parameters that foldwise applies itself, and the arguments of `train`, `LGBMModel` and its `fit`.
_APPLIED_NAMES = {
    "rounds": ["num_iterations"],
    "patience": ["early_stopping_round", "stopping_rounds"],
    "device": ["device_type"],
    "threads": ["num_threads"],
    "cat_features": ["categorical_feature"],
    **{name: [] for name in ("class_weight", "eval_metric", "feval", "fobj", "maximize")},
    IGNORED: ["importance_type", "num_class", "silent", "verbose_eval"],
}
# Parameters with a value for each column, and the value that has no effect.
_PER_COLUMN_DEFAULTS = {"feature_contri": 1, "cegb_penalty_feature_lazy": 0, "cegb_penalty_feature_coupled": 0}
# From this many columns, row-wise histograms are two to three times as fast, if a tree samples most columns.
_ROW_WISE_MIN_COLUMNS = 40
# On a GPU a column has at most 256 bins, some of which LightGBM reserves.
_MAX_GPU_LEVELS = 250
# LightGBM takes each row through every tree. A block of trees stays in the CPU cache, which is twice as fast.
_ROUNDS_PER_BLOCK = 64
_MAX_BLOCKED_COLUMNS = 200
_MIN_FAST_AUC_ROWS = 2_000
# LightGBM rejects a larger query.
_MAX_QUERY_SIZE = 10_000
# LightGBM visits every grade of relevance for each query.
_MAX_GRADE = 1_023


@dataclass
class _LightGbmPredictor:
    """`task` is None if a parameter changed the link function or how trees combine, so blocks cannot be summed."""

    booster: Any
    curve: list[float]
    thread_count: int
    task: SingleTask | None
    has_custom_objective: bool = False

    def predict(self, x: Table) -> np.ndarray:
        if self.task and self.has_custom_objective:
            raw_scores = self.booster.predict(x.matrix, num_threads=self.thread_count)
            return PROBLEM_TYPES[self.task].apply_inverse_link(raw_scores)
        if not self.task or not isinstance(x.matrix, np.ndarray) or x.matrix.shape[1] > _MAX_BLOCKED_COLUMNS:
            return self.booster.predict(x.matrix, num_threads=self.thread_count)
        matrix = np.ascontiguousarray(x.matrix)
        scores: Any = sum(
            self.booster.predict(matrix, start, _ROUNDS_PER_BLOCK, raw_score=True, num_threads=self.thread_count)
            for start in range(0, max(self.booster.current_iteration(), 1), _ROUNDS_PER_BLOCK)
        )
        return PROBLEM_TYPES[self.task].apply_inverse_link(scores)

    def set_thread_count(self, thread_count: int) -> None:
        self.thread_count = thread_count

    def stop_at(self, rounds: int) -> None:
        self.booster.model_from_string(self.booster.model_to_string(num_iteration=rounds))

    def importances(self) -> np.ndarray:
        return self.booster.feature_importance("gain")

    def create_named_model(self, names: list[str]) -> Any:
        """Return a copy of the booster whose features are called `names`."""
        # LightGBM has no setter, but documents its text format.
        line = "feature_names=" + " ".join(format_plain_names(names))
        text = re.sub(r"(?m)^feature_names=.*", lambda _: line, self.booster.model_to_string(), count=1)
        return type(self.booster)(model_str=text)

    def compute_contributions(self, x: Table) -> np.ndarray:
        """Return the SHAP values for `x`: for each row and output, each feature's and then the base value."""
        return self.booster.predict(x.matrix, pred_contrib=True, num_threads=self.thread_count)


class LightGbm(LibraryBooster):
    """Gradient-boosted trees. It takes LightGBM's parameters in either interface, under any of their aliases."""

    num_leaves: int | None = Field(None, ge=2)
    """By default 6 to 63, increasing with the row count."""
    min_data_in_leaf: int | None = Field(None, ge=0)
    """By default 2 to 40, increasing with the row count."""
    feature_fraction: float = Field(0.7, gt=0, le=1)
    feature_fraction_bynode: float = Field(0.6, gt=0, le=1)
    bagging_fraction: float = Field(0.8, gt=0, le=1)
    lambda_l2: float = Field(1.0, ge=0)

    libraries = ("lightgbm",)
    search_space = {
        "params.num_leaves": {"low": 4, "high": 256, "log": True},
        "params.min_data_in_leaf": {"low": 2, "high": 200, "log": True},
        "params.feature_fraction_bynode": {"low": 0.1, "high": 1.0},
        "params.bagging_fraction": {"low": 0.5, "high": 1.0},
        "params.lambda_l2": {"low": 1e-2, "high": 100.0, "log": True},
    }

    objectives = _SUPPORTED_OBJECTIVES
    metrics = {
        **dict.fromkeys([*_SUPPORTED_OBJECTIVES, *_MINIMIZED_METRICS.split(), *_LOG_LOSS_METRICS], False),
        **dict.fromkeys(_MAXIMIZED_METRICS.split(), True),
    }
    binary_metrics = {
        **dict.fromkeys(_LOG_LOSS_METRICS, "binary_logloss"),
        **dict.fromkeys(["error", "multi_error"], "binary_error"),
        "auc_mu": "auc",
    }
    column_param_names = (
        *_PER_COLUMN_DEFAULTS,
        "monotone_constraints",
        "interaction_constraints",
        "max_bin_by_feature",
        "forcedsplits_filename",
        "forcedbins_filename",
    )
    target_unit_params = (
        "lambda_l1",
        "min_gain_to_split",
        "max_delta_step",
        "cegb_penalty_split",
        "early_stopping_min_delta",
    )
    target_origin_params = ("reg_sqrt",)

    @classmethod
    def get_canonical_names(cls) -> dict[str, str]:
        return _build_canonical_names()

    @classmethod
    def list_main_names(cls) -> Collection[str]:
        return set(read_library_names().values())

    @classmethod
    def translate_early_stopping(cls, params: Settings) -> Settings:
        names = cls.get_canonical_names()
        is_dart = any(names.get(name) == "boosting" and str(value).lower() == "dart" for name, value in params.items())
        # LightGBM does not stop early under DART, or with a negative number of rounds.
        is_negative = isinstance(patience := params.get("patience"), int) and patience < 0
        return params | {"patience": 0} if is_dart or is_negative else super().translate_early_stopping(params)

    @classmethod
    def translate_values(cls, params: Settings) -> Settings:
        device = str(params.get("device")).lower()
        return params | {"device": "cpu" if device == "cpu" else "gpu"} if device in ("cpu", "cuda", "gpu") else params

    @property
    def objective_name(self) -> str | None:
        name = (super().objective_name or "").lower()
        return None if name in _NO_NAMES and (not name or self.custom_objective) else name

    @property
    def default_space(self) -> Settings:
        space = self.search_space.items()
        return {key: values for key, values in space if key != "params.bagging_fraction" or not self._uses_goss}

    def list_metric_names(self, key: str) -> list[str]:
        names = [name.strip() for text in super().list_metric_names(key) for name in text.split(",")]
        return [name if is_user_code(name) else name.lower() for name in names if name.lower() not in _NO_NAMES]

    def get_builtin_metric(self, fit_context: Job) -> str | None:
        name = super().get_builtin_metric(fit_context)
        # `LGBMClassifier.fit` chooses between the binary and the multiclass form of these.
        if fit_context.task == "multiclass" and name in ("logloss", "binary_logloss", "error", "binary_error"):
            return "multi_" + name.removeprefix("binary_")
        return name

    def find_param_problems(self) -> dict[str, str]:
        problems = super().find_param_problems()
        if self.patience and str(self.get_param("boosting")).lower() == "dart":
            problems["boosting"] = "dart cannot stop early. Set `rounds`, and `patience = 0`."
        is_bagged = self.is_param_set("bagging_fraction") and self.get_param("bagging_fraction") != 1
        if self._uses_goss and is_bagged and self.get_param("bagging_freq"):
            problems["bagging_fraction"] = "GOSS samples the rows itself. Remove this parameter."
        return problems

    def view(self, frame: Frame) -> View:
        return TableView(
            min_rows=1 if self.has_library_defaults else 2,
            max_levels=_MAX_GPU_LEVELS if self.uses_gpu else None,
            keeps_order=self.has_column_params or self.has_library_defaults,
            category_names=self.list_declared_categories(frame),
        )

    def fit_rounds(self, train: Examples, fit_context: Job, rounds: int, eval_set: Examples | None) -> Staged:
        import lightgbm

        self.check_objective(fit_context)
        fit_context = replace(fit_context, threads=self.get_thread_count(fit_context))
        train = apply_class_weights(train, self.get_param("class_weight"), fit_context)
        overrides = self._build_overrides(train.x, fit_context)
        params = self._build_default_params(train, fit_context) | _build_native_params(fit_context) | overrides
        custom_metric = self._create_custom_metric(eval_set, fit_context, params["metric"]) if eval_set else None
        if custom_metric:
            params["metric"] = "none"
        group_sizes = None
        if fit_context.native_loss == "lambdarank":
            groups = QueryGroups.from_examples(train, fit_context, _MAX_QUERY_SIZE)
            params["label_gain"], grades = _encode_gains(groups.examples.y)
            train, group_sizes = replace(groups.examples, y=grades), groups.sizes
        custom_objective, early_stopping = self._create_custom_objective(train, fit_context), Watcher(self.patience)
        min_delta, best_loss = self.get_numeric_param("early_stopping_min_delta", 0), np.inf
        with lease_datasets(train, eval_set, group_sizes, params) as datasets:
            booster = lightgbm.Booster(params, datasets[0])
            if eval_set:
                booster.add_valid(datasets[1], "eval")
            for _ in range(rounds):
                fit_context.check_deadline()
                booster.update(fobj=custom_objective)
                if eval_set:
                    score, is_higher_better = booster.eval_valid(custom_metric)[0][2:4]
                    loss = -score if is_higher_better else score
                    # An improvement of at most `min_delta` counts as none.
                    if best_loss - min_delta <= loss < best_loss:
                        loss = best_loss
                    best_loss = min(best_loss, loss)
                    if early_stopping.should_stop(loss):
                        break
        is_raw = bool(self.custom_objective)
        has_own_link = not is_raw and overrides.keys() & {"objective", "boosting", "sigmoid", "reg_sqrt"}
        task = None if has_own_link else fit_context.task
        return _LightGbmPredictor(booster.free_dataset(), early_stopping.curve, fit_context.threads, task, is_raw)

    def estimate_memory(self, shape: DataShape) -> float:
        return shape.estimate_matrix_memory(shape.column_count)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        default_leaf_count = boosting.compute_default_leaf_count(shape.train_row_count)
        leaf_count = self.get_numeric_param("num_leaves", default_leaf_count)
        column_share, max_bin = self.get_numeric_param("feature_fraction", 1), self.get_numeric_param("max_bin", 255)
        return boosting.estimate_histogram_runtime(shape, leaf_count, column_share, max_bin)

    def estimate_step_size_ratio(self, row_count: float, class_count: int) -> float:
        leaf_count = int(self.get_numeric_param("num_leaves", 0))
        multiplier = boosting.compute_round_multiplier(leaf_count, boosting.compute_default_leaf_count(row_count))
        return multiplier * super().estimate_step_size_ratio(row_count, class_count)

    @property
    def _uses_goss(self) -> bool:
        return any(str(self.get_param(name)).lower() == "goss" for name in ("boosting", "data_sample_strategy"))

    def _build_overrides(self, table: Table, fit_context: Job) -> Settings:
        """Return the model file's parameters, with references to columns resolved against `table`."""
        params = self.get_library_params()
        if self._uses_goss:
            params["bagging_fraction"] = 1.0
        if isinstance(params.get("verbosity"), bool):
            params["verbosity"] = 1 if params["verbosity"] else -1
        if self.custom_objective:
            params["objective"] = "none"
        elif not self.uses_own_objective(fit_context):
            params.pop("objective", None)
        elif not fit_context.stops_on_auc and not fit_context.has_relative_scores:
            # Given no metric, LightGBM evaluates the objective's own.
            params["metric"] = ""
        if metric_name := self.get_builtin_metric(fit_context):
            params["metric"] = metric_name
        if fit_context.quantile is not None:
            params["alpha"] = fit_context.quantile
        for name, default in (_PER_COLUMN_DEFAULTS | {"max_bin_by_feature": params.get("max_bin", 255)}).items():
            if params.get(name):
                params[name] = column_params.resolve_column_values(name, params[name], table, default)
        if params.get(name := "monotone_constraints"):
            params[name] = column_params.resolve_monotone_constraints(name, params[name], table)
        if params.get(name := "interaction_constraints"):
            params[name] = column_params.resolve_column_groups(name, params[name], table)
        return params

    def _create_custom_objective(self, train: Examples, fit_context: Job) -> Callable | None:
        """Return the user's objective, or the derivatives of a survival loss, since LightGBM has none."""
        if reference := self.custom_objective:
            return convert_to_native_function(self.load_user_code(reference))
        if fit_context.native_loss not in ("cox", "aft"):
            return None
        from foldwise.models.learners.boost_losses.survival import create_survival_loss

        loss = create_survival_loss(train, fit_context)
        return lambda risks, _: loss.compute_derivatives(risks)

    def _create_custom_metric(self, eval_set: Examples, fit_context: Job, metric_name: str) -> Callable | None:
        """Return the function that replaces LightGBM's metric `metric_name` on `eval_set`, if one does."""
        if is_user_code(reference := self.stopping_metric):
            metric = CustomMetric(self.load_user_code(str(reference)), self.get_param("maximize"), self.metric_index)
            return lambda predictions, data: ("loss", metric.compute_loss(predictions, data), False)
        if fit_context.has_relative_scores:
            compute_loss = create_score_evaluator(eval_set, fit_context)
            return lambda scores, _: ("loss", compute_loss(scores), False)
        if self.custom_objective and metric_name in _LOG_LOSS_METRICS:
            # Under a custom objective, LightGBM's own log loss would read the raw scores as probabilities.
            return lambda scores, _: ("loss", _compute_log_loss(scores, eval_set), False)
        is_plain_auc = metric_name == "auc" and fit_context.task == "binary" and not self.objective_name
        if is_plain_auc and eval_set.weights is None and len(eval_set.y) >= _MIN_FAST_AUC_ROWS and np.ptp(eval_set.y):
            return _create_auc_metric(eval_set.y)
        return None

    def _build_default_params(self, train: Examples, fit_context: Job) -> Settings:
        matrix = train.x.matrix
        row_count, column_count = matrix.shape
        # By default LightGBM chooses its histogram layout by timing both, and they differ in rounding.
        is_row_wise = column_count >= _ROW_WISE_MIN_COLUMNS and self.get_numeric_param("feature_fraction", 1) > 0.6
        if self.is_param_set("force_row_wise") or self.is_param_set("force_col_wise"):
            is_row_wise = bool(self.get_param("force_row_wise", not self.get_param("force_col_wise")))
        params: Settings = {
            "objective": _OBJECTIVES[fit_context.objective],
            "metric": "auc" if fit_context.stops_on_auc else _METRICS[fit_context.objective],
            "num_class": fit_context.output_count,
            "seed": self.get_seed(fit_context),
            "num_threads": fit_context.threads,
            "force_row_wise" if is_row_wise else "force_col_wise": True,
            "is_enable_sparse": not isinstance(matrix, np.ndarray),
            "deterministic": not self.uses_gpu,
            "device_type": self.device_name,
            "verbosity": -1,
        }
        if not self.has_library_defaults:
            params |= build_small_table_params(train, fit_context)
            params["num_leaves"] = boosting.compute_default_leaf_count(row_count)
            params["min_data_in_leaf"] = boosting.compute_default_leaf_size(row_count)
            params["bagging_freq"] = 1
        return params


def _build_native_params(fit_context: Job) -> Settings:
    """Return the parameters that select `fit_context.native_loss`, if it is set."""
    if fit_context.native_loss == "quantile":
        return {"objective": "quantile", "metric": "quantile"}
    if fit_context.native_loss == "lambdarank":
        # LightGBM's manual advises a few more ranks than are scored. Its default is 30.
        rank_count = min(max(fit_context.top_k + 3, 30), 100)
        return {"objective": "lambdarank", "metric": "none", "lambdarank_truncation_level": rank_count}
    return {"objective": "none", "metric": "none"} if fit_context.native_loss else {}


def _encode_gains(gains: np.ndarray) -> tuple[list[float], np.ndarray]:
    """Return the gain of each grade, and the integer grade of each of `gains`, which are from 0 to 1."""
    if len(np.unique(gains)) > _MAX_GRADE + 1:
        gains = np.round(gains * _MAX_GRADE) / _MAX_GRADE
    grade_gains, grades = np.unique(gains, return_inverse=True)
    return grade_gains.tolist(), grades


def _create_auc_metric(labels: np.ndarray) -> Callable:
    """Return LightGBM's AUC of `labels`, as a function of the predictions. It is four times as fast as LightGBM's."""
    negative_rows, positive_rows = np.flatnonzero(labels == 0), np.flatnonzero(labels)

    def compute_auc(predictions: np.ndarray, _: object) -> tuple[str, float, bool]:
        negatives, positives = np.sort(predictions[negative_rows]), np.sort(predictions[positive_rows])
        # A tie counts as half a pair.
        pair_count = (negatives.searchsorted(positives).sum() + negatives.searchsorted(positives, "right").sum()) / 2
        return "auc", float(pair_count / (len(negatives) * len(positives))), True

    return compute_auc


def _compute_log_loss(scores: np.ndarray, examples: Examples) -> float:
    logits = scores if scores.ndim == 2 else np.column_stack([np.zeros(len(scores)), scores])
    losses = np.logaddexp.reduce(logits, axis=1) - logits[np.arange(len(logits)), examples.y]
    return float(np.average(losses, weights=examples.weights))


@functools.cache
def read_library_names() -> dict[str, str]:
    """Return LightGBM's main name for each of its parameters' names."""
    aliases_by_name = tomllib.loads(resources.files(__package__).joinpath("lightgbm_params.toml").read_text("utf-8"))
    return invert_aliases(aliases_by_name)


@functools.cache
def _build_canonical_names() -> dict[str, str]:
    applied_names = invert_aliases(_APPLIED_NAMES)
    return applied_names | {alias: applied_names.get(name, name) for alias, name in read_library_names().items()}
