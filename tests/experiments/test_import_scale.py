import numpy as np
import pytest

from foldwise import FoldwiseError
from foldwise.experiments.import_scale import validate_test_scale

VALUES = np.random.default_rng(0).lognormal(1.5, 0.8, (600, 1))
PROBABILITIES = np.random.default_rng(0).beta(1, 6, (600, 1))


@pytest.mark.parametrize(
    ("values", "transform", "message"),
    [
        (VALUES, np.log1p, "logarithms"),
        (np.log1p(VALUES), np.expm1, "exponentials"),
        (VALUES, lambda test: 5 * test, "times as much"),
        (VALUES, lambda test: (test - test.mean()) / test.std(), "standardized"),
        (VALUES, lambda test: test[:3] * 1e4, "another unit"),
        (VALUES - 5, np.zeros_like, "a constant"),
        (PROBABILITIES, lambda test: 1 - test, "complements"),
        (PROBABILITIES, lambda test: test.argsort(0).argsort(0) / len(test), "ranks"),
    ],
)
def test_validate_test_scale_with_transformed_test_raises(values, transform, message):
    with pytest.raises(FoldwiseError, match=message):
        validate_test_scale(values[:400], transform(values[400:]), ["y"], False, "test.csv")


@pytest.mark.parametrize(
    ("test", "may_trend"),
    [(VALUES[400:], False), (VALUES[400:402], False), (1.4 * VALUES[400:], False), (3 * VALUES[400:], True)],
)
def test_validate_test_scale_with_plausible_drift_accepts(test, may_trend):
    validate_test_scale(VALUES[:400], test, ["y"], may_trend, "test.csv")
