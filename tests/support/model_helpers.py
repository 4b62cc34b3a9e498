"""Validation schemes, models and learners that the tests of models and ensembles share."""

from helpers import simulate_table

SCHEMES = {
    "kfold": {"scheme": "kfold", "folds": 3},
    "time": {"scheme": "time", "column": "when", "window": "3d", "folds": 2},
    "holdout": {"scheme": "every_nth", "n": 3},
}
MEAN_LEARNER_SOURCE = """
import numpy as np
class Mean:
    def fit(self, x, y, sample_weight=None):
        self.mean = np.average(y, weights=sample_weight)
    def predict(self, x):
        return np.full(len(x), self.mean)
"""


def write_mean_model(project, name, **options):
    """Write a model that predicts the weighted mean of its training targets."""
    project.write_file("models/custom.py", MEAN_LEARNER_SOURCE)
    project.write_model(name, "custom.py:Mean", **options)


def write_complementary_models(project, frame=None, **settings):
    """Write a competition and the models "x" and "colour", each of which sees half of the signal."""
    project.write_competition(simulate_table(1_000) if frame is None else frame, **settings)
    for name in ("x", "colour"):
        project.write_recipe(name, {"use": "select", "columns": name})
        project.write_model(name, "logistic", features=name)
