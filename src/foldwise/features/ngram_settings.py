"""The settings that define the n-grams of a similarity step."""

from typing import TYPE_CHECKING, Literal

from pydantic import Field

from foldwise.config import Config
from foldwise.storage.columns import Frame

if TYPE_CHECKING:
    from foldwise.features.text.corpus import Corpus

_DEFAULT_LENGTHS = {"word": 1, "character": 3}


class NgramSettings(Config):
    """Selects lowercase n-grams of one length."""

    unit: Literal["word", "character"] = "word"
    """The token type. In scripts without spaces, such as Chinese or Thai, each character is a word."""
    length: int | None = Field(None, ge=1, le=10)
    """The number of tokens in an n-gram: by default 1 word or 3 characters."""
    max_characters: int | None = Field(None, ge=1)
    """Read only this many leading characters of each text, to save time. By default there is no limit."""
    name: str | None = None
    """The part of the outputs' names that tells this step's from another's. By default `unit`, then any `length`."""

    @property
    def ngram_name(self) -> str:
        return self.name or f"{self.unit}{self.length or ''}"

    def fit_corpus(self, frame: Frame, column_names: list[str]) -> "Corpus":
        """Return the document frequencies over the distinct texts in the columns `column_names` of `frame`."""
        from foldwise.features.text.corpus import Corpus
        from foldwise.features.text.ngrams import NgramExtractor
        from foldwise.features.text.text_batches import collect_distinct_texts

        length = self.length or _DEFAULT_LENGTHS[self.unit]
        extractor = NgramExtractor(self.unit == "character", True, False, (length, length, 1))
        return Corpus.from_texts(extractor, collect_distinct_texts(frame, column_names), self.max_characters)
