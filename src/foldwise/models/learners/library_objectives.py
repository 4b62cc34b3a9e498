"""What each objective of a boosting library fits and predicts."""

from dataclasses import dataclass, replace
from typing import Literal

from foldwise.competition.losses import NativeLoss
from foldwise.models.learner import Objective, Tasks

# Parts of the names of losses and metrics that depend on where the target's zero is.
RELATIVE_LOSSES = ("gamma", "mape", "poisson", "squaredlog", "tweedie")


@dataclass(frozen=True)
class ObjectiveTraits:
    """The properties of a library's objective.

    Attributes:
        tasks: The tasks whose labels it can fit. On class labels, a regression objective gives decision scores.
        link: The link function between the sum of the trees and the prediction.
        standard: The objective of foldwise that it equals, if any.
        is_shift_equivariant: Whether adding a constant to the target only adds it to the predictions.
        is_scale_equivariant: Whether multiplying the target by a constant only multiplies the predictions.
        native_loss: The `Job.native_loss` that it implements, if any.
    """

    tasks: Tasks = ("binary", "regression")
    link: Literal["identity", "log", "logit"] = "identity"
    standard: Objective | None = None
    is_shift_equivariant: bool = False
    is_scale_equivariant: bool = False
    native_loss: NativeLoss | None = None


SQUARED = ObjectiveTraits(standard="squared", is_shift_equivariant=True, is_scale_equivariant=True)
ABSOLUTE = ObjectiveTraits(standard="absolute", is_shift_equivariant=True, is_scale_equivariant=True)
LOGISTIC = ObjectiveTraits(("binary",), "logit", "logistic")
SOFTMAX = ObjectiveTraits(("binary", "multiclass"), "logit", "softmax")
# Quantile, expectile and other losses that are homogeneous functions of the residual.
HOMOGENEOUS = ObjectiveTraits(is_shift_equivariant=True, is_scale_equivariant=True)
QUANTILE = replace(HOMOGENEOUS, native_loss="quantile")
# Huber and other losses of the residual that have a threshold in the target's unit.
ROBUST = ObjectiveTraits(is_shift_equivariant=True)
RELATIVE = ObjectiveTraits()
LOG_LINK = ObjectiveTraits(link="log", is_scale_equivariant=True)
# The logistic loss, which also accepts fractions as labels.
CROSS_ENTROPY = ObjectiveTraits(link="logit")
BINARY_PROBABILITY = ObjectiveTraits(("binary",), "logit")
BINARY_SCORE = ObjectiveTraits(("binary",))
ONE_VS_REST = ObjectiveTraits(("binary", "multiclass"), "logit")
RANKER = ObjectiveTraits(("regression",), native_loss="lambdarank")
COX = ObjectiveTraits(("regression",), native_loss="cox")
AFT = ObjectiveTraits(("regression",), native_loss="aft")
