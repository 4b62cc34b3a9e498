"""Fitting a decision rule to out-of-fold predictions. A fitted rule is used only if its gain exceeds sampling noise."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from foldwise.competition import losses
from foldwise.competition.decision_rules import DecisionRule, create_default_decision_rule, rescale_odds
from foldwise.competition.metrics import ConfusionMetric, Metric
from foldwise.competition.metrics.base import RuleType
from foldwise.competition.row_metadata import NO_METADATA, RowMetadata
from foldwise.competition.target import Target
from foldwise.competition.windows import DensestWindows
from foldwise.storage.columns import sample_evenly, to_numpy_index

_BIN_COUNT = 200
_COORDINATE_ASCENT_ITERATIONS = 4
_NOISE_BLOCK_COUNT = 10
_MAX_SEARCH_ROWS = 200_000
_MAX_SEARCHED_CLASSES = 10
_MAX_DENSE_ZERO_FRACTION = 0.2
_PRIOR_ITERATIONS = 30
_ODDS_POWERS = (0.25, 0.4, 0.6, 0.8, 1.25, 1.6)


@dataclass(frozen=True)
class RuleFitter:
    """Fits one type of rule.

    Attributes:
        metric: The metric to optimize, bound to the classes of `target`.
        target: The target, for its classes and problem type.
        y_true: The labels, with shape (rows, targets).
        predictions: The predictions for the same rows.
        metadata: The metadata of the same rows.
    """

    metric: Metric
    target: Target
    y_true: np.ndarray
    predictions: np.ndarray
    metadata: RowMetadata

    def propose_rule(self) -> DecisionRule:
        """Return the rule that suits these rows best."""
        raise NotImplementedError

    def compute_error(self, rule: DecisionRule, positions: np.ndarray | range | None = None) -> float:
        """Return the error of `rule` on the rows at `positions`, by default a sample of at most _MAX_SEARCH_ROWS."""
        positions = sample_evenly(len(self.y_true), _MAX_SEARCH_ROWS) if positions is None else positions
        index = to_numpy_index(positions)
        y_pred = rule.predict_labels(self.predictions[index])
        score = self.metric.compute_score(self.y_true[index], y_pred, self.metadata.take_rows(positions))
        return self.metric.convert_to_error(score)

    def select_best_rule(self, rules: list[DecisionRule]) -> DecisionRule:
        """Return the first of `rules` with the lowest error."""
        return rules[int(np.argmin(np.nan_to_num([self.compute_error(rule) for rule in rules], nan=np.inf)))]

    def exceeds_noise(self, rule: DecisionRule, default_rule: DecisionRule) -> bool:
        """Return whether the gain of `rule` over `default_rule` exceeds its delete-a-block jackknife standard error.

        The jackknife scores most rows at a time, so the metric stays defined where a class is rare.
        """
        row_count = len(self.y_true)
        units = self.metadata.groups if self.metadata.queries is None else self.metadata.queries
        blocks = (np.arange(row_count) if units is None else units) % _NOISE_BLOCK_COUNT
        subsets = [np.flatnonzero(blocks != block) for block in np.unique(blocks)]
        if len(subsets) < 2:
            return False
        gains = np.array([self.compute_error(default_rule, rows) - self.compute_error(rule, rows) for rows in subsets])
        gains = gains[np.isfinite(gains)]
        return bool(len(gains) > 1 and gains.mean() > np.sqrt((len(gains) - 1) * gains.var()))


class ThresholdFitter(RuleFitter):
    """Thresholds or class scales for any metric of labels, by a direct search."""

    def propose_rule(self) -> DecisionRule:
        if self.target.problem_type.has_class_outputs:
            return self._search_class_scales()
        target_count = self.y_true.shape[1]
        quantiles = np.quantile(self.predictions, np.linspace(0, 1, 51)[1:-1])
        cuts = np.unique([*quantiles, *np.linspace(0, 1, 21)[1:-1], 0.005, 0.01, 0.02]).tolist()
        variants = (False, True) if target_count > 1 else (False,)
        return self.select_best_rule(
            [DecisionRule([[cut]] * target_count, requires_label=variant) for variant in variants for cut in cuts]
        )

    def list_prior_rules(self) -> list[DecisionRule]:
        """Return rules that divide the probabilities by powers of the class frequencies."""
        weights = self.metadata.score_weights
        counts = np.bincount(self.y_true[:, 0], weights, len(self.target.classes))
        smoothed_counts = counts / (1 if weights is None else weights.mean() or 1) + 1.0
        return [DecisionRule(scales=(smoothed_counts**-power).tolist()) for power in (0.25, 0.5, 0.75, 1.0)]

    def _search_class_scales(self) -> DecisionRule:
        class_count = len(self.target.classes)
        rule = self.select_best_rule([DecisionRule(scales=[1.0] * class_count), *self.list_prior_rules()])
        # The user's costs may be unrelated to the frequencies.
        for index in range(class_count if class_count <= _MAX_SEARCHED_CLASSES else 0):
            candidates = []
            for factor in (1, 2, 1 / 2, 4, 1 / 4, 10, 1 / 10):
                scales = list(rule.scales)
                scales[index] *= factor
                candidates.append(DecisionRule(scales=scales))
            rule = self.select_best_rule(candidates)
        return rule


class ConfusionThresholdFitter(ThresholdFitter):
    """Each target's thresholds for a metric of its confusion matrix, which is computed from a histogram."""

    metric: ConfusionMetric

    def propose_rule(self) -> DecisionRule:
        if self.target.problem_type.has_class_outputs:
            all_rows = range(len(self.y_true))
            return min(self.list_prior_rules(), key=lambda rule: self.compute_error(rule, all_rows))
        return DecisionRule(
            [self._optimize_cuts(*pair) for pair in zip(self.y_true.T, self.predictions.T, strict=True)]
        )

    def exceeds_noise(self, rule: DecisionRule, default_rule: DecisionRule) -> bool:
        all_rows = range(len(self.y_true))
        gain = self.compute_error(default_rule, all_rows) - self.compute_error(rule, all_rows)
        is_changed = default_rule.predict_labels(self.predictions) != rule.predict_labels(self.predictions)
        if (weights := self.metadata.score_weights) is None:
            return bool(gain > np.sqrt(np.count_nonzero(is_changed)) / is_changed.size)
        return bool(gain * weights.sum() * is_changed.shape[1] > np.sqrt(np.square(weights) @ is_changed.sum(axis=1)))

    def _optimize_cuts(self, y_true: np.ndarray, scores: np.ndarray) -> list[float]:
        """Return one target's thresholds, by coordinate ascent over quantile bins of `scores`."""
        class_count, weights = len(self.target.classes), self.metadata.score_weights
        edges = np.quantile(scores, np.linspace(0, 1, _BIN_COUNT + 1))
        counts = np.zeros((_BIN_COUNT, class_count))
        np.add.at(counts, (np.searchsorted(edges[1:-1], scores), y_true), 1 if weights is None else weights)
        # Gaussian smoothing keeps a cut from overfitting to a gap that only these rows have.
        distances = np.arange(_BIN_COUNT)[:, None] - np.arange(_BIN_COUNT)
        kernel = np.exp(-0.5 * np.square(distances / (0.4 * _BIN_COUNT / np.sqrt(len(scores)) + 1e-3)))
        cumulative_counts = np.vstack([np.zeros(class_count), np.cumsum((kernel / kernel.sum(0)) @ counts, axis=0)])
        # The initial cuts reproduce the class frequencies.
        class_counts = np.bincount(y_true, minlength=class_count)
        bounds = [0, *np.rint(np.cumsum(class_counts) / len(scores) * _BIN_COUNT).astype(int)]

        def score_bound(index: int, bound: int) -> float:
            confusion = np.diff(cumulative_counts[[*bounds[:index], bound, *bounds[index + 1 :]]], axis=0).T
            return self.metric.score_confusion_matrix(confusion)

        for _ in range(_COORDINATE_ASCENT_ITERATIONS):
            previous_bounds = bounds.copy()
            for index in range(1, class_count):
                bounds[index] = max(range(bounds[index - 1], bounds[index + 1] + 1), key=partial(score_bound, index))
            if bounds == previous_bounds:
                break
        return edges[bounds[1:-1]].tolist()


