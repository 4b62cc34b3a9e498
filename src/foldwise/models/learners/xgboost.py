"""XGBoost."""

import json
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from foldwise.config import Settings
from foldwise.config.user_code import is_user_code
from foldwise.features.views import MatrixView, Table, TableView, View
from foldwise.features.views.feature_names import format_plain_names
from foldwise.models.input_cache import lease_binned_data
from foldwise.models.learner import Examples, Job, Staged, Watcher
from foldwise.models.learners import boosting, column_params, native_inputs
from foldwise.models.learners import library_objectives as traits
from foldwise.models.learners.class_weights import apply_class_weights
from foldwise.models.learners.library_booster import LibraryBooster
from foldwise.models.learners.library_functions import CustomMetric, convert_to_native_function
from foldwise.models.learners.library_settings import IGNORED, invert_aliases
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame
from foldwise.utils.gpu import NoGpuError, get_gpu_device_name
from foldwise.utils.logging import warn_once

_OBJECTIVES_AND_METRICS = {
    "squared": ("reg:squarederror", "rmse"),
    "absolute": ("reg:absoluteerror", "mae"),
    "logistic": ("binary:logistic", "logloss"),
    "softmax": ("multi:softprob", "mlogloss"),
    "quantile": ("reg:quantileerror", "quantile"),
    "lambdarank": ("rank:ndcg", "ndcg"),
    "cox": ("survival:cox", "cox-nloglik"),
    "aft": ("survival:aft", "aft-nloglik"),
}
_SUPPORTED_OBJECTIVES = {
    **dict.fromkeys(["reg:squarederror", "reg:linear"], traits.SQUARED),
    "reg:absoluteerror": traits.ABSOLUTE,
    "reg:quantileerror": traits.QUANTILE,
    "reg:pseudohubererror": traits.ROBUST,
    "reg:squaredlogerror": traits.RELATIVE,
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], traits.LOG_LINK),
    "reg:logistic": traits.CROSS_ENTROPY,
    **dict.fromkeys(["binary:logistic", "binary:logitraw"], replace(traits.CROSS_ENTROPY, standard="logistic")),
    "binary:hinge": traits.BINARY_SCORE,
    # On class labels, all rows are one query.
    **dict.fromkeys(["rank:pairwise", "rank:map", "rank:ndcg"], replace(traits.RANKER, tasks=("binary", "regression"))),
    "survival:cox": traits.COX,
    "survival:aft": traits.AFT,
    **dict.fromkeys(["multi:softprob", "multi:softmax"], traits.SOFTMAX),
}
# Objectives that output log odds or labels, and those that fit the same trees but output probabilities.
_PROBABILITY_OBJECTIVES = {"binary:logitraw": "binary:logistic", "multi:softmax": "multi:softprob"}
_MAXIMIZED_METRICS = "ams auc aucpr interval-regression-accuracy map ndcg pre"
_MINIMIZED_METRICS = """
aft-nloglik cox-nloglik error gamma-deviance gamma-nloglik logloss mae mape merror mlogloss mphe poisson-nloglik
quantile rmse rmsle tweedie-nloglik
"""
_CANONICAL_NAMES = invert_aliases(
    {
        "learning_rate": ["eta"],
        "gamma": ["min_split_loss"],
        "reg_alpha": ["alpha"],
        "reg_lambda": ["lambda"],
        "rounds": ["n_estimators", "num_boost_round", "num_round"],
        "patience": ["early_stopping_rounds"],
        "seed": ["random_state"],
        "threads": ["n_jobs", "nthread"],
        "fobj": ["obj"],
        "feval": ["custom_metric"],
        IGNORED: """disable_default_eval_metric gpu_id n_gpus num_class predictor silent single_precision_histogram
            use_label_encoder verbose verbose_eval""".split(),  # noqa: SIM905
    }
)
# The parameters of XGBoost 3.2. Its Python API lists only some, mixed with arguments of its scikit-learn wrapper.
_PARAM_NAMES = """
aft_loss_distribution aft_loss_distribution_scale lambdarank_normalization lambdarank_score_normalization
base_score boost_from_average booster colsample_bylevel colsample_bynode colsample_bytree enable_categorical
feature_selector feature_weights grow_policy huber_slope importance_type interaction_constraints
lambdarank_num_pair_per_sample lambdarank_pair_method max_bin max_cached_hist_node max_cat_threshold max_cat_to_onehot
max_delta_step max_depth max_leaves min_child_weight monotone_constraints multi_strategy normalize_type
num_parallel_tree objective one_drop quantile_alpha rate_drop sample_type sampling_method scale_pos_weight skip_drop
sparse_threshold subsample top_k tree_method tweedie_variance_power updater validate_parameters verbosity
cat_features class_weight eval_metric feature_types lambdarank_bias_norm lambdarank_unbiased maximize missing
ndcg_exp_gain seed_per_iteration
"""
# The parameters that affect a `DMatrix`, or the bins that it keeps from its first fit.
_DMATRIX_PARAM_NAMES = ("booster", "device", "max_bin", "objective", "sparse_threshold", "tree_method", "updater")
_MAX_DEFAULT_CHILD_WEIGHT = 3.0
_MAX_MIN_LEVEL_ROWS = 20
# A ranker's hessians are normalized within each query, so they are much smaller than those of other losses.
_RANKER_CHILD_WEIGHT_FACTOR = 0.1


