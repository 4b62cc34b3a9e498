"""CatBoost."""

import inspect
import tempfile
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from foldwise.config import Settings
from foldwise.config.user_code import is_user_code
from foldwise.errors import FoldwiseError
from foldwise.features.views import Table, TableView, View
from foldwise.models.input_cache import get_input_cache, lease_binned_data
from foldwise.models.learner import Examples, Job, Staged, Watcher
from foldwise.models.learners import column_params, native_inputs
from foldwise.models.learners import library_objectives as traits
from foldwise.models.learners.class_weights import apply_class_weights, resolve_class_weights
from foldwise.models.learners.library_booster import LibraryBooster
from foldwise.models.learners.library_settings import IGNORED, invert_aliases
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame
from foldwise.utils.gpu import get_gpu_device_name
from foldwise.utils.lazy_imports import pd

_OBJECTIVES = {"squared": "RMSE", "absolute": "MAE", "logistic": "Logloss", "softmax": "MultiClass"}
# The "Cox" loss of CatBoost 1.2 learns almost nothing from heavily censored times, so a Poisson model replaces it.
_NATIVE_OBJECTIVES = {"lambdarank": "YetiRank", "cox": "Poisson", "aft": "SurvivalAft"}
_SUPPORTED_OBJECTIVES = {
    "RMSE": traits.SQUARED,
    "MAE": traits.ABSOLUTE,
    "Quantile": traits.QUANTILE,
    **dict.fromkeys(["Expectile", "Lq", "MultiRMSE", "RMSEWithUncertainty"], traits.HOMOGENEOUS),
    **dict.fromkeys(["Huber", "LogCosh"], traits.ROBUST),
    "MAPE": traits.RELATIVE,
    **dict.fromkeys(["Poisson", "Tweedie", "LogLinQuantile"], traits.LOG_LINK),
    "Logloss": traits.LOGISTIC,
    "CrossEntropy": traits.CROSS_ENTROPY,
    "Focal": traits.BINARY_PROBABILITY,
    "MultiClass": traits.SOFTMAX,
    "MultiClassOneVsAll": traits.ONE_VS_REST,
    **dict.fromkeys(["YetiRank", "YetiRankPairwise", "LambdaMart", "QueryRMSE", "QuerySoftMax"], traits.RANKER),
    "SurvivalAft": traits.AFT,
}
_MAXIMIZED_METRICS = """
AUC Accuracy AverageGain BalancedAccuracy DCG ERR F F1 FilteredDCG Kappa LogLikelihoodOfPrediction MAP MCC MRR
NDCG NormalizedGini PFound PRAUC PairAccuracy Precision PrecisionAt QueryAUC R2 Recall RecallAt TotalF1 WKappa
"""
_MINIMIZED_METRICS = """
BalancedErrorRate BrierScore CrossEntropy Expectile FairLoss Focal HammingLoss HingeLoss Huber LogCosh LogLinQuantile
Logloss Lq MAE MAPE MSLE MedianAbsoluteError MultiClass MultiClassOneVsAll MultiRMSE NumErrors PairLogit Poisson
Quantile QueryRMSE QuerySoftMax RMSE RMSEWithUncertainty SMAPE SurvivalAft Tweedie ZeroOneLoss
"""
_PREDICTION_TYPES_BY_LINK = {"identity": "RawFormulaVal", "log": "Exponent", "logit": "Probability"}
_CANONICAL_NAMES = invert_aliases(
    {
        "border_count": ["max_bin"],
        "custom_metric": ["custom_loss"],
        "depth": ["max_depth"],
        "l2_leaf_reg": ["reg_lambda"],
        "learning_rate": ["eta"],
        "loss_function": ["objective"],
        "max_leaves": ["num_leaves"],
        "min_data_in_leaf": ["min_child_samples"],
        "rsm": ["colsample_bylevel"],
        "rounds": ["iterations", "n_estimators", "num_boost_round", "num_trees"],
        "patience": ["early_stopping_rounds"],
        "device": ["task_type"],
        "seed": ["random_seed", "random_state"],
        "threads": ["n_jobs", "thread_count"],
        "class_weight": [],
        IGNORED: ["plot", "verbose_eval"],
    }
)
# Parameters with a value for each column, and the value that has no effect.
_PER_COLUMN_DEFAULTS = {"feature_weights": 1, "first_feature_use_penalties": 0, "per_object_feature_penalties": 0}
# With fewer `iterations`, CatBoost switches to faster defaults, such as one leaf estimation step instead of ten.
MIN_FULL_ITERATION_COUNT = 200
# A GPU takes no larger query, and some ranking losses are quadratic in its size.
_MAX_QUERY_SIZE = 1_023
# From more rows CatBoost takes a sample for the borders, and `Pool.quantize` takes another one than a fit does.
_MAX_QUANTIZED_ROWS = 200_000
_QUANTIZATION_PARAMS = ("border_count", "feature_border_type", "nan_mode", "sparse_features_conflict_fraction")


