import pandas as pd
import pytest

from foldwise import FoldwiseError


@pytest.fixture
def runner(project):
    project.write_competition().write_model("m", "constant")
    project.write_file("side.csv", pd.DataFrame({"colour": ["red"], "price": [1]}))
    project.write_recipe("joined", {"use": "join", "path": "../side.csv", "on": "colour"})
    return project.create_runner()


@pytest.mark.parametrize("name", ["competition/train.csv", "competition/test.csv", "side.csv", "models/m.toml"])
def test_output_over_input_file_raises_and_keeps_file(project, runner, name):
    path, rows = project.root / name, project.write_file("new.csv", "id,x\n1,2\n")
    content = path.read_bytes()
    for write_output in (
        runner.write_folds,
        runner.write_report,
        lambda output: runner.write_predictions("m", rows, output),
        lambda output: runner.export_submission("m", output),
    ):
        with pytest.raises(FoldwiseError, match="a file that this workspace reads"):
            write_output(path)
    assert path.read_bytes() == content


def test_output_over_earlier_output_replaces_it(project, runner):
    path = project.write_file("competition/earlier.csv", "old")
    runner.write_folds(path)
    assert len(pd.read_csv(path)) == 300
