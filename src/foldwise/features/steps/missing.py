"""Imputation of missing values."""

from typing import Any, Literal, Self

from pydantic import model_validator

from foldwise.errors import FoldwiseError
from foldwise.features.step import FittedStep, Outputs
from foldwise.storage.columns import Column, Frame


class Fill(FittedStep):
    """Impute missing values."""

    method: Literal["median", "mode", "previous", "constant"] = "median"
    """`median` uses the mode for a category. `previous` is a forward fill in file order."""
    value: float | str | None = None
    """The fill value for the method `constant`."""

    default_columns = ["number", "category"]
    roles = ("number", "category")

    @model_validator(mode="after")
    def _validate_constant_value(self) -> Self:
        if (self.method == "constant") != (self.value is not None):
            raise ValueError(f"set 'value' if and only if method='constant'. Got method={self.method!r}.")
        return self

    @property
    def row_by_row(self) -> bool:
        return self.method != "previous"

    def bind(self, available: dict[str, Column]) -> Self:
        bound = super().bind(available)
        number_names = [name for name in bound.columns if available[name].role == "number"]
        if number_names and isinstance(self.value, str):
            raise FoldwiseError(f"value: the string {self.value!r} cannot fill the number column {number_names[0]!r}.")
        return bound

    def fit(self, frame: Frame) -> dict[str, Any]:
        return self._map_columns(lambda name: self._compute_fill_value(frame, name), frame)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        if self.method == "previous":
            return {name: frame.series(name).fill_null(strategy="forward") for name in self.columns}
        return {name: frame.series(name).fill_null(value) for name, value in state.items() if value is not None}

    def _compute_fill_value(self, frame: Frame, name: str) -> Any:
        is_number = frame.columns[name].role == "number"
        if self.method in ("constant", "previous"):
            return f"{self.value:g}" if isinstance(self.value, float) and not is_number else self.value
        values = frame.series(name).drop_nulls()
        return values.median() if is_number and self.method == "median" else values.mode().min()
