"""An estimator's evaluation set. It is a part of the training rows, so the scored fold never stops a fit."""

import inspect
from functools import partial
from typing import Any

import numpy as np

from foldwise.competition.fold_assignment import assign_by_unit, assign_holdout
from foldwise.config import Settings
from foldwise.errors import FoldwiseError
from foldwise.models.learner import Examples, Job
from foldwise.models.learners import estimator_inspection as inspection
from foldwise.models.learners.estimator_source import is_user_function

_DEFAULT_EVAL_SHARE = 0.1
# The arguments of `fit` that take the rows, each with the one that takes the labels if they are separate.
_ROW_ARGUMENTS = {"X_val": "y_val", "eval_X": "eval_y", "eval_set": None, "validation_data": None}
_WEIGHT_LIST_ARGUMENTS = ("eval_sample_weight", "sample_weight_eval_set")
_EARLY_STOPPING_PARAMS = (
    "early_stopping_round",
    "early_stopping_rounds",
    "od_pval",
    "od_type",
    "od_wait",
    "use_best_model",
)


def get_default_eval_share(estimator: Any) -> float:
    """Return the fraction of rows to hold out for `estimator`, which is 0 unless it asks for an evaluation set."""
    final_step = inspection.get_final_step(estimator)
    params = final_step.get_params() if hasattr(final_step, "get_params") else {}
    is_needed = is_user_function(final_step.fit) or any(params.get(name) for name in _EARLY_STOPPING_PARAMS)
    return _DEFAULT_EVAL_SHARE if is_needed and _find_row_argument(final_step) else 0


def fit_with_eval_set(estimator: Any, train: Examples, eval_share: float, fit_context: Job) -> None:
    """Fit `estimator` to `train`, of which it gets the fraction `eval_share` only as its evaluation set."""
    final_step = inspection.get_final_step(estimator)
    if not _find_row_argument(final_step):
        raise FoldwiseError(
            f"estimator.eval_share: {type(final_step).__name__}.fit has none of the arguments {list(_ROW_ARGUMENTS)}."
        )
    is_eval = _select_eval_rows(train, eval_share, fit_context)
    x, y, eval_x = _take_rows(train.x, ~is_eval), train.y[~is_eval], _take_rows(train.x, is_eval)
    if final_step is not estimator and len(estimator.steps) > 1:
        # A pipeline would pass the evaluation set on untransformed.
        transformers = estimator[:-1]
        x, eval_x = transformers.fit_transform(x, y), transformers.transform(eval_x)
        estimator.steps = [*transformers.steps, estimator.steps[-1]]
    weights = train.weights
    eval_set = Examples(eval_x, train.y[is_eval], None if weights is None else weights[is_eval])
    arguments = inspection.build_weight_arguments(final_step, None if weights is None else weights[~is_eval])
    if inspection.get_package(final_step) == "xgboost":
        arguments["verbose"] = False
    final_step.fit(x, y, **arguments, **_build_eval_arguments(final_step, eval_set))


def _select_eval_rows(train: Examples, eval_share: float, fit_context: Job) -> np.ndarray:
    """Return a mask of the latest rows under time validation, and otherwise of random groups or stratified rows."""
    y, groups, times = train.y, train.metadata.groups, train.metadata.times
    assign = partial(assign_holdout, fraction=eval_share, rng=np.random.default_rng([fit_context.seed, 3]))
    if fit_context.in_time_order:
        times = np.arange(len(y)) if times is None else times
        is_eval = times >= np.quantile(times, 1 - eval_share, method="higher")
    else:
        is_eval = (assign(y[:, None]) if groups is None else assign_by_unit(groups, y[:, None], assign)) == 0
    if not fit_context.is_regression:
        # The estimator must see every class.
        is_eval &= np.isin(y, y[~is_eval])
    if is_eval.all() or not is_eval.any():
        raise FoldwiseError(f"estimator.eval_share={eval_share} holds out {is_eval.sum()} of {len(y)} training rows.")
    return is_eval


def _find_row_argument(estimator: Any) -> str | None:
    return next((name for name in _ROW_ARGUMENTS if name in inspect.signature(estimator.fit).parameters), None)


def _build_eval_arguments(estimator: Any, eval_set: Examples) -> Settings:
    row_argument, pair = str(_find_row_argument(estimator)), (eval_set.x, eval_set.y)
    arguments: Settings = {row_argument: [pair] if row_argument == "eval_set" else pair}
    if label_argument := _ROW_ARGUMENTS[row_argument]:
        arguments = {row_argument: eval_set.x, label_argument: eval_set.y}
    if eval_set.weights is not None:
        weights = {"sample_weight_val": eval_set.weights} | dict.fromkeys(_WEIGHT_LIST_ARGUMENTS, [eval_set.weights])  # noqa: RUF024
        parameters = inspect.signature(estimator.fit).parameters
        arguments |= {name: value for name, value in weights.items() if name in parameters}
    return arguments


def _take_rows(x: Any, mask: np.ndarray) -> Any:
    return x[mask].reset_index(drop=True) if hasattr(x, "reset_index") else x[mask]
