"""The base class of the methods that fit a weight for each member, separately for each target."""

from typing import Annotated, Any, ClassVar

import numpy as np

from foldwise.competition.competition import Competition
from foldwise.competition.losses import compute_weighted_median
from foldwise.competition.metrics import Metric, MetricContext, get_builtin_metric
from foldwise.config import ADDED_AFTER_RELEASE, Settings
from foldwise.ensembles.member_predictions import MemberPredictions
from foldwise.ensembles.method import EnsembleMethod
from foldwise.ensembles.objectives import BlendObjective, create_objective
from foldwise.models.run_record import RunDetails
from foldwise.storage.columns import to_numpy_index

_SURROGATES_BY_PROBLEM: dict[str | None, str] = {"survival": "concordance", "quantile": "pinball"}


class WeightedMethod(EnsembleMethod):
    """A weighted mean. Its state is a list with the result of `fit_weights` for each target.

    Attributes:
        requires_gradient: Whether `fit_weights` calls the objective's `compute_loss_and_gradient`.
    """

    surrogate: Annotated[bool, ADDED_AFTER_RELEASE] = False
    """Under a custom metric, fit the weights to the loss that models train for, which is far faster than calling the
    metric for every trial. The score is still the metric's."""

    requires_gradient: ClassVar[bool] = False

    def fit_weights(self, objective: BlendObjective, row_count: int) -> Settings:
        """Return the members' weights, which sum to 1, under the key "weights". All keys are stored in `run.json`.

        Args:
            objective: The loss to minimize.
            row_count: The number of distinct training rows, for scaling a penalty.
        """
        raise NotImplementedError

    def fit(self, members: MemberPredictions, competition: Competition) -> list[Settings]:
        labels = competition.target.values[to_numpy_index(members.row_indices)]
        metadata = competition.get_row_metadata(members.row_indices)
        metric, state = self._select_metric(competition), []
        for columns in self._list_target_slices(competition):
            values, y_true = members.values[:, :, columns], labels[:, columns]
            objective = create_objective(metric, values, y_true, metadata, self.requires_gradient)
            state.append(self.fit_weights(objective, members.distinct_row_count))
        return state

    def combine_predictions(self, state: Any, members: MemberPredictions, competition: Competition) -> np.ndarray:
        blend = np.zeros(members.values.shape[1:])
        for fitted, columns in zip(state, self._list_target_slices(competition), strict=True):
            used_members = np.flatnonzero(fitted["weights"])
            if competition.metric.averages_by_median:
                weights = np.array(fitted["weights"])[used_members]
                blend[:, columns] = compute_weighted_median(members.values[used_members, :, columns], weights)
                continue
            for member in used_members:
                blend[:, columns] += fitted["weights"][member] * members.values[member, :, columns]
        return blend

    def is_member_used(self, state: list[Settings], member_index: int) -> bool:
        return any(fitted["weights"][member_index] for fitted in state)

    def describe_state(self, state: list[Settings]) -> RunDetails:
        return {"weighting": state}

    def _select_metric(self, competition: Competition) -> Metric:
        """Return the metric that the weights are fitted to."""
        metric = competition.metric
        if not (self.surrogate and metric.user_code):
            return metric
        name = _SURROGATES_BY_PROBLEM.get(metric.problem_name, metric.loss)
        return get_builtin_metric(name, "surrogate", MetricContext.from_spec(competition.spec))

    def _list_target_slices(self, competition: Competition) -> list[slice]:
        """Return the columns of the labels and predictions that share each set of weights."""
        # A user-defined metric may not be separable by target.
        metric = self._select_metric(competition)
        # Quantiles that share their weights cannot cross.
        if competition.target.problem_type.has_class_outputs or metric.user_code or metric.quantiles:
            return [slice(None)]
        return [slice(index, index + 1) for index in range(len(competition.target.names))]
