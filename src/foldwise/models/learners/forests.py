"""scikit-learn's decision trees and tree ensembles."""

import math
from typing import Any, ClassVar, Literal

from pydantic import Field

from foldwise.features.views import MatrixView, View
from foldwise.models.learner import Examples, Job
from foldwise.models.learners.estimator import SklearnLearner
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate
from foldwise.storage.columns import Frame

_LEAF_SIZE_RANGE = {"low": 1, "high": 100, "log": True}
_NODE_BYTES = 72
_MIN_PARALLEL_ROW_COUNT = 10_000


class DecisionTree(SklearnLearner):
    """A single decision tree."""

    max_depth: int | None = Field(None, ge=1)
    min_samples_leaf: int = Field(20, ge=1)

    libraries = ("sklearn.ensemble",)
    search_space = {"params.max_depth": {"low": 2, "high": 16}, "params.min_samples_leaf": _LEAF_SIZE_RANGE}

    def view(self, frame: Frame) -> View:
        return MatrixView(takes_sparse=bool(frame.names("sparse")), scale=False)

    def estimator(self, fit_context: Job, train: Examples) -> Any:
        from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

        factory = DecisionTreeRegressor if fit_context.is_regression else DecisionTreeClassifier
        return factory(max_depth=self.max_depth, min_samples_leaf=self.min_samples_leaf, random_state=fit_context.seed)


class RandomForest(DecisionTree):
    """A random forest: the mean of deep trees fitted to bootstrap samples."""

    trees: int = Field(200, ge=1)
    min_samples_leaf: int = Field(3, ge=1)
    max_features: float | Literal["sqrt"] | None = None
    """The fraction of columns tried at each split. By default "sqrt" for classification, and 1/3 for regression."""

    # Nanoseconds to evaluate one row in one candidate column at one depth.
    split_ns_per_value: ClassVar[float] = 10
    search_space = {
        "params.min_samples_leaf": _LEAF_SIZE_RANGE,
        "params.max_features": {"low": 0.05, "high": 1.0, "log": True},
    }

    def get_estimator_class(self, is_regression: bool) -> Any:
        """Return scikit-learn's regressor class if `is_regression`, and otherwise its classifier class."""
        from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

        return RandomForestRegressor if is_regression else RandomForestClassifier

    def estimator(self, fit_context: Job, train: Examples) -> Any:
        return self.get_estimator_class(fit_context.is_regression)(
            self.trees,
            max_depth=self.max_depth,
            min_samples_leaf=self.min_samples_leaf,
            max_features=self.max_features or (1 / 3 if fit_context.is_regression else "sqrt"),
            random_state=fit_context.seed,
            n_jobs=fit_context.threads,
        )

    def estimate_memory(self, shape: DataShape) -> float:
        leaf_count = self.trees * shape.train_row_count / self.min_samples_leaf
        return super().estimate_memory(shape) + leaf_count * (_NODE_BYTES + 8 * shape.class_count)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        width, depth = shape.dense_width, math.log2(shape.train_row_count + 2)
        default_count = width / 3 if shape.is_regression else math.sqrt(width)
        candidate_count = self.max_features * width if isinstance(self.max_features, float) else default_count
        level_ns = self.split_ns_per_value * shape.train_row_count * (candidate_count + 1)
        tree_ns = 600_000 + depth * (level_ns + 8 * shape.prediction_row_count)
        return RuntimeEstimate.from_nanoseconds(self.trees * tree_ns)

    def estimate_parallel_fraction(self, shape: DataShape) -> float | None:
        # Setting up each tree holds the GIL, which dominates on a small table.
        return 0.9 if shape.train_row_count >= _MIN_PARALLEL_ROW_COUNT else None


class ExtraTrees(RandomForest):
    """Extremely randomized trees: the mean of deep trees with random thresholds."""

    split_ns_per_value = 3.5

    def get_estimator_class(self, is_regression: bool) -> Any:
        from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor

        return ExtraTreesRegressor if is_regression else ExtraTreesClassifier


class AdaBoost(DecisionTree):
    """AdaBoost on shallow trees. For classification, its decision scores are calibrated."""

    trees: int = Field(100, ge=1)
    learning_rate: float = Field(0.5, gt=0)
    max_depth: int | None = Field(3, ge=1)
    min_samples_leaf: int = Field(5, ge=1)

    gives_margins: ClassVar[bool] = True
    search_space = {
        "params.max_depth": {"low": 1, "high": 8},
        "params.learning_rate": {"low": 0.02, "high": 1.0, "log": True},
    }

    def estimator(self, fit_context: Job, train: Examples) -> Any:
        from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor

        factory = AdaBoostRegressor if fit_context.is_regression else AdaBoostClassifier
        tree = super().estimator(fit_context, train)
        return factory(tree, n_estimators=self.trees, learning_rate=self.learning_rate, random_state=fit_context.seed)
