"""What an estimator with scikit-learn's interface needs, as far as its nested estimators and parameters show."""

import inspect
from collections.abc import Iterator
from typing import Any

from foldwise.config import Settings
from foldwise.errors import FoldwiseError
from foldwise.models.learners.estimator_source import TABLE_PACKAGES, find_selected_dtypes, reads_table
from foldwise.models.learners.library_objectives import RELATIVE_LOSSES

# The parameters of scikit-learn's trees, and of the boosting libraries' estimators, that refer to columns.
COLUMN_PARAMS = (
    "categorical_features",
    "feature_weights",
    "interaction_constraints",
    "interaction_cst",
    "monotone_constraints",
    "monotonic_cst",
)
_INPUT_METHOD_NAMES = ("fit", "transform", "func")
# Parameters whose values may be in the unit of a regression's target.
_TARGET_UNIT_PARAMS = {"alpha", "ccp_alpha", "epsilon", "gamma", "min_impurity_decrease", "reg_alpha"}
_STRING_DTYPE_SPELLINGS = {"object": {"O", "object", "object_"}, "str": {"str", "string"}}
_DEVICE_PARAMS = ("device", "device_type", "task_type", "tree_method")


def get_package(estimator: Any) -> str:
    """Return the top-level package that defines the `fit` of `estimator`."""
    return str(getattr(estimator.fit, "__module__", "")).partition(".")[0]


def get_sklearn_tags(estimator: Any) -> Any:
    """Return the scikit-learn tags of `estimator`, or None if it has none."""
    return estimator.__sklearn_tags__() if hasattr(estimator, "__sklearn_tags__") else None


def get_final_step(estimator: Any) -> Any:
    """Return the last step of a pipeline, or else `estimator` itself."""
    return estimator.steps[-1][1] if isinstance(getattr(estimator, "steps", None), list) else estimator


def needs_table(estimator: Any) -> bool:
    """Return whether `estimator`, or an estimator that it passes its input to, reads columns by name or by dtype."""
    if hasattr(estimator, "transformers") or get_package(estimator) in TABLE_PACKAGES:
        return True
    if isinstance(steps := getattr(estimator, "steps", None), list):
        parts = [step for _, step in steps if hasattr(step, "fit")]
        # The last step gets what the others output, whatever it could read.
        return any(map(needs_table, parts[:-1] or parts))
    is_transformer = hasattr(estimator, "transform")
    if is_transformer and get_package(estimator) == "sklearn" and get_sklearn_tags(estimator).input_tags.categorical:
        return True
    functions = [getattr(estimator, name, None) for name in _INPUT_METHOD_NAMES]
    return any(map(reads_table, functions)) or any(map(needs_table, _iter_children(estimator)))


def find_string_dtype(estimator: Any) -> str | None:
    """Return the dtype by which `estimator` finds its categorical columns, if it would miss `category` ones."""
    names = set(_iter_selected_dtypes(estimator))
    if names & {"CategoricalDtype", "category"}:
        return None
    return next((dtype for dtype, spellings in _STRING_DTYPE_SPELLINGS.items() if names & spellings), None)


def declares_gpu(estimator: Any) -> bool:
    """Return whether `estimator` sets `uses_gpu`, or has a parameter that selects a GPU."""
    params = [*_iter_params(estimator), *getattr(estimator, "__dict__", {}).items()]
    devices = (str(value).lower() for name, value in params if name in _DEVICE_PARAMS)
    return bool(getattr(estimator, "uses_gpu", False)) or any(name.startswith(("cuda", "gpu")) for name in devices)


def has_column_params(estimator: Any) -> bool:
    """Return whether `estimator` sets a parameter that refers to its input columns."""
    for name, value in _iter_params(estimator):
        # A string such as "from_dtype" or "pairwise" names a rule, and one such as "(1,0)" lists columns.
        if name in COLUMN_PARAMS and value is not None and not (isinstance(value, str) and value.isidentifier()):
            return True
    return False


