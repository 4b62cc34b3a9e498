"""Every built-in learner passes `check_learner`."""

import pytest
from learner_params import KINDS_WITHOUT_WEIGHTS, SMALL_TABLE_PARAMS

from foldwise.models.learners import LEARNERS
from foldwise.testing import check_learner

SLOW_KINDS = ("torch_mlp", "vw")
CONTRACT_CASES = [
    pytest.param(kind, marks=pytest.mark.slow if kind in SLOW_KINDS else ())
    for kind in KINDS_WITHOUT_WEIGHTS
    if kind != "constant"
]


@pytest.mark.parametrize("kind", CONTRACT_CASES)
def test_learner_builtin_passes_contract(kind):
    if LEARNERS[kind].extra:
        pytest.importorskip(LEARNERS[kind].libraries[0])
    check_learner(kind, SMALL_TABLE_PARAMS.get(kind))


@pytest.mark.parametrize("kind", ["sklearn.ensemble.HistGradientBoostingRegressor", "sklearn.svm.SVC"])
def test_estimator_by_import_path_passes_contract(kind):
    check_learner(kind)


def test_check_learner_with_reversed_risks_fails(tmp_path):
    check_learner("ridge", {"survival_loss": "cox"})
    (tmp_path / "custom.py").write_text(
        "from foldwise.models.learners.linear import Ridge\n"
        "class Time(Ridge):\n    def fit(self, train, job):\n        return super(Ridge, self).fit(train, job)\n"
    )
    with pytest.raises(AssertionError, match="cox: error"):
        check_learner("custom.py:Time", {"survival_loss": "cox"}, tmp_path)


def test_check_learner_with_unseeded_noise_fails(tmp_path):
    (tmp_path / "custom.py").write_text(
        "import numpy as np\nfrom sklearn.linear_model import Ridge\n"
        "class Noisy(Ridge):\n    def fit(self, x, y):\n        return super().fit(x, y + np.random.rand(len(y)))\n"
    )
    with pytest.raises(AssertionError, match="same seed"):
        check_learner("custom.py:Noisy", folder=tmp_path)