@dataclass
class _CatBoostPredictor:
    """`prediction_type` is None for the default objective of `fit_context`."""

    model: Any
    curve: list[float]
    fit_context: Job
    prediction_type: str | None = None
    has_custom_objective: bool = False

    def predict(self, x: Table) -> np.ndarray:
        prediction_type = self.prediction_type or ("RawFormulaVal" if self.fit_context.is_regression else "Probability")
        thread_count = self.fit_context.threads
        values = self.model.predict(_create_pool(x, thread_count), prediction_type, thread_count=thread_count)
        if self.has_custom_objective:
            return self.fit_context.problem_type.apply_inverse_link(values)
        if self.fit_context.native_loss == "aft":
            # This loss predicts the log time, which is lower for a higher risk.
            return -values
        if values.ndim == 1 or self.fit_context.task == "multiclass":
            return values
        # RMSEWithUncertainty predicts the mean, then the spread.
        return values[:, 1 if prediction_type == "Probability" else 0]

    @property
    def can_truncate(self) -> bool:
        return _is_symmetric(self.model.get_all_params())

    def set_thread_count(self, thread_count: int) -> None:
        self.fit_context = replace(self.fit_context, threads=thread_count)

    def stop_at(self, rounds: int) -> None:
        self.model.shrink(rounds)

    def create_named_model(self, names: list[str]) -> Any:
        """Return a copy of the model whose features are called `names`."""
        model = self.model.copy()
        model.set_feature_names(names)
        return model

    def compute_native_importances(self) -> np.ndarray:
        """Return how much each feature changes the prediction."""
        return self.model.get_feature_importance(type="PredictionValuesChange")

    def compute_contributions(self, x: Table) -> np.ndarray:
        """Return the SHAP values for `x`: for each row and output, each feature's and then the base value."""
        values = self.model.get_feature_importance(_create_pool(x, self.fit_context.threads), type="ShapValues")
        return -values if self.fit_context.native_loss == "aft" else values


