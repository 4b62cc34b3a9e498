"""scikit-learn's meta-estimators, and estimators that refer to columns."""

import numpy as np
import pytest
from in_memory_fits import compute_relative_rmse, create_data, fit_and_predict, fit_model
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, StackingClassifier, VotingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from foldwise import FoldwiseError
from foldwise.models.learners.estimator import Estimator

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 120))
A_WITH_GAPS = np.where(np.arange(120) % 10, A, np.nan)
LEVELS = RNG.integers(0, 3, 120)
LABELS = (A + B > 0).astype(np.int8)


def create_learner(estimator):
    return Estimator(factory=lambda: estimator, arguments={})


@pytest.mark.parametrize(("number", "category"), [(2, 0), ("b", "g")])
def test_column_transformer_binds_dataset_columns(number, category):
    encoder = OneHotEncoder(categories=[["level0", "level1", "level2"]])
    transformer = make_column_transformer(("passthrough", [number]), (encoder, [category]))
    y = B + LEVELS**2
    data = create_data(y, g=LEVELS, a=A_WITH_GAPS, b=B)
    assert fit_and_predict(create_learner(make_pipeline(transformer, LinearRegression())), data) == pytest.approx(y)


@pytest.mark.parametrize("constraints", [[0, 0, 1], {"b": 1}])
def test_monotonic_cst_binds_dataset_columns(constraints):
    estimator = HistGradientBoostingRegressor(max_iter=10, learning_rate=0.5, monotonic_cst=constraints)
    y = 3.0 * LEVELS - 0.5 * B
    model = fit_model(create_learner(estimator), create_data(y, g=LEVELS, a=A_WITH_GAPS, b=B))
    low, high = (model.predict(create_data(y, g=LEVELS, a=A_WITH_GAPS, b=b).frame)[:, 0] for b in (B, B + 1))
    assert (high >= low).all()
    assert compute_relative_rmse(y, low) < 0.3


@pytest.mark.parametrize(
    "estimator",
    [
        make_pipeline(StandardScaler(), LogisticRegression()),
        GridSearchCV(make_pipeline(LogisticRegression()), {"logisticregression__C": [1]}, cv=2),
        VotingClassifier([("linear", LogisticRegression())], voting="soft"),
        StackingClassifier([("linear", LogisticRegression())], cv=2),
    ],
)
def test_meta_estimator_gets_weights(estimator):
    learner = create_learner(estimator)
    assert "binary" in learner.tasks
    unweighted = fit_and_predict(learner, create_data(LABELS, a=A))
    assert fit_and_predict(learner, create_data(LABELS, 1.0 + 9 * LABELS, a=A)).mean() > unweighted.mean() + 0.15


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (make_pipeline(KNeighborsClassifier()), "takes no row weights"),
        (VotingClassifier([("linear", LogisticRegression())]), "has neither `predict_proba`"),
    ],
)
def test_unsuitable_meta_estimator_raises(estimator, message):
    with pytest.raises(FoldwiseError, match=message):
        fit_model(create_learner(estimator), create_data(LABELS, 1.0 + LABELS, a=A))
