"""Matching a side table's keys to its parent's, whatever their spelling or type in each file."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from foldwise.readers.cell_parser import try_parse_booleans, try_parse_numbers
from foldwise.readers.schema import ColumnType
from foldwise.storage.columns import CODED_ROLES, Column, Frame
from foldwise.storage.level_matcher import NO_MATCH, LevelMatcher
from foldwise.storage.vocabulary import MISSING_KEY, Vocabulary, combine_keys, compute_number_keys


class CachingDataclass:
    """A dataclass whose cached properties are left out of its pickle."""

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in self.__dataclass_fields__}  # type: ignore[attr-defined]


@dataclass(frozen=True)
class KeyEncoder(CachingDataclass):
    """Maps the side table's key `column`, and its parent's, to 64-bit integers that are equal for equal keys.

    This base class is for times, which both tables store identically. A missing key is `MISSING_KEY`.
    """

    column: Column

    def encode_own_values(self, values: np.ndarray) -> np.ndarray:
        """Return the integer of each of the stored `values` of `column`."""
        return compute_number_keys(values)

    def encode_parent_values(self, parent_column: Column, values: np.ndarray) -> np.ndarray:
        """Return the integer of each of the stored `values` of `parent_column`."""
        return compute_number_keys(values)


@dataclass(frozen=True)
class PartitionEncoder(KeyEncoder):
    """An encoder of the hidden partition key, in which a missing value means a test row."""

    def encode_own_values(self, values: np.ndarray) -> np.ndarray:
        return np.isnan(values).astype(np.uint64) + np.uint64(1)

    def encode_parent_values(self, parent_column: Column, values: np.ndarray) -> np.ndarray:
        return self.encode_own_values(values)


@dataclass(frozen=True)
class NumberKeyEncoder(KeyEncoder):
    """An encoder for a parent whose key is a number. A label of `column` that is not a number matches nothing."""

    decimal_separator: str = "."
    is_float32: bool = False

    def encode_own_values(self, values: np.ndarray) -> np.ndarray:
        return self._keys_by_code.take(values)

    @cached_property
    def _keys_by_code(self) -> np.ndarray:
        labels = self.column.labels().fill_null("").str.strip_chars()
        numbers = try_parse_numbers(labels, self.decimal_separator).fill_null(try_parse_booleans(labels)).to_numpy()
        return compute_number_keys(numbers.astype(np.float32) if self.is_float32 else numbers)


@dataclass(frozen=True)
class LabelKeyEncoder(KeyEncoder):
    """An encoder for a parent whose key is a category. The integers are the codes of `column`."""

    def encode_own_values(self, values: np.ndarray) -> np.ndarray:
        return values.astype(np.uint64)

    def encode_parent_values(self, parent_column: Column, values: np.ndarray) -> np.ndarray:
        if isinstance(parent_column.label_source, pl.Series):
            # New rows use few of the labels, and may add their own.
            codes, indices = np.unique(values, return_inverse=True)
            labels = parent_column.labels()
            return self._match_labels(labels.gather(codes), labels).take(indices)
        if parent_column.key not in self._codes_by_parent:
            labels = parent_column.labels()
            self._codes_by_parent[parent_column.key] = self._match_labels(labels, labels)
        return self._codes_by_parent[parent_column.key].take(values)

    def _match_labels(self, labels: pl.Series, parent_labels: pl.Series) -> np.ndarray:
        codes = self._matcher.match_codes(labels)
        codes[codes == NO_MATCH] = 0
        matched_labels = self._labels.gather(codes)
        respelled_indices = (matched_labels != labels).arg_true()
        if len(respelled_indices):
            # If the parent has this table's spelling too, the difference between the two matters.
            is_distinguished = matched_labels.gather(respelled_indices).is_in(parent_labels.implode())
            codes[respelled_indices.filter(is_distinguished).to_numpy()] = 0
        return codes.astype(np.uint64)

    @cached_property
    def _labels(self) -> pl.Series:
        return self.column.labels()

    @cached_property
    def _matcher(self) -> LevelMatcher:
        return LevelMatcher(self._labels)

    @cached_property
    def _codes_by_parent(self) -> dict[str, np.ndarray]:
        return {}


def create_key_encoder(column: Column, parent_type: ColumnType, decimal_separator: str) -> KeyEncoder:
    """Return the encoder of the key `column`, whose table has `decimal_separator`, for a key of `parent_type`."""
    if parent_type.role in CODED_ROLES:
        return LabelKeyEncoder(column)
    if parent_type.role == "number":
        return NumberKeyEncoder(column, decimal_separator, parent_type.is_float32)
    return KeyEncoder(column)


@dataclass(frozen=True)
class KeyIndex(CachingDataclass):
    """The distinct keys of a side table, which are numbered from 1 as its groups.

    Attributes:
        encoders: The encoder of each key column, by its name.
        parent_names: The parent's name for each of them.
        group_keys: The hash of each group's key, after that of the missing key.
    """

    encoders: dict[str, KeyEncoder]
    parent_names: list[str]
    group_keys: Column = field(default_factory=lambda: Column.from_numbers(np.zeros(1, np.uint64)))

    def hash_own_rows(self, frame: Frame) -> np.ndarray:
        """Return the hash of the key of each row of `frame`, which has the side table's key columns."""
        return _combine_parts(encoder.encode_own_values(frame.values(name)) for name, encoder in self.encoders.items())

    def match_groups(self, parent_frame: Frame) -> np.ndarray:
        """Return the group of each row of `parent_frame`, or -1 if the side table lacks its key."""
        pairs = zip(self.parent_names, self.encoders.values(), strict=True)
        parts = (
            encoder.encode_parent_values(parent_frame.columns[name], parent_frame.values(name))
            for name, encoder in pairs
        )
        groups = self._vocabulary.lookup_codes(_combine_parts(parts))
        groups[groups == 0] = NO_MATCH
        return groups

    def load_vocabulary(self) -> Vocabulary:
        """Return a new vocabulary whose codes are the groups."""
        return Vocabulary.from_keys(np.array(self.group_keys.read(slice(None))))

    def replace_columns(self, columns: dict[str, Column]) -> Self:
        """Return this index over `columns`, which extend the codes of its key columns."""
        encoders = {name: replace(encoder, column=columns[name]) for name, encoder in self.encoders.items()}
        return replace(self, encoders=encoders)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return self.load_vocabulary()


def _combine_parts(parts: Iterable[np.ndarray]) -> np.ndarray:
    keys, *other_parts = parts
    if not other_parts:
        return keys
    joint_keys = np.zeros(len(keys), np.uint64)
    for part in (keys, *other_parts):
        combine_keys(joint_keys, part)
    joint_keys[~np.all([keys, *other_parts], axis=0)] = MISSING_KEY
    return joint_keys