class CatBoost(LibraryBooster):
    """Boosted oblivious trees, strong on categorical features. It takes CatBoost's parameters and aliases."""

    learning_rate: float = Field(0.08, gt=0)
    depth: int = Field(6, ge=1, le=16)
    l2_leaf_reg: float = Field(3.0, ge=0)
    max_ctr_complexity: int = Field(2, ge=1)
    """The maximum number of categorical features that CatBoost combines. It is 1 under `monotone_constraints`."""

    libraries = ("catboost",)
    # CatBoost's logger is process-wide, and concurrent fits conflict over it.
    needs_own_process: ClassVar[bool] = True
    # Its quantile losses treat residuals below 1e-6 as zero.
    min_target_std = 1e-2
    search_space = {
        "params.depth": {"low": 3, "high": 9},
        "params.l2_leaf_reg": {"low": 0.5, "high": 50.0, "log": True},
        "params.random_strength": {"low": 0.1, "high": 10.0, "log": True},
        "params.rsm": {"low": 0.3, "high": 1.0},
    }

    objective_key = "loss_function"
    objectives = _SUPPORTED_OBJECTIVES
    metrics = dict.fromkeys(_MAXIMIZED_METRICS.split(), True) | dict.fromkeys(_MINIMIZED_METRICS.split(), False)
    binary_metrics = {"MultiClass": "Logloss"}
    library_round_count = 1_000
    column_param_names = (
        *_PER_COLUMN_DEFAULTS,
        "monotone_constraints",
        "ignored_features",
        "per_feature_ctr",
        "per_float_feature_quantization",
        "fixed_binary_splits",
        "input_borders",
    )
    target_unit_params = ("first_feature_use_penalties", "per_object_feature_penalties")

    @classmethod
    def get_canonical_names(cls) -> dict[str, str]:
        return _CANONICAL_NAMES

    @classmethod
    def translate_early_stopping(cls, params: Settings) -> Settings:
        params = dict(params)
        if params.get("od_type") == "Iter" or ("od_wait" in params and "od_pval" not in params):
            params.pop("od_type", None)
            params.setdefault("patience", params.pop("od_wait", 20))
        elif params.get("use_best_model") or params.get("od_pval"):
            # Either needs the loss curve. With `od_pval`, CatBoost's own detector ends it.
            params.setdefault("patience", params.get("rounds", 0))
        return super().translate_early_stopping(params)

    @classmethod
    def translate_values(cls, params: Settings) -> Settings:
        params = {name: value for name, value in params.items() if name != "use_best_model"}
        return params | {"device": params["device"].lower()} if params.get("device") in ("CPU", "GPU") else params

    @property
    def objective_name(self) -> str | None:
        return name.partition(":")[0] if (name := super().objective_name) else None

    @property
    def default_space(self) -> Settings:
        # CatBoost does not support column sampling on a GPU.
        return {key: values for key, values in self.search_space.items() if key != "params.rsm" or not self.uses_gpu}

    def list_param_names(self) -> Collection[str]:
        import catboost

        classes = (catboost.CatBoostClassifier, catboost.CatBoostRegressor)
        return {name for cls in classes for name in inspect.signature(cls).parameters} | _CANONICAL_NAMES.keys()

    def get_metric_family(self, name: str) -> str:
        return name.partition(":")[0]

    def view(self, frame: Frame) -> View:
        keeps_order = self.has_column_params or self.has_library_defaults
        category_names = self.list_declared_categories(frame)
        return TableView(min_rows=1, takes_sparse=False, keeps_order=keeps_order, category_names=category_names)

    def fit_rounds(self, train: Examples, fit_context: Job, rounds: int, eval_set: Examples | None) -> Staged:
        import catboost

        self.check_objective(fit_context)
        if fit_context.native_loss == "aft" and train.weights is not None:
            raise FoldwiseError(
                "CatBoost's SurvivalAft loss ignores row weights, but the competition has them. "
                "Set `survival_loss` to 'kaplan_meier' or 'cox', or use another booster."
            )
        fit_context = replace(fit_context, threads=self.get_thread_count(fit_context))
        train = apply_class_weights(train, self.get_param("class_weight"), fit_context)
        params = self._build_params(train, fit_context)
        link = self.objectives[params["loss_function"].partition(":")[0]].link
        # A refit must have the defaults of the longer fit that chose its rounds. It is stopped or cut at `rounds`.
        # CatBoost's default learning rate depends on the exact number.
        full_count = self.rounds if self.has_library_defaults else min(self.rounds, MIN_FULL_ITERATION_COUNT)
        params["iterations"] = max(rounds, full_count)
        if self.uses_gpu and not _is_symmetric(params):
            params["iterations"] = rounds
        references = {"loss_function": self.custom_objective, "eval_metric": self.stopping_metric}
        user_objects = {key: self.load_user_code(str(name)) for key, name in references.items() if is_user_code(name)}
        params |= user_objects
        metric = self._create_curve_reader(params["eval_metric"])
        eval_pools = [_create_labeled_pool(eval_set, train, fit_context)] if eval_set else None
        if self.uses_gpu:
            # A GPU fit takes no callback, so it uses CatBoost's early stopping and reports its curve afterwards.
            model = catboost.CatBoost(params | {"task_type": get_gpu_device_name("catboost"), "metric_period": 1})
            pool = _create_labeled_pool(train, train, fit_context)
            model.fit(pool, eval_set=eval_pools, early_stopping_rounds=self.patience if eval_set else None)
            scores = metric.read_scores(model.get_evals_result()) if eval_set else []
            curve = [metric.sign * score for score in scores]
            if model.tree_count_ > rounds:
                model.shrink(rounds)
        else:
            model, early_stopping = catboost.CatBoost(params), Watcher(self.patience)
            callback = _EarlyStoppingCallback(early_stopping if eval_set else None, metric, rounds, fit_context)
            with self._lease_training_pool(train, fit_context, params) as pool:
                model.fit(pool, eval_set=eval_pools, callbacks=[callback])
            curve = early_stopping.curve
        fit_context.check_deadline()
        if self.custom_objective:
            return _CatBoostPredictor(_remove_user_objects(model), curve, fit_context, "RawFormulaVal", True)
        prediction_type = _PREDICTION_TYPES_BY_LINK["identity" if fit_context.has_relative_scores else link]
        return _CatBoostPredictor(
            _remove_user_objects(model) if user_objects else model, curve, fit_context, prediction_type
        )

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        row_count, bin_count = shape.train_row_count, self.get_numeric_param("border_count", 254)
        encoded_count = 0 if "one_hot_max_size" in (self.model_extra or {}) else shape.categorical_column_count
        column_count = self.get_numeric_param("rsm", 1) * (shape.column_count + 25 * encoded_count * shape.class_count)
        depth = self.get_numeric_param("depth", self.depth)
        tree_ns = (0.6 * row_count * depth + 3 * 2**depth * bin_count) * column_count + 60 * row_count
        setup_ns = 50e6 + 100 * row_count * shape.column_count
        return RuntimeEstimate.from_nanoseconds(setup_ns, 300_000 + shape.class_count * tree_ns)

    def estimate_step_size_ratio(self, row_count: float, class_count: int) -> float:
        return 3.75

    def _lease_training_pool(self, train: Examples, fit_context: Job, params: Settings) -> AbstractContextManager[Any]:
        """Provide the pool of `train`. A study's trials share a quantized one, where that gives the same model."""
        # CatBoost has known crashes with quantized categories.
        is_plain = not (train.x.categorical or self.has_column_params or fit_context.native_loss)
        if not (get_input_cache() and is_plain and len(train.y) <= _MAX_QUANTIZED_ROWS):
            return nullcontext(_create_labeled_pool(train, train, fit_context))
        options = {name: params[name] for name in _QUANTIZATION_PARAMS if name in params}
        return lease_binned_data([options, train], partial(_create_quantized_pool, train, fit_context, options))

    def _create_curve_reader(self, metric: Any) -> "_CurveReader":
        if isinstance(metric, str):
            return _CurveReader(metric, self.convert_to_loss(1, metric))
        return _CurveReader(type(metric).__name__, -1 if metric.is_max_optimal() else 1)

    def _build_params(self, train: Examples, fit_context: Job) -> Settings:
        params, table = self.get_library_params(), train.x
        if isinstance(weights := params.get(name := "class_weights"), dict | list):
            params[name] = resolve_class_weights(name, weights, train.y, fit_context).tolist()
        if metric_name := self.get_builtin_metric(fit_context):
            params["eval_metric"] = metric_name
        # Early stopping needs the metric after every round. This parameter does not affect the trees.
        params.pop("metric_period", None)
        if not params.keys() & {"logging_level", "silent", "verbose"}:
            params["logging_level"] = "Silent"
        if fit_context.quantile is not None:
            params["loss_function"] = f"Quantile:alpha={fit_context.quantile}"
        elif not self.uses_own_objective(fit_context):
            native_objective = _NATIVE_OBJECTIVES.get(fit_context.native_loss or "")
            params["loss_function"] = native_objective or _OBJECTIVES[fit_context.objective]
        if fit_context.native_loss == "lambdarank":
            # The labels are gains already.
            params["eval_metric"] = f"NDCG:top={min(fit_context.top_k, _MAX_QUERY_SIZE)};type=Base"
        for name, default in _PER_COLUMN_DEFAULTS.items():
            if params.get(name):
                params[name] = column_params.resolve_column_values(name, params[name], table, default)
        if params.get(name := "monotone_constraints"):
            params[name] = column_params.resolve_monotone_constraints(name, params[name], table)
            # A combination may contain a split of a constrained number, and its target statistic is not monotone.
            params["max_ctr_complexity"] = 1
        if params.get(name := "ignored_features"):
            params[name] = column_params.resolve_column_groups(name, [params[name]], table)[0]
        return {
            # On a GPU, CatBoost stops on the objective regardless of `eval_metric`.
            "eval_metric": "AUC" if fit_context.stops_on_auc and not self.uses_gpu else params["loss_function"],
            "random_seed": self.get_seed(fit_context),
            "thread_count": fit_context.threads,
            "use_best_model": False,
            "allow_writing_files": False,
        } | params


