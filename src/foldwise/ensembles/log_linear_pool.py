"""The logarithmic opinion pool: a weighted sum of log probabilities."""

from dataclasses import asdict
from typing import Annotated

import numpy as np
from pydantic import Field

from foldwise.competition.competition import Competition
from foldwise.config import ADDED_AFTER_RELEASE
from foldwise.ensembles.member_predictions import MemberPredictions
from foldwise.ensembles.method import EnsembleMethod
from foldwise.errors import FoldwiseError
from foldwise.models.log_linear import LogLinearModel
from foldwise.models.run_record import RunDetails
from foldwise.storage.columns import sample_evenly, take_rows, to_numpy_index

_MIN_PROBABILITY = 1e-6
_MAX_FIT_CELLS = 20_000_000


class LogLinearPool(EnsembleMethod):
    """A weighted sum of log probabilities. The weights need not sum to 1, so it also calibrates the blend."""

    shrinkage: float = Field(30.0, ge=0)
    """The strength of an L2 penalty towards equal weights, as an equivalent number of rows."""
    negative: bool = False
    """Allow negative weights, which helps with many rows or with several classes."""
    offsets: Annotated[bool, ADDED_AFTER_RELEASE] = True
    """Fit an offset for each class. With few rows for each class, these are slow to fit and only add noise."""

    def fit(self, members: MemberPredictions, competition: Competition) -> list[LogLinearModel]:
        """Return one model for each target."""
        if not competition.target.problem_type.predicts_probabilities:
            raise FoldwiseError("method='pool' needs probabilities, but the target is a regression.")
        # A sample of a large table estimates so few weights precisely enough.
        row_count = len(members.row_indices)
        positions = sample_evenly(row_count, max(_MAX_FIT_CELLS * row_count // members.values.size, 10_000))
        row_indices = take_rows(members.row_indices, positions)
        sample = MemberPredictions(members.values[:, to_numpy_index(positions)], row_indices)
        labels = competition.target.values[to_numpy_index(row_indices)]
        weights = competition.metric.compute_loss_weights(labels, competition.get_row_metadata(row_indices))
        # Its weights are unbounded and overfit few rows, so the penalty follows these rows, not `population_size`.
        l2_penalty = self.shrinkage / sample.distinct_row_count
        pairs = zip(_compute_log_probabilities(sample, competition), labels.T, strict=True)
        return [
            LogLinearModel.fit(scores, y_true, l2_penalty, self.negative, weights, self.offsets)
            for scores, y_true in pairs
        ]

    def combine_predictions(
        self, state: list[LogLinearModel], members: MemberPredictions, competition: Competition
    ) -> np.ndarray:
        pairs = zip(state, _compute_log_probabilities(members, competition), strict=True)
        pooled = [model.predict_probabilities(scores) for model, scores in pairs]
        return pooled[0].T if competition.target.problem_type.has_class_outputs else np.array(pooled)[:, 1].T

    def is_member_used(self, state: list[LogLinearModel], member_index: int) -> bool:
        return any(model.weights[member_index] for model in state)

    def describe_state(self, state: list[LogLinearModel]) -> RunDetails:
        return {"weighting": [asdict(model) for model in state]}


def _compute_log_probabilities(members: MemberPredictions, competition: Competition) -> list[np.ndarray]:
    """Return, for each target, log probabilities with shape (members, classes, rows)."""
    probabilities = np.ascontiguousarray(members.values.transpose(0, 2, 1), np.float32)
    if competition.target.problem_type.has_class_outputs:
        return [np.log(probabilities + _MIN_PROBABILITY)]
    by_target = probabilities.transpose(1, 0, 2)
    return [np.log(np.stack([1 - positive, positive], 1) + _MIN_PROBABILITY) for positive in by_target]
