"""Target encodings of many crosses at once, as in TabPrep."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from foldwise.features.group_statistics import CrossGroups, GroupedTarget
from foldwise.features.sampling import CrossOrders, SampleSize, draw_names, sample_by_order, select_feasible_orders
from foldwise.features.step import Labels, OutputNamer, coded
from foldwise.features.steps.crosses import list_column_combinations
from foldwise.features.wide_step import CrossFitPlan, NamedColumns, WideSupervisedStep, iter_columns_on_cores
from foldwise.storage.columns import Column, Frame


@dataclass(frozen=True)
class _TrainingRows:
    """The state of `CrossEncode`. The rows are far smaller than a table of levels for each cross would be."""

    codes: dict[str, np.ndarray]
    targets: np.ndarray
    namer: OutputNamer


class CrossEncode(WideSupervisedStep):
    """Add statistics of the target within each level of many crosses, as `a&b_te`, without storing the crosses.

    Training rows are encoded out of fold. Each class or target has its own columns.
    """

    orders: CrossOrders = [2]
    """The numbers of columns in a cross. 1 encodes the columns themselves."""
    random: SampleSize | None = None
    """Sample up to this many crosses, divided evenly among `orders`, instead of taking all."""
    seed: int = 0
    """The seed for `random`."""
    stats: list[Literal["mean", "std", "frequency"]] = ["mean"]
    """`std` is named `a&b_te_std`. `frequency` is the level's fraction of the training rows, as `a&b_frequency`."""
    quantiles: list[Annotated[float, Field(ge=0, le=1)]] = []
    """Quantiles of the target, as `a&b_te_q0.5`, which are not smoothed. 0 is the minimum, and 1 the maximum."""
    smoothing: float = Field(10.0, gt=0)
    """The weight, in rows, of the overall distribution in `mean` and `std`."""

    default_columns = ["category"]
    by_level = True

    @model_validator(mode="after")
    def _validate_statistics(self) -> Self:
        if not self.stats and not self.quantiles:
            raise ValueError("'stats' and 'quantiles' are both empty. Name at least one statistic.")
        return self

    def bind(self, available: dict[str, Column]) -> Self:
        bound = super().bind(available)
        select_feasible_orders(self.orders, bound.columns)
        return bound

    def fit(self, frame: Frame, labels: Labels) -> _TrainingRows:
        codes = {name: np.array(frame.values(coded(name))) for name in self.columns}
        return _TrainingRows(codes, labels.values, labels.naming())

    def iter_outputs(self, frame: Frame, state: _TrainingRows) -> NamedColumns:
        fit_row_count = len(state.targets)
        codes = {name: np.concatenate([state.codes[name], frame.values(coded(name))]) for name in self.columns}
        fit_rows, new_rows = np.split(np.arange(fit_row_count + len(frame), dtype=np.int32), [fit_row_count])
        for name, values in self._iter_statistics(codes, state, CrossFitPlan(fit_rows, [(fit_rows[:0], new_rows)])):
            yield name, values[fit_row_count:].copy()

    def iter_cross_fitted_outputs(self, frame: Frame, state: _TrainingRows, plan: CrossFitPlan) -> NamedColumns:
        return self._iter_statistics({name: frame.values(coded(name)) for name in self.columns}, state, plan)

    def _list_crosses(self) -> list[tuple[str, ...]]:
        orders = select_feasible_orders(self.orders, self.columns)
        if self.random:
            return sample_by_order(
                lambda rng, order: draw_names(rng, self.columns, order), orders, self.random, self.seed
            )
        combinations = map(partial(list_column_combinations, self.columns), dict.fromkeys(orders))
        return list(map(tuple, itertools.chain(*combinations)))

    def _iter_statistics(self, codes: dict[str, np.ndarray], state: _TrainingRows, plan: CrossFitPlan) -> NamedColumns:
        codes = {name: values.astype(np.int32) for name, values in codes.items()}
        sizes = {name: int(values.max(initial=0)) + 1 for name, values in codes.items()}
        targets = [GroupedTarget(values, plan, self.smoothing) for values in state.targets.T]
        functions = {"te": GroupedTarget.compute_means} if "mean" in self.stats else {}
        if "std" in self.stats:
            functions["te_std"] = GroupedTarget.compute_stds
        for quantile in self.quantiles:
            functions[f"te_q{quantile:g}"] = partial(GroupedTarget.compute_quantiles, quantile=quantile)

        def iter_cross_statistics(members: tuple[str, ...]) -> NamedColumns:
            groups = CrossGroups([codes[name] for name in members], [sizes[name] for name in members], plan)
            stem = "&".join(members)
            if "frequency" in self.stats:
                yield f"{stem}_frequency", groups.compute_frequencies().astype(np.float32)
            for suffix, compute_statistic in functions.items():
                for name, target in zip(state.namer.list_names(f"{stem}_{suffix}"), targets, strict=True):
                    yield name, compute_statistic(target, groups).astype(state.namer.dtype)

        return iter_columns_on_cores(iter_cross_statistics, self._list_crosses(), len(plan.fit_rows))