@dataclass
class _CurveReader:
    """Finds the validation scores of the metric `name`, which times `sign` are losses."""

    name: str
    sign: float

    def read_scores(self, eval_results: dict[str, dict[str, list[float]]]) -> list[float]:
        """Return the metric's score after each round, from CatBoost's `eval_results`."""
        curves, family = eval_results["validation"], self.name.partition(":")[0]
        # CatBoost may spell the metric's arguments differently.
        return curves.get(self.name) or next(curves[name] for name in curves if name.partition(":")[0] == family)


@dataclass
class _EarlyStoppingCallback:
    early_stopping: Watcher | None
    metric: _CurveReader
    max_rounds: int
    fit_context: Job

    def after_iteration(self, info: Any) -> bool:
        """Return whether to continue training, given CatBoost's metrics in `info`."""
        if self.fit_context.out_of_time:
            return False
        stopping = self.early_stopping
        if stopping and stopping.should_stop(self.metric.sign * self.metric.read_scores(info.metrics)[-1]):
            return False
        return bool(info.iteration < self.max_rounds)


def _is_symmetric(params: Settings) -> bool:
    """Return whether `params` give symmetric trees, the only kind of which CatBoost can drop the last ones."""
    return bool(params.get("grow_policy", "SymmetricTree") == "SymmetricTree")


