"""Decision rules: the last step from a run's predictions to the values or labels that are scored and submitted."""

from dataclasses import dataclass, field

import numpy as np

from foldwise.competition.metrics import Metric
from foldwise.competition.target import Target


@dataclass(frozen=True)
class DecisionRule:
    """A mapping of predictions, as `run.json` stores it. One kind of field is set; with none, it is the identity.

    Attributes:
        cuts: For each target, the ascending thresholds between consecutive classes.
        scales: For each class, a factor on its probability before the classes are ranked.
        top: The number of ranked classes to return, with `scales`.
        requires_label: With `cuts`, whether the most probable target of each row is always positive.
        odds_factors: For each output, a factor on its odds. The result is still a probability.
        odds_power: With `odds_factors`, an exponent on the odds before they are multiplied.
        has_class_outputs: With `odds_factors`, whether each row must sum to 1.
        multipliers: For each target, a factor on its value.
        zero_below: With `multipliers`, the magnitude below which a prediction becomes 0.
        offsets: For each quantile, a term added to its value.
        levels: With `cuts`, each target's value for each interval between them.
    """

    cuts: list[list[float]] = field(default_factory=list)
    scales: list[float] = field(default_factory=list)
    top: int = 1
    requires_label: bool = False
    odds_factors: list[float] = field(default_factory=list)
    odds_power: float = 1.0
    has_class_outputs: bool = False
    multipliers: list[float] = field(default_factory=list)
    zero_below: float = 0.0
    offsets: list[float] = field(default_factory=list)
    levels: list[list[float]] = field(default_factory=list)

    def predict_labels(self, predictions: np.ndarray) -> np.ndarray:
        """Return the class indices, probabilities or values for `predictions`, which has shape (rows, outputs)."""
        if self.cuts:
            return self._apply_cuts(predictions)
        if self.scales:
            return np.argsort(-predictions * self.scales, axis=1, kind="stable")[:, : self.top]
        if self.odds_factors:
            return rescale_odds(predictions, np.array(self.odds_factors), self.has_class_outputs, self.odds_power)
        if self.multipliers:
            return np.where(np.abs(predictions) < self.zero_below, 0, predictions * self.multipliers)
        if self.offsets:
            return np.sort(predictions + self.offsets, axis=1)
        return predictions

    def _apply_cuts(self, predictions: np.ndarray) -> np.ndarray:
        indices = np.column_stack([np.searchsorted(*pair) for pair in zip(self.cuts, predictions.T, strict=True)])
        if self.levels:
            return np.column_stack([np.take(*pair) for pair in zip(self.levels, indices.T, strict=True)])
        if self.requires_label:
            indices[np.arange(len(indices)), predictions.argmax(axis=1)] = 1
        return indices


def create_default_decision_rule(metric: Metric, target: Target) -> DecisionRule:
    """Return the unfitted rule for `metric`: the most probable class of `target`, or the nearest."""
    if not metric.scores_labels:
        return DecisionRule()
    if target.problem_type.has_class_outputs or metric.prediction_type == "ranking":
        return DecisionRule(scales=[1.0] * len(target.output_names), top=metric.top_k)
    return DecisionRule(cuts=[[index + 0.5 for index in range(len(target.classes) - 1)]] * len(target.names))


def rescale_odds(
    probabilities: np.ndarray, factors: np.ndarray, has_class_outputs: bool, power: float = 1.0
) -> np.ndarray:
    """Raise the odds of each column of `probabilities` to `power`, and multiply them by `factors`.

    With `has_class_outputs`, each row sums to 1.
    """
    # The floor lets a power below 1 soften a probability that was rounded to 0 or 1.
    floor = np.finfo(np.float32).epsneg
    scaled = np.maximum(probabilities, floor) ** power * factors
    if has_class_outputs:
        return (scaled / scaled.sum(axis=1, keepdims=True)).astype(probabilities.dtype)
    return (scaled / (scaled + np.maximum(1 - probabilities, floor) ** power)).astype(probabilities.dtype)
