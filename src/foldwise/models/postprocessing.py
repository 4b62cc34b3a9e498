"""Post-processing: operations on the final predictions of a model or ensemble."""

import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from foldwise.competition.target import Target
from foldwise.config import Config, NameList, Settings
from foldwise.config.user_code import UserCode, is_user_code
from foldwise.errors import FoldwiseError, suggest_name
from foldwise.features.column_selection import select_columns
from foldwise.storage.columns import Column, Frame
from foldwise.storage.keys import compute_key

# Increment this when the same settings would give another result.
_REVISION = 1
_TRAIN_TARGETS_PARAMETER = "y_train"


def _expand_operations(value: Any) -> Any:
    items = value if isinstance(value, list) else [value]
    return [{"use": item} if isinstance(item, str) else item for item in items]


# A list of tables with a `use` key. A string stands for a table with only that key, and one item for a list of it.
PostprocessSetting = Annotated[list[Settings], BeforeValidator(_expand_operations)]


class Operation(Config):
    """One entry of `postprocess`. Values have shape (rows, outputs), and ordinal ones are on the labels' scale."""

    def validate_target(self, target: Target) -> None:
        """Raise unless this operation suits the predictions for `target`."""
        if "clip" not in target.problem_type.fit_options:
            raise FoldwiseError(
                f"this needs predictions of a numeric target, but the target is {target.problem_type.name}."
            )

    def list_columns(self, available: dict[str, Column]) -> list[str]:
        """Return the names of the raw columns to read, among those `available`."""
        return []

    def fit(self, y_train: np.ndarray) -> Any:
        """Return the state for `transform`, given the training targets `y_train`, with shape (rows, targets)."""
        return None

    def transform(self, predictions: np.ndarray, frame: Frame, state: Any) -> np.ndarray:
        """Return the processed `predictions` for the rows of `frame`, given the `state` from `fit`."""
        raise NotImplementedError


class ClipOperation(Operation):
    """Clip to `min` and `max`. If neither is set, they are the least and the greatest training target."""

    min: float | None = None
    """The lower bound."""
    max: float | None = None
    """The upper bound."""

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"min={self.min} is above max={self.max}.")
        return self

    def validate_target(self, target: Target) -> None:
        if self.min is None and self.max is None:
            super().validate_target(target)

    def fit(self, y_train: np.ndarray) -> Any:
        return (y_train.min(axis=0), y_train.max(axis=0)) if self.min is None and self.max is None else None

    def transform(self, predictions: np.ndarray, frame: Frame, state: Any) -> np.ndarray:
        return np.clip(predictions, *(state or (self.min, self.max)))


class RoundOperation(Operation):
    """Round to the nearest multiple of `step`."""

    step: float = Field(1.0, gt=0)
    """The distance between two results, such as 0.5 or 100."""

    def transform(self, predictions: np.ndarray, frame: Frame, state: Any) -> np.ndarray:
        multiples = np.rint(predictions / self.step)
        # Dividing by 10 gives 0.3, where multiplying by 0.1 gives 0.30000000000000004.
        return multiples / (1 / self.step) if self.step < 1 else multiples * self.step


