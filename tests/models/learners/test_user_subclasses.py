"""Users' subclasses of built-in learners, written against release 0.1.0."""

import pytest

from foldwise import FoldwiseError

RIDGE_SUBCLASS = """
from sklearn.dummy import DummyRegressor

from foldwise.models.learner import CLASSIFICATION, Examples, Job, SingleTask
from foldwise.models.learners.linear import Ridge


class Seven(Ridge):
    scales_target = False

    def estimator(self, train, job):
        return DummyRegressor(strategy="constant", constant=7)
"""


def test_subclass_with_released_hook_names_overrides_the_estimator(project):
    project.write_competition(target="v", metric="rmse")
    project.write_file("models/custom.py", RIDGE_SUBCLASS)
    project.write_model("seven", "custom.py:Seven")
    assert project.test_predictions("seven")["v"].unique().tolist() == [7]


def test_add_model_with_failing_import_names_the_line(project):
    project.write_competition()
    project.write_file("models/custom.py", "\nfrom foldwise.models import Missing\n")
    with pytest.raises(FoldwiseError, match=r"ImportError: .*Missing.*\(models/custom.py, line 2\)"):
        project.add_model("broken", "custom.py:Broken")
