"""Seeded samples of column combinations, for steps that generate many features.

Only `random.Random.random` is used, since no other method gives the same sequence in every Python version.
"""

import random
from collections.abc import Callable, Hashable, Sequence
from typing import Annotated, TypeVar

from pydantic import Field

from foldwise.config.base import SettingError
from foldwise.errors import FoldwiseError
from foldwise.utils.limits import MAX_CROSSES

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)

SampleSize = Annotated[int, Field(ge=1, le=MAX_CROSSES)]
CrossOrders = Annotated[list[Annotated[int, Field(ge=1)]], Field(min_length=1)]
FormulaOrders = Annotated[list[Annotated[int, Field(ge=2)]], Field(min_length=1)]
# Column names, and the operator that applies each name after the first to the result so far.
Formula = tuple[tuple[str, ...], tuple[T, ...]]

# Where fewer distinct items exist than are requested, this finds all but about e^-10 of them.
_DRAWS_PER_ITEM = 10


def sample_by_order(draw: Callable[[random.Random, int], H], orders: list[int], count: int, seed: int) -> list[H]:
    """Return up to `count` distinct results of `draw(rng, order)`, with a generator seeded by `seed`.

    They are divided evenly among `orders`. An order with too few results passes the remainder to the higher ones.
    """
    rng, orders = random.Random(seed), sorted(set(orders))
    items: dict[H, None] = {}
    for index, order in enumerate(orders):
        quota = -(-(count - len(items)) // (len(orders) - index))
        stop = len(items) + quota
        for _ in range(_DRAWS_PER_ITEM * quota):
            items[draw(rng, order)] = None
            if len(items) == stop:
                break
    return list(items)


def require_sample_size(sample_size: int | None, orders: list[int], default_orders: list[int]) -> None:
    """Raise if a step has `orders` other than its `default_orders`, but no `sample_size` in its key `random`."""
    if sample_size is None and orders != default_orders:
        raise SettingError("orders", f"orders={orders} needs 'random', the number of features to sample.")


def select_feasible_orders(orders: list[int], names: Sequence[str]) -> list[int]:
    """Return those of `orders` that do not exceed the number of `names`. Raise if there are none."""
    if min(orders) > len(names):
        raise FoldwiseError(f"every one of orders={orders} exceeds the number of selected columns, {len(names)}.")
    return [order for order in orders if order <= len(names)]


def draw_item(rng: random.Random, items: Sequence[T]) -> T:
    """Return one of `items`, drawn with `rng`."""
    return items[int(rng.random() * len(items))]


def draw_names(rng: random.Random, names: Sequence[str], count: int, is_sorted: bool = True) -> tuple[str, ...]:
    """Return `count` distinct `names`, drawn with `rng`. With `is_sorted`, they keep their order in `names`."""
    indices: dict[int, None] = {}
    while len(indices) < count:
        indices[int(rng.random() * len(names))] = None
    return tuple(names[index] for index in (sorted(indices) if is_sorted else indices))


def sample_formulas(
    names: Sequence[str], operators: Sequence[H], orders: list[int], count: int, seed: int
) -> list[Formula[H]]:
    """Return formulas of `names` and `operators`. `orders`, `count` and `seed` are as for `sample_by_order`."""

    def draw_formula(rng: random.Random, order: int) -> Formula[H]:
        # To a tree, b/a is nearly the same feature as a/b.
        operands = draw_names(rng, names, order, is_sorted=order == 2)
        return operands, tuple(draw_item(rng, operators) for _ in operands[1:])

    return sample_by_order(draw_formula, select_feasible_orders(orders, names), count, seed)