@dataclass
class _XgBoostPredictor:
    booster: Any
    curve: list[float]
    can_truncate: bool = True
    prediction_type: str = "value"
    sign: int = 1

    def predict(self, x: Any) -> np.ndarray:
        import xgboost

        if isinstance(x, Table):
            return self.sign * self.booster.inplace_predict(x.matrix, predict_type=self.prediction_type)
        # A linear booster cannot predict in place.
        return self.sign * self.booster.predict(xgboost.DMatrix(x), output_margin=self.prediction_type == "margin")

    def set_thread_count(self, thread_count: int) -> None:
        self.booster.set_param("nthread", thread_count)

    def stop_at(self, rounds: int) -> None:
        self.booster = self.booster[:rounds]

    def create_named_model(self, names: list[str]) -> Any:
        """Return a copy of the booster whose features are called `names`."""
        booster = self.booster.copy()
        booster.feature_names = format_plain_names(names)
        return booster

    def compute_native_importances(self) -> np.ndarray | None:
        """Return each feature's total gain. A linear booster has no feature types, and no gains."""
        if not self.booster.feature_types:
            return None
        gains = self.booster.get_score(importance_type="total_gain")
        return np.array([gains.get(f"f{index}", 0.0) for index in range(self.booster.num_features())])

    def compute_contributions(self, x: Table) -> np.ndarray:
        """Return the SHAP values for `x`: for each row and output, each feature's and then the base value."""
        import xgboost

        data = xgboost.DMatrix(x.matrix, feature_types=self.booster.feature_types, enable_categorical=True)
        return self.sign * self.booster.predict(data, pred_contribs=True)


