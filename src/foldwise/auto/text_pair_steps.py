"""The steps of the base recipe that compare texts, as many as the time limit allows."""

from collections.abc import Iterator
from dataclasses import dataclass

from foldwise.auto.text_pairs import TextGroup, TextPairs
from foldwise.competition.competition import Competition
from foldwise.config import Settings
from foldwise.features.text.word_overlap import OVERLAP_SAMPLE_ROW_COUNT
from foldwise.storage.columns import Frame

_TIME_FRACTION = 0.12
# Word overlap is most of the signal in a pair, so it has a larger share of its own.
_WORD_TIME_FRACTION = 0.35
# The lengths to which texts are cut, in turn, until their words can be compared in time.
_CHARACTER_LIMITS = (2_000, 1_000, 500, 250, 120)
_MAX_EDITED_BYTES = 200
_BRIEF_STATISTICS = ["cosine", "containment"]
_STEM_STATISTICS = ["jaccard", "cosine", "length_ratio", "idf_containment", "bm25", "missing_idf", "last"]
_STEM_SUFFIX = "_stems"
# Seconds for each byte of text, on one core of the machine in docs/benchmarks.md.
_WORD_SECONDS, _CHARACTER_SECONDS, _EDIT_SECONDS, _HASH_SECONDS, _STEM_SECONDS = 6e-8, 1.2e-7, 5e-8, 8e-9, 1.5e-7
_GROUP_COST_RATIO = 1.3
_RANK_SECONDS_PER_ROW = 1e-6

_Pairs = list[tuple[str, str]]


@dataclass(frozen=True)
class _StepBlock:
    """Consecutive `steps`, which take `seconds_per_row`."""

    steps: list[Settings]
    seconds_per_row: float

    def __add__(self, other: "_StepBlock") -> "_StepBlock":
        return _StepBlock(self.steps + other.steps, self.seconds_per_row + other.seconds_per_row)


def build_pair_steps(
    competition: Competition, frame: Frame, text_pairs: TextPairs, time_limit: float
) -> list[Settings]:
    """Return the most useful steps for `text_pairs`, of `frame` in `competition`, that fit a share of `time_limit`."""
    sample, folds = frame.spread(OVERLAP_SAMPLE_ROW_COUNT), competition.folds
    names = {name for pair in text_pairs.pairs + text_pairs.minor_pairs for name in pair}
    mean_bytes = {name: float(sample.series(name).str.len_bytes().sum()) / len(sample) for name in names}
    # Under time validation, each fold fits the steps again.
    row_seconds = time_limit / competition.table.row_count / (len(folds.splits) + 1 if folds.is_temporal else 1)
    selected, *blocks = _BlockGenerator(text_pairs, mean_bytes).generate_blocks()
    if selected.seconds_per_row > _WORD_TIME_FRACTION * row_seconds:
        return _build_long_text_steps(frame, text_pairs.pairs, mean_bytes, _WORD_TIME_FRACTION * row_seconds / 2)
    max_seconds = selected.seconds_per_row + _TIME_FRACTION * row_seconds
    for block in blocks:
        if (selected + block).seconds_per_row <= max_seconds:
            selected += block
    return selected.steps


def _build_long_text_steps(
    frame: Frame, pairs: _Pairs, mean_bytes: dict[str, float], row_seconds: float
) -> list[Settings]:
    """Return steps that compare the lengths of `pairs`, and as much of their starts as `row_seconds` a row allows."""
    text_pairs = [pair for pair in pairs if set(pair) <= set(frame.names("text"))]
    length_pairs = [[f"{name}_characters" for name in pair] for pair in text_pairs]
    steps: list[Settings] = [{"use": "arithmetic", "pairs": length_pairs}] if length_pairs else []
    for limit in _CHARACTER_LIMITS:
        if _WORD_SECONDS * sum(min(mean_bytes[name], limit) for pair in pairs for name in pair) <= row_seconds:
            return [*steps, {"use": "text_similarity", "pairs": list(map(list, pairs)), "max_characters": limit}]
    return steps


