import json

import numpy as np
import pytest
from helpers import simulate_table
from typer.testing import CliRunner

from foldwise import FoldwiseError
from foldwise.cli import app


def invoke_board(project, *arguments):
    return CliRunner().invoke(app, ["-C", str(project.root), "board", *arguments], catch_exceptions=False).stdout


def test_board_classes_prints_exact_precision_and_recall(project):
    y_true = np.repeat(["a", "b", "c"], [50, 30, 20])
    # Of 50 a, 40 are predicted as a and 10 as b. Of 30 b, 3 and 27. All 20 c are predicted as b.
    y_pred = np.repeat(["a", "b", "a", "b", "b"], [40, 10, 3, 27, 20])
    project.write_competition(simulate_table(100).assign(y=y_true), test_row_count=0)
    project.import_("m", project.folds().assign(**{label: np.where(y_pred == label, 0.8, 0.1) for label in "abc"}))

    expected = [
        {"name": "m", "target": "y", "class": "a", "share": 0.5, "precision": 40 / 43, "recall": 0.8},
        {"name": "m", "target": "y", "class": "b", "share": 0.3, "precision": 27 / 57, "recall": 0.9},
        {"name": "m", "target": "y", "class": "c", "share": 0.2, "precision": None, "recall": 0.0},
    ]
    assert json.loads(invoke_board(project, "--classes", "--json")) == expected
    assert invoke_board(project, "--classes").splitlines() == [
        "name  target  class    share  precision   recall",
        "m     y       a      0.50000    0.93023  0.80000",
        "m     y       b      0.30000    0.47368  0.90000",
        "m     y       c      0.20000             0.00000",
    ]
    assert project.board_by_class()["recall"].tolist() == [0.8, 0.9, 0.0]


def test_board_classes_for_regression_raises(project):
    project.write_competition(target="v", metric="rmse")
    with pytest.raises(FoldwiseError, match="regression target has no classes"):
        invoke_board(project, "--classes")
