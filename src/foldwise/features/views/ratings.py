"""Views for collaborative filtering, which encode each row's user and item as exact indices."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.errors import FoldwiseError
from foldwise.features.bins import compute_bin_edges, read_codes
from foldwise.features.views.base import View
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import sparse
from foldwise.utils.time_units import SECONDS_PER_DAY

_BIN_COUNT = 16


@dataclass(frozen=True)
class RatingField:
    """A categorical input with `size` levels. `traits` are its side features: matrices with one row per level."""

    size: int
    traits: list[Any]


@dataclass(frozen=True)
class Ratings:
    """The output of `RatingsView`.

    Attributes:
        codes: uint32, with shape (fields, rows). The last code of a field means missing or unseen.
        fields: The user, the item, and then any context fields.
    """

    codes: np.ndarray
    fields: list[RatingField]

    @property
    def users(self) -> np.ndarray:
        return self.codes[0]

    @property
    def items(self) -> np.ndarray:
        return self.codes[1]


class RatingsView(View):
    """Reads only the user and item columns."""

    def check(self, frame: Frame) -> None:
        _find_user_item_columns(frame)

    def fit(self, frame: Frame) -> None:
        self._field_names = _find_user_item_columns(frame)
        self._fields = [RatingField(frame.columns[name].size + 1, []) for name in self._field_names]

    def apply(self, frame: Frame) -> Ratings:
        codes = np.empty((len(self._field_names), len(frame)), np.uint32)
        for index, (name, field) in enumerate(zip(self._field_names, self._fields, strict=True)):
            values = self._encode_column(frame, name)
            codes[index] = np.where((values == 0) | (values >= field.size), np.uint32(field.size - 1), values)
        return Ratings(codes, self._fields)

    def _encode_column(self, frame: Frame, name: str) -> np.ndarray:
        return frame.values(name)


class SideFeatureRatingsView(RatingsView):
    """Reads every column. One that is constant per item or per user is a side feature, and any other is a field.

    Times are encoded by day, and numbers by quantile bin.

    Args:
        uses_implicit_feedback: Whether each user's rated items, and each item's users, are side features, as in SVD++.
    """

    def __init__(self, uses_implicit_feedback: bool) -> None:
        self._uses_implicit_feedback = uses_implicit_feedback

    def check(self, frame: Frame) -> None:
        View.check(self, frame)
        super().check(frame)

    def fit_with_context(self, frame: Frame, context: Frame) -> None:
        super().fit(frame)
        number_names, time_names = context.names("number"), context.names("time")
        self._bin_edges = {name: compute_bin_edges(context.values(name), _BIN_COUNT) for name in number_names}
        self._distinct_days = {name: np.unique(context.values(name) // SECONDS_PER_DAY) for name in time_names}
        ratings = self.apply(context)
        if self._uses_implicit_feedback:
            user, item = self._fields
            is_rated = sparse.csr_matrix((np.ones(len(context), bool), tuple(ratings.codes)), (user.size, item.size))
            user.traits.append(_normalize_binary_rows(is_rated))
            item.traits.append(_normalize_binary_rows(is_rated.T))
        for name in [name for name in context.columns if name not in self._field_names]:
            self._add_side_feature_or_field(name, context, ratings)

    def _encode_column(self, frame: Frame, name: str) -> np.ndarray:
        if name not in self._distinct_days:
            return read_codes(frame, name, self._bin_edges)
        days, distinct_days = frame.values(name) // SECONDS_PER_DAY, self._distinct_days[name]
        indices = np.searchsorted(distinct_days, days).clip(0, len(distinct_days) - 1)
        return np.where(distinct_days[indices] == days, indices + 1, 0)

    def _add_side_feature_or_field(self, name: str, context: Frame, ratings: Ratings) -> None:
        is_sparse = context.columns[name].role == "sparse"
        values = context.values(name) if is_sparse else self._encode_column(context, name)
        # A random projection reduces each sparse row to one comparable number.
        signatures = values @ np.random.default_rng(0).random(values.shape[1]) if is_sparse else values
        for field, codes in ((self._fields[1], ratings.items), (self._fields[0], ratings.users)):
            # If all rows of each level agree, any one of them represents the level.
            level_rows = np.zeros(field.size, np.int64)
            level_rows[codes] = np.arange(len(codes))
            if name not in self._distinct_days and np.allclose(signatures[level_rows[codes]], signatures, rtol=1e-9):
                field.traits.append(values[level_rows] if is_sparse else _encode_one_hot(values[level_rows]))
                return
        if is_sparse:
            raise FoldwiseError(f"the sparse block {name!r} must be constant per user or per item, but is neither.")
        self._field_names.append(name)
        self._fields.append(RatingField(int(values.max()) + 2, []))


def _find_user_item_columns(frame: Frame) -> list[str]:
    names_by_role = {column.side: name for name, column in frame.columns.items()}
    if "user" not in names_by_role or "item" not in names_by_role:
        problem = "a ratings learner requires columns with the roles `user` and `item`"
        raise FoldwiseError(f"{problem}. Set them under [columns] in competition.toml, and keep them in the recipe.")
    return [names_by_role["user"], names_by_role["item"]]


def _encode_one_hot(codes: np.ndarray) -> Any:
    return sparse.csr_matrix((np.ones(len(codes), np.float32), codes, np.arange(len(codes) + 1)))


def _normalize_binary_rows(matrix: Any) -> Any:
    matrix = sparse.csr_matrix(matrix, dtype=np.float32)
    counts = np.diff(matrix.indptr)
    matrix.data /= np.sqrt(counts, dtype=np.float32).repeat(counts)
    return matrix
