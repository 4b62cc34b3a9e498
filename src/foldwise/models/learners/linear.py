"""Linear models on standardized numeric columns, one-hot categorical columns and sparse blocks."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from foldwise.competition.losses import NativeLoss
from foldwise.config import ADDED_AFTER_RELEASE
from foldwise.models.learner import CLASSIFICATION, Examples, Job, Predictor, SurvivalLoss, Tasks
from foldwise.models.learners.estimator import FittedEstimator, SklearnLearner
from foldwise.models.resource_estimates import DataShape, RuntimeEstimate

_MAX_IRLS_STEPS = 20
_IRLS_TOLERANCE = 0.01
# A floor on the curvature shortens the steps of outliers, and does not change the solution.
_MIN_CURVATURE = 0.1


class Logistic(SklearnLearner):
    """Logistic regression."""

    prior: Literal["gaussian", "laplace", "none"] = "gaussian"
    """The penalty on the weights: L2, L1 or none."""
    C: float = Field(1.0, gt=0)
    """The inverse of the regularization strength."""
    max_iter: int = Field(1_000, ge=1)

    libraries = ("sklearn.linear_model",)
    search_space = {"params.C": {"low": 1e-3, "high": 100.0, "log": True}}

    @property
    def needs_own_process(self) -> bool:
        # liblinear's random number generator is process-wide.
        return self.prior == "laplace"

    @property
    def tasks(self) -> Tasks:
        # For L1, liblinear is much faster than the multinomial solver, but it supports only binary targets.
        return ("binary",) if self.prior == "laplace" else CLASSIFICATION

    def estimator(self, fit_context: Job, train: Examples) -> Any:
        from sklearn.linear_model import LogisticRegression

        estimator = LogisticRegression(C=np.inf if self.prior == "none" else self.C, max_iter=self.max_iter)
        if self.prior == "laplace":
            # Before 1.8, scikit-learn ignores `l1_ratio` under its default `penalty`, which it has since deprecated.
            l1_params = {"penalty": "l1"} if estimator.get_params().get("penalty") == "l2" else {"l1_ratio": 1}
            estimator.set_params(**l1_params, solver="liblinear", tol=1e-3, random_state=fit_context.seed)
        return estimator

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        return shape.estimate_linear_runtime(ns_per_value=60, ns_per_column=3_000)


class Ridge(SklearnLearner):
    """Least squares regression with an L2 penalty."""

    alpha: float = Field(1.0, gt=0)
    """The regularization strength."""
    survival_loss: Annotated[SurvivalLoss, ADDED_AFTER_RELEASE] = "kaplan_meier"
    """The loss of a survival problem: a regression on the Kaplan-Meier target, Cox's partial likelihood, or a
    log-logistic accelerated failure time model."""

    libraries = ("sklearn.linear_model",)
    tasks: ClassVar[Tasks] = ("regression",)
    search_space = {"params.alpha": {"low": 1e-2, "high": 1e3, "log": True}}

    def estimator(self, fit_context: Job, train: Examples) -> Any:
        from sklearn import linear_model

        return linear_model.Ridge(self.alpha)

    @property
    def native_losses(self) -> tuple[NativeLoss, ...]:
        return () if self.survival_loss == "kaplan_meier" else (self.survival_loss,)

    def fit(self, train: Examples, fit_context: Job) -> Predictor:
        return self._fit_survival(train, fit_context) if fit_context.native_loss else super().fit(train, fit_context)

    def _fit_survival(self, train: Examples, fit_context: Job) -> Predictor:
        """Minimize the survival loss by iteratively reweighted least squares (IRLS) with a diagonal Hessian."""
        from foldwise.models.learners.boost_losses.survival import create_survival_loss

        loss, estimator = create_survival_loss(train, fit_context), self.estimator(fit_context, train)
        risks, min_hessians = np.zeros(len(train.y)), _MIN_CURVATURE * (1 if train.weights is None else train.weights)
        for _ in range(_MAX_IRLS_STEPS):
            gradients, hessians = loss.compute_derivatives(risks)
            hessians = np.maximum(hessians, min_hessians)
            estimator.fit(train.x, risks - gradients / hessians, sample_weight=hessians)
            previous_risks, risks = risks, estimator.predict(train.x)
            if np.std(risks - previous_risks) <= _IRLS_TOLERANCE * np.std(risks):
                break
        return FittedEstimator(estimator, fit_context.task, False, 0.0, 1.0)

    def estimate_runtime(self, shape: DataShape) -> RuntimeEstimate:
        return shape.estimate_linear_runtime(ns_per_value=60, ns_per_column=200)
