"""The settings that `boost` has for tables of many columns."""

import numpy as np
import pytest
from in_memory_fits import create_data

from foldwise.features.views.binned import BinnedMatrix
from foldwise.models import Examples, Job
from foldwise.models.learners.boost import Boost


def simulate_wide_codes(row_count=600):
    """Return 300 columns, of which the first 100 are categories, and a signal that only columns 7 and 200 carry."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(4, 30, 300)
    codes = rng.integers(0, sizes[:, None], (300, row_count)).astype(np.uint8)
    return BinnedMatrix(codes, sizes, 100), (codes[7] == 2) + np.sin(6.0 * codes[200] / sizes[200])


@pytest.mark.parametrize(("focus", "is_fitted"), [(0.0, False), (0.7, True)])
def test_boost_with_column_focus_fits_few_informative_columns_in_fewer_rounds(focus, is_fitted):
    x, signal = simulate_wide_codes(2_000)
    learner = Boost(column_share=0.03, column_focus=focus, learning_rate=0.04)
    predictions = learner.fit_rounds(Examples(x, signal), Job("regression", 0, "rmse", 0), 500, None).predict(x)
    assert (np.std(predictions[:, 0] - signal) < 0.3 * signal.std()) == is_fitted


def test_boost_with_bin_rows_takes_thresholds_from_that_many_rows():
    frame = create_data(np.zeros(1_000), x=np.arange(1_000.0)).frame
    view = Boost(bins=255, bin_rows=100).view(frame)
    view.fit(frame)
    assert len(np.unique(view.apply(frame).codes)) == 100
