"""Converting rows of several texts to token ids, with the encoder's special tokens and fair truncation."""

import itertools
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np

from foldwise.errors import FoldwiseError

_MAX_CACHED_TEXTS = 1_000_000
_TEXTS_PER_CALL = 2_000


@dataclass(frozen=True)
class TokenizedRows:
    """The token ids and the segment types of all rows, concatenated. Row `i` spans `offsets[i]` to `offsets[i + 1]`."""

    token_ids: np.ndarray
    segment_types: np.ndarray
    offsets: np.ndarray
    padding_id: int

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def pad_rows(self, row_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the token ids, segment types and attention mask of `row_indices`, padded to the longest of them."""
        starts, ends = self.offsets[row_indices, None], self.offsets[row_indices + 1, None]
        positions = starts + np.arange((ends - starts).max())
        mask = positions < ends
        positions *= mask
        return np.where(mask, self.token_ids[positions], self.padding_id), self.segment_types[positions] * mask, mask


@dataclass(frozen=True)
class RandomCrop:
    """Shortens a row to `length` tokens, keeping a span of each segment whose start is drawn from `rng`."""

    length: int
    rng: np.random.Generator


class SegmentTokenizer:
    """Joins segments as the library's `tokenizer` joins a pair, in at most `max_length` tokens.

    Segments after the second repeat its separator and type. Each distinct text is tokenized once, so concurrent and
    later fits share the work. `lock` guards `tokenizer`, which keeps its truncation settings between calls.
    """

    def __init__(self, tokenizer: Any, max_length: int, lock: AbstractContextManager) -> None:
        self._tokenizer, self._max_length, self._lock = tokenizer, max_length, lock
        self._padding_id = tokenizer.pad_token_id or 0
        self._cache: dict[str, np.ndarray] = {}

    def tokenize_rows(self, segments: list[list[str]], crop: RandomCrop | None = None) -> TokenizedRows:
        """Return the tokens of `segments`, which holds every row's text for each segment, after `crop` if it is set."""
        with self._lock:
            template = self._create_template(len(segments))
            columns = [self._tokenize_texts(texts) for texts in segments]
        special_count = len(template) - len(segments)
        lengths = np.array([[len(tokens) for tokens in column] for column in columns], np.int64).T
        kept_lengths = truncate_fairly(lengths, _compute_budget("max_length", self._max_length, template))
        if crop:
            lengths = kept_lengths
            kept_lengths = truncate_fairly(lengths, _compute_budget("crop_length", crop.length, template))
            starts = crop.rng.integers(lengths - kept_lengths + 1).T.tolist()
            columns = [
                [tokens[start:] for tokens, start in zip(*pair, strict=True)]
                for pair in zip(columns, starts, strict=True)
            ]
        # A row needs one token to attend to, even if it is empty and the encoder has no special tokens.
        offsets = np.concatenate([[0], np.cumsum(np.maximum(kept_lengths.sum(axis=1) + special_count, 1))])
        token_ids, segment_types = np.full(offsets[-1], self._padding_id, np.int32), np.zeros(offsets[-1], np.int8)
        positions, remaining_segments = offsets[:-1].copy(), zip(columns, kept_lengths.T, strict=True)
        for token_id, segment_type in template:
            if token_id is not None:
                token_ids[positions], segment_types[positions] = token_id, segment_type
                positions += 1
                continue
            column, counts = next(remaining_segments)
            for tokens, start, count in zip(column, positions.tolist(), counts.tolist(), strict=True):
                token_ids[start : start + count] = tokens[:count]
                segment_types[start : start + count] = segment_type
            positions += counts
        return TokenizedRows(token_ids, segment_types, offsets, self._padding_id)

    def _create_template(self, segment_count: int) -> list[tuple[int | None, int]]:
        """Return the id and type of each special token of a row, with None as the id of each segment's text."""
        texts = ["a", "b"][:segment_count]
        sample = self._tokenizer(*texts, return_special_tokens_mask=True, return_token_type_ids=True)
        entries = zip(sample["input_ids"], sample["token_type_ids"], sample["special_tokens_mask"], strict=True)
        tokens = [(token_id if is_special else None, segment_type) for token_id, segment_type, is_special in entries]
        text_indices = [index for index, (token_id, _) in enumerate(tokens) if token_id is None]
        first, last = text_indices[0], text_indices[-1]
        separator = [token for token in tokens[first:last] if token[0] is not None]
        last_type = tokens[last][1]
        template = tokens[: first + 1]
        for _ in range(segment_count - 1):
            template += [*separator, (None, last_type)]
            separator = [(token_id, last_type) for token_id, _ in separator]
        return template + tokens[last + 1 :]

    def _tokenize_texts(self, texts: list[str]) -> list[np.ndarray]:
        if len(self._cache) > _MAX_CACHED_TEXTS:
            self._cache.clear()
        new_texts = (text for text in dict.fromkeys(texts) if text not in self._cache)
        while chunk := list(itertools.islice(new_texts, _TEXTS_PER_CALL)):
            encoded = self._tokenizer(chunk, add_special_tokens=False, truncation=True, max_length=self._max_length)
            for text, token_ids in zip(chunk, encoded["input_ids"], strict=True):
                self._cache[text] = np.array(token_ids, np.int32)
        return [self._cache[text] for text in texts]


def _compute_budget(setting: str, length: int, template: list[tuple[int | None, int]]) -> int:
    """Return the tokens that the special ones of `template` leave of `length`, which is the value of `setting`."""
    special_count = sum(token_id is not None for token_id, _ in template)
    if length < len(template):
        segment_count = len(template) - special_count
        raise FoldwiseError(
            f"{setting}={length} is too low for {segment_count} segments and {special_count} special tokens."
        )
    return length - special_count


def truncate_fairly(lengths: np.ndarray, budget: int) -> np.ndarray:
    """Return `lengths`, with shape (rows, segments), reduced so that each row sums to at most `budget`.

    The allocation is max-min fair: a segment within its equal share is kept whole, and the rest divide what remains.
    """
    kept_lengths, remaining = lengths.copy(), np.full(len(lengths), budget)
    rows, segment_count = np.arange(len(lengths)), lengths.shape[1]
    for rank, segments in enumerate(np.argsort(lengths, axis=1, kind="stable").T):
        kept_lengths[rows, segments] = np.minimum(lengths[rows, segments], remaining // (segment_count - rank))
        remaining -= kept_lengths[rows, segments]
    return kept_lengths