class SnapOperation(Operation):
    """Replace each prediction with the nearest value among the training targets."""

    def fit(self, y_train: np.ndarray) -> list[np.ndarray]:
        return [np.unique(column) for column in y_train.T]

    def transform(self, predictions: np.ndarray, frame: Frame, state: list[np.ndarray]) -> np.ndarray:
        # The quantiles of one target share its values.
        pairs = zip(predictions.T, state * (predictions.shape[1] // len(state)), strict=True)
        return np.column_stack([seen[np.searchsorted((seen[1:] + seen[:-1]) / 2, column)] for column, seen in pairs])


class FunctionOperation(Operation):
    """Calls the user's `function(predictions, frame, **arguments)`. `frame` and `y_train` are passed if it has them."""

    code: Any
    columns: NameList = []
    arguments: Settings = {}

    def validate_target(self, target: Target) -> None:
        parameters = self._get_parameters()
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            for name in sorted(self.arguments.keys() - parameters.keys()):
                raise FoldwiseError(f"{name}: unknown key. {suggest_name(name, ['columns', *list(parameters)[1:]])}")

    def list_columns(self, available: dict[str, Column]) -> list[str]:
        if not self._takes_frame:
            return []
        return select_columns(self.columns, available) if self.columns else list(available)

    def fit(self, y_train: np.ndarray) -> Settings:
        return (
            {_TRAIN_TARGETS_PARAMETER: _squeeze(y_train)} if _TRAIN_TARGETS_PARAMETER in self._get_parameters() else {}
        )

    def transform(self, predictions: np.ndarray, frame: Frame, state: Settings) -> np.ndarray:
        inputs = [frame.to_polars().to_pandas()] if self._takes_frame else []
        # The function may modify its arguments in place.
        arguments = self.arguments | {name: values.copy() for name, values in state.items()}
        result = self.code.load()(_squeeze(predictions).copy(), *inputs, **arguments)
        # A pandas result that was sorted or grouped still has the frame's index.
        if hasattr(result, "sort_index") and sorted(result.index) == list(range(len(predictions))):
            result = result.sort_index()
        values = np.asarray(result, np.float64)
        if values.shape not in (predictions.shape, _squeeze(predictions).shape):
            problem = f"{self.code.name} returned shape={values.shape}"
            raise FoldwiseError(f"{problem}, but must return predictions of shape={_squeeze(predictions).shape}.")
        return values.reshape(predictions.shape)

    @property
    def _takes_frame(self) -> bool:
        _, *parameters = self._get_parameters().values()
        if not parameters or parameters[0].name in (*self.arguments, _TRAIN_TARGETS_PARAMETER):
            return False
        second = parameters[0]
        return second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD) and second.default is second.empty

    def _get_parameters(self) -> dict[str, inspect.Parameter]:
        return dict(inspect.signature(self.code.load()).parameters)


OPERATIONS: dict[str, type[Operation]] = {"clip": ClipOperation, "round": RoundOperation, "snap": SnapOperation}


@dataclass(frozen=True)
class Postprocessor:
    """The `operations` of a file's `postprocess`, the `key` of their settings and code, and the user's `code_files`."""

    operations: list[Operation]
    key: str
    code_files: tuple[Path, ...]

    @classmethod
    def from_settings(cls, entries: list[Settings], config_directory: Path, source: str) -> "Postprocessor | None":
        """Parse the `entries` of the file `source`, if any. The user's files are relative to `config_directory`."""
        operations: list[Operation] = []
        keys: list[object] = []
        code_files: list[Path] = []
        for entry in entries:
            use, options = entry.get("use"), {key: value for key, value in entry.items() if key != "use"}
            if is_user_code(use):
                code = UserCode.resolve_reference(str(use), config_directory, f"{source}: postprocess", options)
                settings = {"code": code, "columns": options.pop("columns", []), "arguments": options}
                operations.append(FunctionOperation.parse_settings(settings, source, "postprocess"))
                keys.append([code.key, settings["columns"], options])
                code_files += code.source_files
            elif use in list(OPERATIONS):
                operations.append(OPERATIONS[str(use)].parse_settings(options, source, "postprocess"))
                keys.append([use, operations[-1].dump_key_settings()])
            else:
                suggestion = suggest_name(str(use), [*OPERATIONS, "file.py:function"])
                raise FoldwiseError(f"{source}: postprocess: use={use!r} is not known. {suggestion}")
        return cls(operations, compute_key(_REVISION, keys), tuple(code_files)) if operations else None

    def validate_target(self, target: Target, features: dict[str, Column]) -> None:
        """Raise unless every operation suits `target` and finds its columns in `features`."""
        for number, operation in enumerate(self.operations, 1):
            try:
                operation.validate_target(target)
                operation.list_columns(features)
            except FoldwiseError as error:
                raise FoldwiseError(f"postprocess, entry {number}: {error}") from None

    def fit(self, target: Target, y_train: np.ndarray, features: dict[str, Column]) -> "FittedPostprocessor":
        """Return the operations fitted to the values `y_train` of `target`, and bound to the raw columns `features`."""
        y_train = target.to_label_scale(y_train)
        states = [operation.fit(y_train) for operation in self.operations]
        return FittedPostprocessor(self.operations, states, [item.list_columns(features) for item in self.operations])


@dataclass(frozen=True)
class FittedPostprocessor:
    """Each of the `operations` with its entry of `states`, and the raw columns that it reads in `column_names`."""

    operations: list[Operation]
    states: list[Any]
    column_names: list[list[str]]

    @property
    def runs_user_code(self) -> bool:
        """Whether an operation is the user's, which may compare rows and so must get all of them at once."""
        return any(isinstance(operation, FunctionOperation) for operation in self.operations)

    def transform(self, predictions: np.ndarray, frame: Frame, target: Target) -> np.ndarray:
        """Return the processed `predictions` of `target` for the rows of `frame`, which has the raw columns."""
        if not len(predictions):
            return predictions
        values = target.to_label_scale(predictions.astype(np.float64))
        for operation, state, names in zip(self.operations, self.states, self.column_names, strict=True):
            values = operation.transform(values, frame.select(names), state)
        if not np.isfinite(values).all():
            raise FoldwiseError("postprocess: the result has NaN or an infinite value.")
        if target.problem_type.predicts_probabilities and (values.min() < 0 or values.max() > 1):
            raise FoldwiseError(f"postprocess: the probabilities are outside 0 to 1: {values.min()} to {values.max()}.")
        values = target.problem_type.normalize_predictions(target.from_label_scale(values))
        return values.astype(target.prediction_dtype)


def _squeeze(values: np.ndarray) -> np.ndarray:
    return values[:, 0] if values.shape[1] == 1 else values
