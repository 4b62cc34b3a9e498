"""Features of the graph whose nodes are texts and whose edges are the table's pairs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from foldwise.features.pair_step import PairStep
from foldwise.features.step import FittedStep, Outputs
from foldwise.storage.columns import Frame
from foldwise.utils.lazy_imports import sparse

if TYPE_CHECKING:
    from foldwise.storage.vocabulary import Vocabulary


class PairGraph(PairStep, FittedStep):
    """Add the number of other texts that each text of a pair is paired with in any row, and the number that both are.

    The outputs are `A_B_min_degree`, `A_B_max_degree` and `A_B_common_neighbors`.
    """

    def fit(self, frame: Frame) -> "list[_Graph]":
        return [_Graph.from_edges(*_hash_pair(frame, pair)) for pair in self.pairs]

    def transform(self, frame: Frame, state: Any) -> Outputs:
        from foldwise.features.text.similarity_kernels import count_common_neighbors

        outputs: Outputs = {}
        for pair, graph in zip(self.pairs, state, strict=True):
            first, second = (graph.nodes.lookup_codes(keys) for keys in _hash_pair(frame, pair))
            are_adjacent, common_counts = count_common_neighbors(graph.indptr, graph.neighbors, first, second)
            # Without its own edge, a fitted pair looks as it would if it were new.
            degrees = np.stack([graph.indptr[nodes + 1] - graph.indptr[nodes] for nodes in (first, second)])
            degrees -= are_adjacent
            values = {"min_degree": degrees.min(0), "max_degree": degrees.max(0), "common_neighbors": common_counts}
            outputs |= {"_".join([*pair, stat]): counts.astype(np.float32) for stat, counts in values.items()}
        return outputs


@dataclass(frozen=True)
class _Graph:
    """An undirected graph without loops, as CSR arrays. Node 0, an empty or unknown text, has no edges."""

    nodes: "Vocabulary"
    indptr: np.ndarray
    neighbors: np.ndarray

    @classmethod
    def from_edges(cls, first_keys: np.ndarray, second_keys: np.ndarray) -> Self:
        """Return the graph with an edge between each of `first_keys` and the matching one of `second_keys`."""
        from foldwise.storage.vocabulary import Vocabulary

        nodes, is_edge = Vocabulary(), (first_keys != second_keys) & (first_keys != 0) & (second_keys != 0)
        sources = nodes.encode_keys(np.concatenate([first_keys[is_edge], second_keys[is_edge]]))[0]
        targets = np.roll(sources, len(sources) // 2)
        matrix = sparse.csr_matrix((np.ones(len(sources), bool), (sources, targets)), (nodes.size, nodes.size))
        matrix.sort_indices()
        return cls(nodes, matrix.indptr, matrix.indices)


def _hash_pair(frame: Frame, pair: list[str]) -> list[np.ndarray]:
    from foldwise.features.text.text_batches import hash_texts

    return [hash_texts(frame.series(name)) for name in pair]
