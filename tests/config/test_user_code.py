"""The location that is reported for an exception in the user's code."""

from pathlib import Path

import pytest

import foldwise
from foldwise.config.user_code import UserCode, describe_failure
from foldwise.utils.activations import compute_logit


def test_describe_failure_in_user_code_names_innermost_line(tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models/custom.py").write_text("def divide():\n    return 1 / 0\ndef fit():\n    return divide()\n")
    fit = UserCode.resolve_reference("custom.py:fit", tmp_path / "models", "kind").load()
    with pytest.raises(ZeroDivisionError) as error_info:
        fit()
    expected = "ZeroDivisionError: division by zero (models/custom.py, line 2)"
    assert describe_failure(error_info.value, tmp_path.resolve()) == expected


def test_describe_failure_with_foldwise_inside_workspace_omits_its_frames():
    with pytest.raises(AttributeError) as error_info:
        compute_logit(None)
    root = Path(foldwise.__file__).parents[1]
    assert describe_failure(error_info.value, root) == f"AttributeError: {error_info.value}"
