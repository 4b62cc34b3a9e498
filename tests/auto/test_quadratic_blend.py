import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from foldwise.auto.quadratic_blend import compute_residuals, convert_to_scores, factor_residuals, fit_blend_weights


def fit_weights(y_true, predictions, is_regression):
    scores = convert_to_scores(np.array(predictions), is_regression)
    return fit_blend_weights(factor_residuals(compute_residuals(y_true, scores, is_regression)))


def test_weights_for_independent_errors_are_inverse_variances():
    rng = np.random.default_rng(0)
    y_true = rng.normal(size=(20_000, 1))
    first, second = (y_true + rng.normal(0, std, y_true.shape) for std in (1, 2))
    assert fit_weights(y_true, [first, second, 2 * first - y_true], True) == pytest.approx([0.8, 0.2, 0], abs=0.02)


@pytest.mark.parametrize("class_count", [2, 4])
def test_weights_for_classes_are_close_to_those_of_exact_log_loss(class_count):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(5_000, class_count))
    y_true = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)[:, None]
    first, second = (logits + rng.normal(0, std, logits.shape) for std in (0.3, 0.6))

    def compute_log_loss(weight):
        return -np.take_along_axis(log_softmax(weight * first + (1 - weight) * second, axis=1), y_true, 1).mean()

    predictions = [softmax(scores, axis=1)[:, int(class_count == 2) :] for scores in (first, second)]
    expected = minimize_scalar(compute_log_loss, bounds=(0, 1)).x
    assert fit_weights(y_true, predictions, False)[0] == pytest.approx(expected, abs=0.02)
