"""The scikit-learn estimators around `auto`."""

import pickle

import numpy as np
import pytest
from helpers import simulate_table
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from sklearn.utils.estimator_checks import parametrize_with_checks

from foldwise import AutoClassifier, AutoRegressor
from foldwise.estimators import EXPECTED_FAILED_CHECKS


@pytest.mark.slow
def test_classifier_predicts_labels_from_a_frame_after_pickling():
    table = simulate_table(300)
    x, y = table[["x", "z", "colour"]], table["y"].map({0: "no", 1: "yes"})
    classifier = AutoClassifier(time=4, validation=GroupKFold(3)).fit(x[:200], y[:200], groups=np.arange(200) // 4)
    probabilities = classifier.predict_proba(x[200:])
    copy = pickle.loads(pickle.dumps(classifier))
    assert (copy.predict_proba(x[200:]) == probabilities).all()
    assert (copy.predict(x[200:]) == np.where(probabilities[:, 1] > 0.5, "yes", "no")).all()
    # On a slow machine, only the baseline may finish in time.
    has_models = classifier.board_["kind"].isin(["boost", "lightgbm", "logistic"]).any()
    assert roc_auc_score(y[200:], probabilities[:, 1]) >= (0.8 if has_models else 0.5)


@pytest.mark.slow
@parametrize_with_checks(
    [AutoClassifier(time=4), AutoRegressor(time=4)], expected_failed_checks=lambda _: EXPECTED_FAILED_CHECKS
)
def test_estimator_passes_scikit_learn_check(estimator, check):
    # These checks require an accurate model, and the others only a valid one.
    check(estimator.set_params(time=60 if "_train" in repr(check) else 4))
