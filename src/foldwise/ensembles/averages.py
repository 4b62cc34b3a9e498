"""Averages and votes, which read no labels."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from foldwise.competition.competition import Competition
from foldwise.ensembles.member_predictions import MemberPredictions
from foldwise.ensembles.method import EnsembleMethod
from foldwise.errors import FoldwiseError
from foldwise.utils.activations import compute_logit, compute_sigmoid

_MAX_QUANTILE_COUNT = 10_001
_TIE_BREAK_WEIGHT = 1e-4


class Mean(EnsembleMethod):
    """The mean of the members' predictions."""

    space: Literal["plain", "logit", "geometric", "rank"] = "plain"
    """The scale on which to average. A mean rank is mapped back to the members' scale, so it suits any metric."""
    weights: list[Annotated[float, Field(ge=0)]] | None = None
    """One weight for each member, in the order of `members`. They are normalized to sum to 1."""

    is_supervised = False

    @model_validator(mode="after")
    def _validate_weights(self) -> Self:
        if self.weights is not None and not sum(self.weights):
            raise ValueError(f"weights={self.weights} needs at least one positive weight.")
        return self

    def fit(self, members: MemberPredictions, competition: Competition) -> np.ndarray | None:
        """Validate the settings. For a rank mean, return quantiles with shape (quantiles, members, outputs)."""
        if self.weights and len(self.weights) != len(members.values):
            raise FoldwiseError(f"weights={self.weights} needs one weight for each of {len(members.values)} members.")
        if self.space == "logit" and not competition.target.problem_type.predicts_probabilities:
            raise FoldwiseError("space='logit' needs probabilities, but the target is a regression.")
        if self.space != "rank":
            return None
        quantile_count = min(_MAX_QUANTILE_COUNT, len(members.row_indices) + 1)
        return np.quantile(members.values, np.linspace(0, 1, quantile_count), axis=1)

    def combine_predictions(self, state: Any, members: MemberPredictions, competition: Competition) -> np.ndarray:
        values = members.values
        if self.space == "plain":
            return self._compute_mean(values)
        if self.space == "logit":
            mean = compute_sigmoid(self._compute_mean(compute_logit(values)))
        elif self.space == "geometric":
            if values.min(initial=0) < 0:
                raise FoldwiseError(f"space='geometric' needs predictions >= 0, but one is {values.min():g}.")
            mean = np.exp(self._compute_mean(np.log(np.maximum(values, 1e-15))))
        else:
            outputs = range(values.shape[2])
            mean = np.column_stack([self._compute_rank_mean(values[..., i], state[..., i].T) for i in outputs])
        return competition.target.problem_type.normalize_predictions(mean)

    def _compute_mean(self, values: np.ndarray) -> np.ndarray:
        return np.average(values, axis=0, weights=self.weights)

    def _compute_rank_mean(self, values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
        levels = np.linspace(0, 1, quantiles.shape[1])
        ranks = []
        for member_values, member_quantiles in zip(values, quantiles, strict=True):
            # Tied values get the mean of the ranks that they span.
            distinct, tie_groups = np.unique(member_quantiles, return_inverse=True)
            ranks.append(np.interp(member_values, distinct, np.bincount(tie_groups, levels) / np.bincount(tie_groups)))
        return np.interp(self._compute_mean(np.array(ranks)), levels, self._compute_mean(quantiles))


class Vote(EnsembleMethod):
    """A majority vote on each member's most probable class, or the median of ordinal labels. The mean breaks ties."""

    is_supervised = False

    def fit(self, members: MemberPredictions, competition: Competition) -> None:
        if not competition.metric.scores_labels:
            raise FoldwiseError(f"method='vote' needs a metric of labels, but metric={competition.metric.name!r}.")

    def combine_predictions(self, state: Any, members: MemberPredictions, competition: Competition) -> np.ndarray:
        values, problem_type = members.values, competition.target.problem_type
        if not problem_type.predicts_probabilities:
            votes = np.median(np.rint(values), axis=0)
        elif problem_type.has_class_outputs:
            votes = (values.argmax(axis=2)[..., None] == np.arange(values.shape[2])).mean(axis=0)
        else:
            votes = (values > 0.5).mean(axis=0)
        return (1 - _TIE_BREAK_WEIGHT) * votes + _TIE_BREAK_WEIGHT * values.mean(axis=0)
