"""Running a splitter with scikit-learn's interface, which `validation.scheme` names by import path or by file."""

import importlib
import inspect
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.competition.paths import COMPETITION_FILE
from foldwise.competition.splitters import ExternalSplitter, SplitterInput
from foldwise.competition.validation_spec import ValidationSpec
from foldwise.config.user_code import describe_failure
from foldwise.errors import FoldwiseError, raise_if_fatal, suggest_name
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import pl

_MAX_SPLIT_COUNT = 1_000


@dataclass(frozen=True)
class RowMasks:
    """Whether each labelled row is among one split's training rows, and among its validation rows."""

    is_train: np.ndarray
    is_valid: np.ndarray


def create_split_error(spec: ValidationSpec, problem: str) -> FoldwiseError:
    """Return the error for a `problem` with the splitter of `spec`."""
    return FoldwiseError(f"{COMPETITION_FILE}: validation: {spec.scheme} {problem}")


def compute_external_splits(spec: ValidationSpec, data: SplitterInput) -> list[RowMasks]:
    """Return the splits that the splitter of `spec` gives for the train rows of `data` that have a target."""
    row_indices = np.flatnonzero(data.target.labeled_mask[: data.table.train_row_count])
    frame, splits = Frame(data.table.columns, row_indices), []
    try:
        splitter = _create_splitter(spec, data)
        # scikit-learn's own splitters only count the rows of X.
        is_builtin = type(splitter).__module__.startswith("sklearn.")
        x = np.empty((len(frame), 1), np.int8) if is_builtin else frame.select(_list_inputs(spec, data)).to_polars()
        y = np.column_stack([_read_values(frame, name) for name in data.target.names])
        group_name = spec.column or data.spec.query
        arguments = [x if is_builtin else x.to_pandas(), y[:, 0] if y.shape[1] == 1 else y]  # type: ignore[union-attr]
        arguments += [_read_values(frame, group_name)] if group_name else []
        for pair in itertools.islice(splitter.split(*arguments), _MAX_SPLIT_COUNT + 1):
            masks = np.zeros((2, data.table.labeled_row_count), bool)
            for mask, positions in zip(masks, pair, strict=True):
                mask[row_indices[np.asarray(positions) if len(positions) else []]] = True
            splits.append(RowMasks(*masks))
    except Exception as error:
        raise_if_fatal(error)
        problem = describe_failure(error, data.store.root.resolve())
        hint = " Set validation.column to the groups." if "groups" in problem and not spec.column else ""
        raise create_split_error(spec, f"failed: {problem}{hint}") from error
    _validate_splits(spec, splits)
    return splits


def _create_splitter(spec: ValidationSpec, data: SplitterInput) -> Any:
    if code := ExternalSplitter(spec, data).user_code:
        factory = code.load()
    else:
        module_name, _, name = str(spec.scheme).rpartition(".")
        module = importlib.import_module(module_name)
        if not hasattr(module, name):
            raise FoldwiseError(f"{module_name} has no {name!r}. {suggest_name(name, dir(module))}")
        factory = getattr(module, name)
    if not callable(factory):
        if spec.params:
            raise FoldwiseError("it is an instance, which takes no validation.params.")
        return factory
    parameters = inspect.signature(factory).parameters
    # scikit-learn rejects a seed where nothing is shuffled.
    is_shuffled = "shuffle" not in parameters or spec.params.get("shuffle", parameters["shuffle"].default)
    is_unseeded = "random_state" in parameters and parameters["random_state"].default is None
    return factory(**({"random_state": spec.seed} if is_unseeded and is_shuffled else {}) | spec.params)


def _list_inputs(spec: ValidationSpec, data: SplitterInput) -> list[str]:
    return [name for name in data.table.columns if name in data.table.features or name == spec.column]


def _read_values(frame: Frame, name: str) -> np.ndarray:
    """Return the column `name` as pandas would read it. Splitters sort these values, and 10 sorts before "9"."""
    series = frame.series(name)
    if series.dtype == pl.String:
        numbers = series.cast(pl.Float64, strict=False)
        is_numeric = numbers.null_count() == series.null_count() and numbers.n_unique() == series.n_unique()
        series = numbers if is_numeric else series.fill_null("")
    return series.to_numpy()


def _validate_splits(spec: ValidationSpec, splits: list[RowMasks]) -> None:
    if not splits:
        raise create_split_error(spec, "gives no splits.")
    if len(splits) > _MAX_SPLIT_COUNT:
        raise create_split_error(spec, f"gives over {_MAX_SPLIT_COUNT:,} splits, each of which would need a fit.")
    for number, split in enumerate(splits, 1):
        if not split.is_train.any() or not split.is_valid.any():
            raise create_split_error(spec, f"gives split {number} no training rows or no validation rows.")
        if shared_count := np.count_nonzero(split.is_train & split.is_valid):
            raise create_split_error(spec, f"has {shared_count:,} rows on both sides of split {number}.")
