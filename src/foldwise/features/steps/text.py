"""Steps that concatenate, clean and measure text columns."""

from typing import Any, Literal, get_args

from pydantic import Field

from foldwise.config import NameList
from foldwise.errors import FoldwiseError, suggest_name
from foldwise.features.step import Outputs, Step
from foldwise.storage.column_chunks import ColumnChunk
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import pl

_REMOVAL_PATTERNS = {"links": r"(?i)\b(https?://|www\.)\S+", "digits": r"\d+", "symbols": r"[^\w\s]+"}
_TOKEN_PATTERN = r"\w+(?:['\u2019]\w+)*|[^\w\s]"
_SENTENCE_END_PATTERN = r"[.!?\u3002\uff01\uff1f\u0964\u061f]+"
_VOWEL_PATTERN = r"(?i)[aeiouy\u00e0-\u00e6\u00e8-\u00ef\u00f2-\u00f6\u00f8-\u00fd]+"


class TextStep(Step):
    """A step on text columns. It also accepts categories, whose labels it reads as text."""

    default_columns = ["text"]
    roles = ("text", "category")


class JoinText(TextStep):
    """Replace several text columns with their space-separated concatenation."""

    name: str = "text"
    """The name of the output column."""

    def transform(self, frame: Frame, state: Any) -> Outputs:
        if not self.columns:
            raise FoldwiseError("the step requires at least one text column.")
        joined = frame.to_polars().select(pl.concat_str(pl.all(), separator=" ", ignore_nulls=True))
        return {self.name: ColumnChunk.from_text(joined.to_series())}

    def removes(self, available: list[str], state: Any) -> list[str]:
        return self.columns


class CleanText(TextStep):
    """Normalize text, in this order: Unicode NFKC, lowercasing, `remove`, stop word removal, stemming."""

    lowercase: bool = True
    remove: list[Literal["links", "digits", "symbols"]] = ["links"]
    stop_words: Literal["english"] | None = None
    """Remove scikit-learn's English stop words."""
    more_stop_words: NameList = []
    """Additional stop words, in any language. Matching is case-insensitive."""
    stem: str | None = None
    """The language of a Snowball stemmer, such as "english", "russian" or "arabic"."""

    def transform(self, frame: Frame, state: Any) -> Outputs:
        return {name: ColumnChunk.from_text(self._clean_texts(frame.series(name))) for name in self.columns}

    def _clean_texts(self, texts: "pl.Series") -> "pl.Series":
        texts = texts.fill_null("").str.normalize("NFKC")
        if self.lowercase:
            texts = texts.str.to_lowercase()
        for pattern in (pattern for kind, pattern in _REMOVAL_PATTERNS.items() if kind in self.remove):
            texts = texts.str.replace_all(pattern, " ")
        if not (self.stop_words or self.more_stop_words or self.stem):
            return texts.str.replace_all(r"\s+", " ").str.strip_chars()
        tokens = texts.str.extract_all(_TOKEN_PATTERN)
        words = tokens.explode().drop_nulls().unique()
        words = words.filter(~words.str.to_lowercase().is_in(self._get_stop_words()))
        stems = _stem_words(words, self.stem) if self.stem else words
        replacement = pl.element().replace_strict(words, stems, default=None, return_dtype=pl.String)
        return tokens.list.eval(replacement).list.join(" ")

    def _get_stop_words(self) -> list[str]:
        stop_words = [word.lower() for word in self.more_stop_words]
        if self.stop_words:
            from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

            stop_words += ENGLISH_STOP_WORDS
        return stop_words


def _stem_words(words: "pl.Series", language: str) -> "pl.Series":
    import Stemmer

    if language not in Stemmer.algorithms():
        raise FoldwiseError(f"stem: {language!r} is not known. {suggest_name(language, Stemmer.algorithms())}")
    return pl.Series(Stemmer.Stemmer(language, 0).stemWords(words.to_list()), dtype=pl.String)


TextStatistic = Literal[
    "characters", "words", "sentences", "word_length", "distinct", "capitals", "digits", "symbols", "readability"
]


class TextStats(TextStep):
    """Add statistics of each text, as `COLUMN_STAT`."""

    stats: list[TextStatistic] = Field(list(get_args(TextStatistic)), min_length=1)
    """`distinct` is a fraction of the words. `capitals`, `digits` and `symbols` are fractions of the characters.
    `readability` is the Flesch reading ease, with vowel groups counted as syllables, so it suits Latin scripts only."""

    def transform(self, frame: Frame, state: Any) -> Outputs:
        text = pl.col("text").str
        characters, words = text.len_chars(), text.count_matches(r"\w+")
        sentences = pl.max_horizontal(text.count_matches(_SENTENCE_END_PATTERN), 1)
        formulas = {
            "characters": characters,
            "words": words,
            "sentences": sentences,
            "word_length": text.count_matches(r"\w") / words,
            "distinct": text.to_lowercase().str.extract_all(r"\w+").list.n_unique() / words,
            "capitals": text.count_matches(r"\p{Lu}") / characters,
            "digits": text.count_matches(r"\d") / characters,
            "symbols": text.count_matches(r"[^\w\s]") / characters,
            "readability": 206.835 - 1.015 * words / sentences - 84.6 * text.count_matches(_VOWEL_PATTERN) / words,
        }
        outputs: Outputs = {}
        for name in self.columns:
            texts = frame.series(name).fill_null("").to_frame("text")
            statistics = texts.select(**{stat: formulas[stat].cast(pl.Float32) for stat in self.stats})
            outputs |= {f"{name}_{series.name}": series.to_numpy() for series in statistics}
        return outputs