class ClassPriorFitter(RuleFitter):
    """The power and the factors on the odds that minimize the balanced log loss."""

    def propose_rule(self) -> DecisionRule:
        # A power is one more parameter to overfit, so it must itself beat noise.
        rule = self._fit_rule(1.0)
        tempered_rule = self.select_best_rule([self._fit_rule(power) for power in _ODDS_POWERS])
        return tempered_rule if self.exceeds_noise(tempered_rule, rule) else rule

    def _fit_rule(self, power: float) -> DecisionRule:
        if self.target.problem_type.has_class_outputs:
            factors = self._fit_factors(self.y_true, self.predictions, power)
            return DecisionRule(odds_factors=factors.tolist(), odds_power=power, has_class_outputs=True)
        odds_factors = []
        for labels, column in zip(self.y_true.T, self.predictions.T, strict=True):
            negative, positive = self._fit_factors(labels[:, None], np.column_stack([1 - column, column]), power)
            odds_factors.append(float(positive / negative))
        return DecisionRule(odds_factors=odds_factors, odds_power=power)

    def _fit_factors(self, y_true: np.ndarray, probabilities: np.ndarray, power: float) -> np.ndarray:
        """Return each class's factor, by iterative proportional fitting."""
        weights = self.metric.compute_loss_weights(y_true, self.metadata)
        assert weights is not None
        factors = np.ones(probabilities.shape[1])
        class_totals = np.bincount(y_true[:, 0], weights, len(factors))
        tempered = rescale_odds(probabilities.astype(np.float64), factors, True, power)
        # At the optimum, each class has the same weighted total in the predictions as in the labels.
        for _ in range(_PRIOR_ITERATIONS):
            predicted_totals = (weights / (tempered @ factors)) @ tempered * factors
            factors *= np.where(class_totals > 0, class_totals / predicted_totals, 1)
        return factors


