"""Steps that compute new columns from formulas over existing ones."""

import itertools
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from foldwise.competition.expressions import parse_sql_expression, validate_expression_size
from foldwise.config import ADDED_AFTER_RELEASE
from foldwise.config.base import SettingError
from foldwise.errors import FoldwiseError
from foldwise.features.numeric_limits import MAX_MAGNITUDE
from foldwise.features.sampling import Formula, FormulaOrders, SampleSize, require_sample_size, sample_formulas
from foldwise.features.step import MATRIX_WIDTH_FACTOR, NUMERIC_ROLES, Outputs, Step
from foldwise.features.steps.crosses import ColumnSets, list_column_combinations
from foldwise.features.wide_step import NamedColumns, WideStep
from foldwise.storage.columns import Column, Frame
from foldwise.utils.lazy_imports import pl
from foldwise.utils.threads import map_on_cores

OPERATIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}


class Arithmetic(WideStep):
    """Add sums, differences, products or ratios of column pairs, named like `a/b`. Non-finite results are missing."""

    operations: list[Literal["+", "-", "*", "/"]] = ["/"]
    pairs: ColumnSets = []
    """Explicit pairs, such as `[["a", "b"]]`, instead of every pair of `columns`."""
    random: Annotated[SampleSize | None, ADDED_AFTER_RELEASE] = None
    """Sample up to this many formulas, divided evenly among `orders`. Their values have single precision."""
    orders: Annotated[FormulaOrders, ADDED_AFTER_RELEASE] = [2]
    """With `random`, the numbers of columns in a formula, such as 3 for `(a/b)*c`."""
    seed: Annotated[int, ADDED_AFTER_RELEASE] = 0
    """The seed for `random`."""

    default_columns = ["number"]
    roles = NUMERIC_ROLES

    @model_validator(mode="after")
    def _validate_sampling(self) -> Self:
        require_sample_size(self.random, self.orders, [2])
        if self.random and (self.pairs or not self.operations):
            raise SettingError("random", "this needs at least one of 'operations', and no 'pairs'.")
        return self

    def bind(self, available: dict[str, Column]) -> Self:
        if self.random:
            return super().bind(available)
        if invalid_pairs := [pair for pair in self.pairs if len(pair) != 2]:
            raise FoldwiseError(f"pairs: each pair must name two columns, not {invalid_pairs[0]}.")
        unbound = self.model_copy(update={"columns": [*self.columns, *itertools.chain(*self.pairs)]})
        bound = Step.bind(unbound, available)
        return bound.model_copy(update={"pairs": self.pairs or list_column_combinations(bound.columns, 2)})

    @property
    def is_wide(self) -> bool:
        return self.random is not None

    @property
    def width(self) -> int:
        return len(self.pairs) * len(self.operations)

    def iter_outputs(self, frame: Frame, state: Any) -> NamedColumns:
        def evaluate_formula(formula: Formula[str]) -> tuple[str, np.ndarray]:
            names, operators = formula
            name, values = names[0], frame.values(names[0])
            with np.errstate(all="ignore"):
                for index, (operand, operator) in enumerate(zip(names[1:], operators, strict=True)):
                    name = f"({name}){operator}{operand}" if index else f"{name}{operator}{operand}"
                    values = OPERATIONS[operator](values, frame.values(operand))
                if self.random:
                    values = values.astype(np.float32)
            values[np.isinf(values)] = np.nan
            return name, values

        return map_on_cores(evaluate_formula, self._list_formulas(), len(frame))

    def _list_formulas(self) -> list[Formula[str]]:
        if self.random:
            return sample_formulas(self.columns, self.operations, self.orders, self.random, self.seed)
        return [(tuple(pair), (operator,)) for pair, operator in itertools.product(self.pairs, self.operations)]


class Expression(Step):
    """Add columns computed by SQL or polars expressions. Window functions run over all rows visible to the step."""

    add: dict[str, str] = Field(min_length=1)
    """Maps each new name to its formula: SQL, such as `"price / area"`, or Python starting with `pl.` or `(pl.`."""

    row_by_row: ClassVar[bool] = False

    @property
    def runs_user_code(self) -> bool:
        # A SQL expression cannot reorder rows.
        return any(map(is_python_formula, self.add.values()))

    def bind(self, available: dict[str, Column]) -> Self:
        names: list[str] = []
        for index, expression in enumerate(self._parse_expressions()):
            if expression.meta.has_multiple_outputs() or not (root_names := expression.meta.root_names()):
                root_names = [name for name, column in available.items() if column.role != "sparse"]
            # A formula may refer to the output of an earlier one, which is not an input column.
            names += [name for name in root_names if name not in list(self.add)[:index] or name in available]
        return self.model_copy(update={"columns": list(dict.fromkeys(names))})

    def transform(self, frame: Frame, state: Any) -> Outputs:
        table = frame.to_polars()
        for expression in self._parse_expressions():
            table = table.with_columns(expression)
        return {name: table[name] for name in self.add}

    def _parse_expressions(self) -> list["pl.Expr"]:
        return [parse_formula(text, f"add.{name}").alias(name) for name, text in self.add.items()]


def is_python_formula(text: str) -> bool:
    """Return whether the formula `text` is a polars expression, and not SQL."""
    return text.lstrip("( \n").startswith("pl.")


def parse_formula(text: str, location: str) -> "pl.Expr":
    """Parse `text` as SQL or, if it starts with `pl.`, as Python. An error message starts with `location`."""
    if is_python_formula(text):
        return eval(validate_expression_size(text, location), {"pl": pl})
    return parse_sql_expression(text, location)


class RowStats(Step):
    """Add statistics across the numeric columns of each row, as `row_STAT`."""

    stats: list[Literal["mean", "std", "min", "max", "sum", "missing", "zeros"]] = ["mean", "std", "min", "max"]
    """`missing` and `zeros` are counts. The others ignore missing and infinite values."""
    name: str = "row"
    """The prefix of the output columns."""

    default_columns = ["number"]
    roles = ("number",)

    @property
    def width(self) -> int:
        return MATRIX_WIDTH_FACTOR * len(self.columns)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        matrix = frame.matrix(self.columns)
        finite = np.ma.masked_array(matrix, ~(np.abs(matrix) < MAX_MAGNITUDE))
        masks = {"missing": np.isnan(matrix), "zeros": matrix == 0}
        outputs = {}
        for stat in self.stats:
            values = masks[stat].sum(axis=1) if stat in masks else getattr(finite, stat)(axis=1).filled(np.nan)
            outputs[f"{self.name}_{stat}"] = values
        return outputs
