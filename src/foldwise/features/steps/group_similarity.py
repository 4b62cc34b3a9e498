"""The similarity of each text to the other texts of its query or group."""

from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field

from foldwise.errors import FoldwiseError
from foldwise.features.column_selection import require_column
from foldwise.features.group_step import GroupStep, read_finite_values
from foldwise.features.ngram_settings import NgramSettings
from foldwise.features.step import Outputs
from foldwise.storage.columns import Column, Frame
from foldwise.utils.lazy_imports import pl

if TYPE_CHECKING:
    from foldwise.features.text.group_members import GroupMembers

_RELEVANCE_STATISTICS = ("weighted", "neighbors")


class GroupComparison(GroupStep):
    """Statistics of the cosines between a text's vector and those of the other distinct texts in its group."""

    stats: list[Literal["count", "mean", "max", "std"]] = ["count", "mean", "max", "std"]
    """Statistics of the cosines with the other texts. `count` is the number of those."""
    relevance: str | None = None
    """A number column, such as each text's similarity to the query. It adds `weighted`, the mean cosine weighted by the
    other texts' positive relevances, and `neighbors`, their mean relevance weighted by the squared cosines."""
    max_texts: int = Field(200, ge=2)
    """A group with more distinct texts is represented by a fixed sample of this many."""

    default_columns = ["text"]
    roles = ("text", "category")

    @property
    def vector_name(self) -> str:
        """The part of the outputs' names that says which vectors are compared."""
        raise NotImplementedError

    def read_items(self, frame: Frame, name: str) -> "pl.Series":
        """Return what `vectorize_items` needs for each row of the column `name` of `frame`."""
        raise NotImplementedError

    def fit_vectorizer(self, frame: Frame, name: str) -> Any:
        """Return the state that `vectorize_items` needs for the column `name` of `frame`."""
        return None

    def vectorize_items(self, vectorizer: Any, items: "pl.Series") -> Any:
        """Return a float32 CSR matrix of `items`, with rows of unit length. `vectorizer` is from `fit_vectorizer`."""
        raise NotImplementedError

    def bind(self, available: dict[str, Column]) -> Self:
        bound = super().bind(available)
        if not bound.columns:
            raise FoldwiseError(f"the step requires a text column other than by={bound.by}.")
        if self.relevance:
            self.require_roles(
                [self.relevance], {self.relevance: require_column(self.relevance, available)}, ("number",)
            )
        elif not self.stats:
            raise FoldwiseError("stats: list at least one statistic, or set `relevance`.")
        return bound

    def reads(self) -> list[str]:
        return [*self.columns, self.relevance] if self.relevance else self.columns

    def fit(self, frame: Frame) -> dict[str, Any]:
        state = {}
        for name in self.columns:
            references = None if self.is_by_query else self._read_members(frame, name).select_references(self.max_texts)
            state[name] = self.fit_vectorizer(frame, name), references
        return state

    def transform(self, frame: Frame, state: Any) -> Outputs:
        from foldwise.features.text.group_members import compare_within_groups

        stats = [*self.stats, *(_RELEVANCE_STATISTICS if self.relevance else ())]
        outputs: Outputs = {}
        for name, (vectorizer, references) in state.items():
            vectorize = partial(self.vectorize_items, vectorizer)
            values = compare_within_groups(self._read_members(frame, name), references, self.max_texts, vectorize)
            outputs |= {self.name_output(f"{name}_{self.vector_name}_{stat}"): values[stat] for stat in stats}
        return outputs

    def _read_members(self, frame: Frame, name: str) -> "GroupMembers":
        from foldwise.features.text.group_members import GroupMembers
        from foldwise.features.text.text_batches import hash_texts

        relevances = read_finite_values(frame, self.relevance) if self.relevance else np.full(len(frame), np.nan)
        keys = hash_texts(frame.series(name))
        return GroupMembers(self.compute_group_keys(frame), keys, relevances, self.read_items(frame, name))


class GroupSimilarity(NgramSettings, GroupComparison):
    """Add TF-IDF cosines between each text and the other texts of its query or group, as `COLUMN_NAME_STAT_in_KEY`."""

    @property
    def vector_name(self) -> str:
        return self.ngram_name

    def read_items(self, frame: Frame, name: str) -> "pl.Series":
        return frame.series(name).fill_null("")

    def fit_vectorizer(self, frame: Frame, name: str) -> Any:
        return self.fit_corpus(frame, [name])

    def vectorize_items(self, vectorizer: Any, items: "pl.Series") -> Any:
        return vectorizer.weight_ngrams(items).vectors