def handles_missing_values(estimator: Any) -> bool:
    """Return whether `estimator` contains an imputer, or accepts NaN itself."""
    if any(hasattr(part, "add_indicator") for part in _iter_parts(estimator)):
        return True
    return bool((tags := get_sklearn_tags(estimator)) and tags.input_tags.allow_nan)


def depends_on_target_origin(estimator: Any) -> bool:
    """Return whether `estimator` has a link function, a relative loss, a target transform or no intercept."""
    for name, value in _iter_params(estimator):
        if name in ("criterion", "loss", "loss_function", "objective"):
            if any(loss in str(value).lower() for loss in RELATIVE_LOSSES):
                return True
        elif (name == "fit_intercept" and not value) or (name == "inverse_func" and value):
            return True
    return any(type(part).__name__.lower().startswith(RELATIVE_LOSSES) for part in _iter_parts(estimator))


def depends_on_target_unit(estimator: Any) -> bool:
    """Return whether `estimator` has a nonzero penalty or threshold that may be in the target's unit."""
    params = _iter_params(estimator)
    return any(name in _TARGET_UNIT_PARAMS and isinstance(value, int | float) and value for name, value in params)


def find_weight_argument(estimator: Any) -> str | None:
    """Return the keyword under which `estimator.fit` takes sample weights, or None if it takes none."""
    parameters = inspect.signature(estimator.fit).parameters
    if "sample_weight" in parameters:
        return "sample_weight"
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return None
    if hasattr(estimator, "steps"):
        step_name, final_step = estimator.steps[-1]
        argument = find_weight_argument(final_step)
        return argument and f"{step_name}__{argument}"
    # A search or a target transform passes its keywords on to the estimator that it wraps.
    for attribute in ("estimator", "regressor"):
        if hasattr(wrapped := getattr(estimator, attribute, None), "fit"):
            return find_weight_argument(wrapped)
    return "sample_weight"


def build_weight_arguments(estimator: Any, weights: Any) -> Settings:
    """Return the keyword arguments that pass the row `weights`, which may be None, to `estimator.fit`."""
    if weights is None:
        return {}
    if not (name := find_weight_argument(estimator)):
        raise FoldwiseError(f"{type(estimator).__name__} takes no row weights, but the competition sets `weight`.")
    return {name: weights}


def _iter_selected_dtypes(estimator: Any) -> Iterator[str]:
    """Yield the name of each dtype by which `estimator`, or one that it contains, selects columns."""
    transformers = getattr(estimator, "transformers", None)
    for item in transformers if isinstance(transformers, list) else []:
        selector = item[-1] if isinstance(item, tuple) else None
        yield from find_selected_dtypes(selector)
        for dtypes in (getattr(selector, "dtype_include", None), getattr(selector, "dtype_exclude", None)):
            for dtype in dtypes if isinstance(dtypes, list | tuple | set) else [dtypes]:
                yield getattr(dtype, "__name__", str(dtype))
    for function in (getattr(estimator, name, None) for name in _INPUT_METHOD_NAMES):
        yield from find_selected_dtypes(function)
    for child in _iter_children(estimator):
        yield from _iter_selected_dtypes(child)


def _iter_children(estimator: Any) -> Iterator[Any]:
    """Yield the estimators that are attributes of `estimator`, or are in its lists of (name, estimator) pairs."""
    for value in getattr(estimator, "__dict__", {}).values():
        items = [item[-1] for item in value if isinstance(item, tuple) and item] if isinstance(value, list) else [value]
        yield from (item for item in items if hasattr(item, "fit") and not isinstance(item, type))


def _iter_params(estimator: Any) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each parameter of `estimator` and of the estimators in it."""
    params = estimator.get_params() if hasattr(estimator, "get_params") else {}
    for name, value in params.items():
        yield name.rpartition("__")[2], value


def _iter_parts(estimator: Any) -> Iterator[Any]:
    yield estimator
    yield from (value for _, value in _iter_params(estimator) if hasattr(value, "fit"))
