import pytest
from helpers import simulate_table

from foldwise.prediction.form import InputForm

VALID_ROW = {"x": "0.5", "colour": "red", "when": "2024-01-02 03:00:00"}


@pytest.fixture
def form(project):
    frame = simulate_table()
    frame.loc[399, "colour"] = "mauve"
    return InputForm(project.write_competition(frame).create_builder().competition, list(VALID_ROW))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"colour": " RED", "x": ""}, {}),
        ({"colour": ""}, {}),
        ({"colour": "rde"}, {"colour": "warning"}),
        ({"colour": "mauve"}, {"colour": "warning"}),
        ({"x": "big", "when": "soon"}, {"x": "error", "when": "error"}),
    ],
)
def test_find_problems_marks_invalid_values_and_unknown_levels(form, changes, expected):
    problems = form.find_problems(VALID_ROW | changes)
    assert {name: problem["severity"] for name, problem in problems.items()} == expected
