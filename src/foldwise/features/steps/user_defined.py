"""User-defined steps: a function of a data frame, a scikit-learn transformer, or a subclass of `Step`."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from foldwise.config import Settings
from foldwise.errors import FoldwiseError, format_names, raise_if_fatal, suggest_name
from foldwise.features.row_alignment import align_rows, drop_group_keys, require_row_count, sort_by_index
from foldwise.features.step import DENSE_ROLES, FittedStep, Outputs, Step, split_matrix
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import pd, pl, sparse

_EDGE_PROBE_ROW_COUNT = 1_000
_UNTIDY_TEXT = " Aa_1, é? "
_EXTREME_VALUES = (-np.inf, -1e30, -999, -1, 0, 1e30, np.inf)


def create_user_step(definition: Any, name: str, options: Settings, location: str) -> Step:
    """Return the user's object `definition`, called `name`, as a step configured by `options`.

    `location` prefixes error messages.
    """
    if isinstance(definition, type) and issubclass(definition, Step):
        return definition.parse_settings(options, location)
    if hasattr(definition, "fit") and hasattr(definition, "transform"):
        settings = {key: value for key, value in options.items() if key in FittedStep.model_fields}
        arguments = {key: value for key, value in options.items() if key not in settings}
        transformer = (
            definition(**arguments) if isinstance(definition, type) else _clone_transformer(definition, arguments)
        )
        return TransformerStep.parse_settings(settings | {"transformer": transformer, "name": name}, location)
    arguments = {key: value for key, value in options.items() if key != "columns"}
    _, *parameters = inspect.signature(definition).parameters.values()
    valid_keys = ["columns", *(parameter.name for parameter in parameters)]
    unknown_key = next((key for key in arguments if key not in valid_keys), None)
    if unknown_key is not None and not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        raise FoldwiseError(f"{location}: {unknown_key}: unknown key. {suggest_name(unknown_key, valid_keys)}")
    settings = {"columns": options.get("columns", []), "function": definition, "arguments": arguments}
    return FunctionStep.parse_settings(settings, location)


class FunctionStep(Step):
    """Calls `function(frame, **arguments)`, with a polars frame if it is annotated so and otherwise a pandas frame."""

    function: Callable[..., Any]
    arguments: Settings

    default_columns = list(DENSE_ROLES)
    row_by_row: ClassVar[bool] = False

    @property
    def runs_user_code(self) -> bool:
        return True

    @property
    def uses_polars(self) -> bool:
        annotation = str(next(iter(inspect.signature(self.function).parameters.values())).annotation)
        return "polars" in annotation or annotation.startswith("pl.")

    def transform(self, frame: Frame, state: Any) -> Outputs:
        inputs = frame.to_polars()
        return _select_changed_columns(inputs, align_rows(inputs, self._call_function(inputs), self._call_function))

    def changes_edge_values(self, frame: Frame) -> bool:
        """Return whether the function changes or rejects missing, extreme or untidy values added to `frame`."""
        rows = frame.spread(_EDGE_PROBE_ROW_COUNT).to_polars()
        numbers = [name for name, dtype in rows.schema.items() if dtype.is_float()]
        extreme_rows = [
            rows.head(1).with_columns(pl.lit(value, rows[name].dtype).alias(name) for name in numbers)
            for value in _EXTREME_VALUES
        ]
        untidy_row = rows.head(1).with_columns(pl.col(pl.String).fill_null("") + _UNTIDY_TEXT)
        inputs = pl.concat([rows, rows.clear(1), *extreme_rows, untidy_row, rows.head(1)])
        try:
            result = align_rows(inputs, self._call_function(inputs), self._call_function)
        except Exception as error:
            raise_if_fatal(error)
            return True
        return bool(_select_changed_columns(inputs, result))

    def _call_function(self, inputs: "pl.DataFrame") -> "pl.DataFrame":
        # The function may modify its argument in place.
        result = self.function(inputs.clone() if self.uses_polars else inputs.to_pandas(), **self.arguments)
        return _convert_result(result, len(inputs))


class TransformerStep(FittedStep):
    """Fits a scikit-learn `transformer` to a pandas frame of `columns`. `name` prefixes outputs that have no names."""

    transformer: Any
    name: str

    default_columns = ["number"]

    @property
    def runs_user_code(self) -> bool:
        return True

    def fit(self, frame: Frame) -> Any:
        transformer = _clone_transformer(self.transformer, {})
        # An unset seed would give other columns than a stored model was fitted on, once the cache is rebuilt.
        seeds = {key: value for key, value in transformer.get_params().items() if key.endswith("random_state")}
        transformer.set_params(**{key: 0 for key, value in seeds.items() if value is None})
        transformer.fit(frame.to_polars().to_pandas())
        return transformer

    def transform(self, frame: Frame, state: Any) -> Outputs:
        def transform_rows(inputs: "pl.DataFrame") -> "pl.DataFrame":
            return _convert_result(state.transform(inputs.to_pandas()), len(inputs))

        inputs = frame.to_polars()
        result = state.transform(inputs.to_pandas())
        if sparse.issparse(result):
            return {self.name: sparse.csr_matrix(result)}
        if not isinstance(result, np.ndarray):
            return align_rows(inputs, _convert_result(result, len(inputs)), transform_rows).to_dict()
        matrix = result.reshape(len(result), -1)
        try:
            columns = dict(zip(state.get_feature_names_out(), matrix.T, strict=True))
        except AttributeError:
            columns = split_matrix(self.name, matrix)
        return _convert_result(pd.DataFrame(columns).infer_objects(), len(inputs)).to_dict()


def _select_changed_columns(inputs: "pl.DataFrame", result: "pl.DataFrame") -> Outputs:
    outputs = result.to_dict()
    return {name: data for name, data in outputs.items() if name not in inputs or not data.equals(inputs[name])}


def _clone_transformer(transformer: Any, parameters: Settings) -> Any:
    from sklearn.base import clone

    return clone(transformer).set_params(**parameters)


def _convert_result(result: Any, row_count: int) -> "pl.DataFrame":
    from foldwise.utils.pandas_frames import convert_columns

    result = result.collect() if isinstance(result, pl.LazyFrame) else result
    if not isinstance(result, pd.DataFrame | pl.DataFrame | dict):
        raise FoldwiseError(f"the function must return a data frame or a dict of columns, not {type(result).__name__}.")
    if isinstance(result, dict):
        result = _build_frame(result, row_count)
    if not result.shape[1]:
        raise FoldwiseError("the function returned no columns. Return the columns to add or replace.")
    require_row_count(len(result), row_count, "the function")
    if isinstance(result, pl.DataFrame):
        return result
    return convert_columns(sort_by_index(result, row_count), "the function's result")


def _build_frame(columns: dict[Any, Any], row_count: int) -> "pd.DataFrame | pl.DataFrame":
    series = {name: column for name, column in columns.items() if isinstance(column, pd.Series)}
    if repeated := [name for name, column in series.items() if not column.index.is_unique]:
        raise FoldwiseError(f"the index of {format_names(repeated)} repeats rows. Return each row exactly once.")
    if any(isinstance(column, pl.Series) for column in columns.values()):
        return pl.DataFrame(columns | {name: sort_by_index(column, row_count) for name, column in series.items()})
    return pd.DataFrame(columns | {name: drop_group_keys(column) for name, column in series.items()})
