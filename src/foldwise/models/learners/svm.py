"""Support vector machines. For classification they predict decision scores, which are calibrated."""

from typing import Any, ClassVar, Literal

from pydantic import Field

from foldwise.errors import FoldwiseError
from foldwise.models.learner import Examples, Job, Tasks
from foldwise.models.learners.estimator import SklearnLearner
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate

_MAX_KERNEL_ROWS = 100_000


class _Svm(SklearnLearner):
    C: float = Field(1.0, gt=0)
    """The inverse of the regularization strength."""

    libraries = ("sklearn.svm",)
    scales_target = True
    tasks: ClassVar[Tasks] = ("binary", "regression")
    gives_margins: ClassVar[bool] = True
    # The random number generators of libsvm and liblinear are process-wide.
    needs_own_process: ClassVar[bool] = True

    def estimate_parallel_fraction(self, shape: DataShape) -> float:
        return 0.0


class LinearSvm(_Svm):
    """A linear SVM with the squared hinge loss, or the squared loss for regression."""

    revision = 2
    search_space = {"params.C": {"low": 1e-4, "high": 10.0, "log": True}}

    def estimator(self, fit_context: Job, train: Examples) -> Any:
        from sklearn.svm import LinearSVC, LinearSVR

        if fit_context.is_regression:
            return LinearSVR(C=self.C, loss="squared_epsilon_insensitive", random_state=fit_context.seed)
        # Wide data uses the dual solver with liblinear's default tolerance. scikit-learn's default wastes iterations.
        is_wide = train.x.shape[1] > train.x.shape[0]
        return LinearSVC(C=self.C, dual=is_wide, tol=0.1 if is_wide else 1e-4, random_state=fit_context.seed)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        return shape.estimate_linear_runtime(ns_per_value=35, ns_per_column=20)


class KernelSvm(_Svm):
    """A kernel SVM. Its training time is at least quadratic in the row count."""

    kernel: Literal["rbf", "poly", "sigmoid"] = "rbf"
    gamma: float | None = Field(None, gt=0)
    """By default 1 / (the number of columns times their variance)."""
    degree: int = Field(3, ge=1)

    search_space = {
        "params.C": {"low": 0.05, "high": 50.0, "log": True},
        "params.gamma": {"low": 1e-4, "high": 1.0, "log": True},
    }

    def estimator(self, fit_context: Job, train: Examples) -> Any:
        from sklearn.svm import SVC, SVR

        if len(train.y) > _MAX_KERNEL_ROWS:
            problem = f"kernel_svm supports at most {_MAX_KERNEL_ROWS:,} training rows, but row_count={len(train.y):,}."
            raise FoldwiseError(f"{problem} Use `linear_svm` or `mlp`.")
        factory = SVR if fit_context.is_regression else SVC
        return factory(C=self.C, kernel=self.kernel, gamma=self.gamma or "scale", degree=self.degree, cache_size=500)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        pair_count = shape.train_row_count * shape.total_row_count
        return RuntimeEstimate.from_nanoseconds(shape.class_count * pair_count * (20 + 0.4 * shape.values_per_row))