class XgBoost(LibraryBooster):
    """Gradient-boosted trees. Requires the `xgboost` extra. It takes XGBoost's parameters, in either interface."""

    device: Literal["cpu", "gpu", "cuda"] = "cpu"  # type: ignore[assignment]
    """The training device. Without a GPU, `gpu` is an error, and `cuda` falls back to the CPU as it does in XGBoost."""

    max_depth: int = Field(6, ge=0)
    min_child_weight: float | None = Field(None, ge=0)
    """By default 3, and less below 600 training rows."""
    subsample: float = Field(0.8, gt=0, le=1)
    colsample_bytree: float = Field(0.6, gt=0, le=1)
    reg_lambda: float = Field(3.0, ge=0)

    libraries = ("xgboost",)
    extra = "xgboost"
    # XGBoost makes no split whose gain is below 1e-6.
    min_target_std = 0.03
    search_space = {
        "params.max_depth": {"low": 2, "high": 10},
        "params.min_child_weight": {"low": 0.5, "high": 100.0, "log": True},
        "params.subsample": {"low": 0.5, "high": 1.0},
        "params.colsample_bytree": {"low": 0.2, "high": 1.0},
        "params.reg_lambda": {"low": 0.1, "high": 100.0, "log": True},
    }

    objectives = _SUPPORTED_OBJECTIVES
    metrics = dict.fromkeys(_MAXIMIZED_METRICS.split(), True) | dict.fromkeys(_MINIMIZED_METRICS.split(), False)
    binary_metrics = {"mlogloss": "logloss", "merror": "error"}
    metric_index = -1
    column_param_names = ("monotone_constraints", "interaction_constraints", "feature_weights")
    target_unit_params = ("base_score", "gamma", "reg_alpha", "max_delta_step")
    target_origin_params = ("base_score",)

    @classmethod
    def get_canonical_names(cls) -> dict[str, str]:
        return _CANONICAL_NAMES

    @classmethod
    def translate_values(cls, params: Settings) -> Settings:
        params = dict(params)
        if params.get("tree_method") == "gpu_hist":
            params = {"device": "cuda"} | params | {"tree_method": "hist"}
        if str(params.get("device")).startswith(("cuda:", "gpu:")):
            params["device"] = "cuda"
        if isinstance(missing := params.get("missing"), float) and np.isnan(missing):
            del params["missing"]
        return params

    @property
    def uses_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def device_name(self) -> str:
        try:
            return super().device_name
        except NoGpuError:
            if self.device != "cuda":
                raise
            warn_once('XGBoost finds no GPU, so device="cuda" trains on the CPU.')
            return "cpu"

    def check_device(self) -> None:
        if self.device == "gpu":
            get_gpu_device_name("xgboost")

    @property
    def default_space(self) -> Settings:
        if self._is_linear:
            return {"params.reg_lambda": {"low": 1e-5, "high": 1.0, "log": True}}
        return self.search_space

    def list_param_names(self) -> Collection[str]:
        return [*_PARAM_NAMES.split(), *_CANONICAL_NAMES]

    def dump_key_settings(self, include: set[str] | None = None) -> Settings:
        settings = super().dump_key_settings(include)
        # Released keys have 3.0 for the default, so an explicit 3.0, which differs on small tables, needs a marker.
        if self.min_child_weight == _MAX_DEFAULT_CHILD_WEIGHT:
            settings["has_min_child_weight"] = True
        elif self.min_child_weight is None and not self.has_library_defaults:
            settings["min_child_weight"] = _MAX_DEFAULT_CHILD_WEIGHT
        return settings

    def get_metric_family(self, name: str) -> str:
        return name.partition("@")[0].removesuffix("-")

    def find_param_problems(self) -> dict[str, str]:
        problems = super().find_param_problems()
        if np.size(alpha := self.get_param("quantile_alpha")) > 1:
            problems["quantile_alpha"] = f"a fit predicts one quantile, not {alpha}."
        if not isinstance(missing := self.get_param("missing", 0), int | float):
            problems["missing"] = f"should be a number, not {missing!r}."
        if self._is_linear and (self.has_column_params or self.is_param_set("missing")):
            problems["booster"] = "gblinear takes no constraints, no feature_weights and no `missing`."
        return problems

    def list_declared_categories(self, frame: Frame) -> list[str]:
        indices = [index for index, kind in enumerate(self.get_param("feature_types", [])) if kind == "c"]
        return super().list_declared_categories(frame) + column_params.resolve_column_names(
            "feature_types", indices, frame
        )

    def view(self, frame: Frame) -> View:
        if self._is_linear:
            return MatrixView(takes_sparse=True)
        # XGBoost does not regularize categorical splits, so rare levels are merged.
        min_rows = 1 if self.has_library_defaults else min(max(len(frame) // 50, 2), _MAX_MIN_LEVEL_ROWS)
        return TableView(
            min_rows,
            keeps_order=self.has_column_params or self.has_library_defaults,
            stores_zeros=True,
            category_names=self.list_declared_categories(frame),
            missing_value=self.get_param("missing"),
        )

    def fit_rounds(self, train: Examples, fit_context: Job, rounds: int, eval_set: Examples | None) -> Staged:
        import xgboost

        self.check_objective(fit_context)
        fit_context = replace(fit_context, threads=self.get_thread_count(fit_context))
        train = apply_class_weights(train, self.get_param("class_weight"), fit_context)
        params = self._build_params(train, fit_context)
        if fit_context.stops_on_auc and eval_set and np.ptp(eval_set.y) > 0:
            params["eval_metric"] = "auc"
        if metric_name := self.get_builtin_metric(fit_context):
            params["eval_metric"] = metric_name
        objective = None
        if reference := self.custom_objective:
            objective = convert_to_native_function(self.load_user_code(reference))
        with self._lease_dmatrices(train, eval_set, fit_context, params) as data:
            booster, early_stopping = xgboost.Booster(params, data), Watcher(self.patience)
            compute_loss = self._create_evaluator(booster, data[1], eval_set, fit_context) if eval_set else None
            for round_index in range(rounds):
                fit_context.check_deadline()
                booster.update(data[0], round_index, objective)
                if compute_loss and early_stopping.should_stop(compute_loss()):
                    break
        booster.set_param({"device": "cpu"})
        # DART rescales earlier trees, and a linear booster updates its coefficients.
        can_truncate = params.get("booster", "gbtree") == "gbtree"
        is_margin = params["objective"] == "binary:hinge" or fit_context.has_relative_scores
        prediction_type, sign = "margin" if is_margin else "value", _get_output_sign(fit_context)
        return _XgBoostPredictor(booster.reset(), early_stopping.curve, can_truncate, prediction_type, sign)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        leaf_count = boosting.compute_default_leaf_count(shape.train_row_count)
        max_bin = self.get_numeric_param("max_bin", 255)
        return boosting.estimate_histogram_runtime(shape, leaf_count, self.colsample_bytree, max_bin)

    @property
    def _is_linear(self) -> bool:
        return bool(self.get_param("booster") == "gblinear")

    def _create_evaluator(self, booster: Any, data: Any, eval_set: Examples, fit_context: Job) -> Callable[[], float]:
        """Return a function that gives the current loss of `booster` on `data`, the matrix of `eval_set`."""
        if fit_context.has_relative_scores:
            compute_loss = native_inputs.create_score_evaluator(eval_set, fit_context)
            return lambda: compute_loss(_get_output_sign(fit_context) * booster.predict(data, output_margin=True))

        def compute_builtin_loss() -> float:
            metric_name, _, score = booster.eval(data).partition("eval-")[2].rpartition(":")
            return self.convert_to_loss(float(score), metric_name)

        if not is_user_code(reference := self.stopping_metric):
            return compute_builtin_loss
        metric = CustomMetric(self.load_user_code(str(reference)), self.get_param("maximize"), self.metric_index)
        is_margin = bool(self.custom_objective) or self.objective_name == "binary:logitraw"
        is_label = self.objective_name == "multi:softmax" and not is_margin

        def compute_custom_loss() -> float:
            predictions = booster.predict(data, output_margin=is_margin)
            if is_label:
                predictions = predictions.argmax(axis=1) if predictions.ndim == 2 else predictions.round()
            return metric.compute_loss(predictions, data)

        return compute_custom_loss

    def _build_params(self, train: Examples, fit_context: Job) -> Settings:
        overrides = self.get_library_params()
        # These are arguments of the scikit-learn wrapper, which the booster does not take.
        for name in ("enable_categorical", "feature_types", "feature_weights", "importance_type"):
            overrides.pop(name, None)
        if self._is_linear:
            # The defaults are for trees, and the default updater is not deterministic.
            kept_names = [name for name in overrides if name == "learning_rate" or self.is_param_set(name)]
            defaults: Settings = {"updater": "coord_descent"}
            overrides = {name: overrides[name] for name in kept_names}
        elif self.has_library_defaults:
            defaults = {}
        else:
            # A row's hessian is at most 0.25 under the logistic loss.
            defaults = {"min_child_weight": min(len(train.y) / 200, _MAX_DEFAULT_CHILD_WEIGHT)}
            if fit_context.native_loss == "lambdarank":
                defaults["min_child_weight"] *= _RANKER_CHILD_WEIGHT_FACTOR
        if self.uses_own_objective(fit_context):
            overrides["objective"] = _PROBABILITY_OBJECTIVES.get(overrides["objective"], overrides["objective"])
        else:
            loss_name = fit_context.native_loss or fit_context.objective
            overrides["objective"], overrides["eval_metric"] = _OBJECTIVES_AND_METRICS[loss_name]
        if fit_context.quantile is not None:
            overrides["quantile_alpha"] = fit_context.quantile
        elif fit_context.native_loss == "lambdarank":
            # The labels are gains already.
            defaults["ndcg_exp_gain"] = False
        elif fit_context.native_loss == "aft":
            # The geometric mean of the times is 1.
            defaults["base_score"] = 1.0
        if train.initial_scores is not None:
            # Its log odds are 0, so that a prediction without initial scores is that of the trees alone.
            overrides["base_score"] = 0.5
        if overrides.get(name := "monotone_constraints"):
            overrides[name] = tuple(column_params.resolve_monotone_constraints(name, overrides[name], train.x))
        if overrides.get(name := "interaction_constraints"):
            overrides[name] = json.dumps(column_params.resolve_column_groups(name, overrides[name], train.x))
        defaults |= {
            "seed": self.get_seed(fit_context),
            "nthread": fit_context.threads,
            # Otherwise the random state depends on what this thread fitted before.
            "seed_per_iteration": not self.has_library_defaults,
            "num_class": fit_context.classes if fit_context.objective == "softmax" else 0,
            "device": self.device_name,
        }
        return defaults | overrides

    def _lease_dmatrices(
        self, train: Examples, eval_set: Examples | None, fit_context: Job, params: Settings
    ) -> AbstractContextManager[list[Any]]:
        """Provide the matrices of `train` and any `eval_set`, which the trials of a study share with their bins."""

        def create_dmatrices() -> list[Any]:
            data = [self._create_training_dmatrix(train, fit_context)]
            if eval_set:
                rows = replace(eval_set, weights=None) if fit_context.has_relative_scores else eval_set
                data.append(self._create_dmatrix(rows, fit_context))
            return data

        settings = [*map(params.get, _DMATRIX_PARAM_NAMES), self.get_param("feature_weights")]
        inputs = [settings, fit_context.seed, fit_context.native_loss, train, eval_set]
        return lease_binned_data(inputs, create_dmatrices, is_shared=not self.uses_gpu)

    def _create_training_dmatrix(self, train: Examples, fit_context: Job) -> Any:
        if fit_context.native_loss == "lambdarank":
            groups = native_inputs.QueryGroups.from_examples(train, fit_context, max_size=len(train.y))
            labels = groups.examples.y > 0 if self.objective_name == "rank:map" else groups.examples.y
            data = self._create_dmatrix(replace(groups.examples, y=labels, weights=None), fit_context)
            data.set_info(group=groups.sizes, weight=groups.group_weights)
            return data
        if fit_context.native_loss == "cox":
            train = replace(train, y=native_inputs.encode_cox_labels(train))
        data = self._create_dmatrix(train, fit_context)
        if fit_context.native_loss == "aft":
            lower_bounds, upper_bounds = native_inputs.encode_aft_bounds(train, train, censored_bound=np.inf).T
            data.set_info(label_lower_bound=lower_bounds, label_upper_bound=upper_bounds)
        return data

    def _create_dmatrix(self, examples: Examples, fit_context: Job) -> Any:
        import xgboost

        x = examples.x
        options: Settings = {"weight": examples.weights, "nthread": fit_context.threads}
        if examples.initial_scores is not None:
            options["base_margin"] = examples.initial_scores
        if self._is_linear:
            return xgboost.DMatrix(x, examples.y, **options)
        if feature_weights := self.get_param("feature_weights"):
            options["feature_weights"] = column_params.resolve_column_values("feature_weights", feature_weights, x, 1.0)
        # The exact method has no categorical splits, so it gets the codes, as it would from a label encoder.
        category_indices = set() if self.get_param("tree_method") == "exact" else set(x.categorical)
        feature_types = ["c" if index in category_indices else "q" for index in range(x.matrix.shape[1])]
        return xgboost.DMatrix(x.matrix, examples.y, feature_types=feature_types, enable_categorical=True, **options)


def _get_output_sign(fit_context: Job) -> int:
    # An accelerated failure time model predicts the log time, which is lower for a higher risk.
    return -1 if fit_context.native_loss == "aft" else 1
