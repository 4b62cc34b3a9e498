"""Choosing the pairs of text columns that `auto` compares, and the groups within which it compares them."""

import itertools
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.losses import encode_one_hot
from foldwise.features.levels import compute_joint_keys
from foldwise.features.text.word_overlap import OVERLAP_SAMPLE_ROW_COUNT, WordOverlap, extract_word_sets
from foldwise.storage.columns import Frame, to_numpy_index

_MAX_PAIR_COUNT = 3
_MAX_CANDIDATE_COUNT = 12
_MIN_CATEGORY_LEVELS = 20
_MIN_OVERLAPPING_FRACTION = 0.01
_MIN_CORRELATION = 0.1
_MIN_STANDARD_ERRORS = 4
_MIN_GROUP_SIZE = 4
_MIN_SUBGROUP_RATIO = 1.2
_GROUP_SAMPLE_ROW_COUNT = 200_000


@dataclass(frozen=True)
class TextGroup:
    """Rows that share the keys `by`, and differ in the text `column`, which is one member of `pair`."""

    by: tuple[str, ...]
    column: str
    pair: tuple[str, str]


@dataclass(frozen=True)
class TextPairs:
    """The texts to compare.

    Attributes:
        pairs: The pairs of columns, most related first. One member of a pair may be a category.
        minor_pairs: Further pairs that sometimes share a word.
        groups: The groupings of the rows.
        is_predictive: Whether the word overlap or the length ratio of a pair correlates with the target.
    """

    pairs: list[tuple[str, str]] = field(default_factory=list)
    minor_pairs: list[tuple[str, str]] = field(default_factory=list)
    groups: list[TextGroup] = field(default_factory=list)
    is_predictive: bool = False


def select_text_pairs(competition: Competition, frame: Frame) -> TextPairs:
    """Return the pairs and groups among the columns of `frame`, which has all the labeled rows of `competition`."""
    texts, sample = frame.names("text")[:_MAX_CANDIDATE_COUNT], frame.spread(OVERLAP_SAMPLE_ROW_COUNT)
    if not texts:
        return TextPairs()
    predicts_target = partial(_predicts_target, competition, sample)
    categories = [name for name in frame.names("category") if frame.columns[name].size > _MIN_CATEGORY_LEVELS]
    names = [*texts, *categories[:_MAX_CANDIDATE_COUNT]]
    word_sets = {name: extract_word_sets(sample.series(name)) for name in names}
    overlaps = {}
    for first, second in itertools.combinations(names, 2):
        if first not in texts:
            break
        overlap = WordOverlap.from_word_sets(word_sets[first], word_sets[second])
        if overlap.is_related or (second in texts and np.mean(overlap.coefficients > 0) >= _MIN_OVERLAPPING_FRACTION):
            overlaps[first, second] = overlap
    ranked_pairs = sorted(overlaps, key=lambda pair: -overlaps[pair].excesses.mean())
    predictive_pairs = [pair for pair in ranked_pairs if predicts_target(overlaps[pair].coefficients)]
    pairs = [pair for pair in ranked_pairs if overlaps[pair].is_related or pair in predictive_pairs][:_MAX_PAIR_COUNT]
    minor_pairs = [pair for pair in ranked_pairs if pair not in pairs][:_MAX_PAIR_COUNT]
    lengths = {name: np.log1p(sample.series(name).str.len_bytes().fill_null(0).to_numpy()) for name in names}
    is_predictive = bool(predictive_pairs) or any(predicts_target(lengths[one] - lengths[two]) for one, two in pairs)
    head = frame.take(range(min(len(frame), _GROUP_SAMPLE_ROW_COUNT)))
    return TextPairs(pairs, minor_pairs, _select_groups(head, pairs, competition.spec.query), is_predictive)


def _predicts_target(competition: Competition, sample: Frame, values: np.ndarray) -> bool:
    """Return whether `values` correlate with the target on `sample`, so clearly that acting on it biases no score."""
    target, rows = competition.target, to_numpy_index(sample.rows)
    is_labeled = target.labeled_mask[rows]
    y_true = encode_one_hot(target.values[rows][is_labeled], len(target.output_names)).astype(np.float64)
    centered = values[is_labeled] - values[is_labeled].mean()
    covariances = centered @ (y_true - y_true.mean(axis=0)) / len(centered)
    min_correlation = max(_MIN_CORRELATION, _MIN_STANDARD_ERRORS / np.sqrt(len(centered)))
    return bool(np.any(np.abs(covariances) > min_correlation * centered.std() * y_true.std(axis=0)))


def _select_groups(frame: Frame, pairs: list[tuple[str, str]], query: str | None) -> list[TextGroup]:
    """Return the groups of `query`, or else of each repeated member of `pairs`, and subgroups of the first."""

    def count_groups(*names: str) -> int:
        return len(np.unique(compute_joint_keys(map(frame.values, names), len(frame))))

    groups: dict[tuple[str, str], TextGroup] = {}
    for pair in pairs:
        key, column = sorted(pair, key=count_groups)
        if query and column != query:
            groups.setdefault((query, column), TextGroup((query,), column, pair))
        elif _MIN_GROUP_SIZE * count_groups(key) <= count_groups(key, column):
            groups.setdefault((key, column), TextGroup((key,), column, pair))
    selected = list(groups.values())[:2]
    if not selected or query:
        return selected
    first = selected[0]
    counts = {name: count_groups(*first.by, name) for name in frame.names("category")[:_MAX_CANDIDATE_COUNT]}
    min_count, max_count = _MIN_SUBGROUP_RATIO * count_groups(*first.by), len(frame) / (2 * _MIN_GROUP_SIZE)
    names = [name for name, count in counts.items() if min_count <= count <= max_count and name not in first.pair]
    if names:
        selected.append(TextGroup((*first.by, max(names, key=counts.__getitem__)), first.column, first.pair))
    return selected
