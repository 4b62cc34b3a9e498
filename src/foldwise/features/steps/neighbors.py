"""The targets of a row's nearest neighbors."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from foldwise.features.neighbors.distances import DISTANCES
from foldwise.features.neighbors.learned_kernel import fit_kernel
from foldwise.features.neighbors.search import find_nearest_rows
from foldwise.features.step import Labels, OutputNamer, Outputs, SupervisedStep
from foldwise.features.views.distance import DistanceView
from foldwise.storage.columns import Frame


@dataclass(frozen=True)
class _NeighborIndex:
    view: DistanceView
    scales: np.ndarray
    scaled_rows: np.ndarray
    targets: np.ndarray


class NeighborTargets(SupervisedStep):
    """Add the mean target of each row's nearest training rows, as `neighbors_K`, and their `neighbors_distance`.

    The metric is the one that `gaussian_process` learns, so columns that do not predict the target hardly count.
    """

    k: list[Annotated[int, Field(ge=1, le=1_000)]] = Field([1, 4, 16], min_length=1)
    """The numbers of neighbors."""
    steps: int = Field(20, ge=0)
    """The number of gradient steps that fit the metric. With 0, all columns count equally."""
    max_rows: int = Field(50_000, ge=1)
    """The maximum number of training rows to search, which are evenly spaced."""
    name: str = "neighbors"
    """The prefix of the output columns."""

    revision = 5
    default_columns = ["number", "category"]
    roles = ("number", "category", "time")

    def fit(self, frame: Frame, labels: Labels) -> Any:
        if not len(frame):
            return None, labels.naming()
        positions = np.linspace(0, len(frame) - 1, min(len(frame), self.max_rows)).astype(np.int32)
        view, frame, targets = DistanceView(), frame.take(positions), labels.values[positions]
        view.fit(frame)
        x = view.apply(frame)
        scales = fit_kernel(x, targets, np.ones(len(x)), DISTANCES["euclidean"], self.steps, seed=0).scales
        # The distances of every inner fold must be in one unit.
        scales = scales / (np.sqrt((x * scales).var(axis=0).sum()) or np.float32(1))
        # The first of equally near rows is taken, and the file may be sorted by its target.
        order = np.random.default_rng(0).permutation(len(x))
        return _NeighborIndex(view, scales, x[order] * scales, targets[order]), labels.naming()

    def transform(self, frame: Frame, state: tuple[_NeighborIndex | None, OutputNamer]) -> Outputs:
        index, namer = state
        targets, distances = np.full((len(frame), 1, len(namer.output_names)), np.nan), np.full(len(frame), np.nan)
        outputs: Outputs = {}
        if index:
            queries = index.view.apply(frame) * index.scales
            nearest = find_nearest_rows(queries, index.scaled_rows, min(max(self.k), len(index.targets)))
            targets, distances = (
                index.targets[nearest],
                np.linalg.norm(queries - index.scaled_rows[nearest[:, 0]], axis=1),
            )
        for count in self.k:
            outputs |= namer.columns(f"{self.name}_{count}", targets[:, :count].mean(axis=1))
        return outputs | {f"{self.name}_distance": distances.astype(np.float32)}

    @property
    def width(self) -> int:
        return 16 * max(self.k) + 8 * len(self.columns)
