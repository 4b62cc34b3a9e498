import numpy as np
import pytest

from foldwise.report.elements import Table
from foldwise.report.errors import build_error_analysis
from foldwise.report.models import describe_lead, load_current_runs
from foldwise.report.sample import DataSample


def test_worst_rows_with_repeats_shows_loss_of_displayed_prediction(project):
    project.write_competition(target="v", metric="rmse", validation={"folds": 2, "repeats": 3})
    project.write_model("m", "knn", params={"k": 1})
    builder = project.create_builder()
    elements = build_error_analysis(DataSample(builder.competition), builder.require_run("m"))
    (table,) = [element for element in elements if isinstance(element, Table) and element.title == "The worst rows"]
    squared_errors = [(float(row["true"]) - float(row["predicted"])) ** 2 for row in table.rows]
    assert [row["loss"] for row in table.rows] == pytest.approx(squared_errors, rel=0.01)
    assert np.all(np.diff(squared_errors) <= 0)


@pytest.mark.parametrize(("params", "expected"), [({"C": 1e-4}, "is real"), ({"C": 1.01}, "may be chance")])
def test_describe_lead_says_whether_lead_is_significant(project, params, expected):
    project.write_competition().write_model("first", "logistic", params={"C": 1.0})
    project.write_model("second", "logistic", params=params)
    project.model()
    assert expected in describe_lead(load_current_runs(project.create_builder().catalog))