def _remove_user_objects(model: Any) -> Any:
    """Return a copy of `model` without its objective and metric objects, so that its pickle needs no user code."""
    with tempfile.TemporaryDirectory() as directory:
        model.save_model(path := str(Path(directory) / "model"))
        return type(model)().load_model(path)


def _create_quantized_pool(train: Examples, fit_context: Job, options: Settings) -> Any:
    pool = _create_labeled_pool(train, train, fit_context)
    pool.quantize(**options)
    return pool


def _create_labeled_pool(examples: Examples, train: Examples, fit_context: Job) -> Any:
    """Return `examples` with the labels that the loss of `fit_context` takes in a fit to `train`."""
    if fit_context.native_loss == "lambdarank":
        groups = native_inputs.QueryGroups.from_examples(examples, fit_context, _MAX_QUERY_SIZE)
        pool = _create_pool(groups.examples.x, fit_context.threads, groups.examples.y)
        pool.set_group_id(groups.group_indices)
        if (group_weights := groups.group_weights) is not None:
            pool.set_group_weight(np.repeat(group_weights, groups.sizes))
        return pool
    if fit_context.native_loss == "cox":
        examples = native_inputs.encode_poisson_rates(examples, train)
    elif fit_context.native_loss == "aft":
        examples = replace(examples, y=native_inputs.encode_aft_bounds(examples, train, censored_bound=-1))
    pool = _create_pool(examples.x, fit_context.threads, examples.y, examples.weights)
    if examples.initial_scores is not None:
        pool.set_baseline(examples.initial_scores)
    return pool


def _create_pool(x: Table, thread_count: int, y: np.ndarray | None = None, weights: np.ndarray | None = None) -> Any:
    import catboost

    table = pd.DataFrame(x.matrix).astype(dict.fromkeys(x.categorical, np.int32))
    return catboost.Pool(table, y, x.categorical, weight=weights, thread_count=thread_count)
