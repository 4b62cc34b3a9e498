"""Steps that apply a scikit-learn transformer to standardized numeric columns."""

from typing import Any

import numpy as np
from pydantic import Field

from foldwise.errors import FoldwiseError
from foldwise.features.step import NUMERIC_ROLES, FittedStep, Outputs, split_matrix
from foldwise.features.steps.numbers import Standardizer
from foldwise.storage.columns import Frame

_SAMPLE_ROW_COUNT = 200_000


class _ProjectionStep(FittedStep):
    name: str
    """The prefix of the output columns."""

    default_columns = ["number"]
    roles = NUMERIC_ROLES

    def create_estimator(self, row_count: int) -> Any:
        """Return an unfitted scikit-learn transformer for a sample of `row_count` rows."""
        raise NotImplementedError

    def fit(self, frame: Frame) -> Any:
        from threadpoolctl import threadpool_limits

        if not self.columns:
            raise FoldwiseError("the step requires at least one number column.")
        standardizer, sample = Standardizer(frame, self.columns), frame.spread(_SAMPLE_ROW_COUNT)
        estimator = self.create_estimator(len(sample))
        # The summation order of k-means depends on the thread count.
        with threadpool_limits(1, "openmp"):
            return standardizer, estimator.fit(standardizer.compute_z_scores(sample))

    def transform(self, frame: Frame, state: Any) -> Outputs:
        standardizer, estimator = state
        return split_matrix(self.name, estimator.transform(standardizer.compute_z_scores(frame)).astype(np.float32))


class Pca(_ProjectionStep):
    """Add the principal components of the standardized columns, as `pca_N`."""

    components: int = Field(5, ge=1)
    """The number of components. It is capped at the number of columns."""
    name: str = "pca"

    def create_estimator(self, row_count: int) -> Any:
        from sklearn.decomposition import PCA

        return PCA(min(self.components, len(self.columns), row_count), random_state=0)


class KMeans(_ProjectionStep):
    """Add the distance to each k-means centroid of the standardized columns, as `kmeans_N`."""

    clusters: int = Field(8, ge=2, le=1_000)
    """The number of centroids."""
    seed: int = Field(0, ge=0)
    """The seed for the initial centroids."""
    name: str = "kmeans"

    @property
    def width(self) -> int:
        return self.clusters

    def create_estimator(self, row_count: int) -> Any:
        from sklearn import cluster

        return cluster.KMeans(min(self.clusters, row_count), n_init=1, random_state=self.seed)