class MultiplierFitter(RuleFitter):
    """A factor on all predictions, which corrects the bias that a relative error prefers, and a bound for 0."""

    def propose_rule(self) -> DecisionRule:
        target_count, multiplier = self.y_true.shape[1], 1.0
        for step in (0.25, 0.05, 0.01, 0.002):
            candidates = multiplier * np.exp(step * np.array([0, -1, 1, -2, 2, -3, 3, -4, 4]))
            rules = [DecisionRule(multipliers=[value] * target_count) for value in candidates.tolist()]
            multiplier = self.select_best_rule(rules).multipliers[0]
        if self.metadata.horizons is not None and np.mean(self.y_true == 0) < _MAX_DENSE_ZERO_FRACTION:
            multiplier /= self._compute_median_ratio()
        rule = DecisionRule(multipliers=[multiplier] * target_count)
        if self.y_true.all():
            return rule
        # Under SMAPE, any prediction other than exactly 0 has the maximum error for a target of 0.
        max_fraction = min(2 * np.mean(self.y_true == 0), 1)
        bounds = np.quantile(np.abs(self.predictions), np.linspace(0, max_fraction, 21)[1:]).tolist()
        return self.select_best_rule([rule, *(replace(rule, zero_below=bound) for bound in bounds)])

    def _compute_median_ratio(self) -> float:
        """Return the median ratio of target to prediction.

        In a forecast it is the error in the level at a few origins, which says nothing about the next origin.
        """
        is_positive = (self.y_true > 0) & (self.predictions > 0)
        return float(np.median(self.y_true[is_positive] / self.predictions[is_positive])) if is_positive.any() else 1.0