class _BlockGenerator:
    """Creates the steps for `text_pairs`, whose columns have the lengths `mean_bytes`."""

    def __init__(self, text_pairs: TextPairs, mean_bytes: dict[str, float]) -> None:
        self._text_pairs = text_pairs
        self._mean_bytes = mean_bytes | {name + _STEM_SUFFIX: length for name, length in mean_bytes.items()}

    def generate_blocks(self) -> Iterator[_StepBlock]:
        """Yield the blocks, most useful first. Any of them may read the outputs of the first."""
        pairs, groups = self._text_pairs.pairs, self._text_pairs.groups
        yield self._compare_pairs("text_similarity", pairs, _WORD_SECONDS)
        yield self._compare_pairs("pair_graph", pairs, _HASH_SECONDS)
        for group in groups:
            step = {"use": "within_group", "by": list(group.by), "columns": [_name_cosine(group.pair)]}
            yield _StepBlock([step], _RANK_SECONDS_PER_ROW)
        yield from (self._compare_in_group(group, "word", _WORD_SECONDS) for group in groups[:1])
        yield self._compare_pairs("text_similarity", pairs, _CHARACTER_SECONDS, unit="character")
        short_pairs = [pair for pair in pairs if max(self._mean_bytes[name] for name in pair) <= _MAX_EDITED_BYTES]
        yield self._compare_pairs("edit_similarity", short_pairs, _EDIT_SECONDS)
        if pairs:
            yield self._compare_stems()
        yield from (self._compare_in_group(group, "character", _CHARACTER_SECONDS) for group in groups)
        yield self._compare_pairs("text_similarity", pairs, _WORD_SECONDS, length=2, stats=_BRIEF_STATISTICS)
        minor_pairs = self._text_pairs.minor_pairs
        yield self._compare_pairs("text_similarity", minor_pairs, _WORD_SECONDS, stats=_BRIEF_STATISTICS)

    def _compare_pairs(self, use: str, pairs: _Pairs, byte_seconds: float, **settings: object) -> _StepBlock:
        steps: list[Settings] = [{"use": use, "pairs": list(map(list, pairs)), **settings}] if pairs else []
        return _StepBlock(steps, byte_seconds * sum(self._mean_bytes[name] for pair in pairs for name in pair))

    def _compare_in_group(self, group: TextGroup, unit: str, byte_seconds: float) -> _StepBlock:
        settings = {
            "by": list(group.by),
            "columns": [group.column],
            "unit": unit,
            "relevance": _name_cosine(group.pair),
        }
        seconds = _GROUP_COST_RATIO * byte_seconds * self._mean_bytes[group.column]
        return _StepBlock([{"use": "group_similarity", **settings}], seconds)

    def _compare_stems(self) -> _StepBlock:
        """Compare copies of the texts as English stems without stop words. Other languages' words mostly stay whole."""
        names = list(dict.fromkeys(name for pair in self._text_pairs.pairs for name in pair))
        copies = [name + _STEM_SUFFIX for name in names]
        steps: list[Settings] = [{"use": "as_category", "columns": names, "suffix": _STEM_SUFFIX}]
        steps.append({"use": "clean_text", "columns": copies, "stop_words": "english", "stem": "english"})
        block = _StepBlock(steps, _STEM_SECONDS * sum(self._mean_bytes[name] for name in names))
        pairs = list(map(_name_stems, self._text_pairs.pairs))
        block += self._compare_pairs("text_similarity", pairs, _WORD_SECONDS, stats=_STEM_STATISTICS)
        for group in self._text_pairs.groups:
            stem_group = TextGroup(group.by, group.column + _STEM_SUFFIX, _name_stems(group.pair))
            block += self._compare_in_group(stem_group, "word", _WORD_SECONDS)
        return block + _StepBlock([{"use": "drop", "columns": copies}], 0)


def _name_cosine(pair: tuple[str, str]) -> str:
    return f"{'_'.join(pair)}_word_cosine"


def _name_stems(pair: tuple[str, str]) -> tuple[str, str]:
    return pair[0] + _STEM_SUFFIX, pair[1] + _STEM_SUFFIX
