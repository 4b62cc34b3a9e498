"""Comparing the embeddings that an earlier `embed` step added, within pairs and within groups."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr

from foldwise.errors import FoldwiseError
from foldwise.features.pair_step import PairStep
from foldwise.features.step import Outputs, split_matrix
from foldwise.features.steps.group_similarity import GroupComparison
from foldwise.storage.columns import Column, Frame
from foldwise.utils.lazy_imports import pl, sparse

_COMPONENT_PATTERN = re.compile(r"(.+)_embed_\d+", re.DOTALL)


class EmbeddingSimilarity(PairStep):
    """Compare the embeddings of two texts, after `embed`. `columns` and `pairs` name the texts that were embedded."""

    stats: list[Literal["cosine", "distance", "difference", "absolute_difference", "product"]] = Field(
        ["cosine"], min_length=1
    )
    """`cosine` and the Euclidean `distance` add `A_B_embed_STAT`. The others add a column for each component, as
    `A_B_embed_STAT_N`."""
    replace: bool = False
    """Drop the embeddings."""

    _components: dict[str, list[str]] = PrivateAttr(default_factory=dict)

    def bind(self, available: dict[str, Column]) -> Self:
        components = _find_components(available)
        if not components:
            raise FoldwiseError("the step requires embeddings. Add an `embed` step before it.")
        for name in (name for pair in self.pairs for name in pair):
            _require_embedding(name, components)
        # `embed` may have dropped the texts, so the names are resolved against placeholders.
        bound = super().bind({name: replace(available[names[0]], role="text") for name, names in components.items()})
        for first, second in bound.pairs:
            if len(components[first]) != len(components[second]):
                sizes = f"{first!r} has {len(components[first])} components and {second!r} {len(components[second])}"
                raise FoldwiseError(f"the embeddings must have the same size, but {sizes}.")
        bound._components = {name: components[name] for name in bound.columns}
        return bound

    def reads(self) -> list[str]:
        return [component for names in self._components.values() for component in names]

    @property
    def width(self) -> int:
        return sum(len(self._components[first]) * (2 + len(self.stats)) for first, _ in self.pairs)

    def transform(self, frame: Frame, state: Any) -> Outputs:
        matrices = {name: frame.matrix(components, np.float32) for name, components in self._components.items()}
        outputs: Outputs = {}
        for first, second in self.pairs:
            for stat in self.stats:
                name, values = f"{first}_{second}_embed_{stat}", _FORMULAS[stat](matrices[first], matrices[second])
                outputs |= {name: values} if values.ndim == 1 else split_matrix(name, values)
        return outputs

    def removes(self, available: list[str], state: Any) -> list[str]:
        return self.reads() if self.replace else []


class EmbeddingGroupSimilarity(GroupComparison):
    """Add cosines between each text's embedding and those of the other texts of its query or group, as
    `COLUMN_embed_STAT_in_KEY`. It follows an `embed` step that has `replace = false`.
    """

    _components: dict[str, list[str]] = PrivateAttr(default_factory=dict)

    @property
    def vector_name(self) -> str:
        return "embed"

    def bind(self, available: dict[str, Column]) -> Self:
        components = _find_components(available)
        if not components.keys() & available.keys():
            raise FoldwiseError(
                "the step requires a text and its embedding. Add `embed`, with replace = false, before it."
            )
        bound = super().bind(available)
        bound._components = {name: _require_embedding(name, components) for name in bound.columns}
        return bound

    def reads(self) -> list[str]:
        return [*super().reads(), *(component for names in self._components.values() for component in names)]

    def read_items(self, frame: Frame, name: str) -> "pl.Series":
        vectors = np.ascontiguousarray(_normalize_rows(frame.matrix(self._components[name], np.float32)))
        # A model gives the empty text a vector too.
        vectors[(frame.series(name).fill_null("") == "").to_numpy()] = 0
        return pl.Series(vectors)

    def vectorize_items(self, vectorizer: Any, items: "pl.Series") -> Any:
        return sparse.csr_matrix(items.to_numpy())


def _find_components(available: dict[str, Column]) -> dict[str, list[str]]:
    """Return the names of the components of each embedding in `available`, by the name of its text."""
    components: dict[str, list[str]] = {}
    for name, column in available.items():
        if column.role == "number" and (match := _COMPONENT_PATTERN.fullmatch(name)):
            components.setdefault(match[1], []).append(name)
    return components


def _require_embedding(name: str, components: dict[str, list[str]]) -> list[str]:
    if name not in components:
        raise FoldwiseError(f"{name!r} has no embedding. Add an `embed` step for it before this one.")
    return components[name]


def _normalize_rows(matrix: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    return matrix / np.where(norms > 0, norms, 1)


_FORMULAS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "cosine": lambda first, second: (_normalize_rows(first) * _normalize_rows(second)).sum(axis=1),
    "distance": lambda first, second: np.linalg.norm(first - second, axis=1),
    "difference": np.subtract,
    "absolute_difference": lambda first, second: np.abs(first - second),
    "product": np.multiply,
}