class QuantileOffsetFitter(RuleFitter):
    """The shift that gives each quantile its nominal coverage, as in split conformal prediction."""

    def propose_rule(self) -> DecisionRule:
        pairs = zip((self.y_true - self.predictions).T, self.metric.quantiles, strict=True)
        return DecisionRule(offsets=[losses.compute_quantile(*pair, self.metadata.score_weights) for pair in pairs])


class DensestWindowFitter(RuleFitter):
    """Maps each interval of predictions to the center of the window that holds most of its rows' targets."""

    def propose_rule(self) -> DecisionRule:
        index = to_numpy_index(sample_evenly(len(self.y_true), _MAX_SEARCH_ROWS))
        weights = None if (score_weights := self.metadata.score_weights) is None else score_weights[index]
        cuts, levels = [], []
        for y_true, predictions in zip(self.y_true[index].T, self.predictions[index].T, strict=True):
            windows = DensestWindows(y_true, predictions, int(np.clip(np.sqrt(len(y_true)) / 2, 1, 100)), weights)
            cuts.append(windows.cuts.tolist())
            levels.append(windows.find_centers().tolist())
        return DecisionRule(cuts, levels=levels)

    def exceeds_noise(self, rule: DecisionRule, default_rule: DecisionRule) -> bool:
        # The rule has many parameters, so it is judged on rows that it was not fitted to. The median itself moves in
        # jumps, so the test counts the errors that are below the default's.
        is_even = np.arange(len(self.y_true)) % 2 == 0
        if is_even.all():
            return False
        y_pred = np.empty_like(self.predictions)
        for mask in (is_even, ~is_even):
            metadata = self.metadata.take_rows(np.flatnonzero(mask))
            fitter = DensestWindowFitter(self.metric, self.target, self.y_true[mask], self.predictions[mask], metadata)
            y_pred[~mask] = fitter.propose_rule().predict_labels(self.predictions[~mask])
        default_error = self.metric.compute_score(self.y_true, self.predictions, self.metadata)
        error = self.metric.compute_score(self.y_true, y_pred, self.metadata)
        bound = error * (1 + 1e-9)
        hits, default_hits = (np.abs(self.y_true - values) <= bound for values in (y_pred, self.predictions))
        gains = hits.mean(axis=1) - default_hits.mean(axis=1)
        mean_gain = losses.average_rows(gains, self.metadata.score_weights)
        return bool(error < default_error and mean_gain > gains.std() / np.sqrt(len(gains)))


_FITTERS: dict[RuleType, type[RuleFitter]] = {
    "thresholds": ThresholdFitter,
    "class_priors": ClassPriorFitter,
    "multiplier": MultiplierFitter,
    "quantile_offsets": QuantileOffsetFitter,
    "densest_window": DensestWindowFitter,
}


def fit_decision_rule(
    metric: Metric, target: Target, y_true: np.ndarray, predictions: np.ndarray, metadata: RowMetadata = NO_METADATA
) -> DecisionRule:
    """Return the fitted rule of `metric`, or the default rule if there is none or its gain is within sampling noise.

    Args:
        metric: The metric to optimize.
        target: The target, for its classes and problem type.
        y_true: The labels, with shape (rows, targets).
        predictions: The predictions for the same rows.
        metadata: The metadata of the same rows.
    """
    default_rule, weights = create_default_decision_rule(metric, target), metadata.score_weights
    if not metric.rule_type or not len(y_true) or (weights is not None and not weights.any()):
        return default_rule
    fitter_class = _FITTERS[metric.rule_type]
    if isinstance(metric, ConfusionMetric) and metric.is_separable(y_true.shape[1]):
        fitter_class = ConfusionThresholdFitter
    fitter = fitter_class(metric.bind_classes(target.classes), target, y_true, predictions, metadata)
    rule = fitter.propose_rule()
    return rule if fitter.exceeds_noise(rule, default_rule) else default_rule
