import shutil

import pandas as pd
from helpers import run_cli
from prediction_helpers import write_logistic_project


def test_predict_command_without_cache_reproduces_submission(project, tmp_path):
    write_logistic_project(project).blend("m")
    shutil.rmtree(project.root / ".cache")
    test = pd.read_csv(project.root / "competition/test.csv")
    test[test.columns[::-1]].assign(extra=1).to_csv(tmp_path / "new.csv", index=False)
    result = run_cli("-C", project.root, "predict", "m", tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    assert result.returncode == 0, result.stderr
    assert (tmp_path / "out.csv").read_bytes() == (project.root / "submissions/m.csv").read_bytes()


def test_predict_command_with_input_as_output_fails_and_keeps_input(project):
    test_path = write_logistic_project(project).root / "competition/test.csv"
    original_bytes = test_path.read_bytes()
    result = run_cli("-C", project.root, "predict", "m", test_path, "-o", test_path)
    assert result.returncode != 0
    assert "is the file to predict" in result.stderr
    assert test_path.read_bytes() == original_bytes
