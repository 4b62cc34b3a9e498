import numpy as np
import pytest

from foldwise.competition.decision_rules import create_default_decision_rule
from foldwise.competition.metrics import CustomMetricSpec, MetricContext, get_builtin_metric, resolve_metric
from foldwise.competition.problem_types import find_problem_type
from foldwise.competition.row_metadata import RowMetadata
from foldwise.competition.rule_fitters import fit_decision_rule
from foldwise.competition.target import Target

ROW_COUNT = 4_000
RNG = np.random.default_rng(0)
# The probabilities are calibrated, so the best rule for each metric is known.
PROBABILITIES = RNG.beta(1, 5, (ROW_COUNT, 1))
BINARY = (RNG.random((ROW_COUNT, 1)) < PROBABILITIES).astype(np.int8)
CENTERS, NOISE = RNG.normal(size=(2, ROW_COUNT, 1))


def fit_rule(metric, y_true, predictions, **metadata):
    """Return the fitted rule, or None if the default rule is kept."""
    if isinstance(metric, str):
        metric = get_builtin_metric(metric, context=MetricContext(quantiles=(0.1, 0.9)))
    classes = [f"c{index}" for index in range(y_true.max() + 1)] if metric.has_classes else []
    problem_type = find_problem_type(metric, y_true.shape[1], len(classes))
    target = Target([f"y{index}" for index in range(y_true.shape[1])], problem_type, classes, y_true, None)
    rule = fit_decision_rule(metric, target, y_true, predictions, RowMetadata.from_arrays(**metadata))
    return None if rule == create_default_decision_rule(metric, target) else rule


def test_balanced_log_loss_divides_out_the_prior_once():
    rule = fit_rule("balanced_logloss", BINARY, PROBABILITIES)
    assert rule.odds_factors == pytest.approx([5], rel=0.1)
    assert fit_rule("balanced_logloss", BINARY, rule.predict_labels(PROBABILITIES)) is None


def test_balanced_log_loss_divides_out_the_priors_of_several_classes():
    y_true = np.resize([0, 0, 0, 0, 0, 1, 1, 2], (ROW_COUNT, 1))
    priors = np.tile([5 / 8, 2 / 8, 1 / 8], (ROW_COUNT, 1))
    np.testing.assert_allclose(fit_rule("balanced_logloss", y_true, priors).predict_labels(priors), 1 / 3)


@pytest.mark.parametrize("name", ["balanced_accuracy", "mcc", "f2"])
def test_threshold_for_a_rare_class_is_lowered(name):
    assert 0.05 < fit_rule(name, BINARY, PROBABILITIES).cuts[0][0] < 0.35


def test_score_weights_move_the_threshold():
    rule = fit_rule("accuracy", BINARY, PROBABILITIES, score_weights=1.0 + 3 * BINARY[:, 0])
    assert rule.cuts[0][0] == pytest.approx(1 / 5, abs=0.05)


def test_custom_label_metric_gets_the_threshold_of_its_costs(tmp_path):
    (tmp_path / "cost.py").write_text("def cost(y, p):\n    return (400 * (y > p) + 100 * (y < p)).sum()\n")
    metric = resolve_metric(CustomMetricSpec(use="cost.py:cost", better="lower", needs="label"), tmp_path)
    assert fit_rule(metric, BINARY, PROBABILITIES).cuts[0][0] == pytest.approx(1 / 5, abs=0.05)


def test_per_row_f_score_gets_one_threshold_for_all_targets():
    rule = fit_rule("f1_samples", BINARY.reshape(-1, 5), PROBABILITIES.reshape(-1, 5))
    assert rule.cuts == [rule.cuts[0]] * 5
    assert rule.cuts[0][0] < 0.4


def test_mape_gets_the_multiplier_of_lognormal_noise_once():
    y_true, medians = np.exp(CENTERS + NOISE / 2), np.exp(CENTERS)
    rule = fit_rule("mape", y_true, medians)
    assert rule.multipliers == pytest.approx([np.exp(-1 / 4)], rel=0.04)
    assert fit_rule("mape", y_true, rule.predict_labels(medians)) is None


def test_quantiles_that_are_too_narrow_are_widened():
    rule = fit_rule("pinball", CENTERS + NOISE, CENTERS + np.array([-0.5, 0.5]))
    assert rule.offsets == pytest.approx([-0.78, 0.78], abs=0.08)


def test_median_absolute_error_snaps_to_spikes():
    y_true = np.rint(CENTERS + NOISE / 4)
    y_pred = fit_rule("median_ae", y_true, CENTERS).predict_labels(CENTERS)
    assert np.median(np.abs(y_true - y_pred)) == 0


def test_median_absolute_error_leaves_a_smooth_target_unchanged():
    assert fit_rule("median_ae", CENTERS + NOISE, CENTERS) is None


def test_smape_rounds_small_predictions_to_zero():
    y_true = np.where(CENTERS < 0, 0, np.exp(CENTERS))
    y_pred = fit_rule("smape", y_true, np.exp(CENTERS)).predict_labels(np.exp(CENTERS))
    assert np.mean(y_pred == y_true) > 0.98


def test_balanced_log_loss_softens_overconfident_probabilities():
    odds = (PROBABILITIES / (1 - PROBABILITIES)) ** 2.5
    assert fit_rule("balanced_logloss", BINARY, odds / (1 + odds)).odds_power == 0.4
